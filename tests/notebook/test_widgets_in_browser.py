"""The picker and the monitor, as a real JupyterLab shows them."""

import re

import psutil
import pytest
from playwright.sync_api import expect

import jupyter_llm as llm
from tests.support.helpers import eventually
from tests.support.lab import command, needs_tools, open_notebook, restart_kernel, run_cell
from tests.support.tiny import write_model

pytest_plugins = ["tests.support.lab"]
pytestmark = needs_tools

LONG = "An-Unusually-Long-Name-" * 5 + "Q4_K_M"
WIDGETS = "%load_ext jupyter_llm\n%llm_picker", "%llm_monitor"
ENDLESS_MAP = """import jupyter_llm as llm
model = llm.load("small.gguf")
while True:
    model.map([f"Is {number} even?" for number in range(500)], choices=["yes", "no"])"""


@pytest.fixture(autouse=True)
def models(lab, alone):
    for name in (LONG, "small"):
        write_model(lab.work / f"{name}.gguf")


def button(panel, name):
    return panel.get_by_role("button", name=name, exact=True)


def test_picking_from_the_table_and_unloading_during_a_map(lab, page):
    open_notebook(lab, page, "pick.ipynb", *WIDGETS, ENDLESS_MAP)
    picker, monitor = run_cell(page, 0), run_cell(page, 1)
    long_row, small_row = (picker.get_by_role("row", name=name) for name in (LONG, "small chat"))
    expect(long_row.get_by_role("cell")).to_have_text([LONG, "chat", re.compile("MiB"), "F32", "fits"])
    assert picker.get_by_role("table").evaluate("table => table.offsetWidth <= table.parentNode.clientWidth")
    wide = page.viewport_size
    page.set_viewport_size({"width": 640, "height": 800})
    eventually(lambda: 200 < long_row.get_by_role("cell").first.bounding_box()["width"] < 500)
    expect(long_row.get_by_text("fits")).to_be_visible()
    page.set_viewport_size(wide)

    picker.get_by_role("row", name="broken").click()
    expect(picker).to_contain_text("not-a-gguf")
    expect(button(picker, "Load")).to_be_disabled()
    assert not picker.locator("img").count()

    small_row.get_by_role("button").press("Enter")
    expect(picker).to_contain_text("small.gguf")
    typed = picker.get_by_placeholder("owner/repo")
    typed.fill("./typed.gguf")
    small_row.click()  # the row that was already chosen
    expect(typed).to_have_value("")
    expect(picker).to_contain_text("Planned, not loaded")
    expect(small_row).not_to_have_css("box-shadow", "none")
    expect(long_row).to_have_css("box-shadow", "none")
    button(picker, "Load").dblclick()
    expect(picker).to_contain_text("now talks to this model")
    assert [worker.name for worker in llm.ps()] == ["small"]

    mapping = run_cell(page, 2)
    expect(monitor).to_contain_text(re.compile(r"rows/s · reads [\d,.]+ prompt tokens/s"))
    expect(picker.get_by_text("A cell is running")).to_be_visible()
    expect(picker.get_by_label("Search")).to_be_disabled()
    expect(monitor.get_by_text("Unload still works")).to_be_visible()
    button(monitor, "Unload").click()
    expect(mapping).to_contain_text("model-unloaded")
    expect(picker).to_contain_text("Planned, not loaded")
    expect(button(picker, "Load")).to_be_enabled()


def test_without_our_extension_they_say_when_they_cannot_act(lab, page):
    page.route("**/extensions/jupyter-llm/**", lambda route: route.abort())
    _model = llm.load(lab.work / "small.gguf")
    open_notebook(lab, page, "plain.ipynb", *WIDGETS, "input()", "import os; print(os.getpid())")
    picker, monitor = run_cell(page, 0), run_cell(page, 1)
    assert not page.locator(".jp-llm-status").count()

    waiting = run_cell(page, 2)
    expect(monitor.get_by_text("jupyter llm stop NAME")).to_be_visible()
    expect(button(monitor, "Unload")).to_be_disabled()
    expect(button(picker, "Load")).to_be_disabled()
    waiting.locator("input").press("Enter")
    expect(button(monitor, "Unload")).to_be_enabled()
    expect(monitor).not_to_contain_text("A cell is running")

    printed = run_cell(page, 3)
    expect(printed).to_contain_text(re.compile(r"\d"))
    kernel = psutil.Process(int(printed.inner_text()))
    kernel.suspend()  # nothing tells the browser of this
    try:
        expect(monitor.get_by_text("Not live")).to_be_visible()
    finally:
        kernel.resume()
    expect(monitor.get_by_text("Not live")).to_be_hidden()

    expect(picker.get_by_text("run this cell to see it")).to_be_hidden()
    restart_kernel(page)
    for panel in (picker, monitor):
        expect(panel.get_by_text("Not live")).to_be_visible()

    command(page, "docmanager:save")
    eventually(lambda: "widget-view" in (lab.work / "plain.ipynb").read_text())
    page.reload()
    for panel in (picker, monitor):
        expect(panel.get_by_text("run this cell to see it")).to_be_visible()
        assert "model not found" not in panel.inner_text()
