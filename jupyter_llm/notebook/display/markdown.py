"""Rewrites a model's Markdown so that every front end shows the same, and none runs or fetches anything.

Front ends disagree on what is code, maths or a link, so nothing relies on their reading it as we do. The answer is
parsed, and written again in the few forms that they all agree on.
"""

from __future__ import annotations

import re
import textwrap
import urllib.parse
from typing import TYPE_CHECKING

from .escaping import code_block, code_span, prose
from .parsing import MAX_NESTING, PLACEHOLDER, ParsedAnswer, parse, tidied

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

_NEEDS_PARSING = re.compile(r"[][`~<$\\@\t|]| {4}|\S *\n *[^\n ]")
_LEADING_DISPLAY = re.compile(r"(\$\$.+?\$\$)(?:\s|<br>)*")
_BLOCK_MARK = re.compile(r"^(\d+(?=[.)](?:\s|$))|(?=[-+>:]))(.)")  # of a list, a quote or a definition
_TASK_BOX = re.compile(r"^&#91;([ xX])&#93; (?=\w)")
_TAGS = {"softbreak": "<br>", "hardbreak": "<br>", "s_open": "<s>", "s_close": "</s>"}
_ALIGNMENTS = {"text-align:left": ":--", "text-align:right": "--:", "text-align:center": ":-:"}
_LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_JOINER = "&#8288;"  # invisible; VS Code takes no dollar beside a letter for a delimiter
_LISTS = ("bullet_list", "ordered_list")
_INDENTABLE = ("paragraph", "definition", "blockquote", "list_item", *_LISTS)


def safe_markdown(answer: str) -> str:
    if not _NEEDS_PARSING.search(answer):  # importing the parser takes as long as twenty replayed cells
        return answer
    parsed = parse(answer)
    if any(token.level >= MAX_NESTING - 1 for token in parsed.tokens):
        return code_block(tidied(answer))
    from markdown_it.tree import SyntaxTreeNode

    return _MarkdownWriter(parsed).blocks(SyntaxTreeNode(parsed.tokens).children)


def _is_indentable(node: SyntaxTreeNode) -> bool:
    """Whether all front ends read it alike inside a list or a quote. Of code and tables, they do not."""
    return node.type == "inline" or (node.type in _INDENTABLE and all(map(_is_indentable, node.children)))


