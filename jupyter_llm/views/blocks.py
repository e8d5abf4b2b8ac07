"""The few blocks that every view is made of, as plain text and as themed HTML.

Blocks take plain strings and escape them, since names and metadata come from untrusted files.
"""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.findings import Finding
from ..core.units import format_size

# Styles are inline, as Colab, VS Code and untrusted notebooks drop or isolate style sheets.
MUTED = "color:var(--jp-ui-font-color2,#777)"
BORDER = "1px solid var(--jp-border-color2,#8884)"
MONO = "font-family:var(--jp-code-font-family,monospace);font-size:12px"
COLOURS = {"weights": "#3b82c4", "KV cache": "#3aa58b", "compute": "#a078c8"}
SEVERITY_COLOURS = {"error": "#e0524d", "warning": "#e09a1a", "info": "#3b82c4"}
_BAR_WIDTH = 20  # in characters
_OPENS_MATHS = re.compile(r"\$|\\(?=[(\[]|begin\{|(?:eq)?ref\{)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """The text without the control characters that a terminal would obey."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def escape(text: object) -> str:
    # A span around what would open a formula keeps MathJax from seeing it.
    return _OPENS_MATHS.sub(r"<span>\g<0></span>", html.escape(printable(str(text))))


def fenced(code: str, language: str = "") -> str:
    """A Markdown code block that nothing in the code can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return f"{fence}{language}\n{code.rstrip(chr(10))}\n{fence}"


def _prose(text: str) -> str:
    return re.sub(r"`([^`\n]+)`", rf'<code style="{MONO}">\1</code>', escape(text))


def _text_bar(fraction: float) -> str:
    return f"[{'#' * round(_BAR_WIDTH * fraction):.<{_BAR_WIDTH}}]"


class Block:
    def text(self) -> str:
        raise NotImplementedError

    def html(self) -> str:
        raise NotImplementedError


@dataclass
class Title(Block):
    title: str
    detail: str = ""

    def text(self) -> str:
        return f"{self.title}  {self.detail}".rstrip()

    def html(self) -> str:
        detail = f'<span style="{MUTED};margin-left:.6em">{escape(self.detail)}</span>'
        return f'<div style="margin:4px 0"><b style="font-size:14px">{escape(self.title)}</b> {detail}</div>'


@dataclass
class Note(Block):
    note: str

    def text(self) -> str:
        return self.note

    def html(self) -> str:
        return f'<div style="{MUTED};margin:4px 0">{_prose(self.note)}</div>'


@dataclass
class Table(Block):
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def text(self) -> str:
        lines = [[str(cell) for cell in row] for row in (self.columns, *self.rows) if row]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def html(self) -> str:
        cell = f"text-align:left;vertical-align:top;padding:3px 14px 3px 0;border-bottom:{BORDER}"

        def row(tag: str, values: Sequence[object], style: str) -> str:
            cells = "".join(f'<{tag} style="{cell};{style}">{escape(value)}</{tag}>' for value in values)
            return f'<tr style="background:none">{cells}</tr>'

        head = row("th", self.columns, f"{MUTED};font-weight:500") if self.columns else ""
        body = "".join(row("td", values, "white-space:pre-line") for values in self.rows)
        table = f'<table style="border-collapse:collapse;table-layout:auto;margin:4px 0">{head}{body}</table>'
        return f'<div style="overflow-x:auto">{table}</div>'


@dataclass
class Bar(Block):
    """Named amounts of memory, against a capacity if there is one."""

    label: str
    parts: dict[str, int]
    capacity: int | None = None
    capacity_is: str = "free"

    @property
    def _total(self) -> int:
        return sum(self.parts.values())

    def _amount(self) -> str:
        if self.capacity is None:
            return format_size(self._total)
        return f"{format_size(self._total)} of {format_size(self.capacity)} {self.capacity_is}"

    def _share(self, size: int) -> float:
        return size / max(self.capacity or 0, self._total, 1)

    def text(self) -> str:
        parts = ", ".join(f"{name} {format_size(size)}" for name, size in self.parts.items())
        bar = "" if self.capacity is None else f"{_text_bar(self._share(self._total))} "
        return f"{self.label}: {bar}{self._amount()} ({parts})"

    def html(self) -> str:
        segments = legend = ""
        for name, size in self.parts.items():
            colour = COLOURS.get(name, "#8a8f98")
            segments += f'<div style="width:{self._share(size):.2%};background:{colour}"></div>'
            entry = f'<span style="color:{colour}">■</span> {escape(name)} {format_size(size)}'
            legend += f'<span style="white-space:nowrap;margin-right:1em">{entry}</span> '
        legend = legend if len(self.parts) > 1 else ""
        over = self.capacity is not None and self._total > self.capacity
        amount_style = f"color:{SEVERITY_COLOURS['error']}" if over else MUTED
        return (
            '<div style="margin:6px 0;max-width:40em">'
            '<div style="display:flex;flex-wrap:wrap;justify-content:space-between">'
            f'<span>{escape(self.label)}</span><span style="{amount_style}">{self._amount()}</span></div>'
            f'<div style="display:flex;height:8px;border-radius:4px;overflow:hidden;background:#8883">{segments}</div>'
            f'<div style="{MUTED};font-size:12px">{legend}</div></div>'
        )


@dataclass
class Meter(Block):
    """Progress. Without a fraction, it only names the stage."""

    stage: str
    fraction: float | None

    def text(self) -> str:
        if self.fraction is None:
            return self.stage
        return f"{_text_bar(self.fraction)} {self.fraction:.0%} {self.stage}"

    def html(self) -> str:
        value = "" if self.fraction is None else f' value="{self.fraction:.3f}"'
        bar = f'<progress{value} style="width:12em;margin-right:.8em;vertical-align:middle"></progress>'
        return f'<div role="status" style="margin:4px 0">{bar}{escape(self.stage)}</div>'


@dataclass
class Folded(Block):
    label: str
    content: Block

    def text(self) -> str:
        return f"{self.label}:\n{self.content.text()}"

    def html(self) -> str:
        summary = f'<summary style="{MUTED};cursor:pointer">{escape(self.label)}</summary>'
        return f"<details>{summary}{self.content.html()}</details>"


@dataclass
class Code(Block):
    code: str

    def text(self) -> str:
        return self.code

    def html(self) -> str:
        style = f"{MONO};white-space:pre-wrap;overflow-wrap:anywhere;margin:3px 0;background:none"
        return f'<pre style="{style}">{escape(self.code)}</pre>'


@dataclass
class Callout(Block):
    finding: Finding

    def text(self) -> str:
        return f"{self.finding.severity}: {self.finding}"

    def html(self) -> str:
        found = self.finding
        colour = SEVERITY_COLOURS[self.finding.severity]
        evidence = f'<div style="{MUTED}">{Code(found.evidence).html()}</div>' if found.evidence else ""
        fix = f"<div><b>Fix:</b> {_prose(found.fix)}</div>" if found.fix else ""
        return (
            f'<div style="border-left:3px solid {colour};background:{colour}14;padding:5px 10px;margin:6px 0">'
            f"<div><b>{found.severity.capitalize()}:</b> {_prose(found.summary)} "
            f'<span style="{MUTED};{MONO};white-space:nowrap">{escape(found.id)}</span></div>{evidence}{fix}</div>'
        )
