"""The picker's controls for how a model is loaded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from ...core.options.declaration import Keywords
from ...core.units import format_size
from ...manager.devices.inventory import Devices
from .common import WIDE
from .model_table import Row

Choices = list[tuple[str, Any]]
_CONTEXTS: Choices = [(f"{512 << doubling:,}", 512 << doubling) for doubling in range(10)]
_KV_TYPES: Choices = [
    ("Full (f16)", "f16"),
    ("Half the memory (q8_0)", "q8_0"),
    ("A quarter, less exact (q4_0)", "q4_0"),
]
_REPLICAS = "replicas"  # among the places, which are otherwise values of `gpu`
_LARGEST_DRAFT = 0.5  # of its model's size


def control(kind: type, description: str, **settings: object) -> Any:
    return kind(description=description, layout=WIDE, style={"description_width": "7em"}, **settings)


class LoadSettings:
    """The first choice of each control names no option, and says what then applies."""

    def __init__(self, on_change: Callable[..., None]) -> None:
        self._on_change = on_change
        self.device = control(widgets.Dropdown, "Run on", options=[("Automatic", "")])
        self.context = control(widgets.SelectionSlider, "Context", options=[("Automatic", 0)])
        self.kv_type = control(widgets.Dropdown, "KV cache", options=[("Automatic", "")])
        self.draft = control(widgets.Dropdown, "Draft", options=[("None", "")])
        self.controls = [self.device, self.context, self.kv_type, self.draft]
        for each in self.controls:
            each.observe(on_change, "value")

    def offer(self, devices: Devices, defaults: Keywords, drafts: list[Row]) -> None:
        self._offer(self.device, _unnamed(defaults.get("gpu"), "Automatic"), _places(devices))
        self._offer(self.context, _unnamed(defaults.get("ctx"), "Automatic"), _CONTEXTS)
        self._offer(self.kv_type, _unnamed(defaults.get("kv_type"), "Automatic"), _KV_TYPES)
        self._offer(self.draft, _unnamed(defaults.get("draft"), "None"), [(row.name, row.source) for row in drafts])

    def _offer(self, control: Any, unnamed: str, named: Choices) -> None:
        """New options reset a control, which must not count as a choice."""
        nothing = control.options[0][1]
        choices = [(unnamed, nothing), *named]
        if choices == list(control.options):
            return
        chosen = control.value
        control.unobserve(self._on_change, "value")
        with control.hold_sync():
            control.options = choices
            control.value = chosen if chosen in [value for _, value in choices] else nothing
        control.observe(self._on_change, "value")

    def options(self) -> Keywords:
        options = {
            "gpu": self.device.value,
            "ctx": self.context.value,
            "kv_type": self.kv_type.value,
            "draft": self.draft.value,
        }
        if self.device.value == _REPLICAS:
            options |= {"gpu": "", "replicas": "auto"}
        return {name: value for name, value in options.items() if value}


def drafts_for(source: str | None, rows: list[Row]) -> list[Row]:
    """The chat models that are small enough to be worth it. The plan says whether one's vocabulary suits."""
    model = next((row for row in rows if row.source == source), None)
    candidates = [row for row in rows if row.kind == "chat" and row.bytes and row is not model]
    if not (model and model.bytes):
        return candidates
    return [row for row in candidates if model.kind == "chat" and row.bytes <= model.bytes * _LARGEST_DRAFT]


def _unnamed(default: object, otherwise: str) -> str:
    return otherwise if default is None else f"{default} (default)"


def _places(devices: Devices) -> Choices:
    places: Choices = []
    whole_cards = []
    for card in devices.gpus:
        if not card.usable:
            continue
        word = card.uuid
        if not word.startswith("MIG-"):
            word = str(card.index)
            whole_cards.append(word)
        places.append((f"{card.name} · {card.description} · {format_size(card.free or 0)} free", word))
    places.append((f"{devices[-1].name} · {devices[-1].description}", "cpu"))
    if len(whole_cards) > 1:
        places += [("All GPUs", ",".join(whole_cards)), ("A copy on each GPU that has room", _REPLICAS)]
    return places
