"""Inline completion, and Fix, Explain and Edit, in a real browser."""

import json
import urllib.request

import pytest
from playwright.sync_api import expect

import jupyter_llm as llm
from jupyter_llm.protocol.events import Answer
from jupyter_llm.server.editor import assistance, completion
from tests.support.echo import echo_server
from tests.support.helpers import eventually, fails
from tests.support.lab import DIRECT, command, needs_tools, open_notebook, run_cell, sources
from tests.support.scripted import CUE, write_scripted
from tests.support.tiny import CHATML, write_model

pytest_plugins = ["tests.support.lab"]
HOSTILE = "<img src=/x onerror=alert(1)>"


def choose(lab, **models):
    settings = json.dumps({"raw": json.dumps(models)}).encode()
    url = f"{lab.url}lab/api/settings/jupyter-llm:plugin?token={lab.token}"
    DIRECT.open(urllib.request.Request(url, settings, method="PUT")).close()


@pytest.fixture(scope="module")
def fixer(lab):
    write_scripted(
        lab.work / "fixer.gguf", CHATML, "<|im_end|>", "share = 1 / 2\n```<|im_end|>", f"{HOSTILE}<|im_end|>"
    )
    return "fixer"


def test_a_completion_fits_the_context_and_keeps_its_start_while_one_types():
    code = "".join(f"value_{number} = {number}\n" for number in range(2000))
    starts = set()
    for typed in range(200):
        cursor = completion.Cursor("m", code + "x" * typed, code, [code])
        request, repeated = completion.completion_request(cursor, 4096)
        prompt = request.prompt
        assert cursor.before.endswith(prompt.text + repeated)
        assert len(prompt.text + repeated + prompt.gap.suffix + prompt.gap.other_files[0][1]) < 4096 - 48
        starts.add(prompt.text.partition("\n")[0])
    assert len(starts) <= 2
    assert all(start.startswith("value_") for start in starts)


def test_a_change_keeps_the_selection_s_indentation_and_a_cut_one_is_not_offered():
    task = assistance.Task("m", "edit", "\n    a = 1\n      # b\n")
    assert assistance.replacement(task, Answer("stop"), "if a:\n    b\n") == "\n    if a:\n        b\n"
    with fails("answer-incomplete"):
        assistance.replacement(task, Answer("length"), "if a:")


@needs_tools
@pytest.mark.parametrize("application", ["lab/tree", "notebooks"])
def test_a_line_is_completed_while_the_kernel_is_busy(lab, page, smol_path, alone, application):
    choose(lab, completionModel="SmolLM2-135M-Instruct-Q8_0")
    name = f"busy-in-{application[:3]}.ipynb"
    open_notebook(
        lab, page, name, "import time\nprint('busy', flush=True)\ntime.sleep(600)", "", application=application
    )
    cells = page.locator(".jp-Notebook .jp-Cell")
    cells.first.locator(".cm-content").click()
    page.keyboard.press("Shift+Enter")
    expect(cells.first.locator(".jp-OutputArea")).to_contain_text("busy")
    cells.nth(1).locator(".cm-content").click()
    page.keyboard.type("import matplotlib.pyplot as p")
    expect(cells.nth(1).locator(".jp-GhostText")).to_have_text("lt")
    page.keyboard.press("Tab")
    expect(cells.nth(1).locator(".cm-content")).to_have_text("import matplotlib.pyplot as plt")
    expect(cells.first.locator(".jp-InputPrompt")).to_have_text("[*]:")


@needs_tools
def test_completion_is_off_until_a_model_is_chosen_and_typing_cancels_it(lab, page, alone):
    choose(lab)
    write_model(lab.work / "endless.gguf")
    open_notebook(lab, page, "off.ipynb", "")
    asked, cancelled = [], []
    page.on("request", lambda request: "/complete" in request.url and asked.append(request))
    page.on("requestfailed", lambda request: "/complete" in request.url and cancelled.append(request))
    editor = page.locator(".jp-Notebook .cm-content").first
    editor.click()
    page.keyboard.type("a = 1")
    command(page, "jupyter-llm:show")
    page.get_by_label("Inline completion").select_option("endless")
    assert not asked
    assert not llm.ps()
    page.route("**/jupyter-llm/complete*", lambda route: None)  # no answer comes
    editor.click()
    eventually(lambda: page.keyboard.type("2") or asked)
    page.keyboard.press("Enter")
    eventually(lambda: page.evaluate("0") or len(cancelled) == len(asked))


