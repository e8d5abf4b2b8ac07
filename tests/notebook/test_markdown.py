"""Answers as nbconvert reads them, and as markdown-it does, which VS Code uses. JupyterLab is in test_answers.py."""

import re
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from markdown_it import MarkdownIt
from nbconvert.filters import markdown2html

from jupyter_llm.notebook.display.markdown import safe_markdown
from jupyter_llm.notebook.display.parsing import tidied
from jupyter_llm.notebook.python_code import with_code_fenced
from tests.support.answers import JUMBLES, SAMPLES, assert_inert, assert_shows

markdown_it = MarkdownIt("commonmark").enable("table").render
ANSWERS = sorted((Path(__file__).parent / "answers").iterdir())


def formulas(text):
    return re.findall(r"\$\$.+?\$\$|\$(?:\\.|[^$])+\$", safe_markdown(text))


@settings(max_examples=1000)
@given(JUMBLES)
def test_no_renderer_finds_html_or_an_image(text):
    for render in (markdown_it, markdown2html):
        assert_inert(render(safe_markdown(text) + "\n\n<small>end</small>"))


@settings(max_examples=200)
@given(SAMPLES)
def test_prices_formulas_and_code_survive_in_any_list_quote_or_table(sample):
    for render in (markdown_it, markdown2html):
        page = assert_shows(render(safe_markdown(sample.markdown)), sample)
        for skipped in page.select("pre, code, span"):  # as MathJax does
            skipped.decompose()
        assert len(re.findall(r"\$\$.+?\$\$|\$(?:\\.|[^$])+\$", page.text)) == sample.formulas


@pytest.mark.parametrize("path", ANSWERS, ids=lambda path: path.stem)
def test_a_half_written_answer_leaves_the_footer_alone(path):
    answer = path.read_text()
    for end in range(len(answer)):
        assert_inert(markdown_it(safe_markdown(answer[:end]) + "\n\n<small>end</small>"))


def test_ordinary_markdown_is_left_alone():
    text = (
        "# Title\n\n**a** < b, `x < 1`, $a^2$, [link](https://example.com)\n\n```html\n<b>![x](y)</b>\n```\n\n> quote"
        "\n\n3. snake_case\n   - [x] done\n4. R&D\n\n| a | b |\n| --: | :-: |\n| 1 | 2 |"
    )
    assert safe_markdown(text) == text
    assert "<code>List&lt;int&gt;</code>" in markdown_it(safe_markdown("`List<int>`"))


@pytest.mark.parametrize(
    "text",
    [
        "It costs $5 and the hat costs $10.",
        "Between $5-$10, $ 5 + $ 10, or 5 $ or 10 $, 5$/10$.",
        "$5 * 3 = $15, and $2 \\times 4 = $8",
        "|a|b|\n|-|-|\n|$5|$x|\n| 5 $ | 50 $ |\n| $ | $ |\n| $$ | $$ |\n| Cost ($) | Price ($) |",
        "Cheap ($), fair ($$) or dear ($$$), and ($$) again.",
        "- Luigi: $$\n- Mario: $$\n- Peach: $$$",
        "Use $HOME/$USER, ${A}/${B}, $PATH:$HOME and df$a + df$b.",
        "$ ls and then $ cd",
        "价格是$5，另一个是$10。",
        "An escaped \\$x\\$, a note \\[1\\] and file\\(s\\).",
        "Half written: $x^2 + and \\( y",
        "\\begin{align}\n\nIt was never closed.\n\n\\end{align} \\begin{cases} \\end{cases",
        "$$\n\nIt was never closed.\n\n$$\n",
    ],
)
def test_what_is_not_maths(text):
    assert formulas(text) == []
    assert safe_markdown(text).count("&#36;") == text.count("$")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("For $5 each, $n$ cost $5n$.", ["$n$", "$5n$"]),
        ("$ x $, $ 5 $, $ F = ma $, $2 + 2$ and $+$", ["$x$", "$5$", "$F = ma$", "$2 + 2$", "$+$"]),
        ("H$_2$O, the $n$th, $x^*$ and $|x|$", ["$_2$", "$n$", "$x^*$", "$|x|$"]),
        (r"$a<b$, \(x\), \\(y\\) and \[ z \]", ["$a< b$", "$x$", "$y$", "$$z$$"]),
        (r"\( 20% \times $5 \)", [r"$20\% \times \$5$"]),
        ("> \\[\n> a\n> > b\n> \\]", ["$$a > b$$"]),
        ("$$\na \\\\[2pt]\n\nb \\label{one}\n$$", [r"$$a \\[2pt] b$$"]),
        ("$$\n\\text{Total cost} = price \\times count\n$$", [r"$$\text{Total cost} = price \times count$$"]),
        (r"$\href{https://example.com}{x}$ $\def\a{b}$ $\frac{a$", []),
    ],
)
def test_what_is_maths(text, expected):
    assert [found for found in formulas(text) if "&#" not in found] == expected


