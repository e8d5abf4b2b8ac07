"""Whatever worked with a release still works."""

import inspect
import json
import operator
import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell

import jupyter_llm as llm
from jupyter_llm import cli
from jupyter_llm.core.causes import CAUSES
from jupyter_llm.diagnosis.machine import VARIABLES
from jupyter_llm.files.convert import cache
from jupyter_llm.server import sidebar
from tests.released import cases, content_cases
from tests.support.gateway import gateway
from tests.support.helpers import REPO

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
INTERFACES = {path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob("*/interface.json"))}
WITHDRAWN = {"tokenizer-differs", "rows-unverified"}  # each is in the changelog


@pytest.fixture(params=INTERFACES)
def released(request):
    return INTERFACES[request.param]


def each_of(section):
    return [(release, name) for release, interface in INTERFACES.items() for name in interface[section]]


def flags_in(help_text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", help_text))


def test_public_names(released):
    assert set(released["names"]) <= set(llm.__all__)
    assert all(getattr(llm, name) for name in released["names"])


@pytest.mark.parametrize(("release", "name"), each_of("calls"))
def test_calls_take_the_same_arguments(release, name):
    released = INTERFACES[release]["calls"][name]
    signature = inspect.signature(operator.attrgetter(name)(llm))
    assert list(signature.parameters)[: len(released["positional"])] == released["positional"]
    signature.bind(*released["positional"], **dict.fromkeys(released["keywords"]))
    signature.bind(*released["positional"][: released["required"]])


def test_results_have_the_same_members(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_LLM_MODELS", str(tmp_path))
    models = content_cases.load_models(tmp_path)
    results = cases.results(models["file"]) | content_cases.later_results(models)
    for release, name in each_of("members"):
        assert set(INTERFACES[release]["members"][name]) <= set(dir(results[name])), name


def test_finding_ids_and_variables(released):
    assert set(released["findings"]) - WITHDRAWN <= set(CAUSES)
    assert set(released["variables"]) <= set(VARIABLES)


def test_magics_and_their_flags(released):
    shell = InteractiveShell()
    llm.load_ipython_extension(shell)
    for name, flags in released["magics"].items():
        magic = shell.find_magic(name.lstrip("%"), "cell" if name.startswith("%%") else "line")
        assert set(flags) <= flags_in(magic.__doc__), name
    assert set(released["config"]) <= set(shell.magics_manager.registry["LLMMagics"].trait_names(config=True))


@pytest.mark.parametrize(("release", "command"), each_of("commands"))
def test_commands_and_their_flags(release, command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    assert set(INTERFACES[release]["commands"][command]) <= flags_in(capsys.readouterr().out)


def test_the_gateway_s_routes(released, tiny_path, embedder_path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with gateway(tiny_path) as server:
        for route in released["gateway"]:
            body = json.dumps(route["body"]).encode() if route["body"] else None
            request = urllib.request.Request(
                server.url + route["path"], body, {"Authorization": f"Bearer {server.token}"}
            )
            try:
                response = direct.open(request)
            except urllib.error.HTTPError as refusal:
                response = refusal
            if route["status"] == 501 and response.status == 200:  # what a release lacked may be added
                continue
            assert response.status == route["status"], route["path"]
            if route["fields"]:
                assert set(route["fields"]) <= set(json.load(response)), route["path"]


def test_the_sidebar_s_module_routes_and_commands(released):
    assert sidebar.__name__ == "jupyter_llm.server.sidebar"  # users' Jupyter configuration names it
    assert set(released["sidebar routes"]) <= {route for route, *_ in sidebar.ROUTES}
    source = (ROOT / "labextension/src/index.ts").read_text()
    assert "addCommand(`jupyter-llm:${name}`" in source
    assert set(released["palette"]) <= set(re.findall(r"\['(\w+)', '", source))


def test_converted_models_are_looked_for_where_they_were_put(released):
    assert cache.hub_target(REPO, "Q8_0").as_posix().endswith(released["converted"])
