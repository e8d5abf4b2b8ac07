"""Runs one prompt for each row, keeping the model busy and memory flat."""

from __future__ import annotations

import contextlib
import queue
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...backends.base import Backend
from ...core import options as declared
from ...core.cancellation import Cancellation
from ...core.causes import Severity
from ...core.findings import Finding, LLMError, finding
from ...core.options import LEAST_LABEL_MASS, Options
from ...core.progress import Progress
from ...protocol.events import Answer, Failed, Notice, Outcome, Update
from ...protocol.requests import Generate
from . import labels
from .checkpoint import PartitionStore, RowStore, StoredRow
from .inputs.questions import Question, Questions
from .inputs.rows import Rows
from .outputs.results import Shape, Unanswered
from .report import MapReport, RowState

# Faults of one row. Any other would fail every row, so it ends the map.
_ROW_FAULTS = (
    "context-overflow",
    "chat-template-failed",
    "constraint-failed",
    "answer-incomplete",
    "answer-declined",
    "not-a-number",
)
_PASSING_FAULTS = ("worker-crashed", "queue-full", "remote-failed", "remote-unreachable")
_RETRIES = 2
_SERVER_FAULTS_IN_A_ROW = 10  # then it is the server that is broken, and not these rows
_BUSY_SECONDS = 0.1
_PROGRESS_SECONDS = 0.2
_NO_INPUT = Unanswered("The row has a missing value.")


@dataclass
class _InFlight:
    request: Generate
    rows: list[int]  # all that it will answer
    retries: int = 0
    cancellation: Cancellation = field(default_factory=Cancellation)


