"""`%llm_picker`: choose a model, see that it fits, and load it."""

from __future__ import annotations

import ipywidgets as widgets

from ...client import lookup, panels
from ...client.session import Session
from ...core.options import DEFAULT_MODEL, Options
from ...core.units import format_size
from ...files.catalog import FoundModel
from ...files.resolve import preview
from ...files.source import Source
from ...manager.devices.inventory import Devices, recent_inventory
from ...manager.placement.targets import GPU_MARGIN
from ...views.blocks import Callout, Code, Meter, Note
from ...views.progress import throttled
from ...views.viewable import Card, Viewable, blocks_of
from .common import ROW, WIDE, Latest, Pane, in_background

RECOMMENDED = {
    DEFAULT_MODEL: "270 MB download · tiny, for a first try",
    "Qwen/Qwen3-4B-GGUF:Q4_K_M": "2.5 GB download · for a laptop",
    "ggml-org/gemma-3-12b-it-GGUF:Q4_K_M": "7 GB download · for a 12 GB card",
}
_CONTEXTS = [512 << doubling for doubling in range(10)]
_KV_TYPES = [("Full (f16)", ""), ("Half the memory (q8_0)", "q8_0"), ("A quarter, less exact (q4_0)", "q4_0")]
_REPLICAS = "replicas"  # among the places, which are otherwise values of `gpu`
_STYLE = {"description_width": "7em"}


class _CancelledError(Exception):
    pass


def badge(model: FoundModel, devices: Devices) -> str:
    """A first guess, from the file's size. The plan for the chosen model is exact."""
    if model.broken:
        return "broken"
    on_gpus = sum(max(0, (card.free or 0) - GPU_MARGIN) for card in devices.gpus if card.usable)
    needed, ram = model.size * 1.15, devices[-1].free or 0
    one_pool = any(card.shares_ram for card in devices.gpus if card.usable)
    if needed > (ram if one_pool else on_gpus + ram):
        return "too large"
    return "partly fits" if on_gpus and needed > on_gpus else "fits"


