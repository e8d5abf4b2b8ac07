"""Offload onto real devices: llama.cpp's RPC servers on loopback."""

import socket

import psutil
import pytest

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.core.options import MapOptions
from jupyter_llm.core.units import MIB
from jupyter_llm.manager.acquire import Acquisition
from jupyter_llm.manager.devices import engine_build
from jupyter_llm.tables.inputs.rows import Rows
from jupyter_llm.tables.mapping import start_map
from notebooks.staging import rpc_server
from tests.support.helpers import eventually, fails, gone, ids, reporting_to
from tests.support.tiny import write_model

pytestmark = pytest.mark.usefixtures("alone")
QUESTION = {"prompt": "What is the capital of France?", "temperature": 0, "max_tokens": 8}


@pytest.fixture(scope="module")
def two():
    with rpc_server() as first, rpc_server() as second:
        yield [first.endpoint, second.endpoint]


@pytest.fixture
def server():
    with rpc_server() as running:
        running.engine = psutil.Process(running.pid).children()[0]
        yield running


def load_as_planned(path, **options):
    plan, model = llm.plan(path, **options), llm.load(path, **options)
    assert {d.name: d.total for d in plan.devices} == pytest.approx(
        {d.name: d.total for d in model.placement.devices}, rel=0.03
    )
    assert plan.gpu_layers == model.placement.gpu_layers
    return model


@pytest.mark.parametrize("devices", [0, 1, 2])
@pytest.mark.parametrize("kind", ["window", "recurrent", "experts"])
def test_the_plan_is_within_three_percent(tmp_path, two, kind, devices):
    model = load_as_planned(write_model(tmp_path / "m.gguf", kind, layers=16), gpu="cpu", rpc=two[:devices] or None)
    assert len(model.placement.devices) == devices + 1
    assert model.chat("a", regex="b+c").text


@pytest.mark.parametrize("devices", [0, 1, 2])
def test_the_real_model_fully_offloaded(smol_path, two, devices):
    model = load_as_planned(smol_path, gpu="cpu", rpc=two[:devices] or None)
    assert (model.placement.gpu_layers, model.findings) == (31 * bool(devices), [])
    assert "Paris" in model.chat(**QUESTION).text


def test_partial_offload_says_what_would_fit(smol_path, two):
    tight = [f"{endpoint}=110MiB" for endpoint in two]
    with fails("partial-offload"):
        llm.load(smol_path, rpc=tight, ctx=8192, strict=True)
    with fails("vram-oom-context", "--ctx"):
        llm.load(smol_path, rpc=tight, ctx=8192, gpu_layers="all")
    model = load_as_planned(smol_path, rpc=tight, ctx=8192)
    assert 0 < model.placement.gpu_layers < 31
    assert "Paris" in model.chat(**QUESTION).text
    assert all(device.total <= 110 * MIB for device in model.placement.devices[:2])
    (warning,) = model.findings
    fitting = int(warning.fix.partition("--ctx ")[2].partition("`")[0])
    assert llm.load(smol_path, rpc=tight, ctx=fitting, strict=True).placement.gpu_layers == 31


def test_named_layers_shares_and_experts(tmp_path, two):
    path = write_model(tmp_path / "m.gguf", "experts")
    model = load_as_planned(path, rpc=two, gpu_layers=5, tensor_split="3,2", kv_type="q8_0")
    first, second, _ = model.placement.devices
    assert (model.placement.gpu_layers, ids(model.findings)) == (5, ["partial-offload"])
    assert first.kv == pytest.approx(3 * second.kv, rel=0.02)
    model.unload()
    device, cpu = load_as_planned(path, rpc=two[:1], cpu_moe=True).placement.devices
    assert cpu.weights > 5 * device.weights


def test_one_worker_at_a_time_and_no_probing(tiny_path, tmp_path, two):
    model = llm.load(tiny_path, rpc=two[:1], ctx=512)
    other = write_model(tmp_path / "other.gguf")
    assert ids(llm.plan(other, rpc=two[:1]).findings) == ["rpc-in-use"]
    with fails("rpc-in-use", "tiny"):
        llm.load(other, rpc=two)
    assert llm.load(tiny_path, rpc=[two[0].replace("127.0.0.1", "localhost")]).pid == model.pid
    assert llm.SessionManager().load(tiny_path, ctx=1024).placement.gpu_layers == 7


def test_running_out_of_memory_is_retried_with_less(tmp_path, server):
    path = write_model(tmp_path / "m.gguf", layers=32, kv_heads=4)
    llm.load(path, rpc=server.endpoint, ctx=256).unload()  # so that the server has its threads already
    limit = server.engine.memory_info().vms + 130 * MIB  # the KV cache alone is 128 MiB
    server.engine.rlimit(psutil.RLIMIT_AS, (limit, limit))
    model = llm.load(path, rpc=server.endpoint)
    assert model.placement.ctx < 8192
    assert "ran out" in str(model.findings)


def test_an_unreachable_server(tiny_path):
    with socket.socket() as reserved, fails("rpc-unreachable"):
        reserved.bind(("127.0.0.1", 0))
        llm.load(tiny_path, rpc=f"127.0.0.1:{reserved.getsockname()[1]}")


@pytest.mark.parametrize(
    ("how", "cause"), [(psutil.Process.kill, "worker-crashed"), (psutil.Process.suspend, "worker-unresponsive")]
)
def test_a_server_lost_mid_answer_is_a_finding(tiny_path, server, how, cause):
    reply = llm.load(tiny_path, rpc=server.endpoint).chat("a")
    next(iter(reply))
    how(psutil.Process(server.engine.pid))
    with fails(cause, server.endpoint):
        _ = reply.text


@pytest.mark.parametrize("is_held", [True, False])
def test_a_worker_whose_server_has_gone_is_never_shared(tiny_path, two, server, is_held):
    session = llm.SessionManager() if is_held else llm
    remote = session.load(tiny_path, rpc=[two[0], server.endpoint])
    pid = remote.pid
    assert llm.load(tiny_path).pid == pid
    server.engine.kill()
    eventually(lambda: gone(server.engine.pid))
    plain = llm.load(tiny_path)
    assert plain.pid != pid
    assert plain.chat("a", regex="b").text == "b"


def test_a_build_without_rpc_says_how_to_get_it(tiny_path, monkeypatch):
    monkeypatch.setattr(engine_build, "survey", lambda **_: engine_build.Survey(["CPU"]))
    with fails("rpc-unavailable", "jupyter llm setup --rpc"):
        llm.load(tiny_path, rpc="127.0.0.1:1")


def test_requests_share_one_failed_load_after_a_server_dies(tiny_path, two, server, monkeypatch):
    model = llm.load(tiny_path, rpc=[two[0], server.endpoint])
    attempts, acquire = [], Acquisition.acquire
    monkeypatch.setattr(Acquisition, "acquire", lambda self: attempts.append(self) or acquire(self))

    def kill_the_server(stage, fraction):
        if fraction and not gone(server.engine.pid):
            server.engine.kill()

    with fails("rpc-unreachable", server.endpoint):
        reporting_to(
            kill_the_server,
            start_map(backend_of(model), Rows(map(str, range(500))), MapOptions.checked({"max_tokens": 4})).run,
        )
    assert len(attempts) == 1
    with fails("rpc-unreachable"):
        list(model.chat("a"))
    assert len(attempts) == 2
