"""Sorts what a model writes into thinking, text and tool calls, as it streams."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass

from ..chat.markers import MARKER
from ..chat.thinking import Style
from .text import Until

_LONGEST_HEADER = 200
_PROMPT_ENDING = 200  # characters that show how the answer begins


class Phase(enum.Enum):
    UNDECIDED = enum.auto()  # at the start of a message, until its first words show what it is
    THINKING = enum.auto()
    ANSWER = enum.auto()
    CALL = enum.auto()


@dataclass(frozen=True)
class Triggers:
    """What shows that a call has begun."""

    anywhere: tuple[str, ...] = ()
    at_start: tuple[str, ...] = ()  # these could also be ordinary text. Spaces in them do not count

    @functools.cached_property
    def call_starts(self) -> tuple[str, ...]:
        """All the triggers, without their spaces."""
        return tuple(map(squeezed, (*self.anywhere, *self.at_start)))


_NO_TRIGGERS = Triggers()


def squeezed(text: str) -> str:
    return "".join(text.split())


class StreamParser:
    def __init__(self, style: Style | None, prompt: str, triggers: Triggers = _NO_TRIGGERS) -> None:
        self.style = style or Style("", "")
        self._triggers = triggers
        self._held = ""
        self._strip = False
        self._until = Until([])
        self.thinking = self.text = self.call = ""  # whoever reads these may empty them
        self.has_thought = False
        self._may_think = bool(style)
        self.phase = Phase.UNDECIDED

        ending = prompt[-_PROMPT_ENDING:].rstrip()
        style = self.style
        self._message_begun = ending.endswith(style.next_message)
        if style.opening and ending.endswith(style.opening.strip()):
            self._enter(Phase.THINKING)
        elif style.lead and ending.endswith(style.lead.strip()):
            self._enter(Phase.ANSWER)
        elif ending.endswith(style.closing) and not style.next_message:
            self._may_think = False
        if self.phase is Phase.UNDECIDED and not (self._may_think or style.lead or triggers.at_start):
            self._enter(Phase.ANSWER)

    @property
    def may_start_thinking(self) -> bool:
        return self.phase is Phase.UNDECIDED and self._may_think and not self.has_thought

    @property
    def message_start(self) -> str:
        """What must be written before the next message's own marker."""
        return "" if self._message_begun else self.style.next_message

    def expects(self, marker: str) -> bool:
        """Whether a special token means something here. Any other is left out."""
        if self.phase is Phase.CALL:
            return True
        known = self._until.markers
        if self.phase is Phase.UNDECIDED:
            if self._is_header(self._held.lstrip()):
                return True
            known = [*self.style.markers, *self._triggers.anywhere, *self._triggers.at_start]
        return any(marker in text for text in known)

    def feed(self, text: str) -> None:
        while text and self.phase is not Phase.CALL:
            text = self._decide(text) if self.phase is Phase.UNDECIDED else self._read_message(text)
        self.call += text

    def start_verbatim(self, phase: Phase) -> None:
        """Take all that follows as this phase, to the letter."""
        self.phase = phase
        self._held = ""
        self._strip = False
        self._until = Until([])

    def end(self) -> None:
        """Release what was held back in case it became a marker."""
        held = self._held if self.phase is Phase.UNDECIDED else self._until.flush()
        if self.style.lead and (MARKER.match(held.lstrip()) or not held.strip()):  # a header that was cut short
            return
        self._write(held)

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self._held = ""
        if phase is Phase.THINKING:
            self.has_thought = True
            self._until = Until([self.style.closing])
        elif phase is Phase.ANSWER:
            self._until = Until([marker for marker in (self.style.text_end, *self._triggers.anywhere) if marker])

    def _decide(self, text: str) -> str:
        """Decide from its first words what a message is. Returns what is left for the next phase."""
        self._held += text
        start = self._held.lstrip()
        style = self.style
        opening = style.opening if self._may_think else ""
        meanings = {opening: Phase.THINKING, style.lead: Phase.ANSWER}
        meanings |= dict.fromkeys((style.next_message, style.turn_end), Phase.UNDECIDED)
        markers = {marker.strip(): phase for marker, phase in meanings.items() if marker}
        for marker, phase in markers.items():
            if start.startswith(marker):
                self._message_begun = True
                self._enter(phase)
                return start[len(marker) :]
        if any(squeezed(start).startswith(trigger) for trigger in self._triggers.call_starts):
            self._enter(Phase.CALL)
            return start
        if any(marker.startswith(start) for marker in markers):
            return ""
        if any(trigger.startswith(squeezed(start)) for trigger in self._triggers.call_starts):
            return ""
        if self._is_header(start):
            return self._read_header(start)
        held = self._held
        self._enter(Phase.ANSWER)
        return held

    def _is_header(self, start: str) -> bool:
        return bool(self.style.header_end) and start.startswith(("<|", "to=")) and len(start) < _LONGEST_HEADER

    def _read_header(self, start: str) -> str:
        """The text after an unusual header, such as gpt-oss's commentary, or an answer that names its format."""
        header, found, rest = start.partition(self.style.header_end)
        if found:
            is_thinking = self.style.opening.strip().removesuffix(self.style.header_end) in header
            self._enter(Phase.THINKING if is_thinking else Phase.ANSWER)
        return rest

    def _read_message(self, text: str) -> str:
        until = self._until
        self._write(until.feed(text))
        if until.found is None:
            return ""
        if until.found in self._triggers.anywhere:
            self._enter(Phase.CALL)
            return until.found + until.rest
        self._may_think = bool(self.style.next_message)
        self._message_begun = False
        self._strip = True
        self._enter(Phase.UNDECIDED)
        return until.rest

    def _write(self, text: str) -> None:
        if self.phase is Phase.THINKING:
            self.thinking += text
            return
        if self._strip:
            text = text.lstrip()
            self._strip = not text
        self.text += text
