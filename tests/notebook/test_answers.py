"""Answers on the page, in real JupyterLab, streamed from a server."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from playwright.sync_api import expect

from jupyter_llm.notebook.display.markdown import safe_markdown
from tests.support.answers import JUMBLES, SAMPLES, assert_inert, assert_shows
from tests.support.echo import PAUSE, echo_server
from tests.support.lab import needs_tools, open_notebook, run_cell

pytest_plugins = ["tests.support.lab"]
pytestmark = needs_tools
ANSWERS = {path.stem: path.read_text() for path in (Path(__file__).parent / "answers").iterdir()}
ANSWERS["links"] = (
    "> Quoted:\n> ```sh\n> echo $A $B\n> ```\n> Then <https://example.com/a> or [the docs][1].\n\n"
    "![cat](https://example.com/cat.png) <img src=cat.png>\n\n[1]: https://example.com/docs"
)
RENDER = """async source => {
    const registry = window.jupyterapp.shell.currentWidget.content.rendermime
    const renderer = registry.createRenderer("text/markdown")
    await renderer.renderModel(registry.createModel({data: {"text/markdown": source}, trusted: true}))
    document.body.append(renderer.node)
    await registry.latexTypesetter.typeset(renderer.node)
    renderer.node.remove()
    return renderer.node.innerHTML
}"""


@pytest.fixture
def server():
    with echo_server() as running:
        yield running


def test_answers_as_they_are_shown(lab, page, server):
    cells = {name: f"%%chat --raw --no-history\n{answer}" for name, answer in ANSWERS.items()}
    cells["half"] = f"%%chat\n1. Pay $5 or $10:\n   ```python\n   a = 1{PAUSE}\n   ```\n2. \\(x\\)"
    cells["code"] = f"%%chat --format code\n{ANSWERS['fix']}"
    open_notebook(lab, page, "answers.ipynb", f"%load_ext jupyter_llm\n%llm_connect {server.url}", *cells.values())
    expect(run_cell(page, 0)).to_contain_text("unverified")

    def shown(name, ending="echo · "):
        output = run_cell(page, 1 + list(cells).index(name))
        expect(output).to_contain_text(ending)
        return output

    price = shown("price")
    expect(price.locator("td")).to_have_text(["Basic", "$5", "$50", "Pro", "$10", "$100", "Team", "$25", "$250"])

    latex = shown("latex")
    expect(latex.locator("mjx-container")).to_have_count(11)
    expect(latex.locator("mjx-container[display=true]")).to_have_count(4)
    expect(latex).to_contain_text("The shirt costs $5 and the hat costs $10, so you pay $15 in total.")
    assert not latex.locator("mjx-merror").count()
    assert "\\" not in latex.inner_text()
    assert not price.locator("mjx-container").count()

    steps = shown("steps").locator("ol > li")
    expect(steps.locator("p:first-child")).to_have_text(["Install it:", "Import it:", "Done."])
    expect(steps.locator("pre + p")).to_have_text(["This takes a minute.", "Now it is ready."])
    lists = shown("list")
    expect(lists.locator("ol")).to_have_count(3)
    expect(lists.locator("ol > li")).to_have_count(8)
    expect(lists.locator("ol > li > ul > li > pre")).to_have_text(['df = pd.read_csv("a.csv")'])
    expect(lists).to_contain_text("see List<int>.")
    assert shown("bare").locator("pre").inner_text().strip() == ANSWERS["bare"].strip()

    links = shown("links")
    expect(links.locator("blockquote > pre")).to_have_text("echo $A $B")
    addresses = [link.get_attribute("href") for link in links.locator("a").all()]
    assert addresses == [f"https://example.com/{path}" for path in ("a", "docs", "cat.png")]
    assert not links.locator("img").count()
    assert "[1]" not in links.inner_text()

    half = shown("half", "a = 1")
    expect(half.locator("li > *")).to_have_text(["Pay $5 or $10:", "a = 1"])
    server.resume.set()
    expect(half.locator("li:nth-child(2) mjx-container")).to_have_count(1)

    shown("code")
    added = page.locator(".jp-Notebook .jp-Cell").nth(len(cells) + 1)
    expect(added.locator(".cm-line")).to_have_text(["import foo", "print(10 / 2)"])
    shown("code", "no copy")
    assert page.evaluate("window.jupyterapp.shell.currentWidget.content.widgets.length") == len(cells) + 2


def test_generated_answers_in_jupyterlab_s_renderer(lab, page):
    open_notebook(lab, page, "generated.ipynb", "")

    @settings(max_examples=300)
    @given(JUMBLES)
    def stays_text(text):
        assert_inert(page.evaluate(RENDER, safe_markdown(text) + "\n\n<small>end</small>"))

    @settings(max_examples=150)
    @given(SAMPLES)
    def shows_all(sample):
        shown = assert_shows(page.evaluate(RENDER, safe_markdown(sample.markdown)), sample)
        assert len(shown.select("mjx-container")) == sample.formulas
        assert not shown.select("mjx-merror")

    stays_text()
    shows_all()
