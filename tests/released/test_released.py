"""Whatever worked with the release still works, and what it stored still opens."""

import inspect
import json
import operator
import re
import shutil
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
from tests.released import cases
from tests.support.gateway import gateway
from tests.support.helpers import REPO
from tests.support.kernel import Kernel
from tests.support.tiny import write_model

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
RELEASED = json.loads((HERE / "interface.json").read_text())


def flags_in(help_text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", help_text))


def test_public_names():
    assert set(RELEASED["names"]) <= set(llm.__all__)
    assert all(getattr(llm, name) for name in RELEASED["names"])


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_calls_take_the_same_arguments(name):
    released = RELEASED["calls"][name]
    signature = inspect.signature(operator.attrgetter(name)(llm))
    assert list(signature.parameters)[: len(released["positional"])] == released["positional"]
    signature.bind(*released["positional"], **dict.fromkeys(released["keywords"]))
    signature.bind(*released["positional"][: released["required"]])


def test_results_have_the_same_members(tiny, monkeypatch):
    monkeypatch.setenv("JUPYTER_LLM_MODELS", str(tiny.path.parent))
    for name, result in cases.results(tiny).items():
        assert set(RELEASED["members"][name]) <= set(dir(result)), name


def test_finding_ids_and_variables():
    assert set(RELEASED["findings"]) <= set(CAUSES)
    assert set(RELEASED["variables"]) <= set(VARIABLES)


def test_magics_and_their_flags():
    shell = InteractiveShell()
    llm.load_ipython_extension(shell)
    for name, flags in RELEASED["magics"].items():
        magic = shell.find_magic(name.lstrip("%"), "cell" if name.startswith("%%") else "line")
        assert set(flags) <= flags_in(magic.__doc__), name
    assert set(RELEASED["config"]) <= set(shell.magics_manager.registry["LLMMagics"].trait_names(config=True))


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_commands_and_their_flags(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    assert set(RELEASED["commands"][command]) <= flags_in(capsys.readouterr().out)


def test_the_gateway_s_routes(tiny_path, embedder_path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with gateway(tiny_path) as server:
        for route in RELEASED["gateway"]:
            body = json.dumps(route["body"]).encode() if route["body"] else None
            request = urllib.request.Request(
                server.url + route["path"], body, {"Authorization": f"Bearer {server.token}"}
            )
            try:
                response = direct.open(request)
            except urllib.error.HTTPError as refusal:
                response = refusal
            assert response.status == route["status"], route["path"]
            if route["fields"]:
                assert set(route["fields"]) <= set(json.load(response)), route["path"]


def test_the_sidebar_s_module_routes_and_commands():
    assert sidebar.__name__ == "jupyter_llm.server.sidebar"  # users' Jupyter configuration names it
    assert set(RELEASED["sidebar routes"]) <= {route for route, *_ in sidebar.ROUTES}
    source = (ROOT / "labextension/src/index.ts").read_text()
    assert "addCommand(`jupyter-llm:${name}`" in source
    assert set(RELEASED["palette"]) <= set(re.findall(r"\['(\w+)', '", source))


def test_a_released_history_opens_whole_and_saves_the_same(tiny_path, tmp_path):
    saved = json.loads((HERE / "history-1.json").read_text(encoding="utf-8"))
    kernel = Kernel()
    try:
        kernel.ok(f"%llm_history --load '{HERE}/history-1.json' --out messages")
        assert kernel.value("messages") == saved["messages"]
        kernel.ok(f"%llm_history --save '{tmp_path}/again.json'\n%llm_load '{tiny_path}'")
        assert json.loads((tmp_path / "again.json").read_text(encoding="utf-8")) == saved
        assert "replaced" in kernel.ok("%%chat --max-tokens 1\nagain", cell_id=saved["cells"][1]).shown()
    finally:
        kernel.close()


def test_a_released_checkpoint_resumes(tmp_path, alone):
    checkpoint = Path(shutil.copy(HERE / "checkpoint-1.jsonl", tmp_path))
    other_weights = write_model(tmp_path / "tiny.gguf", seed=1)  # so a row that was computed again would differ
    answers = cases.run_maps(other_weights, tmp_path, checkpoint)
    assert answers == json.loads((HERE / "checkpoint-1-answers.json").read_text())
    assert checkpoint.read_bytes() == (HERE / "checkpoint-1.jsonl").read_bytes()


def test_converted_models_are_looked_for_where_they_were_put():
    assert cache.hub_target(REPO, "Q8_0").as_posix().endswith(RELEASED["converted"])
