"""Time that a log shows to have been lost: prompts read again, long loads and slow answers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...core.causes import Severity
from ...core.units import count
from ..parse.facts import Fact
from .drafts import DraftFinding

TIMED = ("cache-missed", "prompt-read", "answer-written", "started")
_NOTICEABLE_SECONDS = 10
_LONG_SECONDS = 60
_SLOW_TOKENS_A_SECOND = 2
_LONG_PROMPT = 2000
_ONE_TURN = 1.25  # a prompt that has grown by no more than this looks like the last one's next turn
_TURNS_THAT_PROVE = 3
_QUOTES = 3


@dataclass
class _Tally:
    times: int = 0
    seconds: float = 0
    tokens: int = 0
    facts: list[Fact] = field(default_factory=list)

    def add(self, fact: Fact, seconds: float) -> None:
        self.times += 1
        self.seconds += seconds
        self.tokens += fact.number("tokens")
        self.facts = [*self.facts, fact][:_QUOTES]

    def draft(self, kind: str, severity: Severity, summary: str) -> DraftFinding:
        quotes = [fact.quote() for fact in self.facts]
        return DraftFinding(kind, severity, summary, quotes, first_line=self.facts[0].line)


class Slowness:
    def __init__(self) -> None:
        self._read_again, self._long_prompts, self._slow_answers, self._loads = (_Tally() for _ in range(4))
        self._turns = _Tally()  # the latest prompts in a row that were each a little longer than the last
        self._seemingly_again = _Tally()
        self._missed: Fact | None = None
        self._last_prompt = 0

    def add(self, fact: Fact) -> None:
        seconds = fact.real("ms") / 1000 or fact.real("seconds")
        if fact.kind == "cache-missed":
            self._missed = fact
        elif fact.kind == "prompt-read":
            self._add_prompt(fact, seconds)
        elif fact.kind == "started":
            if seconds >= _NOTICEABLE_SECONDS:
                self._loads.add(fact, seconds)
        elif seconds >= _NOTICEABLE_SECONDS and fact.number("tokens") < _SLOW_TOKENS_A_SECOND * seconds:
            self._slow_answers.add(fact, seconds)

    def _add_prompt(self, fact: Fact, seconds: float) -> None:
        tokens = fact.number("tokens")
        if self._missed:
            self._read_again.facts = self._read_again.facts or [self._missed]
            self._read_again.add(fact, seconds)
        elif _LONG_PROMPT <= self._last_prompt < tokens <= self._last_prompt * _ONE_TURN:
            self._turns.add(fact, seconds * self._last_prompt / tokens)
            if self._turns.times >= _TURNS_THAT_PROVE and self._turns.seconds > self._seemingly_again.seconds:
                self._seemingly_again = self._turns
        else:
            self._turns = _Tally()
        if seconds >= _LONG_SECONDS:
            self._long_prompts.add(fact, seconds)
        self._missed = None
        self._last_prompt = tokens

    def drafts(self) -> Iterator[DraftFinding]:
        again = self._read_again if self._read_again.times else self._seemingly_again
        if again.seconds >= _NOTICEABLE_SECONDS:
            verb = "was" if again is self._read_again else "seems to have been"
            summary = (
                f"The conversation {verb} read again from its start on {count(again.times, 'turn')}, "
                f"{again.tokens // again.times:,} tokens on average, losing {again.seconds:.0f} s."
            )
            is_costly = again.times > 1 or again.seconds >= _LONG_SECONDS
            yield again.draft("prompt-slow/again", "warning" if is_costly else "info", summary)
        elif (long := self._long_prompts).times:
            rate = f"{long.tokens / long.seconds:.0f} tokens/s"
            summary = f"Reading {count(long.times, 'long prompt')} took {long.seconds:.0f} s, at {rate}."
            yield long.draft("prompt-slow", "info", summary)
        if (loads := self._loads).seconds >= _LONG_SECONDS:
            yield loads.draft("load-slow", "info", f"{count(loads.times, 'slow load')} took {loads.seconds:.0f} s.")
        if (slow := self._slow_answers).seconds >= _LONG_SECONDS:
            rate = f"{slow.tokens / slow.seconds:.2g} tokens/s"
            summary = f"{count(slow.times, 'answer')} took {slow.seconds:.0f} s, at {rate}."
            yield slow.draft("answer-slow", "info", summary)