class MapRun:
    _store_type = RowStore

    def __init__(
        self,
        backend: Backend,
        rows: Rows,
        options: Options,
        earlier: Mapping[str, int] | None = None,
        stores: dict[str, RowStore] | None = None,
    ) -> None:
        """Maps that are made together share `stores`, as those with one signature would displace each other's rows."""
        named = declared.validate(declared.MAP, options)
        self.questions = Questions(backend, rows, named, earlier)
        self._typed = self.questions.answer_type
        self.shape = Shape(rows, self._typed, details=bool(named.get("details")), truncates=self.questions.truncates)
        signature = self.questions.signature
        if stores is None:
            stores = {}
        if signature not in stores:
            stores[signature] = self._store_type(signature, named.get("checkpoint"))
        self._store = stores[signature]
        if named.get("refresh"):
            self._store.rows = {}
        self._submit = backend.open_batch()
        self._concurrency, self._context = backend.concurrency, backend.context
        self.answers: list[StoredRow | None] = [None] * rows.count
        self.unanswered: dict[int, Unanswered] = {}
        self._in_flight: dict[str, _InFlight] = {}
        self._failures: dict[str, Finding] = {}  # by key
        self._events: queue.SimpleQueue[tuple[str, Update | Outcome]] = queue.SimpleQueue()
        self._server_faults = 0  # since the last answer
        self._unloaded: Finding | None = None
        self.report = MapReport(rows, self.questions.findings)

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
            self._judge_labels()

    def keep_in_memory(self) -> None:
        self._store.keep_in_memory()

    def forget(self) -> None:
        self._store.forget()

    def result(self) -> Any:
        try:
            return self.shape.build(self.answers, self.unanswered, self.report.findings)
        except BaseException:
            self._store.keep_in_memory()
            raise

    def _judge_labels(self) -> None:
        choices, calibrated_over = self.questions.labels, None
        if self.questions.calibrates:
            sums = labels.LabelSums.of(self.answers)
            self.answers, calibrated_over = labels.calibrated(self.answers, choices, sums), sums.rows
        if choices:
            tally = labels.tally_of(self.answers)
            self.report.remarks += labels.remarks(tally, choices, calibrated_over=calibrated_over)

    def _answer_rows(self, progress: Progress) -> None:
        if self._store.rows:  # filled in first, so that a Stop never shows fewer than an earlier run had
            self._resume()
        for number, question in enumerate(self.questions):
            if self._unloaded:
                break
            if not question:
                self.unanswered[number] = _NO_INPUT
                self.report.count(RowState.MISSING)
            elif not self.answers[number]:
                self._start(question)
            while len(self._in_flight) >= self._concurrency:
                self._collect(progress)
        while self._in_flight:
            self._collect(progress)
        if self._unloaded:  # only now, as the rows that were running have been allowed to finish
            raise LLMError(self._unloaded)

    def _resume(self) -> None:
        stored = self._store.rows
        has_released_rows = any(not row.finish_reason for row in stored.values())
        for question in filter(None, self.questions):
            row = stored.get(question.key)
            if not row and has_released_rows:
                row = stored.get(self.questions.file_key(question))
            if row and self._still_holds(row):
                self._settle([question.number], row, RowState.RESUMED)
            else:
                stored.pop(question.key, None)

    def _still_holds(self, row: StoredRow) -> bool:
        """Whether computing it again could give nothing better, and it has all that this map needs."""
        if row.context is not None:
            has_grown = self._context is None or self._context > row.context
            if has_grown or row.truncating != self.questions.truncates:
                return False
        if not self.questions.is_answered_by(row):
            return False
        try:
            if self._typed:  # a validator is no part of the key, and may have changed
                self._typed.parse(row.text)
        except LLMError:
            return False
        return True

    def _start(self, question: Question) -> None:
        key, rows = question.key, [question.number]
        if key in self._in_flight:
            self._in_flight[key].rows += rows
        elif key in self._store.rows:
            self._settle(rows, self._store.rows[key])
        elif key in self._failures:
            self._give_up(rows, self._failures[key])
        else:
            try:
                request = self.questions.request(question)
            except LLMError as unsendable:
                self._give_up(rows, unsendable.finding)
                return
            self._send(key, _InFlight(request, rows))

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
        progress(self.report.stage(), self.report.done / self.report.total)

    def _handle(self, key: str, event: Update | Outcome) -> None:
        match event:
            case Notice():
                self.report.notice(event.findings)
            case Answer():
                self._answered(key, event)
            case Failed():
                self._failed(key, event.finding)

    def _answered(self, key: str, answer: Answer) -> None:
        self._server_faults = 0
        try:
            if self._typed:
                self._typed.value_of(answer.text, answer.finish_reason)
        except LLMError as problem:
            self._failed(key, problem.finding)
            return
        row = StoredRow.of(answer, truncating=self.questions.truncates)
        self._store.add(key, row)
        self._settle(self._in_flight.pop(key).rows, row)

    def _failed(self, key: str, failure: Finding) -> None:
        flight = self._in_flight.pop(key)
        if failure.id == "model-unloaded":
            self._unloaded = failure
        elif failure.id in _PASSING_FAULTS and flight.retries < _RETRIES:
            if failure.id == "queue-full":  # only a remote server's: a worker makes rows wait
                time.sleep(_BUSY_SECONDS)
            self._send(key, _InFlight(flight.request, flight.rows, flight.retries + 1))
        elif failure.id in _ROW_FAULTS or self._blames_the_row(failure):
            self._failures[key] = failure
            self._give_up(flight.rows, failure)
        else:
            raise LLMError(failure)

    def _blames_the_row(self, failure: Finding) -> bool:
        self._server_faults += 1
        return failure.id == "remote-failed" and self._server_faults < _SERVER_FAULTS_IN_A_ROW

    def _give_up(self, rows: list[int], failure: Finding) -> None:
        reason = "length" if failure.id == "answer-incomplete" else None
        self.unanswered |= dict.fromkeys(rows, Unanswered(f"{failure.summary} [{failure.id}]", reason))
        self.report.note(failure, rows)
        self.report.count(RowState.FAILED, len(rows))

    def _settle(self, rows: list[int], answer: StoredRow, state: RowState = RowState.COMPUTED) -> None:
        for row in rows:
            self.answers[row] = answer
        for remark in self._remarks_on(answer):
            self.report.note(remark, rows)
        self.report.count(state, len(rows))

    def _remarks_on(self, answer: StoredRow) -> list[Finding]:
        remarks = list(answer.findings)
        if answer.finish_reason == "length":  # whatever severity it was stored with
            remarks = [_as_warning(found) if found.id == "max-tokens-reached" else found for found in remarks]
        if not answer.finish_reason and (self.questions.labels or not self._typed):  # a typed row was whole
            remarks.append(finding("rows-unverified"))
        mass = answer.label_mass
        if mass is not None and mass < LEAST_LABEL_MASS and len(self.questions.labels) > 1:
            severity: Severity = "info" if self.questions.calibrates else "warning"  # it is one of the remedies
            remarks.append(
                finding("labels-unlikely", evidence=f"label_mass is about {mass:.1g} in the first", severity=severity)
            )
        return remarks


def _as_warning(found: Finding) -> Finding:
    return replace(found, severity="warning")


class PartitionRun(MapRun):
    """One partition of a Dask table."""

    _store_type = PartitionStore

    def _judge_labels(self) -> None:
        """That takes all the partitions."""
