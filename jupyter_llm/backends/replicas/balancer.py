"""Spreads requests over the copies of a model, and moves them off one that fails."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ...core.cancellation import Cancellation
from ...core.findings import Finding, as_finding, finding
from ...protocol.events import Answer, Failed, Notice, Outcome, Text, Update
from ...protocol.messages import text_message
from ...protocol.requests import Chat, Generate, ModelRequest
from ..base import Handler, Submit
from .affinity import Affinity

_WAKE_SECONDS = 30.0  # between attempts to get a copy back


class Replica(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def concurrency(self) -> int: ...

    @property
    def connected(self) -> bool:
        """Whether it can take a request now."""

    @property
    def failure(self) -> Finding | None:
        """Why it cannot, if that is through a fault."""

    @property
    def unloads(self) -> int: ...

    def is_to_blame(self, failure: Finding) -> bool:
        """Whether another copy might answer the request that failed so."""

    def wake(self, handler: Handler, is_wanted: Callable[[], bool]) -> None:
        """Try in the background to get connected."""


@dataclass(eq=False)
class _Batch:
    """A batch, or all the requests that belong to none."""

    submits: Sequence[Submit]  # one for each copy
    unloads: int | None = None  # when a batch began
    told: set[Finding] = field(default_factory=set)


@dataclass(eq=False)
class _Flight:
    request: ModelRequest
    handler: Handler
    cancellation: Cancellation
    batch: _Batch
    unloads: int  # when it was submitted
    failures: dict[int, Finding] = field(default_factory=dict)  # by the copy that was tried
    pieces: list[str] = field(default_factory=list)  # that the caller has been given

    @property
    def chat(self) -> Chat | None:
        """A map's row is no conversation."""
        request = self.request
        if isinstance(request, Generate) and isinstance(request.prompt, Chat) and not request.bulk:
            return request.prompt
        return None


