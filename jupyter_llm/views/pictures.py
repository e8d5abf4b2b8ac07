"""View blocks for tokens and scores. They are plain HTML, so they survive saving the notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass

from .blocks import COLOURS, MONO, MUTED, SEVERITY_COLOURS, Block, Table, escape, printable

_MAX_OPACITY = 160  # of 255, so that text on it stays legible


@dataclass
class Chip:
    label: str
    colour: str
    hover: str
    caption: str = ""
    marked: bool = False


@dataclass
class Chips(Block):
    chips: Sequence[Chip]
    flowing: bool = False  # as running text, rather than separate tiles

    def text(self) -> str:
        return ("" if self.flowing else "|").join(chip.label for chip in self.chips)

    def html(self) -> str:
        spans = []
        for chip in self.chips:
            style = f"background:{chip.colour};border-radius:3px"
            if chip.marked:
                style += ";border:1px solid #888;padding:0 2px;font-weight:600"
            if not self.flowing:
                style += ";display:inline-block;margin:1px;padding:1px 3px;text-align:center"
            content = escape(chip.label)
            if chip.caption:
                content += f'<span style="display:block;font-size:10px;{MUTED}">{escape(chip.caption)}</span>'
            spans.append(f'<span title="{html.escape(printable(chip.hover))}" style="{style}">{content}</span>')
        return f'<div style="{MONO};font-size:13px;white-space:pre-wrap;margin:4px 0">{"".join(spans)}</div>'


@dataclass
class Chart(Block):
    """Rows of a label and one bar for each series, where a value runs from 0 to 1."""

    series: Sequence[str]
    rows: Sequence[tuple[str, Sequence[float]]]

    def text(self) -> str:
        lines = [f"{label:>16}" + "".join(f"{value:>10.1%}" for value in values) for label, values in self.rows]
        return "\n".join([" " * 16 + "".join(f"{name:>10}" for name in self.series), *lines])

    def html(self) -> str:
        longest = max((value for _, values in self.rows for value in values), default=0) or 1
        cells = ["<div></div>", *(f'<div style="{MUTED}">{escape(name)}</div>' for name in self.series)]
        for label, values in self.rows:
            cells.append(f'<div style="{MONO};text-align:right;white-space:pre">{escape(label)}</div>')
            for value, colour in zip(values, COLOURS.values(), strict=False):
                width = f"{70 * value / longest:.1f}%"
                bar = f'<span style="display:inline-block;height:10px;width:{width};background:{colour}"></span>'
                amount = f"{value:.1%}" if value else "–"
                cells.append(f'<div style="white-space:nowrap">{bar} <span style="{MUTED}">{amount}</span></div>')
        grid = f"display:grid;grid-template-columns:max-content{' 1fr' * len(self.series)};gap:1px 10px"
        return f'<div style="{grid};max-width:42em;align-items:center">{"".join(cells)}</div>'


@dataclass
class Intervals(Block):
    """Rows of a label, an estimate, and its lower and upper bounds, all from 0 to 1."""

    rows: Sequence[tuple[str, float, float, float]]

    def text(self) -> str:
        return Table([], [(label, _estimate(*values)) for label, *values in self.rows]).text()

    def html(self) -> str:
        cells = []
        colour = COLOURS["weights"]
        for label, value, low, high in self.rows:
            span = f"margin-left:{low:.1%};width:{high - low:.1%};height:12px"
            mark = (value - low) / (high - low)
            before = f"width:calc({mark:.1%} - 1px)"
            after = f"border-right:3px solid {colour};height:12px"
            interval = f'<div style="{span};background:{colour}55"><div style="{before};{after}"></div></div>'
            cells += [
                f"<div>{escape(label)}</div>",
                f'<div style="background:#8882">{interval}</div>',
                f'<div style="white-space:nowrap">{_estimate(value, low, high)}</div>',
            ]
        grid = "display:grid;grid-template-columns:max-content 1fr max-content;gap:3px 10px;align-items:center"
        return f'<div style="{grid};max-width:46em">{"".join(cells)}</div>'


def _estimate(value: float, low: float, high: float) -> str:
    return f"{value:.1%} ({low:.0%} to {high:.0%})"


@dataclass
class Matrix(Block):
    """Counts, shaded by their share of the row: green on the diagonal, and red off it."""

    corner: str
    rows: Sequence[str]
    columns: Sequence[str]
    counts: Sequence[Sequence[int]]

    def text(self) -> str:
        rows = [(label, *counts) for label, counts in zip(self.rows, self.counts, strict=True)]
        return Table([self.corner, *self.columns], rows).text()

    def html(self) -> str:
        cell = "padding:4px 12px;text-align:center;font-weight:400"
        lines = ["".join(f'<th style="{cell};{MUTED}">{escape(name)}</th>' for name in (self.corner, *self.columns))]
        for row, (label, counts) in enumerate(zip(self.rows, self.counts, strict=True)):
            line = f'<th style="{cell};text-align:right">{escape(label)}</th>'
            for column, amount in enumerate(counts):
                colour = COLOURS["KV cache"] if column == row else SEVERITY_COLOURS["error"]
                opacity = round(_MAX_OPACITY * amount / max(1, sum(counts)))
                line += f'<td style="{cell};background:{colour}{opacity:02x}">{amount:,}</td>'
            lines.append(line)
        body = "".join(f'<tr style="background:none">{line}</tr>' for line in lines)
        return f'<div style="overflow-x:auto"><table style="table-layout:auto;margin:4px 0">{body}</table></div>'
