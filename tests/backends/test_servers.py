"""One model on several real gateways."""

import contextlib
import pickle
import socket
import subprocess
import sys
import urllib.request

import pytest

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.backends.replicas import balancer
from jupyter_llm.backends.replicas.affinity import Affinity, Home
from jupyter_llm.backends.replicas.servers import _common_name, urls_in
from jupyter_llm.core.options import MapOptions
from jupyter_llm.protocol.messages import text_message
from jupyter_llm.protocol.requests import Chat, Trimming
from jupyter_llm.tables.inputs.rows import Rows
from jupyter_llm.tables.mapping import start_map
from jupyter_llm.tables.report import RowState
from tests.support.helpers import eventually, fails, ids, reporting_to
from tests.support.tiny import write_model

SHORT = {"temperature": 0, "max_tokens": 3}


@pytest.fixture
def serve(tiny_path, monkeypatch):
    """Starts a gateway, and gives its process with a `url`."""
    monkeypatch.setenv("JUPYTER_LLM_MODELS", str(tiny_path.parent))
    monkeypatch.setenv("JUPYTER_LLM_API_KEY", "a-key-for-all-of-them")
    with contextlib.ExitStack() as stack:

        def start(port=0):
            command = [sys.executable, "-m", "jupyter_llm", "serve", "--port", str(port)]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            server.url = server.stdout.readline().split()[-1]
            return server

        yield start


def answered_by(server):
    request = urllib.request.Request(f"{server.url}/metrics", headers={"Authorization": "Bearer a-key-for-all-of-them"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        lines = response.read().decode().splitlines()
    return sum(
        float(line.split()[-1]) for line in lines if "responses_total{" in line and "completions" in line.lower()
    )


def test_servers_share_a_map_and_a_dead_one_costs_no_rows(serve, tiny, monkeypatch):
    monkeypatch.setattr(balancer, "_WAKE_SECONDS", 0.1)
    first, second = serve(), serve()
    model = llm.connect(f"{first.url},{second.url}", "tiny", parallel=4)
    assert backend_of(model).model_id(portable=True) == backend_of(llm.connect(first.url, "tiny")).model_id(
        portable=True
    )
    prompts = [f"row {number}" for number in range(40)]
    assert all(pickle.loads(pickle.dumps(model)).map(prompts[:8], **SHORT))
    assert (answered_by(first), answered_by(second)) == (4, 4)
    with fails("context-overflow"):
        list(model.chat("b" * 9000))
    assert not model.findings

    run = start_map(backend_of(model), Rows(prompts), MapOptions.checked(SHORT))
    reporting_to(lambda stage, fraction: fraction and second.kill(), run.run)
    assert run.report.tally == {RowState.COMPUTED: 40}
    assert "replica-lost" in ids(run.report.findings)
    port = second.url.rpartition(":")[2]
    assert second.url in model.findings[0].summary
    assert port not in model.placement.where
    assert ids(llm.connect([first.url, second.url], "tiny").findings) == ["replica-lost"]

    serve(port)
    eventually(lambda: model.map(prompts[:4], **SHORT) and not model.findings)
    assert port in model.placement.where


def test_servers_that_cannot_be_one_model_are_refused(serve, tmp_path, monkeypatch):
    url = serve().url
    monkeypatch.setenv("JUPYTER_LLM_MODELS", str(write_model(tmp_path / "stranger.gguf").parent))
    monkeypatch.setenv("JUPYTER_LLM_RUNTIME_DIR", str(tmp_path / "elsewhere"))
    stranger = serve().url
    monkeypatch.setenv("JUPYTER_LLM_API_URL", url)
    with fails("remote-refused", stranger, "no model called tiny"):
        llm.connect([url, stranger], "tiny")
    with fails("invalid-argument", "twice"):
        llm.connect([url, f"{url}/v1"], "tiny")
    with fails("invalid-argument", "No server"):
        llm.connect([])
    with socket.socket() as unused, socket.socket() as another:
        unused.bind(("127.0.0.1", 0))
        another.bind(("127.0.0.1", 0))
        dead = [f"127.0.0.1:{closed.getsockname()[1]}" for closed in (unused, another)]
        with fails("remote-unreachable"):
            llm.connect(dead)
        late = llm.connect([url, dead[0]], "tiny")
    latecomer = serve(dead[0].rpartition(":")[2])
    eventually(lambda: late.map(["a", "b"], **SHORT) and "no model called tiny" in late.findings[0].evidence)
    assert answered_by(latecomer) == 0
    with fails("invalid-argument", "different models", "b serves small"):  # a gateway lists more than one
        _common_name({"a": "large", "b": "small"})


def test_a_comma_parts_addresses_but_not_a_path():
    assert urls_in("http://a/v1, b:80,https://c/x,y/v1") == ["http://a/v1", "b:80", "https://c/x,y/v1"]


def test_a_conversation_is_known_by_its_prefix_or_once_trimmed_by_its_last_exchange():
    system = text_message("system", "Be brief.")
    turns = [text_message(role, f"{role} {number}") for number in range(3) for role in ("user", "assistant")]
    affinity = Affinity()
    affinity.remember([system, turns[0]], 1)
    affinity.remember(turns[2:4], 2)
    assert affinity.home_of(Chat((system, turns[2]))) is None
    assert affinity.home_of(Chat((system, turns[0]))) == Home(1, continued=False)
    assert affinity.home_of(Chat((system, *turns[:3]))) == Home(1, continued=True)
    assert affinity.home_of(Chat((system, *turns[2:5]), trimming=Trimming(1, 1))) == Home(2, continued=True)
