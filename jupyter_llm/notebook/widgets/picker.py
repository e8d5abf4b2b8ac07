"""`%llm_picker`: choose a model, see that it fits, and load it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import ipywidgets as widgets

from ...backends.base import backend_of
from ...client import inspection as lookup
from ...client import panels
from ...client.model import Model
from ...client.session import Session
from ...core import activity
from ...core.cancellation import Cancellation
from ...core.engines import sets_up_automatically
from ...core.findings import Finding, LLMError, as_finding
from ...core.options.declaration import Keywords
from ...core.units import format_size
from ...files.catalog import FoundModel
from ...files.source import Source
from ...manager.devices.inventory import Devices, recent_inventory
from ...manager.registry import Registry
from ...views.blocks import Block, Callout, Code, Meter, Note
from ...views.progress import throttled
from ...views.viewable import View
from . import forecast, markup, model_table
from .common import ROW, WIDE, Latest, Pane, in_background
from .panel import Panel

_CONTEXTS = [("automatic", 0), *((f"{512 << doubling:,}", 512 << doubling) for doubling in range(10))]
_KV_TYPES = [
    ("Automatic", ""),
    ("Full (f16)", "f16"),
    ("Half the memory (q8_0)", "q8_0"),
    ("A quarter, less exact (q4_0)", "q4_0"),
]
_REPLICAS = "replicas"  # among the places, which are otherwise values of `gpu`
_HELP = "The context is how much text the model keeps in mind; the KV cache is its memory."


@dataclass(eq=False)
class _Selection:
    """Any change makes a new one, so what was found out about the last cannot be shown for it."""

    source: str | None
    options: Keywords
    broken: bool = False
    model: Model | None = None  # once Load has loaded it, and for as long as it stays loaded


class Picker(Panel):
    def __init__(self, session: Session, defaults: Keywords | None = None) -> None:
        """`defaults` are those of `%llm_load`."""
        models = lookup.models()
        devices = recent_inventory()
        self._session = session
        self._defaults = defaults or {}
        self._choice = _Selection(None, {})
        self._rows: list[model_table.Row] = []
        self._row: str | None = None  # the chosen row's source
        self._clicked: str | None = None  # the last that the user chose, as opposed to our default
        self._looked_up: dict[str, Source | None] = {}  # the latest, so that moving a slider needs no network
        self._loading: Cancellation | None = None
        self._seen = self._surroundings()
        self._outdated = False
        self._redraw = Latest(self._draw_plan)

        self.search = _control(widgets.Text, "Search", placeholder="Part of a name")
        self.model = model_table.ModelTable(self._choose)
        # Not at each key, or the hub would be asked for every prefix of a name.
        self.repository = _control(
            widgets.Text, "From the hub", placeholder="owner/repo:QUANT, then Enter", continuous_update=False
        )
        self.device = _control(widgets.Dropdown, "Run on", options=_places(devices))
        self.context = _control(widgets.SelectionSlider, "Context", options=_CONTEXTS)
        self.kv_type = _control(widgets.Dropdown, "KV cache", options=_KV_TYPES)
        self.load = widgets.Button(description="Load", button_style="primary")
        self.cancel = widgets.Button(description="Cancel", disabled=True)
        help_pane = Pane()
        self.result = Pane()
        self.plan = Pane()
        self.line = Pane()
        help_pane.show(View(Note(_HELP)))
        settings = [self.repository, self.device, self.context, self.kv_type]
        # Above what changes its height, so that the buttons do not move from under the pointer.
        buttons = widgets.HBox([self.load, self.cancel], layout=ROW)
        super().__init__([self.search, self.model, *settings, help_pane, buttons], [self.result, self.plan, self.line])

        self.search.observe(self._filter, "value")
        for setting in settings:
            setting.observe(self._changed, "value")
        self.load.on_click(self._start_load)
        self.cancel.on_click(self._cancel_load)
        self._show_machine(models, devices)

    def _choose(self, source: str) -> None:
        """A row of the table, in place of any repository that was typed."""
        with self.lock:
            self._row = self._clicked = source
            self.repository.value = ""
            self._changed()

    def can_act(self, control: Any) -> bool:
        if control is self.cancel:
            return bool(self._loading and not self._loading.requested)
        if self._loading:
            return False
        if control is self.load:
            choice = self._choice
            return bool(choice.source) and not choice.broken and not self._is_in_use(choice.model)
        return True

    def busy_notice(self) -> str:
        if self._loading:
            return markup.busy_notice("The load goes on. To cancel it, stop the cell first.")
        return super().busy_notice()

    def cell_ended(self) -> None:
        self._outdated = True  # it may have fetched or removed a model, or taken memory

    def poll(self) -> None:
        try:
            surroundings = self._surroundings()
            if not self._loading and (self._outdated or surroundings != self._seen):
                self._outdated = False
                self._seen = surroundings
                self._show_machine(lookup.models(), recent_inventory())
        except Exception as problem:
            self.plan.fail(problem)

    def _surroundings(self) -> object:
        """What can change a plan, or end a load, from outside."""
        records = [worker.record for worker in Registry().workers()]
        held = [id(model) for model in self._session.held().values()]
        return {(record.pid, record.state, record.layout.ctx) for record in records}, held

    def _is_in_use(self, model: Model | None) -> bool:
        """Whether loading it again would change nothing."""
        if not model:
            return False
        return model not in self._session.writers().values() or forecast.is_chat_default(self._session, model)

    def _show_machine(self, models: list[FoundModel], devices: Devices) -> None:
        with self.lock:
            self._rows = model_table.rows_for(models, devices)
            self._show_places(devices)
            self._follow_download(models)
            self._filter()
        self._redraw.request()

    def _follow_download(self, models: list[FoundModel]) -> None:
        """Once a recommended model is loaded, the row of its file takes the place of the recommendation."""
        choice = self._choice
        if not choice.model or choice.source != self._row or self._row in [row.source for row in self._rows]:
            return
        for found in models:
            if found.path == choice.model.path:
                self._row = choice.source = panels.source_of(found)

    def _show_places(self, devices: Devices) -> None:
        """New options reset a dropdown, which must not count as a choice."""
        places = _places(devices)
        chosen = self.device.value
        if places == list(self.device.options):
            return
        self.device.unobserve(self._changed, "value")
        with self.device.hold_sync():
            self.device.options = places
            self.device.value = chosen if chosen in [word for _, word in places] else ""
        self.device.observe(self._changed, "value")

    def _filter(self, *_: object) -> None:
        with self.lock:
            shown = [row for row in self._rows if row.matches(self.search.value.split())]
            self.model.show(shown)
            if self._row not in [row.source for row in shown]:
                self._row = shown[0].source if shown else None
            self._changed()

    def _options(self) -> Keywords:
        options = {"gpu": self.device.value, "ctx": self.context.value, "kv_type": self.kv_type.value}
        if self.device.value == _REPLICAS:
            options |= {"gpu": "", "replicas": "auto"}
        return {name: value for name, value in options.items() if value}

    def _changed(self, *_: object) -> None:
        with self.lock:
            typed = self.repository.value.strip()
            source = typed or self._row
            options = self._options()
            self.model.highlight(None if typed else self._row)
            if (source, options) == (self._choice.source, self._choice.options):
                return
            if source != self._choice.source:
                self.plan.show(View(Meter(f"Looking up {source}", None)) if source else None)
            self._choice = _Selection(source, options, broken=bool(self._problem_of(source)))
            self.result.show(None)
            self.line.show(
                View(Note("The same in a cell:"), Code(panels.load_line(source, options))) if source else None
            )
            self.update_controls()
        self._redraw.request()

    def _problem_of(self, source: str | None) -> Finding | None:
        return next((row.problem for row in self._rows if row.source == source), None)

    def _draw_plan(self) -> None:
        """A load's progress, failure or cancellation stands in place of the plan."""
        choice = self._choice
        if self.result.value:
            return
        try:
            blocks = list(self._describe(choice))
        except activity.AbandonedError:
            return
        except Exception as problem:
            found = as_finding(problem)
            blocks = [Callout(found)]
            if found.id == "engine-missing" and sets_up_automatically():
                choice.broken = False
                blocks = [Note("Load first sets up the engine, and then checks that the model fits.")]
        with self.lock:
            if choice is self._choice and not self.result.value:
                self.plan.show(View(*blocks))
                self.update_controls()

    def _describe(self, choice: _Selection) -> Iterable[Block]:
        options = self._defaults | choice.options
        model = choice.model
        if model and _is_loaded(model):
            return forecast.loaded(self._session, model, options)
        if model:
            choice.model = None
        if not choice.source:
            return [Note("No model matches.")]
        problem = self._problem_of(choice.source)
        if problem:
            choice.broken = True
            return [Callout(problem)]
        source = self._look_up(choice, choice.source)
        choice.broken = False
        if not source or "quant" in options:  # which means another file
            return [Note("Load fetches or converts it as needed, and checks that it fits.")]
        return forecast.forecast(self._session, source, options)

    def _look_up(self, choice: _Selection, text: str) -> Source | None:
        """The hub is asked only about the user's own choice."""
        recommended = text in [row.source for row in model_table.RECOMMENDED]
        if recommended and text not in (self._clicked, self.repository.value.strip()):
            return None
        if text in self._looked_up:
            return self._looked_up[text]
        try:
            with activity.running(is_cancelled=lambda: self._choice is not choice or bool(self._loading)):
                source = forecast.look_up(text)
        except LLMError as problem:
            choice.broken = not problem.finding.id.startswith("hub-")  # the hub may answer next time
            raise
        if not source or source.remote:
            self._looked_up = {text: source}
        return source

    def _start_load(self, *_: object) -> None:
        with self.lock:
            if not self.can_act(self.load):  # a double click arrives before the browser has disabled the button
                return
            choice = self._choice
            cancellation = self._loading = Cancellation()
            self.update_controls()
            self.plan.show(None)
            self.result.show(View(Meter("Starting", None)))
        in_background(lambda: self._load(choice, cancellation))

    def _cancel_load(self, *_: object) -> None:
        with self.lock:
            if self._loading:
                self._loading.cancel()
                self.result.show(View(Meter("Cancelling", None)))
                self.update_controls()

    def _load(self, choice: _Selection, cancellation: Cancellation) -> None:
        draw = throttled(lambda stage, fraction: self.result.show(View(Meter(stage, fraction))), 0.15)
        outcome = None
        try:
            with activity.running(draw, is_cancelled=lambda: cancellation.requested):
                choice.model = self._session.load(choice.source or "", self._defaults | choice.options)
        except activity.AbandonedError:
            outcome = View(Note("Cancelled. A download will resume where it stopped."))
        except Exception as problem:
            outcome = View(Callout(as_finding(problem)))
        with self.lock:
            self._loading = None
            self._outdated = True
            self.result.show(outcome)
            self.update_controls()
            if choice.model:
                self._looked_up = {}  # it may have been on the hub
                self._redraw.request()


def _is_loaded(model: Model) -> bool:
    running = [worker.record.pid for worker in Registry().workers() if worker.record.state != "draining"]
    return backend_of(model).status().held and model.pid in running


def _control(kind: type, description: str, **settings: object) -> Any:
    return kind(description=description, layout=WIDE, style={"description_width": "7em"}, **settings)


def _places(devices: Devices) -> list[tuple[str, str]]:
    places = [("Automatic", "")]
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
