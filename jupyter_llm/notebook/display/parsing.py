"""Reads an answer as Markdown, the way that models write it."""

from __future__ import annotations

import functools
import itertools
import re
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...views.blocks import printable
from . import tables
from .maths import Formula, split_formulas

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

MAX_NESTING = 40  # the parser drops what lies deeper
PLACEHOLDER = re.compile("\ufdd0(\\d+)\ufdd1")  # Unicode sets these two aside for a program's own use
# Not linkify-it, which takes Chinese punctuation, a quotation mark or a pipe into the link.
_ADDRESS = re.compile(r"https?://(?:[^\s<>()\[\]`\"|，。）\ufdd0]|\([^\s<>()\ufdd0]*\))+(?<![.,:;!?*_~'])")
MARKDOWN = ("markdown", "md")
_FENCE = re.compile(r" *```(?P<language>[\w+#-]*) *")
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
    formulas = list[Formula]()

    def set_aside(prose: str) -> str:
        pieces = []
        for piece in split_formulas(prose):
            if isinstance(piece, Formula):
                formulas.append(piece)
                piece = f"\ufdd0{len(formulas) - 1}\ufdd1"
            pieces.append(piece)
        return "".join(pieces)

    def row(line: str, columns: int) -> str:
        line = tables.with_code_whole(line, columns)
        if tables.cells_in(line) <= columns:  # so no pipe is part of a formula
            return "".join(map(set_aside, tables.at_pipes(line)))
        return tables.with_no_cell_lost(set_aside(line), columns)

    lines = text.splitlines(keepends=True)
    rows = {number: columns for number, columns in tables.rows_in(lines) if number not in code_lines}
    parts = []
    for is_prose, run in itertools.groupby(
        range(len(lines)), lambda number: not (number in code_lines or number in rows)
    ):
        if is_prose:
            parts.append(set_aside("".join(lines[number] for number in run)))
        else:
            parts += [row(lines[number], rows[number]) if number in rows else lines[number] for number in run]
    return ParsedAnswer(_parser(inline=True).parse("".join(parts)), formulas)


def tidied(answer: str) -> str:
    """The answer with one kind of line end, and with its fences as Markdown needs them."""
    lines = re.split("\r\n?|[\n\u2028\u2029]", answer)
    _lengthen_markdown_fences(lines)
    return _INDENTED_FENCE.sub(_with_code_indented, "\n".join(lines))


def _lengthen_markdown_fences(lines: list[str]) -> None:
    """Models put fences inside a `markdown` one of the same length. A bare one that text follows opens a block."""
    outer: int | None = None
    is_in_block = False
    for number, line in enumerate(lines):
        fence = _FENCE.fullmatch(line)
        if not fence:
            continue
        text_follows = bool("".join(lines[number + 1 : number + 2]).strip())
        if is_in_block:
            is_in_block = bool(fence["language"])
        elif outer is None and fence["language"].lower() in MARKDOWN:
            outer = number
        elif outer is not None and not fence["language"] and not (text_follows and _has_closer(lines, number)):
            if lines[outer].lstrip().startswith("````"):
                lines[number] = line.replace("```", "````")
            outer = None
        else:
            is_in_block = True
            if outer is not None and not lines[outer].lstrip().startswith("````"):
                lines[outer] = lines[outer].replace("```", "````")


def _has_closer(lines: list[str], opener: int) -> bool:
    following = filter(None, map(_FENCE.fullmatch, itertools.islice(lines, opener + 1, None)))
    return any(not fence["language"] for fence in itertools.islice(following, 1))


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