class Picker(widgets.VBox):  # type: ignore[misc]
    def __init__(self, session: Session) -> None:
        self._session, self._cancelled = session, False
        self._filtering = False
        self._chosen: str | None = None  # the last that the user picked from the list, as opposed to our default
        self._previewed: dict[str, Source | None] = {}  # the latest, so that moving a slider needs no network
        self._found = {panels.source_of(model): model for model in lookup.models()}
        devices = recent_inventory()
        self._labels = {
            source: " · ".join(filter(None, [m.name, format_size(m.size), m.quant, badge(m, devices)]))
            for source, m in sorted(self._found.items(), key=lambda pair: pair[1].broken)
        }
        if all(model.broken for model in self._found.values()):
            self._labels = {source: f"{source} · {about}" for source, about in RECOMMENDED.items()} | self._labels
        places = [
            ("Automatic", ""),
            *(
                (f"{d.name} · {d.description} · {format_size(d.free or 0)} free", _gpu_word(d.index, d.uuid))
                for d in devices
                if d.usable
            ),
        ]
        cards = [word for _, word in places[1:-1] if word and not word.startswith("MIG-")]
        if len(cards) > 1:
            places += [("All GPUs", ",".join(cards)), ("A copy on each GPU that has room", _REPLICAS)]

        def control(kind: type, description: str, **settings: object) -> widgets.ValueWidget:
            return kind(description=description, layout=WIDE, style=_STYLE, **settings)

        self.search = control(widgets.Text, "Search", placeholder="Part of a name")
        self.model = control(widgets.Select, "Model", rows=min(6, max(3, len(self._labels))))
        # Not at each key, or the hub would be asked for every prefix of a name.
        self.repository = control(
            widgets.Text, "From the hub", placeholder="owner/repo:QUANT, then Enter", continuous_update=False
        )
        self.device = control(widgets.Dropdown, "Run on", options=places)
        self.context = control(
            widgets.SelectionSlider, "Context", options=[("automatic", 0), *((f"{n:,}", n) for n in _CONTEXTS)]
        )
        self.kv_type = control(widgets.Dropdown, "KV cache", options=_KV_TYPES)
        self.load = widgets.Button(description="Load", button_style="primary")
        self.cancel = widgets.Button(description="Cancel", disabled=True)
        self.plan, self.line, self.result = Pane(), Pane(), Pane()
        help_pane = Pane()
        help_pane.show(
            Card(Note("The context is how much text the model can keep in mind; the KV cache is the memory for that."))
        )
        controls = [self.search, self.model, self.repository, self.device, self.context, self.kv_type]
        super().__init__(
            [
                *controls,
                help_pane,
                self.plan,
                widgets.HBox([self.load, self.cancel], layout=ROW),
                self.result,
                self.line,
            ]
        )

        self._replan = Latest(self._draw_plan)
        self.search.observe(self._filter, "value")
        self.model.observe(self._picked, "value")
        for changing in controls[1:]:
            changing.observe(self._changed, "value")
        self.load.on_click(self._start_load)
        self.cancel.on_click(lambda _: setattr(self, "_cancelled", True))
        self._filter()
        self._changed()

    def _choice(self) -> tuple[str | None, Options]:
        options = {"gpu": self.device.value, "ctx": self.context.value, "kv_type": self.kv_type.value}
        if self.device.value == _REPLICAS:
            options |= {"gpu": "", "replicas": "auto"}
        return self.repository.value.strip() or self.model.value, {name: v for name, v in options.items() if v}

    def _filter(self, *_: object) -> None:
        words, chosen = self.search.value.casefold().split(), self.model.value
        shown = {source: label for source, label in self._labels.items() if all(w in label.casefold() for w in words)}
        self._filtering = True
        try:
            self.model.options = [(label, source) for source, label in shown.items()]
            self.model.value = chosen if chosen in shown else next(iter(shown), None)
        finally:
            self._filtering = False

    def _picked(self, *_: object) -> None:
        if not self._filtering:
            self._chosen = self.model.value
        self.repository.value = ""

    def _changed(self, *_: object) -> None:
        source, options = self._choice()
        self.load.disabled = not source or not self.cancel.disabled
        self.line.show(Card(Note("The same in a cell:"), Code(panels.load_line(source, options))) if source else None)
        self._replan.request()

    def _draw_plan(self) -> None:
        try:
            self.plan.show(self._plan_of(*self._choice()))
        except Exception as problem:
            self.plan.fail(problem)

    def _plan_of(self, source: str | None, options: Options) -> Viewable:
        if not source:
            return Card(Note("No model matches."))
        if source in self._found:
            problem = self._found[source].finding
            if problem:
                return Card(Callout(problem))
            return self._session.plan(source, options, quick=True)
        found = None
        if source in (self.repository.value.strip(), self._chosen):  # the hub is asked only about the user's choice
            found = self._preview(source)
        if not found:
            return Card(Note("Load fetches it, and checks that it fits."))
        plan = self._session.plan(found, options, quick=True)
        if not found.remote:
            return plan
        return Card(*blocks_of(plan), Note(f"Load downloads {found.name}: {format_size(found.remote.info.size)}."))

    def _preview(self, source: str) -> Source | None:
        if source not in self._previewed:
            self.plan.show(Card(Meter(f"Looking up {source}", None)))
            self._previewed = {source: preview(source)}
        return self._previewed[source]

    def _start_load(self, *_: object) -> None:
        source, options = self._choice()
        self._cancelled, self.load.disabled, self.cancel.disabled = False, True, False
        self.result.show(Card(Meter("Starting", None)))
        in_background(lambda: self._load(source or "", options))

    def _load(self, source: str, options: Options) -> None:
        draw = throttled(lambda stage, fraction: self.result.show(Card(Meter(stage, fraction))), 0.15)

        def progress(stage: str, fraction: float | None) -> None:
            if self._cancelled:
                raise _CancelledError
            draw(stage, fraction)

        try:
            model = self._session.load(source, options, progress)
            self._previewed = {}
            self.plan.show(None)
            self.result.show(Card(*blocks_of(model), Note("`%%chat` now talks to this model.")))
        except _CancelledError:
            self.result.show(Card(Note("Cancelled. A download will resume where it stopped.")))
        except Exception as problem:
            self.result.fail(problem)
        finally:
            self.load.disabled, self.cancel.disabled = False, True


def _gpu_word(index: int | None, uuid: str) -> str:
    return "cpu" if index is None else uuid if uuid.startswith("MIG-") else str(index)
