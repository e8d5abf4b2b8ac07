"""The sidebar and the palette in a real JupyterLab, and a tour of all that it shows."""

import re
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect
from tornado.web import RequestHandler

import jupyter_llm as llm
from jupyter_llm.server.sidebar import ROUTES
from tests.support.helpers import eventually
from tests.support.lab import (
    DIRECT,
    command,
    needs_tools,
    open_notebook,
    restart_kernel,
    run_cell,
    running_lab,
    sources,
    write_notebook,
)
from tests.support.tiny import write_model

pytest_plugins = ["tests.support.lab"]


def test_every_route_needs_authentication(lab):
    def status(route, handler, **headers):
        body = b'{"pid": 0}' if handler.post is not RequestHandler.post else None
        # With a matching pair of anti-forgery values, a refusal can only be for the lack of a login.
        request = urllib.request.Request(
            f"{lab.url}jupyter-llm/{route}", body, {"Cookie": "_xsrf=ab", "X-XSRFToken": "ab", **headers}
        )
        try:
            return DIRECT.open(request).status
        except urllib.error.HTTPError as refusal:
            return refusal.code

    for route, handler, _ in ROUTES:
        assert (status(route, handler), status(route, handler, Authorization=f"token {lab.token}")) == (403, 200)


@needs_tools
def test_pick_chat_stop_unload_and_reopen(smol_path, lab, page, alone):
    hostile = "%%chat --no-history --regex '<img src=/x onerror=alert> !\\[a\\]\\(/x\\)'\n**Hi**"
    write_notebook(
        lab.work / "tour.ipynb",
        "%load_ext jupyter_llm\n%llm_picker",
        "%%chat --regex '[a-z ]{9000}'\nTell a story.",
        hostile,
    )
    page.goto(f"{lab.url}lab/tree/tour.ipynb?token={lab.token}")
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")

    picker = run_cell(page, 0)
    picker.get_by_placeholder("Part of a name").fill("135m-instruct-q8")
    expect(picker).to_contain_text("%llm_load SmolLM2-135M-Instruct-Q8_0")
    expect(picker).to_contain_text("Planned, not loaded")
    picker.get_by_role("button", name="Load", exact=True).press("Enter")
    expect(picker).to_contain_text("now talks to this model")

    answer = run_cell(page, 1)
    lengths = set()
    eventually(lambda: lengths.add(len(answer.inner_text())) or len(lengths) > 5, 60)
    command(page, "notebook:interrupt-kernel")
    expect(answer).to_contain_text("cancelled")
    written = answer.locator("p").first.inner_text()

    shown = run_cell(page, 2)
    expect(shown).to_contain_text("<img src=/x onerror=alert> ![a](/x)")
    assert not shown.locator("img").count()
    languages = "[...window.jupyterapp.shell.currentWidget.content.widgets].map(cell => cell.model.mimeType)"
    assert page.evaluate(languages) == ["text/x-ipython", "text/x-ipythongfm", "text/x-ipythongfm"]

    page.get_by_role("button", name="Show language models").click()
    sidebar = page.locator(".jp-llm-sidebar")
    expect(sidebar).to_contain_text("Held by tour.ipynb")
    for name in ("trip.ipynb", "tour.ipynb"):
        page.evaluate("name => window.jupyterapp.shell.currentWidget.context.rename(name)", name)
        expect(sidebar).to_contain_text(f"Held by {name}")
        assert llm.ps()[0].holders[0].startswith(name)
    expect(sidebar).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator(".jp-llm-status")).to_contain_text("SmolLM2-135M-Instruct-Q8_0")
    assert not sidebar.locator("img").count()
    assert sidebar.evaluate("node => node.scrollWidth <= node.clientWidth")
    sidebar.get_by_role("button", name=re.compile("^Unload")).press("Enter")
    expect(sidebar.get_by_text("No model is loaded.")).to_be_visible()
    sidebar.get_by_role("button", name="Insert a cell that loads SmolLM2-135M-Instruct-Q8_0").click()
    expect(page.locator(".jp-Cell").nth(3)).to_contain_text("%llm_load SmolLM2-135M-Instruct-Q8_0")
    assert not llm.ps()

    command(page, "docmanager:save")
    eventually(lambda: "cancelled" in (lab.work / "tour.ipynb").read_text())
    page.reload()
    expect(page.locator(".jp-Cell").nth(1)).to_contain_text(written)


