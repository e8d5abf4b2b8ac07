"""Who owns a model's state: unloading, reloading and stopping, in any order."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.client.session import Session
from jupyter_llm.core.options import MapOptions
from jupyter_llm.manager import status
from jupyter_llm.manager.registry import Registry
from jupyter_llm.tables.inputs.rows import Rows
from jupyter_llm.tables.mapping import start_map
from tests.support.helpers import eventually, fails, gone, ids, reporting_to, watch_requests

pytestmark = pytest.mark.usefixtures("alone")
PROMPTS = [f"row {number}" for number in range(300)]
ENDINGS = {
    "stop": lambda model: status.stop(model.pid, wait=0),  # as the sidebar and the monitor do
    "force": lambda model: status.stop(model.pid, force=True),
    "unload": lambda model: model.unload(),
}


@pytest.fixture
def launches(monkeypatch):
    records, launch = [], Registry.launch
    monkeypatch.setattr(Registry, "launch", lambda self, record: records.append(record) or launch(self, record))
    return records


def loads_held_up():
    return Registry().lock()


@pytest.mark.parametrize("ending", ENDINGS)
def test_unloading_ends_a_map_which_keeps_its_rows(tiny_path, launches, monkeypatch, ending):
    model = llm.load(tiny_path)
    run, ended = start_map(backend_of(model), Rows(PROMPTS), MapOptions.checked({"max_tokens": 8})), []

    def end_part_way(stage, fraction):
        if fraction > 0.1 and not ended:
            ended.append(ENDINGS[ending](model))

    with fails("model-unloaded", "continues"):
        reporting_to(end_part_way, run.run)
    eventually(lambda: gone(model.pid))
    kept = len(PROMPTS) - run.result().count(None)
    assert 30 < kept < 200
    assert len(launches) == 1
    assert not llm.ps()
    requests = watch_requests(model, monkeypatch)
    assert None not in model.map(PROMPTS, max_tokens=8)
    assert len(requests) == len(PROMPTS) - kept


def test_a_map_follows_its_model_to_a_larger_context(tiny_path):
    model, others = llm.load(tiny_path, ctx=512), []
    run = start_map(backend_of(model), Rows(PROMPTS), MapOptions.checked({"max_tokens": 8}))
    reporting_to(
        lambda stage, fraction: others or others.append(llm.SessionManager().load(tiny_path, ctx=1024)), run.run
    )
    assert None not in run.result()
    assert "reload-on-option-change" in ids(run.report.findings)
    assert [worker.pid for worker in llm.ps()] == [model.pid] == [others[0].pid]


def test_an_unload_during_a_reload_is_not_lost(tiny_path, launches):
    model = llm.load(tiny_path)
    model.unload()
    with loads_held_up():
        replies = [model.chat("a", regex="b") for _ in range(5)]
        model.unload()
    assert [reply.text for reply in replies] == ["b"] * 5
    assert len(launches) == 2
    eventually(lambda: gone(model.pid))


def test_a_reload_that_nobody_waits_for_is_abandoned(tiny_path):
    model = llm.load(tiny_path)
    model.unload()
    with loads_held_up():
        reply = model.chat("a")
        reply.cancel()
        assert reply.finish_reason == "cancelled"
    eventually(lambda: not backend_of(model).occupies_memory() and not llm.ps())
    assert model.chat("a", regex="b").text == "b"


def test_stopping_a_worker_that_is_loading_does_not_start_another(tiny_path, launches):
    def stop_it(stage, fraction):
        for worker in llm.ps():
            if worker.holders:
                status.stop(worker.pid, wait=0)

    old = llm.SessionManager().load(tiny_path, ctx=4096, threads=1)
    running = [old.chat("a") for _ in range(16)]  # the new worker cannot load until these end
    with fails("model-unloaded", "while it was loading"):
        reporting_to(stop_it, Session().load, tiny_path, {"ctx": 8192})
    assert len(launches) == 2
    assert running


def test_two_models_that_disagree_do_not_take_turns_reloading(tiny_path, launches):
    models = [llm.load(tiny_path, kv_type=kind) for kind in ("f16", "q8_0")]
    assert [model.chat("a", regex="b").text for model in models * 3] == ["b"] * 6
    assert [record.layout.kv_type for record in launches] == ["f16", "q8_0", "f16"]
    assert {worker.pid for worker in llm.ps()} == {model.pid for model in models}


def test_a_session_is_safe_to_share_between_threads(tiny_path):
    session, keeper = Session(), llm.load(tiny_path)

    def churn(number):
        for _ in range(10):
            model = session.load(tiny_path, {"name": f"name {number}"})
            assert session.find(f"NAME {number}") is model
            session.unload(model.name)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(churn, range(8)))
    assert session.held() == {}
    assert [worker.aliases for worker in llm.ps()] == [(keeper.name,)]
