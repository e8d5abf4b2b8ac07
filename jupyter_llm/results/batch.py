"""Runs many requests: the window, duplicates, retries, and resuming from a store."""

from __future__ import annotations

import abc
import contextlib
import queue
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias

from ..backends.base import Backend
from ..core import activity
from ..core.cancellation import Cancellation
from ..core.causes import CAUSES
from ..core.findings import Finding, LLMError
from ..protocol.events import Failed, Notice, Outcome, Result, Update
from ..protocol.requests import ModelRequest
from ..views.findings import emit
from .journal import LOCK_SECONDS
from .keys import Key
from .records import R
from .store import Checkpoint, Store, keep_in_memory, unsaved

_RETRIES = 2
_SERVER_FAULTS_IN_A_ROW = 10  # then it is the server that is broken, and not these requests
_BUSY_SECONDS = 0.1
_PROGRESS_SECONDS = 0.2


class Asked(NamedTuple):
    numbers: list[int]  # of the items that it answers
    request: ModelRequest | Finding  # or why there can be none


class Work(abc.ABC, Generic[R]):
    """Numbered items, such as rows or texts, that each need one record."""

    record_type: type[R]
    items = "results"
    draws = False  # it samples without a seed, so doing it again is to give other results
    must_be_stored = False  # a checkpoint that cannot be written ends it

    @abc.abstractmethod
    def keys(self) -> Iterable[Key | None]:
        """None for an item that needs nothing."""

    @abc.abstractmethod
    def accepts(self, record: R, *, as_it_is: bool) -> bool:
        """Whether a stored record will do. With `as_it_is`, there is no computing a better one."""

    @abc.abstractmethod
    def requests(self, numbers: list[int], concurrency: int) -> Iterator[Asked]:
        """For those items. They are made only as they are needed."""

    @abc.abstractmethod
    def records(self, numbers: list[int], result: Result) -> list[R]:
        """One for each item of a request."""

    @abc.abstractmethod
    def settle(self, numbers: list[int], record: R, *, replayed: bool) -> None: ...

    @abc.abstractmethod
    def describe(self, number: int) -> str:
        """How an error names an item."""

    @abc.abstractmethod
    def show_progress(self) -> None: ...

    def window(self, concurrency: int) -> int:
        """How many of its requests keep the model busy."""
        return concurrency

    def failed(self, failure: Finding) -> R:
        """The record of an item that got none, if the work can go on without it."""
        raise LLMError(failure)

    def notice(self, findings: Sequence[Finding]) -> None:
        emit(findings)


@dataclass(eq=False)
class _Flight:
    numbers: list[int]
    request: ModelRequest
    retries: int = 0
    cancellation: Cancellation = field(default_factory=Cancellation)


