"""Whole copies on simulated cards, behind one model."""

import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys

import pytest

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.client.session import DEFAULT, Session
from jupyter_llm.core.options import MapOptions
from jupyter_llm.core.units import MIB
from jupyter_llm.manager import status
from jupyter_llm.manager.acquire import Acquisition
from jupyter_llm.manager.connection import Connection
from jupyter_llm.manager.devices.inventory import recent_inventory
from jupyter_llm.manager.placement.targets import GPU_MARGIN
from jupyter_llm.manager.registry import Registry
from jupyter_llm.notebook.widgets.monitor import Monitor
from jupyter_llm.notebook.widgets.picker import Picker
from jupyter_llm.protocol.requests import Generate
from jupyter_llm.tables.inputs.rows import Rows
from jupyter_llm.tables.mapping import start_map
from jupyter_llm.tables.report import RowState
from tests.support.cards import occupied
from tests.support.helpers import cli, eventually, fails, gone, ids, kill, reporting_to
from tests.support.tiny import write_model

BOTH = "2 copies (GPU 0, GPU 1)"
PROMPTS = [f"row {number}" for number in range(200)]
SHORT = {"temperature": 0, "max_tokens": 3}
FULL = GPU_MARGIN // MIB


def alike(number):
    return ",".join(["A100:4096:8.0"] * number)


def pids():
    """By each worker's first card."""
    return {worker.record.layout.cards[0].index: worker.record.pid for worker in Registry().workers()}


@pytest.fixture
def sent(monkeypatch):
    """The first card of the worker that each request went to."""
    cards, submit = [], Connection.submit

    def watching(connection, request, *rest):
        if isinstance(request, Generate):
            cards.append(connection.worker.record.layout.cards[0].index)
        submit(connection, request, *rest)

    monkeypatch.setattr(Connection, "submit", watching)
    return cards


def map_with(model, interruption):
    """`interruption` comes once, after the first rows."""
    run, pending = start_map(backend_of(model), Rows(PROMPTS), MapOptions.checked(SHORT)), [interruption]

    def progress(stage, fraction):
        if fraction and pending:
            pending.pop()()

    reporting_to(progress, run.run)
    return run


def test_copies_are_one_model_to_everyone(simulate, tiny_path, sent):
    simulate(cards=alike(3))
    plan, model = llm.plan(tiny_path, replicas=2), llm.load(tiny_path, replicas=2)
    assert (plan.where, model.placement.where, model.findings, model.placement.parallel) == (BOTH, BOTH, [], 32)
    planned, measured = ({d.name: d.total for d in placement.devices} for placement in (plan, model.placement))
    assert planned == pytest.approx(measured, rel=0.03, abs=MIB)
    workers = pids()
    assert {card.index: p.pid for card in recent_inventory() for p in card.processes} == workers

    # The roomiest card is now another, and yet these share.
    others = [llm.SessionManager().load(tiny_path, replicas=2), llm.SessionManager().load(tiny_path)]
    others.append(pickle.loads(pickle.dumps(model)))
    assert others[-1].chat("a", **SHORT).text == model.chat("a", **SHORT).text
    assert [other.placement for other in others] == [model.placement] * 3
    assert pids() == workers
    assert ids(others[1].findings) == ["replicas-chosen"]
    (listed,) = json.loads(cli("ps", "--json").stdout)
    assert (listed["pid"], listed["replica_pids"]) == (model.pid, sorted(workers.values()))
    assert listed["placement"]["where"] == BOTH

    sent.clear()
    chats = [model.conversation(system="Be brief. " * 20) for _ in range(4)]
    for number, chat in enumerate(chats):
        assert chat.chat(f"Question {number}", **SHORT).text
    homes = dict(zip(chats, sent, strict=True))
    assert sorted(sent) == [0, 0, 1, 1]
    for chat in (chats[0], chats[0], chats[2], chats[3], chats[1]):
        assert chat.chat("More", **SHORT).usage.cached_tokens
        assert sent[-1] == homes[chat]

    for holder in (*others, model):
        assert not any(map(gone, workers.values()))
        holder.unload()
    assert all(map(gone, workers.values()))
    assert not llm.ps()


