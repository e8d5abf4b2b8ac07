"""`%%llm_tokens --explore`: the next-token chart, with sliders, where a click extends the text."""

from __future__ import annotations

import ipywidgets as widgets

from ...client.microscope.distribution import NextTokens
from ...client.model import Model
from ...core.findings import LLMError
from ...views.blocks import Code
from ...views.viewable import Card
from .common import ROW, WIDE, Latest, Pane

_BUTTONS = 8


class Explorer(widgets.VBox):  # type: ignore[misc]
    def __init__(self, model: Model, text: str) -> None:
        self._model, self._next = model, model.next_tokens(text)
        self._ids, self._start = list(self._next._ids), len(self._next._ids)
        self.sliders = {
            "temperature": widgets.FloatSlider(1, min=0, max=2, step=0.05),
            "top_k": widgets.IntSlider(0, min=0, max=100),
            "top_p": widgets.FloatSlider(1, min=0, max=1, step=0.01),
            "min_p": widgets.FloatSlider(0, min=0, max=1, step=0.01),
        }
        self._refresh = Latest(self._draw)
        for name, slider in self.sliders.items():
            slider.description, slider.layout = name, WIDE
            slider.style.description_width = "7em"
            slider.observe(self._refresh.request, "value")
        self.buttons = [widgets.Button(layout={"width": "auto"}) for _ in range(_BUTTONS)]
        for rank, button in enumerate(self.buttons):
            button.on_click(lambda _, rank=rank: self._move([*self._next._ids, self._next[rank].id]))
        back = widgets.Button(description="Undo", layout={"width": "auto"})
        back.on_click(lambda _: self._move(self._ids[: max(self._start, len(self._ids) - 1)]))
        self.text, self.chart = Pane(), Pane()
        super().__init__(
            [self.text, widgets.HBox([*self.buttons, back], layout=ROW), *self.sliders.values(), self.chart]
        )
        self._draw()

    def _move(self, ids: list[int]) -> None:
        self._ids = ids  # as ids, since a token may be half a character
        self._refresh.request()

    def _draw(self) -> None:
        ids, pieces = self._ids, self._model._pieces
        try:
            logprobs = self._next._raw if ids == self._next._ids else self._model._distributions({"ids": ids})[0][0]
        except LLMError as problem:
            return self.chart.fail(problem)
        self._next = NextTokens(logprobs, pieces, {name: slider.value for name, slider in self.sliders.items()}, ids)
        self.text.show(Card(Code(b"".join(pieces[token] for token in ids).decode(errors="replace") + "▌")))
        for button, candidate in zip(self.buttons, self._next, strict=False):
            button.description = candidate._visible()
        return self.chart.show(self._next)
