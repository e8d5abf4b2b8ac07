"""View blocks for tokens. They are plain HTML, so they survive saving the notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass

from .blocks import COLOURS, MONO, MUTED, Block, escape, printable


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
        out = []
        for chip in self.chips:
            style = (
                f"background:{chip.colour};border-radius:3px"
                + ";border:1px solid #888;padding:0 2px;font-weight:600" * chip.marked
            )
            tile = "" if self.flowing else ";display:inline-block;margin:1px;padding:1px 3px;text-align:center"
            caption = (
                f'<span style="display:block;font-size:10px;{MUTED}">{escape(chip.caption)}</span>'
                if chip.caption
                else ""
            )
            out.append(
                f'<span title="{html.escape(printable(chip.hover))}" '
                f'style="{style}{tile}">{escape(chip.label)}{caption}</span>'
            )
        return f'<div style="{MONO};font-size:13px;white-space:pre-wrap;margin:4px 0">{"".join(out)}</div>'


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
        grid = (
            f"display:grid;grid-template-columns:max-content{' 1fr' * len(self.series)};gap:1px "
            "10px;max-width:42em;align-items:center"
        )
        return f'<div style="{grid}">{"".join(cells)}</div>'