def test_a_map_spreads_and_its_checkpoint_moves_between_one_copy_and_two(simulate, tiny_path, tmp_path, sent, caplog):
    simulate(cards=alike(2))
    options = SHORT | {"checkpoint": tmp_path / "rows.jsonl"}
    split = llm.load(tiny_path, gpu="0,1")
    assert "split-needlessly" not in ids(split.chat("a", **SHORT).findings)
    first = split.map(PROMPTS[:5], **options)
    split.map(PROMPTS[5:10], **options)
    assert caplog.text.count("split-needlessly") == 1
    assert "--replicas auto" in caplog.text
    model_id = backend_of(split).model_id(portable=True)

    model = llm.load(tiny_path, gpu="0,1", replicas="auto")
    assert "chose 2 copies: GPU 0, GPU 1" in model.findings[0].summary
    assert [listed.placement.where for listed in llm.ps()] == [BOTH]  # the split one has been replaced
    assert backend_of(model).model_id(portable=True) == model_id
    assert backend_of(model).status().concurrency == 2 * backend_of(split).status().concurrency
    sent.clear()
    answers = model.map(PROMPTS, **options)
    assert answers[:5] == first
    assert len(sent) == 190
    assert min(sent.count(0), sent.count(1)) >= 48
    assert caplog.text.count("split-needlessly") == 1


def test_a_copy_that_dies_costs_no_rows_even_if_it_cannot_come_back(simulate, tiny_path):
    cards = simulate(cards=alike(2))
    model = llm.load(tiny_path, replicas=2)
    run = map_with(model, lambda: kill(pids()[1]))
    assert run.report.tally == {RowState.COMPUTED: 200}
    assert "replica-lost" in ids(run.report.findings)
    eventually(lambda: model.placement.where == BOTH)
    assert not model.findings

    with occupied(cards[1], 16):
        run = map_with(model, lambda: kill(pids()[1]))
        assert run.report.tally == {RowState.COMPUTED: 200}
        assert "replica-lost" in ids(run.report.findings)
        eventually(lambda: "vram-oom" in model.findings[0].evidence)
        assert model.placement.where == llm.ps()[0].placement.where == "GPU 0"
        assert "lost its copy on GPU 1" in model.chat("a", **SHORT).findings[0].summary
    with fails("model-unloaded"):  # the copy that is away does not hear of the stop
        map_with(model, lambda: status.stop(model.pid))
    assert not llm.ps()


def test_a_stop_or_an_unload_ends_every_copy_and_the_map(simulate, tiny_path):
    simulate(cards=alike(2))
    model = llm.load(tiny_path, replicas=2)
    for end in (lambda: status.stop(max(pids().values())), model.unload):
        with fails("model-unloaded"):
            map_with(model, end)
        eventually(lambda: not llm.ps() and not any(card.processes for card in recent_inventory()))


def test_a_replaced_file_never_gives_one_table_from_two_models(simulate, tiny_path, tmp_path):
    simulate(cards=alike(2))
    path = shutil.copy(tiny_path, tmp_path / "changing.gguf")
    model = llm.load(path, replicas=2)
    before, workers = backend_of(model).model_id(portable=True), pids()
    os.replace(write_model(tmp_path / "other.gguf", seed=1), path)
    assert backend_of(model).model_id(portable=True) == before
    kill(workers[1])
    eventually(lambda: model.placement.where == "GPU 0")
    assert backend_of(model).model_id(portable=True) != before
    assert all(model.map(PROMPTS[:4], **SHORT))
    assert gone(workers[0])


def test_what_is_impossible_is_refused_and_auto_takes_what_fits(simulate, tiny_path):
    cards = simulate(cards=alike(4))
    for options, phrase in [
        ({"replicas": 5}, "you can use 4 cards"),
        ({"replicas": 2, "gpu": 0}, "`gpu` names 1 card"),
        ({"replicas": 2, "gpu": "0,1,2"}, "equal groups"),
        ({"replicas": 2, "gpu": ["0", cards[0].uuid]}, "twice"),
        ({"replicas": 2, "gpu": "cpu"}, "needs cards"),
        ({"replicas": 2, "tensor_split": "1,1"}, "`tensor_split`"),
        ({"replicas": "auto", "rpc": "127.0.0.1:1"}, "`rpc`"),
    ]:
        with fails("invalid-argument", phrase):
            llm.load(tiny_path, **options)

    def plan(**options):
        return DEFAULT.plan(tiny_path, options, quick=True)

    assert plan(replicas=2, gpu="3,2,1,0").where == "2 copies (GPU 3 + GPU 2, GPU 1 + GPU 0)"
    assert "chose one copy" in plan(replicas="auto", gpu="cpu").findings[0].summary
    with occupied(cards[1], FULL):
        with fails("vram-oom-weights", "A whole copy cannot go on GPU 1"):
            llm.load(tiny_path, replicas=4)
        assert plan(replicas=3).where == "3 copies (GPU 0, GPU 2, GPU 3)"
        chosen = plan(replicas="auto", gpu="0,1,2").findings[0]
        assert chosen.severity == "warning"
        assert "GPU 0, GPU 2. No further copy fits on GPU 1" in chosen.summary
    assert not llm.ps()