def test_the_sidebars_doctor_follows_loads_and_unloads(lab, page, tiny_path, alone):
    page.goto(f"{lab.url}lab?token={lab.token}")
    page.get_by_role("button", name="Show language models").click()
    sidebar = page.locator(".jp-llm-sidebar")
    doctor = sidebar.locator("h2:text-is('Doctor') + div")
    expect(sidebar.get_by_text("No model is loaded.")).to_be_visible()
    expect(doctor).not_to_contain_text("Checking")
    model = llm.load(tiny_path, threads=512)
    expect(doctor).to_contain_text("cpu-threads-oversubscribed")
    model.unload()
    expect(doctor).not_to_contain_text(re.compile("cpu-threads-oversubscribed|Checking"))


def from_palette(page, label):
    command(page, "apputils:activate-command-palette")
    page.locator(".lm-CommandPalette-input").fill(label)
    expect(page.locator(".lm-CommandPalette-item.lm-mod-active")).to_contain_text(label)
    page.keyboard.press("Enter")


@needs_tools
def test_inserted_cells_can_be_typed_in_and_run(lab, page, alone):
    path, load = write_model(lab.work / "inserted.gguf"), "%load_ext jupyter_llm"
    open_notebook(lab, page, "insert.ipynb", "kept = 1")
    cells = page.locator(".jp-Notebook .jp-Cell")

    from_palette(page, "Insert Chat Cell")
    expect(cells.nth(2).locator(".cm-content")).to_be_focused()
    page.keyboard.type("add x and d, dd")
    assert sources(page) == ["kept = 1", load, "%%chat\nadd x and d, dd"]
    page.keyboard.press("Shift+Enter")
    expect(cells.nth(2)).to_contain_text("no-model-loaded")  # so the magic was there
    expect(cells.first.locator(".jp-InputPrompt")).to_have_text("[ ]:")

    restart_kernel(page)
    command(page, "jupyter-llm:show")
    model = page.get_by_role("button", name="Insert a cell that loads inserted")
    for number, expected in {3: f"{load}\n%llm_load {path}", 4: f"%llm_load {path}"}.items():
        model.click()
        expect(cells.nth(number).locator(".cm-content")).to_be_focused()
        assert sources(page)[number] == expected
        page.keyboard.press("Shift+Enter")
        expect(cells.nth(number)).to_contain_text("loaded on")

    before = sources(page)
    command(page, "launcher:create")
    expect(page.locator(".jp-Launcher:visible")).to_be_visible()
    model.click()
    expect(page.get_by_text("bring one to the front")).to_be_visible()
    page.get_by_role("tab", name="insert.ipynb").click()
    expect(cells.first).to_be_visible()
    assert sources(page) == before


# JupyterLab draws most cells only when the browser is idle.
NEVER_IDLE = """{
  const whenIdle = window.requestIdleCallback, held = [];
  window.requestIdleCallback = work => held.push(work);
  window.becomeIdle = () => { window.requestIdleCallback = whenIdle; held.forEach(work => whenIdle(work)) };
}"""


@needs_tools
@pytest.mark.parametrize("active", [0, 120])
def test_a_cell_inserted_out_of_view_can_be_typed_in(lab, page, active):
    cells = [f"a{number} = 1\nb{number} = 2" for number in range(150)]
    page.add_init_script(NEVER_IDLE)
    open_notebook(lab, page, f"long{active}.ipynb", *cells)
    page.evaluate("index => { window.jupyterapp.shell.currentWidget.content.activeCellIndex = index }", active)
    if not active:
        page.locator(".jp-WindowedPanel-outer").evaluate("node => node.scrollTo(0, node.scrollHeight)")
        expect(page.get_by_text("a0 = 1", exact=True)).not_to_be_in_viewport()

    from_palette(page, "Insert Chat Cell")
    expect(page.locator(".jp-Notebook .cm-content:focus")).to_contain_text("%%chat")
    page.keyboard.type("add x and d, dd")
    inserted = ["%load_ext jupyter_llm", "%%chat\nadd x and d, dd"]
    assert sources(page) == [*cells[: active + 1], *inserted, *cells[active + 1 :]]

    page.evaluate("window.becomeIdle()")
    editors = page.locator(".jp-Notebook .jp-Cell .cm-content")
    expect(editors).to_have_count(152)
    assert editors.all_text_contents() == [source.replace("\n", "") for source in sources(page)]


