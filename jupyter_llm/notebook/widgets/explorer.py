"""`%%llm_tokens --explore`: the next-token chart, with sliders, where a click or a random draw extends the text."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable

import ipywidgets as widgets
import numpy as np

from ...backends.base import backend_of
from ...client.model import Model
from ...core.findings import LLMError
from ...core.options import CallOptions
from ...microscope.distribution import Candidate, NextTokens, draw, predict
from ...microscope.tokens import visible
from ...prompts.messages import as_text
from ...protocol.requests import RawText, TokenIds
from ...views.blocks import Code, Note
from ...views.viewable import View
from .common import ROW, WIDE, Latest, Pane

_BUTTONS = 10
_RUN = 10  # tokens that one click can sample
_INVITATION = "Click a token to add it, or let Sample draw one at random by its chance."


class Explorer(widgets.VBox):  # type: ignore[misc]
    def __init__(self, model: Model, text: str) -> None:
        self._backend = backend_of(model)
        self._predicted = predict(self._backend, RawText(as_text(text)))
        self._start = len(self._predicted.prompt_ids)
        self._generator = np.random.default_rng()
        self._news = _INVITATION
        # Clicks wait their turn, as each draw depends on the text that the one before it left.
        self._steps: collections.deque[Callable[[], None]] = collections.deque()
        self._refresh = Latest(self._take_steps)
        self.sliders = {
            "temperature": widgets.FloatSlider(1, min=0, max=2, step=0.05),
            "top_k": widgets.IntSlider(0, min=0, max=100),
            "top_p": widgets.FloatSlider(1, min=0, max=1, step=0.01),
            "min_p": widgets.FloatSlider(0, min=0, max=1, step=0.01),
        }
        for name, slider in self.sliders.items():
            slider.description = name
            slider.layout = WIDE
            slider.style.description_width = "7em"
            slider.observe(self._refresh.request, "value")
        self.buttons = [_button("", functools.partial(self._choose, rank)) for rank in range(_BUTTONS)]
        self.sample = _button("Sample", lambda: self._queue(self._sample), style="primary")
        self.sample_many = _button(f"Sample {_RUN}", lambda: self._queue(*[self._sample] * _RUN))
        self.undo = _button("Undo", lambda: self._queue(self._undo))
        self.reset = _button("Start again", lambda: self._queue(self._reset))
        self.text = Pane()
        self.chart = Pane()
        tokens = widgets.HBox(self.buttons, layout=ROW)
        actions = widgets.HBox([self.sample, self.sample_many, self.undo, self.reset], layout=ROW)
        super().__init__([self.text, tokens, actions, *self.sliders.values(), self.chart])
        self._show()

    def _queue(self, *steps: Callable[[], None]) -> None:
        self._steps.extend(steps)
        self._refresh.request()

    def _take_steps(self) -> None:
        try:
            self._show()
            while self._steps:
                self._steps.popleft()()
                self._show()
        except LLMError as problem:
            self._steps.clear()
            self.chart.fail(problem)

    def _choose(self, rank: int) -> None:
        ids, candidates = self._offered
        candidate = candidates[rank]
        if candidate.chance:
            self._queue(lambda: self._move([*ids, candidate.id], _INVITATION))

    def _sample(self) -> None:
        drawn = draw(self.next_tokens, self._generator)
        news = f"Drew {visible(drawn)}, which had a chance of {_percent(drawn)}."
        self._move([*self._predicted.prompt_ids, drawn.id], news)

    def _undo(self) -> None:
        ids = self._predicted.prompt_ids
        self._move(ids[: max(self._start, len(ids) - 1)], _INVITATION)

    def _reset(self) -> None:
        self._move(self._predicted.prompt_ids[: self._start], _INVITATION)

    def _move(self, ids: list[int], news: str) -> None:
        """By ids, since a token may be half a character."""
        self._predicted = predict(self._backend, TokenIds(ids))
        self._news = news

    def _show(self) -> None:
        shaping = CallOptions(**{name: slider.value for name, slider in self.sliders.items()})
        self.next_tokens = NextTokens(self._predicted, shaping)
        candidates = self.next_tokens[:_BUTTONS]
        self._offered = (self._predicted.prompt_ids, candidates)  # one value, as clicks come on another thread
        for button, candidate in zip(self.buttons, candidates, strict=False):
            button.description = visible(candidate)
            button.disabled = not candidate.chance
            button.tooltip = f"A chance of {_percent(candidate)}" if candidate.chance else "Ruled out by the sliders"
        self.chart.show(self.next_tokens)
        self.text.show(View(Code(self._predicted.prompt + "▌"), Note(self._news)))


def _button(label: str, action: Callable[[], None], style: str = "") -> widgets.Button:
    button = widgets.Button(description=label, button_style=style, layout={"width": "auto"})
    button.on_click(lambda _: action())
    return button


def _percent(candidate: Candidate) -> str:
    if candidate.chance < 0.001:
        return "under 0.1%"
    return f"{candidate.chance:.1%}"
