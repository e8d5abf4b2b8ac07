"""What `llm.load?`, `help` and Shift-Tab show."""

import dataclasses
import doctest
import inspect
import operator
import re

import pandas
import pytest

import jupyter_llm as llm
from jupyter_llm.core import options
from jupyter_llm.protocol.requests import GenerationOptions
from tests.support.gateway import gateway

DECLARED = {
    "load": options.LOAD,
    "plan": options.LOAD,
    "pull": {"quant": options.LOAD["quant"]},
    "connect": options.CONNECT,
    "compare": options.COMPARE,
    "SessionManager.load": options.LOAD,
    "SessionManager.plan": options.LOAD,
    "Model.chat": options.CHAT,
    "Model.complete": options.CONTINUE,
    "Model.map": options.MAP,
    "Model.evaluate": options.MAP,
    "Model.split": options.SPLIT,
    "Model.index": options.INDEX,
    "Model.next_tokens": options.SHAPING,
    "Model.embed": options.EMBED,
    "Model.rerank": options.RERANK,
    "Model.match": options.MATCH,
    "Model.summarize": options.SUMMARIZE,
    "Conversation.chat": options.TURN,
}
OTHERS = ["ps", "models", "devices", "inspect", "doctor", "remove", "read"]
OTHERS += [f"Model.{name}" for name in ("tokenize", "score", "conversation")]


def public(name):
    return operator.attrgetter(name)(llm)


@pytest.mark.parametrize("name", DECLARED)
def test_keywords_are_the_declared_options(name):
    parameters = inspect.signature(public(name)).parameters
    keywords = [p.name for p in parameters.values() if p.kind is p.KEYWORD_ONLY or p.name in DECLARED[name]]
    if name in ("Model.embed", "Model.rerank"):
        keywords = [k for k in keywords if k not in ("truncate", "allow_unknown")]  # no flag, and so no declaration
    if name == "Model.match":
        keywords.remove("judge")
    assert keywords == list(DECLARED[name])
    assert all(parameters[keyword].default is None for keyword in keywords)
    assert all(p.kind is not p.VAR_KEYWORD for p in parameters.values())


@pytest.mark.parametrize("name", [*DECLARED, *OTHERS])
def test_a_docstring_has_every_parameter_and_an_example(name):
    text = inspect.getdoc(public(name))
    described = re.findall(r"^(\w+)\n    \S", text, re.MULTILINE)
    assert set(described) == set(inspect.signature(public(name)).parameters) - {"self"}
    assert ">>> " in text


def test_no_public_function_is_left_out():
    assert {name for name in llm.__all__ if inspect.isfunction(public(name))} <= {*DECLARED, *OTHERS}


def test_the_wire_and_the_help_agree_with_the_declarations():
    assert set(GenerationOptions.__struct_fields__) - {"grammar"} == set(options.TURN) - set(
        options.REPLAY | options.FILES | options.IMAGES
    )
    for name, default in dataclasses.asdict(options.Sampling()).items():
        assert default is None or f"Default: {default:g}" in options.SAMPLING[name].help


def test_the_examples_give_what_they_show(smol, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    with gateway() as server:
        for name in [*DECLARED, *OTHERS]:
            names = {"llm": llm, "model": smol, "pandas": pandas, "url": server.url, "token": server.token}
            runner.run(doctest.DocTestParser().get_doctest(inspect.getdoc(public(name)), names, name, None, 0))
    assert runner.failures == 0
    assert runner.tries >= len(DECLARED) + len(OTHERS)
