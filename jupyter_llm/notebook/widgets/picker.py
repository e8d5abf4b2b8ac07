"""`%llm_picker`: choose a model, see that it fits, and load it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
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
from ...core.paths import expand_home
from ...core.storage import stamps_of
from ...files.catalog import FoundModel
from ...files.source import Source
from ...manager.devices.inventory import Devices, recent_inventory
from ...manager.registry import Registry
from ...views.blocks import Block, Callout, Code, Meter, Note
from ...views.progress import throttled
from ...views.viewable import View
from . import forecast, markup, model_table
from .common import ROW, Latest, Pane, in_background
from .load_settings import LoadSettings, control, drafts_for
from .panel import Panel

_RESCAN_SECONDS = 4
_MEMORY_STEP = 0.05  # of a device's memory: a smaller change is not worth a new plan
_HELP = (
    "The context is how much text the model keeps in mind; the KV cache is its memory. "
    "A draft is a small model whose guesses speed a large one up."
)


@dataclass(eq=False)
class _Selection:
    """Any change makes a new one, so what was found out about the last cannot be shown for it."""

    source: str | None
    options: Keywords
    broken: bool = False
    model: Model | None = None  # once Load has loaded it, and for as long as it stays loaded


class Picker(Panel):
    def __init__(self, session: Session, defaults: Callable[[], Keywords] = dict) -> None:
        """`defaults` gives those of `%llm_load`, which `%config` may change at any time."""
        models = lookup.models()
        devices = recent_inventory()
        self._session = session
        self._defaults = defaults
        self._devices = devices
        self._scanned: object = None
        self._scanned_at = time.monotonic()
        self._choice = _Selection(None, {})
        self._rows: list[model_table.Row] = []
        self._row: str | None = None  # the chosen row's source
        self._clicked: str | None = None  # the last that the user chose, as opposed to our default
        self._looked_up: dict[str, Source | None] = {}  # the latest, so that moving a slider needs no network
        self._loading: Cancellation | None = None
        self._seen = self._surroundings()
        self._outdated = False
        self._redraw = Latest(self._draw_plan)

        self.search = control(widgets.Text, "Search", placeholder="Part of a name")
        self.model = model_table.ModelTable(self._choose)
        # Not at each key, or the hub would be asked for every prefix of a name.
        self.repository = control(
            widgets.Text, "From the hub", placeholder="owner/repo:QUANT, then Enter", continuous_update=False
        )
        self._settings = LoadSettings(self._changed)
        self.device, self.context, self.kv_type, self.draft = self._settings.controls
        self.load = widgets.Button(description="Load", button_style="primary")
        self.cancel = widgets.Button(description="Cancel", disabled=True)
        help_pane = Pane()
        self.result = Pane()
        self.plan = Pane()
        self.line = Pane()
        help_pane.show(View(Note(_HELP)))
        settings = [self.repository, *self._settings.controls]
        # Above what changes its height, so that the buttons do not move from under the pointer.
        buttons = widgets.HBox([self.load, self.cancel], layout=ROW)
        super().__init__([self.search, self.model, *settings, help_pane, buttons], [self.result, self.plan, self.line])

        self.search.observe(self._filter, "value")
        self.repository.observe(self._changed, "value")
        self.load.on_click(self._start_load)
        self.cancel.on_click(self._cancel_load)
        self._show_machine(models, devices)

    def _choose(self, source: str) -> None:
        """A row of the table, in place of any repository that was typed."""
        with self.lock:
            self._row = self._clicked = source
            self.repository.value = ""
            self._changed()

    def can_act(self, widget: Any) -> bool:
        if widget is self.cancel:
            return bool(self._loading and not self._loading.requested)
        if self._loading:
            return False
        if widget is self.load:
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
            has_changed = self._outdated or surroundings != self._seen
            if self._loading or not (has_changed or time.monotonic() - self._scanned_at > _RESCAN_SECONDS):
                return
            self._outdated = False
            self._seen = surroundings
            self._scanned_at = time.monotonic()
            models, devices = lookup.models(), recent_inventory()
            if has_changed or self._scan(models, devices) != self._scanned:
                self._show_machine(models, devices)
        except Exception as problem:
            self.plan.fail(problem)

    def _surroundings(self) -> object:
        """What can change a plan, or end a load, from outside."""
        records = [worker.record for worker in Registry().workers()]
        held = [id(model) for model in self._session.held().values()]
        return {(record.pid, record.state, record.layout.ctx) for record in records}, held

    def _scan(self, models: list[FoundModel], devices: Devices) -> object:
        """What other programs can change: the files, the one that was typed, and free memory."""
        typed = self.repository.value.strip()
        free = [round((device.free or 0) / (device.total or 1) / _MEMORY_STEP) for device in devices]
        return model_table.rows_for(models, devices), stamps_of([expand_home(typed) if typed else None]), free

    def _is_in_use(self, model: Model | None) -> bool:
        """Whether loading it again would change nothing."""
        if not model:
            return False
        return model not in self._session.writers().values() or forecast.is_chat_default(self._session, model)

    def _show_machine(self, models: list[FoundModel], devices: Devices) -> None:
        with self.lock:
            self._rows = model_table.rows_for(models, devices)
            self._devices = devices
            self._scanned = self._scan(models, devices)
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
                self._row = self._clicked = choice.source = panels.source_of(found)

    def _filter(self, *_: object) -> None:
        with self.lock:
            shown = [row for row in self._rows if row.matches(self.search.value.split())]
            self.model.show(shown)
            sources = [row.source for row in shown]
            # A row that a search hid is the user's choice again once it shows.
            self._row = next((source for source in (self._clicked, self._row, *sources) if source in sources), None)
            self._changed()

    def _changed(self, *_: object) -> None:
        with self.lock:
            typed = self.repository.value.strip()
            source = typed or self._row
            defaults = self._defaults()
            self._settings.offer(self._devices, defaults, drafts_for(source, self._rows))
            options = defaults | self._settings.options()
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
        options = choice.options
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
            self._clicked = self._row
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
                choice.model = self._session.load(choice.source or "", choice.options)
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