def test_a_model_too_large_for_one_card_gets_groups(simulate, tmp_path):
    simulate(cards=",".join([f"Small:{FULL + 588}:8.0"] * 4), hollow=True)
    path = write_model(tmp_path / "large.gguf", layers=32, width=1024, heads=8, feed_forward=4096, hollow="F16")
    plan = DEFAULT.plan(path, {"replicas": "auto", "ctx": 512}, quick=True)
    assert plan.where == "2 copies (GPU 0 + GPU 1, GPU 2 + GPU 3)"
    refused = DEFAULT.plan(path, {"replicas": 4, "ctx": 512}, quick=True).findings[0]
    assert (refused.id, refused.severity) == ("partial-offload", "error")


def test_unequal_contexts_are_reported_and_the_smallest_is_promised(simulate, tmp_path):
    simulate(cards=f"Large:8192:8.0,Small:{FULL + 388}:8.0")
    plan = DEFAULT.plan(write_model(tmp_path / "long.gguf", context=131072), {"replicas": 2}, quick=True)
    large, small = plan.copies
    assert large.ctx > small.ctx == plan.ctx
    assert ids(plan.findings) == ["replicas-differ"]


@pytest.mark.parametrize("problem", [KeyboardInterrupt, llm.LLMError])
def test_a_load_that_ends_part_way_leaves_nothing(simulate, tiny_path, monkeypatch, problem):
    cards, acquire, started = simulate(cards=alike(2)), Acquisition.acquire, []

    def one_after_the_other(acquisition):
        started.append(acquisition)
        if acquisition is not started[0]:
            eventually(lambda: "ready" in [listed.state for listed in llm.ps()])
            for card in cards:
                if card.index not in pids():
                    stack.enter_context(occupied(card, FULL))
        return acquire(acquisition)

    def stop_once_one_has_started(stage, fraction):
        if problem is KeyboardInterrupt and pids():
            raise KeyboardInterrupt

    if problem is llm.LLMError:
        monkeypatch.setattr(Acquisition, "acquire", one_after_the_other)
    with contextlib.ExitStack() as stack, pytest.raises(problem):
        reporting_to(stop_once_one_has_started, DEFAULT.load, tiny_path, {"replicas": 2})
    eventually(lambda: not llm.ps() and not any(card.processes for card in recent_inventory()))


def test_the_gateway_and_the_widgets(simulate, tiny_path, monkeypatch):
    simulate(cards=alike(2))
    monkeypatch.setenv("JUPYTER_LLM_MODELS", str(tiny_path.parent))
    picker = Picker(Session())
    picker.model.value = "tiny"
    picker.device.label = "A copy on each GPU that has room"
    assert "%llm_load tiny --replicas auto" in picker.line.value
    eventually(lambda: "2 copies, each with" in picker.plan.value)
    picker.close()

    command = [sys.executable, "-m", "jupyter_llm", "serve", "--port", "0", "--replicas", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, contextlib.ExitStack() as stack:
        stack.callback(server.terminate)
        url, token = server.stdout.readline().split()[-1], server.stdout.readline().split()[-1]
        assert llm.connect(url, "tiny", token).chat("a", **SHORT).text
        assert [listed.placement.where for listed in llm.ps()] == [BOTH]
        monitor = stack.enter_context(contextlib.closing(Monitor()))
        (row,) = eventually(lambda: monitor.workers.children)
        row.unload.click()
        eventually(lambda: not llm.ps())
