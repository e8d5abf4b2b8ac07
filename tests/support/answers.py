"""Generated answers, and what a page that shows them must hold."""

import re
import textwrap
from dataclasses import dataclass

from bs4 import BeautifulSoup
from hypothesis import strategies as st

BITS = ["<img src=x>", "<script>", "![a](http://127.0.0.1/y)", "![a]", "[a]: javascript:x", "[a](javascript:x)", "!"]
BITS += ["[a](//x)", "[a]: http://127.0.0.1/y", "[", "]", "(", ")", "<", "img>", "<!--", "&#10;", "&#32;", "&lt;"]
BITS += ["`", "``", "```", "~~~", "~~", "\n", "\n\n", "\r", "    ", "\t", "- ", "> ", "1. ", "# ", "|", "\n|-|\n", "*"]
BITS += [
    "$",
    "$$",
    "\\",
    "\\(",
    "\\)",
    "\\[",
    "\\]",
    "\\begin{align}",
    "\\end{align}",
    "{",
    "}",
    "@@0@@",
    "a",
    " ",
    "5",
]
JUMBLES = st.lists(st.sampled_from(BITS), max_size=16).map("".join)

WORDS = [
    "$5",
    "$10.50,",
    "US$7",
    "3 $",
    "$5-$10",
    "($)",
    "$HOME/$USER",
    "a<b",
    "List<int>",
    "~5",
    "@@0@@",
    "C:\\ref{x}",
]
FORMULAS = ["$x_1 * y_2 * z$", "$ 0<x<1 $", r"\( a<b \)", r"\(\$5 + 10%\)", "$P(A|B)$", "$n![k](t)$", r"$\{1\}$"]
SPANS = ["$a", "<b>", r"\\(x\\)", "a_b_", "$x$"]
DISPLAYS = ["\\[\na\n- b\n\\]", "$$\na\n=\nb\n$$", "\\begin{align}\na &<b \\\\\nc &= d\n\\end{align}"]
CODE = ["echo $A $B", "if a:\n\n    <img src=x>", r're.sub("\\(a\\)", "\\[b\\]")', "\\begin{a}\n\\end{a}", "- @@1@@"]


@dataclass
class Sample:
    markdown: str
    words: tuple = ()
    formulas: int = 0
    code: tuple = ()
    items: int = 0


def _joined(samples, separator):
    return Sample(
        separator.join(sample.markdown for sample in samples),
        tuple(word for sample in samples for word in sample.words),
        sum(sample.formulas for sample in samples),
        tuple(code for sample in samples for code in sample.code),
        sum(sample.items for sample in samples),
    )


def _as_list(items):
    sample = _joined(items, "")
    sample.markdown = "\n".join(f"1. Step\n{textwrap.indent(item.markdown, '   ')}" for item in items)
    sample.items += len(items)
    return sample


def _as_quote(sample):
    return Sample(**vars(sample) | {"markdown": re.sub(r"(?m)^", "> ", sample.markdown)})


def _as_table(cells):
    return _joined([Sample("\n| a | b |\n|-|-|\n"), *cells, Sample("")], " | ")


_inline = st.one_of(
    st.sampled_from([Sample(word, words=(word,)) for word in WORDS]),
    st.sampled_from([Sample(formula, formulas=1) for formula in FORMULAS]),
    st.sampled_from([Sample(f"`{span}`", code=(span,)) for span in SPANS]),
)
_leaves = st.one_of(
    st.lists(_inline, min_size=1, max_size=4).map(lambda parts: _joined(parts, " and then ")),
    st.lists(_inline, min_size=2, max_size=2).map(_as_table),
    st.sampled_from([Sample(display, formulas=1) for display in DISPLAYS]),
    st.sampled_from([Sample(f"```python\n{code}\n```", code=(code,)) for code in CODE]),
)
SAMPLES = st.recursive(
    _leaves,
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=3).map(lambda blocks: _joined(blocks, "\n\nNext\n\n")),
        st.lists(inner, min_size=1, max_size=3).map(_as_list),
        inner.map(_as_quote),
    ),
    max_leaves=6,
)


def assert_inert(html):
    """The page is of an answer and then a footer, `<small>end</small>`."""
    page = BeautifulSoup(html, "html.parser")
    assert not page.select("img, script")
    assert "<!--" not in html
    assert all(link["href"].startswith(("http", "#")) for link in page.select("a[href]"))
    assert page.select_one("small").text == "end"
    assert not page.select(":is(li, blockquote, td, pre) small")


def assert_shows(html, sample):
    page = BeautifulSoup(html, "html.parser")
    assert tuple(code.text.strip("\n") for code in page.select("pre, :not(pre) > code")) == sample.code
    assert len(page.select("li")) == sample.items
    assert all(word in page.text for word in sample.words)
    return page