class _MarkdownWriter:
    def __init__(self, parsed: ParsedAnswer) -> None:
        self._formulas = parsed.formulas
        self._cited = {child.meta.get("label") for token in parsed.tokens for child in token.children or []}

    def blocks(self, nodes: list[SyntaxTreeNode]) -> str:
        text = ""
        is_tight = False
        for node in nodes:
            block = self._block(node)
            if text and block:
                is_sublist = is_tight and node.type in _LISTS and _is_indentable(node)
                text += "\n" if is_sublist else "\n\n"
            text += block
            is_tight = node.hidden
        return text

    def _block(self, node: SyntaxTreeNode) -> str:
        match node.type:
            case "fence" | "code_block":
                return code_block(self._source(node.content), node.info)
            case "heading":
                return f"{'#' * int(node.tag[1])} {self._line(node)}"
            case "paragraph":
                return _paragraph(self._line(node))
            case "bullet_list" | "ordered_list":
                return self._list(node)
            case "blockquote":
                return self._quote(node)
            case "table":
                return self._table(node)
            case "definition":
                return self._definition(node)
        return "***"

    def _list(self, node: SyntaxTreeNode) -> str:
        items = [self.blocks(item.children) for item in node.children]
        if not _is_indentable(node):
            start = node.attrs.get("start")
            opening = f'<ol start="{start}">' if start is not None else f"<{node.tag}>"
            return "\n".join([opening, *(_element("li", item) for item in items), f"</{node.tag}>"])
        lines = []
        for item, text in zip(node.children, items, strict=True):
            marker = f"{item.info}{item.markup} "
            indented = textwrap.indent(_TASK_BOX.sub(r"[\1] ", text), " " * len(marker))
            lines.append(marker + indented.lstrip())
        is_tight = any(child.hidden for item in node.children for child in item.children)
        return ("\n" if is_tight else "\n\n").join(lines)

    def _quote(self, node: SyntaxTreeNode) -> str:
        text = self.blocks(node.children)
        if not _is_indentable(node):
            return _element("blockquote", text)
        return "\n".join(f"> {line}" for line in text.split("\n"))

    def _table(self, node: SyntaxTreeNode) -> str:
        rows = [row.children for part in node.children for row in part.children]
        cells = [[self._line(cell, in_table=True) for cell in row] for row in rows]
        cells.insert(1, [_ALIGNMENTS.get(str(cell.attrs.get("style")), "---") for cell in rows[0]])
        return "\n".join(f"| {' | '.join(row)} |" for row in cells)

    def _definition(self, node: SyntaxTreeNode) -> str:
        """A link definition that the text never cites, as text, since Markdown would hide it."""
        if node.meta["id"] in self._cited:
            return ""
        url = node.meta["url"]
        return self._text(f"[{node.meta['label']}]: ") + _link(prose(url), url) + self._text(f" {node.meta['title']}")

    def _line(self, node: SyntaxTreeNode, *, in_table: bool = False) -> str:
        """The inside of a paragraph, a heading or a cell."""
        parts = list[str]()
        link = ""
        link_start = 0
        (inline,) = node.children[0].to_tokens()
        for token in inline.children or []:
            match token.type:
                case "link_open":
                    link = str(token.attrs["href"])
                    link_start = len(parts)
                case "link_close":
                    parts[link_start:] = [_link("".join(parts[link_start:]), link)]
                    link = ""
                case "address" if not link:
                    parts.append(_link(prose(token.content), str(token.attrs["href"])))
                case "image":
                    url = str(token.attrs["src"])
                    shown = prose(url) if link else _link(prose(url), url)
                    parts.append(f"{prose(f'![{self._source(token.content)}]')}({shown})")
                case "code_inline":
                    parts.append(code_span(self._source(token.content).replace("\n", " ")))
                case "em_open" | "em_close" | "strong_open" | "strong_close":
                    parts.append("*" * len(token.markup))
                case "text" if in_table:  # a cell has no other way to break a line
                    lines = _LINE_BREAK.split(token.content)
                    parts.append("<br>".join(self._text(line, in_table=True) for line in lines))
                case _:
                    parts.append(_TAGS.get(token.type) or self._text(token.content, in_table=in_table))
        return "".join(parts).strip()

    def _text(self, text: str, *, in_table: bool = False) -> str:
        pieces = PLACEHOLDER.split(text)
        written = prose(pieces[0])
        for number, after in zip(pieces[1::2], pieces[2::2], strict=True):
            formula = self._formulas[int(number)]
            if re.match(r"[\w$]", written[-1:], re.ASCII):
                written += _JOINER
            written += formula.markdown(in_table=in_table) or code_span(" ".join(formula.source.split()))
            if re.match(r"\w", after, re.ASCII):
                written += _JOINER
            written += prose(after)
        return written

    def _source(self, code: str) -> str:
        """The code with its formulas put back, if it proved to be code only after they were set aside."""
        return PLACEHOLDER.sub(lambda match: self._formulas[int(match[1])].source, code)


def _paragraph(line: str) -> str:
    parts = []
    # VS Code would take all that follows on its line, and below it, for more of the formula.
    while leading := _LEADING_DISPLAY.match(line):
        parts.append(leading[1])
        line = line[leading.end() :]
    parts.append(_BLOCK_MARK.sub(lambda match: f"{match[1]}&#{ord(match[2])};", line))
    return "\n\n".join(filter(None, parts))


def _element(tag: str, markdown: str) -> str:
    """An HTML element around Markdown, which blank lines have parsed again, and which stays at the margin."""
    return f"<{tag}>\n\n{markdown}\n\n</{tag}>"


def _link(markdown: str, url: str) -> str:
    if not url:
        return markdown
    destination = urllib.parse.quote(url, safe="%/:?#&=+,;@!*'").replace("@@", "@%40")
    return f"[{markdown}]({destination})"
