"""The widgets' logic. tests/server/test_browser.py drives them in JupyterLab."""

import os
import threading

import pytest
from IPython.core.inputtransformer2 import TransformerManager

import jupyter_llm as llm
from jupyter_llm.client.panels import load_line
from jupyter_llm.client.session import Session
from jupyter_llm.files import catalog
from jupyter_llm.notebook.widgets.explorer import Explorer
from jupyter_llm.notebook.widgets.monitor import Monitor
from jupyter_llm.notebook.widgets.picker import RECOMMENDED, Picker
from tests.support.helpers import eventually


@pytest.fixture
def picker(tiny_path, tmp_path, monkeypatch, alone):
    os.link(tiny_path, tmp_path / "<img src=x>.gguf")
    (tmp_path / "junk.gguf").write_text("<html>")
    monkeypatch.setenv("JUPYTER_LLM_MODELS", str(tmp_path))
    return Picker(Session())


def test_searching_and_planning(picker):
    picker.search.value = "JUNK"
    assert picker.model.label.endswith("broken")
    eventually(lambda: "not-a-gguf" in picker.plan.value)
    picker.search.value = "img"
    picker.context.value, picker.kv_type.value = 1024, "q8_0"
    eventually(lambda: "context 1,024" in picker.plan.value)
    assert picker.model.label.endswith("fits") and "&lt;img" in picker.line.value and "ctx=1024" in picker.line.value


def test_a_load_can_be_cancelled_and_a_failure_is_shown(picker):
    picker.search.value = "img"
    picker.load.click()
    picker.cancel.click()
    eventually(lambda: "Cancelled" in picker.result.value and not picker.load.disabled and not llm.ps())
    picker.repository.value = "./nothing.gguf"
    picker.load.click()
    eventually(lambda: "model-path-unopenable" in picker.result.value)


def test_with_no_models_some_are_recommended(monkeypatch):
    monkeypatch.setattr(catalog, "entries", list)
    assert [source for _, source in Picker(Session()).model.options] == list(RECOMMENDED)


def test_a_file_s_name_never_becomes_code():
    assert load_line("my models/a.gguf", {"kv_type": "q8_0"}) == '%llm_load "my models/a.gguf" --kv-type q8_0'
    for name in ("{print(1)}", "$HOME", "a\n!ls", 'a" --out "b', "--gpu"):
        assert TransformerManager().transform_cell(load_line(name, {})).endswith(f"llm.load({name!r})\n")


@pytest.mark.parametrize("end", [Monitor.close, lambda monitor: setattr(monitor, "_view_count", 0)])
def test_the_monitor_unloads_and_stops_polling(tiny_path, alone, end):
    _model, monitor = llm.load(tiny_path), Monitor()
    monitor._view_count = 1
    (row,) = eventually(lambda: monitor.workers.children)
    assert "0 running" in row.body.value and "CPU" in monitor.devices.value
    row.unload.click()
    eventually(lambda: not monitor.workers.children)
    end(monitor)
    eventually(lambda: "jupyter-llm monitor" not in [thread.name for thread in threading.enumerate()])


def test_clicking_a_token_extends_the_text(smol_path):
    explorer = Explorer(llm.load(smol_path), "The United States of")
    explorer.buttons[0].click()
    eventually(lambda: "The United States of America" in explorer.text.value)
    explorer.sliders["top_k"].value = 2
    eventually(lambda: "2 tokens can still" in explorer.chart.value)