@needs_tools
def test_the_sidebar_follows_files_and_admits_a_lost_connection(lab, page, tiny_path, embedder_path, alone):
    page.goto(f"{lab.url}lab?token={lab.token}&reset")
    page.get_by_role("button", name="Show language models").click()
    sidebar = page.locator(".jp-llm-sidebar")
    expect(sidebar.get_by_role("button", name="all-MiniLM").first).to_contain_text("embedding ·")
    cause = sidebar.get_by_text("is not a GGUF model")
    expect(cause).to_have_css("color", sidebar.evaluate("node => getComputedStyle(node).color"))
    assert cause.evaluate("node => !node.closest(':disabled')")

    (folder := lab.work / "project" / "models").mkdir(parents=True)
    write_model(folder / "arrived.gguf")
    expect(sidebar.get_by_role("button", name="loads arrived")).to_contain_text("chat ·")

    _model = llm.load(tiny_path)
    unload = sidebar.get_by_role("button", name="Unload tiny")
    expect(unload).to_be_visible()
    page.route("**/user/a/jupyter-llm/*", lambda route: route.abort())
    expect(sidebar).to_contain_text("not answering")
    expect(unload).to_be_hidden()
    expect(sidebar).not_to_contain_text("No model is loaded")
    expect(page.locator(".jp-llm-status")).to_have_text("LLM: unknown")
    page.unroute("**/user/a/jupyter-llm/*")
    expect(unload).to_be_visible()
    expect(sidebar).not_to_contain_text("not answering")


@needs_tools
def test_it_loads_in_notebook_7(lab, page):
    write_notebook(lab.work / "seven.ipynb", "1")
    page.goto(f"{lab.url}notebooks/seven.ipynb?token={lab.token}")
    expect(page.locator(".jp-Cell")).to_be_visible()
    page.get_by_role("menuitem", name="View").click()
    page.get_by_text("Left Sidebar").click()
    page.get_by_text("Show Language Models").click()
    expect(page.locator(".jp-llm-sidebar")).to_contain_text("CPU")


@needs_tools
def test_the_picker_monitor_and_sidebar_show_the_cards(smol_path, cards, page, tmp_path):
    chosen = cards[-1]
    with running_lab(tmp_path) as lab:
        write_notebook(lab.work / "cards.ipynb", "%load_ext jupyter_llm\n%llm_picker", "%llm_monitor")
        page.goto(f"{lab.url}lab/tree/cards.ipynb?token={lab.token}")
        expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")

        picker = run_cell(page, 0)
        picker.get_by_placeholder("Part of a name").fill("135m-instruct-q8")
        picker.get_by_label("Run on").select_option(index=len(cards))
        expect(picker).to_contain_text(f"--gpu {chosen.index}")
        picker.get_by_role("button", name="Load", exact=True).press("Enter")
        expect(picker).to_contain_text(f"loaded on {chosen.name}")
        (worker,) = llm.ps()

        monitor = run_cell(page, 1)
        page.get_by_role("button", name="Show language models").click()
        sidebar = page.locator(".jp-llm-sidebar")
        for panel in (monitor, sidebar):
            for card in cards:
                expect(panel).to_contain_text(f"{card.name} · {card.description}")
            expect(panel).to_contain_text("31/31 layers offloaded")
            expect(panel).to_contain_text(f"pid {worker.pid}")
        page.screenshot(path=tmp_path / "cards.png")
        sidebar.get_by_role("button", name=re.compile("^Unload")).press("Enter")
        expect(monitor).not_to_contain_text(f"pid {worker.pid}")
        assert not any(process.pid == worker.pid for card in llm.devices() for process in card.processes)
