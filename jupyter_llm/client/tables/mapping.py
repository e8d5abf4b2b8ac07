"""Runs one prompt for each row, keeping the model busy and memory flat."""

from __future__ import annotations

import contextlib
import queue
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from ...backends.base import Backend
from ...core import options as declared
from ...core.cancellation import Cancellation
from ...core.findings import Finding, LLMError
from ...core.options import Options
from ...core.progress import Progress
from ...protocol.events import Answer, Failed, Notice, Outcome, Update
from ...protocol.messages import text_message
from ...protocol.requests import Generate
from ..requests.generation import chat_for, settings_for
from ..requests.messages import as_text
from .checkpoint import RowStore, map_signature, row_key
from .frames import Rows
from .report import MapReport, RowState

# Faults of one row. Any other would fail every row, so it ends the map.
_ROW_FAULTS = ("context-overflow", "chat-template-failed", "constraint-failed", "answer-incomplete")
_PASSING_FAULTS = ("worker-crashed", "queue-full")
_RETRIES = 2
_BUSY_SECONDS = 0.1
_PROGRESS_SECONDS = 0.2


@dataclass(frozen=True)
class _Row:
    number: int
    prompt: str
    key: str
    repeat: int  # how many equal prompts came before it, in a map that samples


@dataclass
class _InFlight:
    request: Generate
    rows: list[int]  # all that it will answer
    retries: int = 0
    cancellation: Cancellation = field(default_factory=Cancellation)


class MapRun:
    def __init__(self, backend: Backend, rows: Rows, options: Options) -> None:
        named: Options = {"temperature": 0.0} | declared.validate(declared.MAP, options)
        checkpoint = named.pop("checkpoint", None)
        self._source, self._rows = backend.source, rows
        self._settings = settings_for(backend.source, named)
        self._signature = map_signature(backend.identity, self._request(""), self._settings.answer_type)
        self._store = RowStore(self._signature, checkpoint)
        self._submit, self._concurrency = backend.open_batch(), backend.concurrency
        self._texts: list[str | None] = [None] * rows.count
        self._in_flight: dict[str, _InFlight] = {}
        self._failures: dict[str, Finding] = {}  # by key
        self._events: queue.SimpleQueue[tuple[str, Update | Outcome]] = queue.SimpleQueue()
        self._unloaded: Finding | None = None
        self.report = MapReport(rows)

    def run(self, progress: Progress) -> None:
        """However it ends, `result` has the finished rows, and the same map will continue from them."""
        self.report.start()
        try:
            self._answer_rows(progress)
        except BaseException:
            self._store.keep_in_memory()
            raise
        finally:
            self.report.stop()
            for flight in self._in_flight.values():
                flight.cancellation.cancel()

    def result(self) -> Any:
        return self._rows.collect(self._texts, self._settings.answer_type, self.report.findings)

    def _answer_rows(self, progress: Progress) -> None:
        resumed = set(self._store.texts)
        if resumed:  # filled in first, so that a Stop never shows fewer than an earlier run had
            for row in self._keyed_rows():
                if row and row.key in resumed:
                    self._settle([row.number], row.key, RowState.RESUMED)
        for row in self._keyed_rows():
            if self._unloaded:
                break
            if not row:
                self.report.count(RowState.MISSING)
            elif row.key not in resumed:
                self._start(row)
            while len(self._in_flight) >= self._concurrency:
                self._collect(progress)
        while self._in_flight:
            self._collect(progress)
        if self._unloaded:  # only now, as the rows that were running have been allowed to finish
            raise LLMError(self._unloaded)

    def _keyed_rows(self) -> Iterator[_Row | None]:
        """None for a row that lacks input."""
        samples = bool(self._settings.options.temperature)
        repeats = Counter[str]()
        for number, prompt in enumerate(self._rows):
            if prompt is None:
                yield None
                continue
            key, repeat = row_key(self._signature, prompt), 0
            if samples:  # each copy of a prompt gets a sample of its own
                repeat = repeats[key]
                repeats[key] += 1
                key = f"{key}-{repeat}"
            yield _Row(number, prompt, key, repeat)

    def _request(self, prompt: str, repeat: int = 0) -> Generate:
        options = self._settings.options
        if options.seed is not None:
            options = replace(options, seed=options.seed + repeat)
        chat = chat_for(self._source, [text_message("user", as_text(prompt))], self._settings.system)
        return Generate(chat, options, bulk=True, stream=False)

    def _start(self, row: _Row) -> None:
        if row.key in self._in_flight:
            self._in_flight[row.key].rows.append(row.number)
            return
        if row.key in self._store.texts or row.key in self._failures:
            self._settle([row.number], row.key)
            return
        try:
            request = self._request(row.prompt, row.repeat)
        except LLMError as too_long:
            self._failures[row.key] = too_long.finding
            self._settle([row.number], row.key)
            return
        self._send(row.key, _InFlight(request, [row.number]))

    def _send(self, key: str, flight: _InFlight) -> None:
        self._in_flight[key] = flight
        self._submit(flight.request, lambda event: self._events.put((key, event)), flight.cancellation)

    def _collect(self, progress: Progress) -> None:
        try:
            with contextlib.suppress(queue.Empty):
                self._handle(*self._events.get(timeout=_PROGRESS_SECONDS))
                while True:
                    self._handle(*self._events.get_nowait())
        finally:
            self._store.flush()
        progress(self.report.stage(), self.report.done / self._rows.count)

    def _handle(self, key: str, event: Update | Outcome) -> None:
        match event:
            case Notice():
                self.report.notice(event.findings)
            case Answer():
                self._answered(key, event)
            case Failed():
                self._failed(key, event.finding)

    def _answered(self, key: str, answer: Answer) -> None:
        try:
            if self._settings.answer_type:
                self._settings.answer_type.value_of(answer.text, answer.finish_reason)
        except LLMError as problem:
            self._failed(key, problem.finding)
            return
        self._store.add(key, answer.text)
        rows = self._in_flight.pop(key).rows
        for remark in answer.findings:
            self.report.note(remark, rows)
        self._settle(rows, key)

    def _failed(self, key: str, failure: Finding) -> None:
        flight = self._in_flight.pop(key)
        if failure.id == "model-unloaded":
            self._unloaded = failure
        elif failure.id in _PASSING_FAULTS and flight.retries < _RETRIES:
            if failure.id == "queue-full":  # only a remote server's: a worker makes rows wait
                time.sleep(_BUSY_SECONDS)
            self._send(key, _InFlight(flight.request, flight.rows, flight.retries + 1))
        elif failure.id in _ROW_FAULTS:
            self._failures[key] = failure
            self._settle(flight.rows, key)
        else:
            raise LLMError(failure)

    def _settle(self, rows: list[int], key: str, state: RowState = RowState.COMPUTED) -> None:
        if key in self._failures:
            self.report.note(self._failures[key], rows)
            state = RowState.FAILED
        for row in rows:
            self._texts[row] = self._store.texts.get(key)
        self.report.count(state, len(rows))
