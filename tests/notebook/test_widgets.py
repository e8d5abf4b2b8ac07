"""The widgets' logic. test_widgets_in_browser.py drives them in JupyterLab."""

import contextlib
import os
import threading

import psutil
import pytest
from IPython.core.inputtransformer2 import TransformerManager

import jupyter_llm as llm
from jupyter_llm.client.panels import load_line, worker_card
from jupyter_llm.client.session import Session
from jupyter_llm.files import catalog
from jupyter_llm.files.resolve import resolve
from jupyter_llm.manager import status
from jupyter_llm.notebook.widgets.explorer import Explorer
from jupyter_llm.notebook.widgets.model_table import RECOMMENDED
from jupyter_llm.notebook.widgets.monitor import Monitor
from jupyter_llm.notebook.widgets.picker import Picker
from tests.support.helpers import eventually
from tests.support.tiny import write_model


@pytest.fixture
def session():
    return Session()


@pytest.fixture
def picker(session, tiny_path, embedder_path, tmp_path, monkeypatch, alone):
    os.link(tiny_path, tmp_path / "<img src=x>.gguf")
    (tmp_path / "junk.gguf").write_text("<html>")
    monkeypatch.setenv("JUPYTER_LLM_MODELS", str(tmp_path))
    with contextlib.closing(Picker(session)) as picker:
        picker.search.value = "img"
        yield picker


def shows(pane, text):
    eventually(lambda: text in pane.value)


def load(picker):
    eventually(lambda: not picker.load.disabled)
    picker.load.click()
    shows(picker.plan, "loaded on")


def test_searching_and_planning(picker):
    picker.context.value, picker.kv_type.value = 1024, "q8_0"
    shows(picker.plan, "context 1,024")
    assert "that it was trained for fit" in picker.plan.value
    assert "largest context" not in picker.plan.value
    assert [row.badge for row in picker.model.rows] == ["fits"]
    assert "&lt;img" in picker.line.value
    assert "ctx=1024" in picker.line.value
    picker.search.value = "no such model"
    shows(picker.plan, "No model matches")
    assert picker.load.disabled


def test_a_broken_model_cannot_be_loaded(picker, tmp_path):
    picker.search.value = "JUNK"
    assert picker.load.disabled
    assert [row.badge for row in picker.model.rows] == ["broken"]
    shows(picker.plan, "not-a-gguf")
    picker.search.value = "img"
    for typed, cause in {str(tmp_path / "junk.gguf"): "not-a-gguf", "./nothing.gguf": "model-path-unopenable"}.items():
        picker.repository.value = typed
        shows(picker.plan, cause)
        with picker.lock:
            assert picker.load.disabled
    picker.repository.value = ""
    assert not picker.load.disabled


def test_kinds_are_marked_and_only_a_chat_model_claims_the_magic(picker):
    resolve("cross-encoder/ms-marco-MiniLM-L6-v2")
    picker.cell_ended()
    for kind, name in {"reranker": "ms-marco", "embedding": "all-MiniLM"}.items():
        picker.search.value = f"{kind} {name}"
        eventually(lambda kind=kind: {row.kind for row in picker.model.rows} == {kind})
    load(picker)
    assert "it cannot chat" in picker.plan.value
    assert "now talks" not in picker.plan.value


def test_a_load_can_be_cancelled_and_a_failure_is_shown(picker, tmp_path):
    with picker.lock:
        picker.load.click()
        picker.cancel.click()
    eventually(lambda: "Cancelled" in picker.result.value and not picker.load.disabled and not llm.ps())
    (tmp_path / "empty").mkdir()
    picker.repository.value = str(tmp_path / "empty")
    assert not picker.result.value
    picker.load.click()
    shows(picker.result, "model-path-unopenable")


def test_a_double_click_loads_once(picker, session, monkeypatch):
    loads, real_load = [], session.load
    monkeypatch.setattr(session, "load", lambda *arguments: loads.append(arguments) or real_load(*arguments))
    picker.load.click()
    picker.load.click()
    shows(picker.plan, "now talks to this model")
    picker.load.click()
    assert len(loads) == 1
    assert picker.load.disabled
    assert not picker.result.value


def test_it_says_when_load_shares_or_replaces_a_running_model(picker):
    picker.context.value = 2048
    load(picker)
    picker.context.value = 512
    shows(picker.plan, "Load shares the running model")
    assert "keeps its context of 2,048" in picker.plan.value
    assert "context 512" not in picker.plan.value
    load(picker)
    assert "keeps its context of 2,048" in picker.plan.value
    picker.kv_type.value = "q8_0"
    shows(picker.plan, "Load starts it anew")
    assert "context 512" in picker.plan.value
    load(picker)
    assert [worker.placement.ctx for worker in llm.ps()] == [512]


