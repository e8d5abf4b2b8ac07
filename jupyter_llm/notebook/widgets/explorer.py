"""`%%llm_tokens --explore`: the next-token chart, with sliders, where a click extends the text."""

from __future__ import annotations

import ipywidgets as widgets

from ...client.microscope.distribution import NextTokens, predict
from ...client.microscope.tokens import visible
from ...client.model import Model, backend_of
from ...client.requests.messages import as_text
from ...core.findings import LLMError
from ...protocol.requests import RawText, TokenIds
from ...views.blocks import Code
from ...views.viewable import Card
from .common import ROW, WIDE, Latest, Pane

_BUTTONS = 8


class Explorer(widgets.VBox):  # type: ignore[misc]
    def __init__(self, model: Model, text: str) -> None:
        self._backend = backend_of(model)
        self._predicted = predict(self._backend, RawText(as_text(text)))
        self.next_tokens = NextTokens(self._predicted, {})
        self._ids = self._predicted.prompt_ids
        self._start = len(self._ids)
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
            button.on_click(lambda _, rank=rank: self._move([*self._predicted.prompt_ids, self.next_tokens[rank].id]))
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
        ids = self._ids
        try:
            if ids != self._predicted.prompt_ids:
                self._predicted = predict(self._backend, TokenIds(ids))
        except LLMError as problem:
            self.chart.fail(problem)
            return
        self.next_tokens = NextTokens(self._predicted, {name: slider.value for name, slider in self.sliders.items()})
        written = b"".join(self._predicted.pieces[token] for token in ids)
        self.text.show(Card(Code(written.decode(errors="replace") + "▌")))
        for button, candidate in zip(self.buttons, self.next_tokens, strict=False):
            button.description = visible(candidate)
        self.chart.show(self.next_tokens)