class Balancer:
    """It holds no lock, so neither an interrupt nor a fork can leave one taken. A race costs only some balance."""

    def __init__(
        self, name: str, copies: Sequence[Replica], submits: Sequence[Submit], hasty: Sequence[Submit] = ()
    ) -> None:
        """The `hasty` submits, if there are any, give up sooner. They serve while another copy could take over."""
        self._name = name
        self._copies = copies
        self._hasty = hasty
        self._unbatched = _Batch(submits)
        self._affinity = Affinity()
        self._flights: list[set[_Flight]] = [set() for _ in copies]
        self._last_chosen = 0
        self._wake_at = [0.0] * len(copies)
        self._news: list[Finding] = []  # from copies that have come back

    @property
    def findings(self) -> list[Finding]:
        """Of the copies that are out of use now."""
        failures = [(copy, copy.failure) for copy in self._copies]
        lost = {copy.label: failure for copy, failure in failures if failure}
        if not lost or len(self._copies) == 1:
            return []
        summary = f"{self._name} lost its copy on {' and on '.join(lost)}."
        if len(lost) < len(self._copies):
            summary += " The others took over the work."
        lines = [f"{label}: {found.summary} [{found.id}]\n{found.evidence}".strip() for label, found in lost.items()]
        return [finding("replica-lost", summary, "\n".join(lines))]

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        self._accept(self._unbatched, request, handler, cancellation)

    def open_batch(self, submits: Sequence[Submit]) -> Submit:
        return functools.partial(self._accept, _Batch(submits, self._unloads()))

    def _unloads(self) -> int:
        return sum(copy.unloads for copy in self._copies)

    def _accept(self, batch: _Batch, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        self._send(_Flight(request, handler, cancellation, batch, self._unloads()))

    def _send(self, flight: _Flight) -> None:
        # A copy that was away when the model was stopped has not heard of it, and would load.
        if flight.batch.unloads not in (None, self._unloads()):
            flight.handler(Failed(finding("model-unloaded", f"{self._name} was unloaded while this was running.")))
            return
        number = self._choose(flight)
        self._tell_news(flight)
        if self._flights[number] or not self._copies[number].connected:
            self._wake_others(number)
        if flight.chat:
            self._affinity.remember(flight.chat.messages, number)
        self._last_chosen = number
        submit = flight.batch.submits[number]
        if self._hasty and len(self._candidates(flight)) > 1:
            submit = self._hasty[number]
        try:
            self._flights[number].add(flight)
            submit(flight.request, functools.partial(self._receive, flight, number), flight.cancellation)
        except BaseException:
            self._flights[number].discard(flight)
            raise

    def _untried(self, flight: _Flight) -> list[int]:
        """Beginning after the last that was chosen, so that equals take turns."""
        total = len(self._copies)
        in_turn = [(self._last_chosen + step) % total for step in range(1, total + 1)]
        return [number for number in in_turn if number not in flight.failures]

    def _candidates(self, flight: _Flight) -> list[int]:
        return [number for number in self._untried(flight) if self._copies[number].connected]

    def _choose(self, flight: _Flight) -> int:
        """The least busy, unless another has the conversation in its cache."""
        candidates = self._candidates(flight)
        if not candidates:
            untried = self._untried(flight)
            return min(untried, key=lambda number: (bool(self._copies[number].failure), self._load(number)))
        least_busy = min(candidates, key=self._load)
        home = flight.chat and self._affinity.home_of(flight.chat)
        if not home or home.copy not in candidates:
            return least_busy
        has_room = self._load(home.copy) < 1
        if (home.continued and has_room) or self._load(home.copy) == self._load(least_busy):
            return home.copy
        return least_busy

    def _load(self, number: int) -> float:
        return len(self._flights[number]) / self._copies[number].concurrency

    def _tell_news(self, flight: _Flight) -> None:
        news = [found for found in self.findings if found not in flight.batch.told]
        flight.batch.told.update(news)
        if self._news:
            of_returns = self._news
            self._news = []
            news += dict.fromkeys(of_returns)
        if news:
            flight.handler(Notice(tuple(news)))

    def _wake_others(self, chosen: int) -> None:
        """Only when there is work for them, or copies that had expired would be loaded again for nothing."""
        for number, copy in enumerate(self._copies):
            if number != chosen and not copy.connected and time.monotonic() >= self._wake_at[number]:
                self._wake(number)

    def _wake(self, number: int) -> None:
        unloads = self._unloads()

        def receive(event: Update | Outcome) -> None:
            if isinstance(event, Notice):
                self._news += [found for found in event.findings if found.severity != "info"]
            elif not isinstance(event, Update | Failed):
                self._wake_at[number] = 0

        self._wake_at[number] = time.monotonic() + _WAKE_SECONDS
        self._copies[number].wake(receive, lambda: self._unloads() == unloads)

    def _receive(self, flight: _Flight, number: int, event: Update | Outcome) -> None:
        if not isinstance(event, Update):
            self._flights[number].discard(flight)
        if isinstance(event, Failed) and self._copies[number].is_to_blame(event.finding):
            self._fail_over(flight, number, event.finding)
            return
        if isinstance(event, Text) and (event.text or event.thinking):
            flight.pieces.append(event.text)
        if isinstance(event, Answer) and flight.chat:  # which tells apart conversations that began alike
            messages = (*flight.chat.messages, text_message("assistant", "".join(flight.pieces) + event.text))
            self._affinity.remember(messages, number)
            self._affinity.remember(messages[-2:], number)
        flight.handler(event)

    def _fail_over(self, flight: _Flight, number: int, failure: Finding) -> None:
        """An answer that has begun to show cannot start again, and an unloaded model must not be loaded for one."""
        flight.failures[number] = failure
        if flight.pieces or flight.unloads != self._unloads():
            flight.handler(Failed(failure))
        elif len(flight.failures) == len(self._copies):
            flight.handler(Failed(next(iter(flight.failures.values()))))
        else:  # in a thread of its own, as this one may hold the failed copy's lock
            threading.Thread(target=self._send_again, args=(flight,), daemon=True).start()

    def _send_again(self, flight: _Flight) -> None:
        try:
            self._send(flight)
        except Exception as problem:
            flight.handler(Failed(as_finding(problem)))