def test_the_loaded_card_follows_the_model(picker, session, tiny_path):
    for unload in (lambda model: session.unload(model.name), lambda model: status.stop(model.pid)):
        load(picker)
        unload(session.find())
        shows(picker.plan, "Planned, not loaded")
    load(picker)
    session.load(tiny_path, {})
    shows(picker.plan, "a model that was loaded later")
    load(picker)
    shows(picker.plan, "now talks to this model")
    picker.search.value = "junk"
    assert "now talks" not in picker.plan.value


def test_it_loads_with_the_magic_s_defaults(picker, session):
    defaults = {"ctx": 640}
    with contextlib.closing(Picker(session, lambda: defaults)) as configured:
        configured.search.value = "img"
        shows(configured.plan, "context 640")
        defaults = {"ctx": 768, "keep_alive": "5m"}
        configured.cell_ended()
        shows(configured.plan, "context 768")
        assert configured.context.label == "768 (default)"
        assert "ctx=768, keep_alive=" in configured.line.value
        load(configured)
    assert session.find().placement.ctx == 768


def test_a_search_does_not_change_the_choice(picker, tmp_path):
    picker.search.value = ""
    picker.model.value = chosen = next(row.source for row in picker.model.rows if "junk" in row.name)
    picker.search.value = "img"
    assert picker.model.value != chosen
    picker.search.value = ""
    assert picker.model.value == chosen


@pytest.mark.parametrize("is_typed", [False, True])
def test_a_repaired_file_is_seen_though_no_cell_runs(picker, tiny_path, tmp_path, is_typed):
    broken = tmp_path / (".hidden.gguf" if is_typed else "junk.gguf")
    broken.write_text("<html>")
    picker.search.value, picker.repository.value = ("", str(broken)) if is_typed else ("junk", "")
    shows(picker.plan, "not-a-gguf")
    broken.write_bytes(tiny_path.read_bytes())
    load(picker)


def test_the_badge_follows_free_memory(picker, monkeypatch):
    full = psutil.virtual_memory()._replace(available=1 << 20)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: full)
    eventually(lambda: [row.badge for row in picker.model.rows] == ["too large"])
    shows(picker.plan, "system-ram-insufficient")


def test_a_smaller_model_is_offered_as_a_draft(picker, session, tmp_path):
    write_model(tmp_path / "major.gguf", layers=12)
    write_model(tmp_path / "minor.gguf", layers=1)
    picker.search.value = "major"
    eventually(lambda: "minor" in dict(picker.draft.options) and picker.model.value == "major")
    assert "major" not in dict(picker.draft.options)
    picker.draft.label = "minor"
    assert "%llm_load major --draft minor" in picker.line.value
    load(picker)
    assert session.find().placement.draft


def test_with_no_models_some_are_recommended(monkeypatch):
    monkeypatch.setattr(catalog, "entries", list)
    with contextlib.closing(Picker(Session())) as picker:
        assert picker.model.rows == RECOMMENDED


def test_a_file_s_name_never_becomes_code():
    assert load_line("my models/a.gguf", {"kv_type": "q8_0"}) == '%llm_load "my models/a.gguf" --kv-type q8_0'
    assert load_line("a", {"gpu": [0, 1], "strict": True}) == "%llm_load a --gpu 0,1 --strict"
    assert load_line("a", {"draft": "$HOME"}).endswith("llm.load('a', draft='$HOME')")
    for name in ("{print(1)}", "$HOME", "a\n!ls", 'a" --out "b', "--gpu"):
        assert TransformerManager().transform_cell(load_line(name, {})).endswith(f"llm.load({name!r})\n")


@pytest.mark.parametrize("end", [Monitor.close, lambda monitor: setattr(monitor, "_view_count", 0)])
def test_the_monitor_unloads_and_stops_polling(tiny_path, alone, end):
    before = set(threading.enumerate())
    monitor = Monitor()
    (polling,) = [thread for thread in set(threading.enumerate()) - before if thread.name == "jupyter-llm panel"]
    monitor._view_count = 1
    _model = llm.load(tiny_path)
    (row,) = eventually(lambda: monitor.workers.children)
    shows(row.body, "0 running")
    assert "CPU" in monitor.devices.value
    row.unload.click()
    assert row.unload.disabled
    eventually(lambda: not monitor.workers.children)
    end(monitor)
    eventually(lambda: not polling.is_alive())


def test_slow_rows_do_not_round_to_nothing():
    busy = status.WorkerStatus("m", 1, "ready", running=4, rows_per_second=0.05, prompt_tokens_per_second=1200)
    assert "4 running · 0 waiting · 3.0 rows/min · reads 1,200 prompt tokens/s\n" in str(worker_card(busy))


def test_clicking_a_token_extends_the_text(smol_path):
    explorer = Explorer(llm.load(smol_path), "The United States of")
    explorer.buttons[0].click()
    eventually(lambda: "The United States of America" in explorer.text.value)
    explorer.sliders["top_k"].value = 2
    eventually(lambda: "2 tokens can still" in explorer.chart.value)