@needs_tools
def test_a_fix_is_chosen_shown_accepted_and_undone_in_one_step(lab, page, fixer, alone):
    choose(lab)
    open_notebook(lab, page, "fix.ipynb", "share = 1 / 0", "fine = 1")
    cell = page.locator(".jp-Notebook .jp-Cell").first
    fix = cell.locator("[data-command='jupyter-llm:fix']")
    expect(cell.locator("[data-command='jupyter-llm:explain']")).to_be_visible()
    expect(fix).to_be_hidden()
    expect(run_cell(page, 0)).to_contain_text("ZeroDivisionError")
    fix.click()
    page.locator(".jp-Dialog select").select_option(fixer)
    page.locator(".jp-Dialog .jp-mod-accept").click()
    proposal = cell.get_by_role("region", name="Fix · fixer")
    expect(proposal.locator(".cm-deletedChunk")).to_have_text("share = 1 / 0")
    expect(proposal.locator(".cm-changedLine")).to_have_text("share = 1 / 2")
    assert sources(page)[0] == "share = 1 / 0"
    proposal.get_by_role("button", name="Reject").click()
    expect(proposal).to_be_hidden()

    page.keyboard.press("End")
    page.keyboard.type(" # mine")
    page.keyboard.press("Alt+Shift+F")
    expect(proposal.get_by_role("button", name="Accept")).to_be_focused()
    page.keyboard.press("Enter")
    assert sources(page) == ["share = 1 / 2", "fine = 1"]
    expect(cell.locator(".jp-InputPrompt")).to_have_text("[1]:")  # it was not run again
    page.keyboard.press("Control+z")
    assert sources(page)[0] == "share = 1 / 0 # mine"


@needs_tools
def test_a_selection_is_edited_and_an_explanation_stays_text(lab, page, fixer, alone):
    choose(lab, editModel=fixer)
    open_notebook(lab, page, "edit.ipynb", "if a:\n    b = 0\n    c = 0", f"sun = '{CUE}'")
    cells = page.locator(".jp-Notebook .jp-Cell")
    cells.first.locator(".cm-line").nth(1).click()
    page.keyboard.press("Shift+Home")
    for changes_meanwhile in (True, False):
        page.keyboard.press("Alt+Shift+E")
        page.locator(".jp-Dialog input").fill("Halve it")
        page.keyboard.press("Enter")
        accept = cells.first.get_by_role("button", name="Accept")
        expect(accept).to_be_visible()
        if changes_meanwhile:
            cells.first.locator(".cm-line").first.click()
            page.keyboard.type(" ")
        accept.click()
        if changes_meanwhile:
            expect(cells.first).to_contain_text("has changed since you asked")
            cells.first.locator(".cm-line").nth(1).click()
            page.keyboard.press("Shift+Home")
    assert sources(page)[0] == "if a: \n    share = 1 / 2\n    c = 0"

    cells.nth(1).locator(".jp-InputPrompt").click()
    command(page, "apputils:activate-command-palette")
    page.locator(".lm-CommandPalette-input").fill("Explain Cell")
    page.locator(".lm-CommandPalette-item", has_text="Explain Cell").click()
    explanation = cells.nth(1).get_by_role("region")
    expect(explanation).to_contain_text(HOSTILE)
    assert not explanation.locator("img").count()


@needs_tools
def test_a_chat_follows_the_notebook_s_own_order(lab, page):
    def asked():
        return [message["content"] for message in server.messages if message["role"] == "user"]

    with echo_server() as server:
        start = f"%load_ext jupyter_llm\n%llm_connect {server.url}\nprint('shown' * 2)"
        open_notebook(lab, page, "order.ipynb", start, "%%chat\nA", "", "%%chat\nB", "%%chat --notebook\nC")
        command(page, "notebook:run-all-cells")
        expect(page.locator(".jp-Cell").nth(4).locator(".jp-OutputArea")).to_contain_text("tokens")
        assert asked()[:2] == ["A", "B"]
        assert "shownshown" in asked()[2]
        page.locator(".jp-Cell").nth(2).locator(".cm-content").fill("%%chat\nInserted")
        expect(run_cell(page, 2)).to_contain_text("Inserted")
        assert asked() == ["A", "Inserted"]
        run_cell(page, 3)
        eventually(lambda: asked() == ["A", "Inserted", "B"])