class Batch(Generic[R]):
    def __init__(self, backend: Backend, work: Work[R], checkpoint: Checkpoint | None) -> None:
        self._work: Work[R] = work
        self._concurrency = backend.ensure_loaded().concurrency
        self._submit = backend.open_batch()
        self.store = Store(backend, checkpoint)
        self.keys: list[str] = []  # of each item; empty for one that needs nothing
        self._waiting: dict[str, list[int]] = {}  # by key, the items that still lack their record
        self._in_flight: set[_Flight] = set()
        self._events: queue.SimpleQueue[tuple[_Flight, Update | Outcome]] = queue.SimpleQueue()
        self._server_faults = 0  # since the last result
        self._unloaded: Finding | None = None
        self._computes = False
        self._is_quiet = bool(checkpoint and checkpoint.is_optional)
        self._write_failure: LLMError | None = None

    def read_keys(self) -> None:
        work = self._work
        store = self.store
        quiet_until = time.monotonic() + 1
        for key in work.keys():  # noqa: SIM118
            self.keys.append(store.digest_of(key) if key else "")
            if time.monotonic() > quiet_until:
                activity.report(f"Reading {len(self.keys):,} {work.items}")
        if work.draws:
            self.keys = store.drawn(self.keys)

    def resume(self) -> None:
        """Settle all that is stored, before anything is computed: a Stop then never shows less than there was."""
        work = self._work
        store = self.store
        self.read_keys()
        store.begin(self.keys)
        for number, name in enumerate(self.keys):
            if name:
                self._waiting.setdefault(name, []).append(number)
        for name, record in store.find(list(self._waiting), work.record_type).items():
            if work.accepts(record, as_it_is=store.only_replays):
                work.settle(self._waiting.pop(name), record, replayed=True)
        self._computes = bool(self._waiting)
        if self._computes and store.only_replays:
            first, *others = self._waiting.values()
            more = f", nor for {len(others):,} more" if others else ""
            raise store.not_stored(work.describe(first[0]) + more)
        if self._computes:
            self._write(always=True)

    def compute(self) -> None:
        missing = [numbers[0] for numbers in self._waiting.values()]
        window = self._work.window(self._concurrency)
        try:
            for numbers, request in self._work.requests(missing, self._concurrency) if missing else ():
                if self._unloaded:
                    break
                if isinstance(request, Finding):
                    self._keep(numbers, [self._work.failed(request)])
                else:
                    self._send(_Flight(numbers, request))
                while len(self._in_flight) >= window:
                    self._collect()
            while self._in_flight:
                self._collect()
        finally:
            for flight in self._in_flight:
                flight.cancellation.cancel()
        if self._unloaded:  # only now, as the requests that were running have been allowed to finish
            raise LLMError(self._unloaded)

    def end(self) -> None:
        self.store.end()
        try:
            self.store.flush(LOCK_SECONDS if self._computes and not self._write_failure else 0)
        except LLMError as problem:
            if self._computes and not self._is_quiet:  # else a file that was handed out is only being read
                keep_in_memory([self.store])
                if self._work.must_be_stored or not self._write_failure:
                    self._work.notice([unsaved(f"Some of the {self._work.items} were", problem)])

    def _send(self, flight: _Flight) -> None:
        self._in_flight.add(flight)
        self._submit(flight.request, lambda event: self._events.put((flight, event)), flight.cancellation)

    def _collect(self) -> None:
        try:
            with contextlib.suppress(queue.Empty):
                self._handle(*self._events.get(timeout=_PROGRESS_SECONDS))
                while True:
                    self._handle(*self._events.get_nowait())
        finally:
            self._write()
        self._work.show_progress()

    def _write(self, *, always: bool = False) -> None:
        """A lock may pass, so the work goes on, and what could not be written is tried again."""
        is_locked = self._write_failure and self._write_failure.finding.id == "lock-timeout"
        if self._write_failure and not is_locked:
            return
        try:
            self.store.flush(0 if is_locked else LOCK_SECONDS, always=always)
        except LLMError as problem:
            if self._work.must_be_stored and problem.finding.id != "lock-timeout":
                raise
            if not (self._write_failure or self._is_quiet):
                emit([unsaved(f"Some of the {self._work.items} were", problem)])
            self._write_failure = problem

    def _handle(self, flight: _Flight, event: Update | Outcome) -> None:
        if isinstance(event, Notice):
            self._work.notice(event.findings)
        elif isinstance(event, Failed):
            self._in_flight.remove(flight)
            self._handle_failure(flight, event.finding)
        elif isinstance(event, Result):
            self._in_flight.remove(flight)
            self._server_faults = 0
            self._keep(flight.numbers, self._work.records(flight.numbers, event))

    def _handle_failure(self, flight: _Flight, failure: Finding) -> None:
        if failure.id == "model-unloaded":
            self._unloaded = failure
        elif failure.retryable and flight.retries < _RETRIES:
            if failure.id == "queue-full":
                time.sleep(_BUSY_SECONDS)
            self._send(_Flight(flight.numbers, flight.request, flight.retries + 1))
        elif self._concerns_only_its_request(failure):
            self._keep(flight.numbers, [self._work.failed(failure)])
        else:
            raise LLMError(failure)

    def _concerns_only_its_request(self, failure: Finding) -> bool:
        if failure.id == "remote-failed":
            self._server_faults += 1
            return self._server_faults < _SERVER_FAULTS_IN_A_ROW
        return CAUSES[failure.id].scope == "request"

    def _keep(self, numbers: list[int], records: list[R]) -> None:
        for number, record in zip(numbers, records, strict=True):
            self.store.add(self.keys[number], record)
            self._work.settle(self._waiting.pop(self.keys[number]), record, replayed=False)


Stage: TypeAlias = Sequence[Batch[Any]]


def run_stages(stages: Iterable[Stage]) -> None:
    """As one call: however it ends, the same call continues from there. A stage is made once those before are done."""
    begun: list[Batch[Any]] = []
    try:
        for stage in stages:
            begun += stage
            for batch in stage:
                batch.resume()
            for batch in stage:
                batch.compute()
    except BaseException:
        for batch in begun:
            batch.store.give_back_draw()
        keep_in_memory([batch.store for batch in begun])
        raise
    for batch in begun:
        batch.end()


def run_batch(backend: Backend, work: Work[R], checkpoint: Checkpoint | None) -> None:
    run_stages([[Batch(backend, work, checkpoint)]])
