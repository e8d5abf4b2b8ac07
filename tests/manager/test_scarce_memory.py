"""Sharing scarce memory among workers. The machine's free RAM is the one stand-in."""

import pytest

import jupyter_llm as llm
from jupyter_llm.core.units import MIB
from jupyter_llm.hardware import host
from jupyter_llm.manager.placement.targets import RAM_MARGIN, FreeMemory
from jupyter_llm.manager.registry import Registry
from tests.support.helpers import fails, ids
from tests.support.tiny import write_model


@pytest.fixture
def paths(tmp_path, monkeypatch, alone):
    """Three models of about 40 MiB each, on a machine with room for two."""

    def ram():
        used = sum(worker.record.planned["CPU"] for worker in Registry().workers() if worker.record.state != "loading")
        return host.Ram(1 << 40, RAM_MARGIN + 100 * MIB - used, False)

    monkeypatch.setattr(host, "ram", ram)
    return [write_model(tmp_path / f"{name}.gguf", kv_heads=4) for name in "abc"]


def load(path, **options):
    return llm.SessionManager().load(path, gpu="cpu", ctx=8192, **options)


def test_the_least_recently_used_idle_worker_makes_room(paths):
    first, _second = load(paths[0]), load(paths[1])
    first.chat("a", max_tokens=1).text  # noqa: B018
    third = load(paths[2])
    assert ids(third.findings) == ["worker-retired"]
    assert "model b " in third.findings[0].summary
    assert {status.name for status in llm.ps()} == {"a", "c"}


def test_busy_workers_stay_and_holders_are_named(paths):
    models = [load(paths[0], threads=1), load(paths[1], threads=1)]
    replies = [model.chat("a") for model in models]
    assert all(next(iter(reply)) for reply in replies)
    with fails("system-ram-insufficient"):
        load(paths[2])
    with fails("system-ram-insufficient", "is held by", "`kv_type` changed"):
        load(paths[0], kv_type="f32")


def test_memory_is_reserved_while_a_worker_loads(paths):
    _model = load(paths[0])
    (worker,) = Registry().workers()
    assert FreeMemory([], 100 * MIB).given([worker], []).ram == 100 * MIB
    worker.record.state = "loading"
    assert FreeMemory([], 100 * MIB).given([worker], []).ram == 100 * MIB - worker.record.planned["CPU"]
