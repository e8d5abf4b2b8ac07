"""Splits a model's thinking from its answer, as the text streams."""

from __future__ import annotations

import enum
from typing import NamedTuple

from ..decoding.text import Until


class Style(NamedTuple):
    sign: str  # what its chat template contains
    opening: str
    closing: str
    gap: str = ""  # what the model was trained to put between the closing and its answer
    lead: str = ""  # what starts an answer that has no thinking before it


_USUAL = Style("</think>", "<think>", "</think>", "\n\n")
_STYLES = (
    Style(
        "<|channel|>analysis",
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        lead="<|channel|>final<|message|>",
    ),
    Style("<|channel>thought", "<|channel>thought", "<channel|>"),
    Style("[THINK]", "[THINK]", "[/THINK]"),
    Style("<seed:think>", "<seed:think>", "</seed:think>"),
    _USUAL,
    _USUAL._replace(sign="<think>"),
)


def style_of(template: str) -> Style | None:
    return next((style for style in _STYLES if style.sign in template), None)


class Phase(enum.Enum):
    UNDECIDED = enum.auto()  # until the first words show whether the model thinks
    THINKING = enum.auto()
    ANSWER = enum.auto()


class Splitter:
    def __init__(self, style: Style | None, prompt: str) -> None:
        self.style = style or _USUAL
        ending = prompt[-200:].rstrip()
        self.phase = Phase.UNDECIDED
        if not style or ending.endswith(style.closing):
            self.phase = Phase.ANSWER
        elif ending.endswith(style.opening):
            self.phase = Phase.THINKING
        self._until_closing = Until([self.style.closing])
        self._held = ""
        self._strip = False

    def feed(self, text: str) -> tuple[str, str]:
        """The parts of this text that are thinking, and answer."""
        thought = ""
        if self.phase is Phase.UNDECIDED:
            self._held += text
            start, opening, lead = self._held.lstrip(), self.style.opening, self.style.lead
            if start.startswith(opening):
                self.phase, text = Phase.THINKING, start[len(opening) :]
            elif lead and start.startswith(lead):
                self.phase, text = Phase.ANSWER, start[len(lead) :]
            elif opening.startswith(start) or lead.startswith(start):
                return "", ""
            else:
                self.phase, text = Phase.ANSWER, self._held
        if self.phase is Phase.THINKING:
            thought, text = self._until_closing.feed(text), self._until_closing.rest
            if self._until_closing.found:
                self.phase, self._strip = Phase.ANSWER, True
        if self._strip:
            text = text.lstrip()
            self._strip = not text
        return thought, text

    def skip_to_answer(self) -> None:
        """The rest is the answer, to the letter."""
        self.phase, self._strip = Phase.ANSWER, False

    def flush(self) -> tuple[str, str]:
        return self._until_closing.flush(), self._held if self.phase is Phase.UNDECIDED else ""
