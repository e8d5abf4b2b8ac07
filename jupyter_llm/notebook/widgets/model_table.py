"""The picker's list of models, as a table whose rows can be clicked."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import ipywidgets as widgets

from ...client.panels import source_of
from ...core.findings import Finding
from ...core.options import DEFAULT_MODEL
from ...core.units import format_size
from ...files.catalog import FoundModel
from ...manager.devices.inventory import Devices
from ...manager.placement.targets import GPU_MARGIN
from ...views.blocks import BORDER, MUTED, SEVERITY_COLOURS, escape
from .common import WIDE


@dataclass(frozen=True)
class Row:
    source: str
    name: str
    kind: str
    size: str
    quant: str
    badge: str
    problem: Finding | None = None  # if it is broken
    bytes: int = 0  # if it is on this machine

    def matches(self, words: Iterable[str]) -> bool:
        text = " ".join([self.name, self.kind, self.size, self.quant, self.badge]).casefold()
        return all(word.casefold() in text for word in words)


def _recommended(source: str, size: str, suits: str) -> Row:
    repository, _, quant = source.partition(":")
    return Row(source, repository, "chat", f"{size} download", quant, suits)


RECOMMENDED = [
    _recommended(DEFAULT_MODEL, "270 MB", "for a first try"),
    _recommended("Qwen/Qwen3-4B-GGUF:Q4_K_M", "2.5 GB", "for a laptop"),
    _recommended("ggml-org/gemma-3-12b-it-GGUF:Q4_K_M", "7 GB", "for a 12 GB card"),
]
_BADGE_COLOURS = {
    "fits": "#3aa58b",
    "partly fits": SEVERITY_COLOURS["warning"],
    "too large": SEVERITY_COLOURS["error"],
    "broken": SEVERITY_COLOURS["error"],
}
_STYLE = f"""<style>
.jp-llm-models .widget-html-content {{max-height: 17em; overflow: auto; container-type: inline-size}}
.jp-llm-models table {{width: 100%; border-collapse: collapse; line-height: 1.4}}
.jp-llm-models th, .jp-llm-models td {{padding: 3px 6px; text-align: left; white-space: nowrap;
  border-bottom: {BORDER}}}
.jp-llm-models th {{{MUTED}; font-weight: 500}}
.jp-OutputArea .jp-llm-models th {{position: sticky; top: 0; background: var(--jp-layout-color0)}}
.jp-llm-models td:first-child {{width: 100%; white-space: normal; overflow-wrap: anywhere}}
.jp-llm-models tbody tr {{cursor: pointer}}
.jp-llm-models tbody tr:hover {{background: #8882}}
.jp-llm-models button {{padding: 0; border: 0; background: none; color: inherit; font: inherit;
  text-align: left; cursor: inherit}}
.jp-llm-models:has(input:disabled) table {{opacity: .6; pointer-events: none}}
@container (max-width: 36em) {{
  .jp-llm-models thead {{display: none}}
  .jp-llm-models tr {{display: flex; flex-wrap: wrap; border-bottom: {BORDER}}}
  .jp-llm-models td {{border: 0}}
}}
</style>"""
# ipywidgets has no table, so a click is passed on through a hidden text box. The time makes each click a change.
_ON_CLICK = (
    "const row = event.target.closest('[data-row]'), box = this.closest('.jp-llm-models').querySelector('input');"
    "if (row && !box.disabled) {"
    "box.value = row.dataset.row + ' ' + Date.now(); box.dispatchEvent(new Event('change', {bubbles: true})) }"
)


def badge(model: FoundModel, devices: Devices) -> str:
    """A first guess, from the file's size. The plan for the chosen model is exact."""
    if model.broken:
        return "broken"
    on_gpus = sum(max(0, (card.free or 0) - GPU_MARGIN) for card in devices.gpus if card.usable)
    needed = model.size * 1.15
    ram = devices[-1].free or 0
    one_pool = any(card.shares_ram for card in devices.gpus if card.usable)
    if needed > (ram if one_pool else on_gpus + ram):
        return "too large"
    return "partly fits" if on_gpus and needed > on_gpus else "fits"


def rows_for(models: list[FoundModel], devices: Devices) -> list[Row]:
    """Chat models come first and broken ones last. If none can chat, a few are recommended."""
    rows = [
        Row(source_of(m), m.name, m.kind, format_size(m.size), m.quant, badge(m, devices), m.finding, m.size)
        for m in sorted(models, key=lambda model: (model.broken, model.kind != "chat"))
    ]
    if any(row.kind == "chat" for row in rows):
        return rows
    return [*RECOMMENDED, *rows]


class ModelTable(widgets.VBox):  # type: ignore[misc]
    def __init__(self, on_click: Callable[[str], None]) -> None:
        self._on_click = on_click
        self._highlighted: str | None = None
        self.rows: list[Row] = []
        self._sources: list[str] = []  # all that were ever shown, so that a late click still means the same model
        self._table = widgets.HTML(layout={"margin": "0"})
        # Apart from the table, which would lose the keyboard's focus if it were drawn again.
        self._highlight = widgets.HTML(layout={"display": "none"})
        self.clicks = widgets.Text(layout={"display": "none"})
        self.clicks.observe(self._clicked, "value")
        super().__init__([self._table, self._highlight, self.clicks], layout=WIDE)
        self._class = f"jp-llm-{id(self)}"
        self.add_class("jp-llm-models").add_class(self._class)

    @property
    def value(self) -> str | None:
        """The chosen row's source, as on a list widget. Setting it is like a click."""
        return self._highlighted

    @value.setter
    def value(self, source: str) -> None:
        self._on_click(source)

    def show(self, rows: list[Row]) -> None:
        self.rows = rows
        head = "".join(f"<th>{title}</th>" for title in ("Model", "Kind", "Size", "Quantisation", "Memory"))
        body = "".join(map(self._row_html, rows))
        self._table.value = (
            f'{_STYLE}<table onclick="{_ON_CLICK}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
        )

    def highlight(self, source: str | None) -> None:
        self._highlighted = source
        rule = ""
        if source:
            row = f'.{self._class} tbody tr[data-row="{self._number(source)}"]'
            rule = f"{row}, {row}:hover {{background: #3b82c444; box-shadow: inset 3px 0 #3b82c4}}"
        self._highlight.value = f"<style>{rule}</style>"

    def _number(self, source: str) -> int:
        if source not in self._sources:
            self._sources.append(source)
        return self._sources.index(source)

    def _row_html(self, row: Row) -> str:
        colour = _BADGE_COLOURS.get(row.badge, "#8a8f98")
        pill = f'<span style="padding:0 6px;border-radius:8px;background:{colour}44">{escape(row.badge)}</span>'
        cells = [f"<button>{escape(row.name)}</button>", *map(escape, [row.kind, row.size, row.quant]), pill]
        return f'<tr data-row="{self._number(row.source)}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'

    def _clicked(self, change: Any) -> None:
        number, _time = change.new.split()
        self._on_click(self._sources[int(number)])
