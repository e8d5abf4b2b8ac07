"""Reads an answer as Markdown, the way that models write it."""

from __future__ import annotations

import functools
import itertools
import re
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...views.blocks import printable
from .maths import Formula, split_formulas

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

MAX_NESTING = 40  # the parser drops what lies deeper
PLACEHOLDER = re.compile("\ufdd0(\\d+)\ufdd1")  # Unicode sets these two aside for a program's own use
# Not linkify-it, which takes Chinese punctuation, a quotation mark or a pipe into the link.
_ADDRESS = re.compile(r"https?://(?:[^\s<>()\[\]`\"|，。）\ufdd0]|\([^\s<>()\ufdd0]*\))+(?<![.,:;!?*_~'])")
_INDENTED_FENCE = re.compile(r"^( +)(`{3,})(\w[^`\n]*\n)((?:(?! *```).*\n)+)(?=\1\2$)", re.MULTILINE)


@dataclass(frozen=True)
class ParsedAnswer:
    tokens: list[Token]
    formulas: list[Formula]  # the tokens' text has a numbered placeholder for each


def parse(answer: str) -> ParsedAnswer:
    """The answer's tokens. Formulas are set aside first, or their `|`, `_` and `- b` would be read as Markdown."""
    text = re.sub("[\ufdd0\ufdd1]", "\ufffd", printable(tidied(answer)))
    code_lines = set[int]()
    for token in blocks(text):
        if token.type in ("fence", "code_block") and token.map:
            code_lines.update(range(*token.map))
    pieces = []
    formulas = list[Formula]()
    lines = enumerate(text.splitlines(keepends=True))
    for is_code, run in itertools.groupby(lines, lambda numbered: numbered[0] in code_lines):
        part = "".join(line for _, line in run)
        for piece in [part] if is_code else split_formulas(part):
            if isinstance(piece, Formula):
                pieces.append(f"\ufdd0{len(formulas)}\ufdd1")
                formulas.append(piece)
            else:
                pieces.append(piece)
    return ParsedAnswer(_parser(inline=True).parse("".join(pieces)), formulas)


def tidied(answer: str) -> str:
    """The answer with one kind of line end, and with the code of a list's step indented as far as its fence."""
    return _INDENTED_FENCE.sub(_with_code_indented, re.sub("\r\n?|[\u2028\u2029]", "\n", answer))


def _with_code_indented(fence: re.Match[str]) -> str:
    indent, ticks, info, code = fence.groups()
    if all(line.startswith(indent) for line in code.split("\n") if line.strip()):
        return fence[0]
    return f"{indent}{ticks}{info}{textwrap.indent(code, indent)}"


def blocks(text: str) -> list[Token]:
    """The block tokens alone, with the text of paragraphs left unparsed."""
    return _parser(inline=False).parse(text)


@functools.cache
def _parser(*, inline: bool) -> MarkdownIt:
    from markdown_it import MarkdownIt

    class WebLinksOnly(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return url.lower().startswith(("http://", "https://"))

    options = {"html": False, "maxNesting": MAX_NESTING, "inline_definitions": True, "store_labels": True}
    parser = WebLinksOnly("commonmark", options).enable(["table", "strikethrough"])
    parser.inline.ruler.after("text", "bare_address", _bare_address)
    if not inline:
        parser.core.ruler.disable("inline")
    return parser


def _bare_address(state: StateInline, silent: bool) -> bool:
    """Rules are tried only at punctuation, so at the colon its scheme has already been taken for text."""
    if silent or not state.src.startswith("://", state.pos):
        return False
    scheme = re.search(r"https?\Z", state.pending[-5:])
    address = scheme and _ADDRESS.match(state.src, state.pos - len(scheme[0]), state.posMax)
    if not scheme or not address:
        return False
    state.pending = state.pending.removesuffix(scheme[0])
    token = state.push("address", "a", 0)
    token.content = address[0]
    token.attrs = {"href": state.md.normalizeLink(address[0])}
    state.pos = address.end()
    return True