@pytest.mark.parametrize(
    ("text", "addresses", "shown"),
    [
        ("See <https://example.com/a_b>.", ["https://example.com/a_b"], "See https://example.com/a_b."),
        ("(https://example.com/__a__(b)?c=1&d=2) [x]", ["https://example.com/__a__%28b%29?c=1&amp;d=2"], "d=2) [x]"),
        ("[Docs][1], [b]\n\n[1]: http://a.test\n[B]: http://b.test", ["http://a.test", "http://b.test"], "Docs, b"),
        ("[1]: https://example.com 'Never cited'", ["https://example.com"], "[1]: https://example.com Never cited"),
        ("![cat](https://example.com/c.png)", ["https://example.com/c.png"], "![cat](https://example.com/c.png)"),
        ("[a]() ![b]()", [], "a ![b]()"),
        ("`a` http://xn--80ak6aa92e.com", ["http://xn--80ak6aa92e.com"], "a http://xn--80ak6aa92e.com"),
        ("`a` https://example.com/a，然后。", ["https://example.com/a"], "a https://example.com/a，然后。"),
        ("`a` in setup.py", [], "a in setup.py"),
        ("[a](javascript:x) [b](data.csv)", [], "[a](javascript:x) [b](data.csv)"),
    ],
)
def test_links(text, addresses, shown):
    for render in (markdown_it, markdown2html):
        page = render(safe_markdown(text))
        assert re.findall(r'href="(.*?)"', page) == addresses
        assert re.sub("<.*?>", "", page).strip().endswith(shown)


def test_code_that_is_not_indented_with_its_fence_stays_in_its_step():
    page = markdown_it(safe_markdown("1. Run:\n   ```python\nif a:\n    b\n   ```\n2. Done"))
    assert page.count("<li>") == 2
    assert page.count("<ol") == 1
    assert ">if a:\n    b\n</code>" in page


def test_a_display_formula_that_opens_a_line_also_ends_it():
    assert safe_markdown("$$a$$\n$$b$$ - where $a$ is") == "$$a$$\n\n$$b$$\n\n&#45; where $a$ is"


def test_a_diagram_is_not_drawn_and_deep_nesting_loses_nothing():
    assert safe_markdown("```mermaid\ngraph TD\n```") == "```\ngraph TD\n```"
    assert "deep" in safe_markdown(">" * 500 + " `deep`")


def cells_of(table):
    page = BeautifulSoup(markdown_it(safe_markdown(f"|a|b|c|\n|-|-|-|\n{table}")), "html.parser")
    for line_break in page.select("br"):
        line_break.replace_with("\n")
    return [cell.text for cell in page.select("td")]


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("|B|5 $|7 $|", ["B", "5 $", "7 $"]),
        ("|$x|y$|z|", ["$x", "y$", "z"]),
        ("| one<br>two<BR /> | `<br>` | c |", ["one\ntwo\n", "<br>", "c"]),
        ("| `a | b` or c | `d \\| e` | f |", ["a | b or c", "d | e", "f"]),
        ("| $|x|$ | b | c |", ["$\\vert x\\vert$", "b", "c"]),
        ("| a | b | int | str |", ["a", "b", "int | str"]),
        ("a | b | int | str", ["a", "b", "int | str"]),
    ],
)
def test_a_table_keeps_each_cell_whole_and_apart(row, cells):
    assert cells_of(row) == cells


@pytest.mark.parametrize("price", ["$5", "5"])
def test_lines_stay_lines(price):
    assert "Name: A<br>Price: " in markdown_it(safe_markdown(f"Name: A\nPrice: {price}"))


@pytest.mark.parametrize("language", ["python", ""])
def test_a_fence_inside_a_markdown_fence_does_not_end_it(language):
    inner = f"# Title\n```{language}\nx = 1\n```\nMore.\n"
    tokens = MarkdownIt().parse(safe_markdown(f"```markdown\n{inner}```\n\nAfter:\n\n```\ny\n```"))
    assert [token.content for token in tokens if token.content] == [inner, "After:", "y\n"]


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (
            "Try this:\n# add up\ntotal = 0\nfor n in ns:\n    total += n\nThat is all.",
            ["# add up\ntotal = 0\nfor n in ns:\n    total += n\n"],
        ),
        ("# Title\n\nimport os\n\n## Next\nProse.", ["import os\n"]),
        ("So:\n$$\ny = f(x)\nz = 2\n$$\nand\nx = 5\nis the answer.", []),
        ("A:\n```\nx = 1\n```\nB:\nprint(x)", ["x = 1\n", "print(x)\n"]),
    ],
)
def test_unfenced_code_after_prose_is_shown_as_code(answer, code):
    tokens = MarkdownIt().parse(safe_markdown(with_code_fenced(answer)))
    assert [token.content for token in tokens if token.type == "fence"] == code


@given(JUMBLES)
def test_fencing_loses_no_line(text):
    assert [line for line in tidied(text).split("\n") if line not in with_code_fenced(tidied(text)).split("\n")] == []
