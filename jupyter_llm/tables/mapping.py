"""Runs one prompt for each row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..backends.base import Backend
from ..core import activity
from ..core.causes import Severity
from ..core.findings import Finding, LLMError, finding
from ..core.options import LEAST_LABEL_MASS, MapOptions
from ..core.units import brief
from ..protocol.events import Answer, Result
from ..results.batch import Asked, Batch, Work, run_batches
from ..results.keys import RowKey
from ..results.records import NO_USAGE, StoredAnswer
from ..results.store import checkpoint_for
from . import labels
from .inputs.questions import Question, Questions, prompt_digest
from .inputs.rows import Rows
from .outputs.results import ResultShape, Unanswered
from .report import MapReport, RowState

_NO_INPUT = Unanswered("The row has a missing value.")


class _RowWork(Work[StoredAnswer]):
    record_type = StoredAnswer
    items = "rows"
    must_be_stored = True

    def __init__(self, rows: Rows, questions: Questions, context: int | None) -> None:
        self._rows = rows
        self._questions = questions
        self._context = context
        self._typed = questions.answer_type
        self._images: dict[int, str] = {}  # by row, a digest of its prompt as it was keyed
        self.answers: list[StoredAnswer | None] = [None] * rows.count
        self.unanswered: dict[int, Unanswered] = {}
        self.report = MapReport(rows, questions.findings)

    def keys(self) -> Iterator[RowKey | None]:
        for number, question in enumerate(self._questions):
            if not question:
                self.unanswered[number] = _NO_INPUT
                self.report.count(RowState.MISSING)
            elif question.key.has_images:
                self._images[number] = prompt_digest(question.key.prompt)
            yield question.key if question else None

    def accepts(self, record: StoredAnswer, *, as_it_is: bool) -> bool:
        if record.failure:
            return as_it_is
        if not (as_it_is or record.holds_in(self._context, truncating=self._questions.truncates)):
            return False
        try:
            if self._typed:  # a validator is no part of the key, and may have changed
                self._typed.parse(record.text)
        except LLMError:
            return False
        return self._questions.is_answered_by(record)

    def requests(self, numbers: list[int], concurrency: int) -> Iterator[Asked]:
        wanted = set(numbers)
        for question in self._questions:
            if question and question.number in wanted:
                yield self._asked(question)

    def _asked(self, question: Question) -> Asked:
        number = question.number
        if number in self._images and self._images[number] != prompt_digest(question.key.prompt):
            return Asked([number], finding("image-unreadable", "The image changed during the map.", fix="Map again."))
        try:
            return Asked([number], self._questions.request(question))
        except LLMError as unsendable:
            return Asked([number], unsendable.finding)

    def records(self, numbers: list[int], result: Result) -> list[StoredAnswer]:
        assert isinstance(result, Answer)
        try:
            if self._typed:
                self._typed.value_of(result.text, result.finish_reason)
        except LLMError as problem:
            return [self.failed(problem.finding)]
        row = replace(StoredAnswer.of(result), usage=NO_USAGE, thinking="")
        if row.was_cut_by_the_context:
            return [replace(row, truncating=self._questions.truncates)]
        return [replace(row, context=None)]

    def failed(self, failure: Finding) -> StoredAnswer:
        return StoredAnswer.failed(failure)

    def settle(self, numbers: list[int], record: StoredAnswer, *, replayed: bool) -> None:
        failure = record.failure
        if failure:
            reason = "length" if failure.id == "answer-incomplete" else None
            self.unanswered |= dict.fromkeys(numbers, Unanswered(f"{failure.summary} [{failure.id}]", reason))
            self.report.note(failure, numbers)
            self.report.count(RowState.FAILED, len(numbers))
            return
        for number in numbers:
            self.answers[number] = record
        for remark in self._remarks_on(record):
            self.report.note(remark, numbers)
        self.report.count(RowState.RESUMED if replayed else RowState.COMPUTED, len(numbers))

    def _remarks_on(self, answer: StoredAnswer) -> Iterator[Finding]:
        yield from answer.findings
        mass = answer.label_mass
        if mass is not None and mass < LEAST_LABEL_MASS and len(self._questions.labels) > 1:
            severity: Severity = "info" if self._questions.calibrates else "warning"  # it is one of the remedies
            yield finding("labels-unlikely", evidence=f"label_mass is about {mass:.1g} in the first", severity=severity)

    def describe(self, number: int) -> str:
        question = next(each for each in self._questions if each and each.number == number)
        return f"row {self._rows.label(number)}, {brief(question.key.prompt)}"

    def show_progress(self) -> None:
        activity.report(self.report.stage(), self.report.done / self.report.total)

    def notice(self, findings: Sequence[Finding]) -> None:
        self.report.notice(findings)


class Partition(NamedTuple):
    """What a part of a table must know of the whole."""

    earlier: Mapping[str, int]  # how often each prompt came in the parts before it, by digest
    draw: int  # Dask may compute a part again, and that must not count as another sampling


class MapRun:
    def __init__(self, backend: Backend, rows: Rows, named: MapOptions, partition: Partition | None = None) -> None:
        checkpoint = checkpoint_for(backend, named)
        self.questions = questions = Questions(backend, rows, named, partition.earlier if partition else None)
        details = bool(named.details)
        self.shape = ResultShape(rows, questions.answer_type, details=details, truncates=questions.truncates)
        self._is_whole_table = partition is None
        self._work = _RowWork(rows, questions, backend.ensure_loaded().context)
        self._work.draws = questions.samples and not questions.is_seeded
        self.batch = Batch(backend, self._work, checkpoint)
        self.batch.store.draw_number = partition.draw if partition else None
        self.answers = self._work.answers
        self.unanswered = self._work.unanswered
        self.report = self._work.report

    def run(self) -> None:
        run_maps([self])

    def result(self) -> Any:
        try:
            return self.shape.build(self.answers, self.unanswered, self.report.findings)
        except BaseException:
            self.batch.store.keep_in_memory()
            raise

    def finish(self) -> None:
        """Judge the labels, which takes all of a table's rows."""
        self.report.stop()
        choices = self.questions.labels
        if not (choices and self._is_whole_table):
            return
        calibrated_over = None
        if self.questions.calibrates:
            sums = labels.LabelSums.of(self.answers)
            self.answers = labels.calibrated(self.answers, choices, sums)
            calibrated_over = sums.rows
        self.report.remarks += labels.remarks(labels.tally_of(self.answers), choices, calibrated_over=calibrated_over)


def run_maps(runs: Sequence[MapRun]) -> None:
    """However it ends, each `result` has the finished rows, and the same call will continue from them."""
    try:
        run_batches([run.batch for run in runs])
    finally:
        for run in runs:
            run.finish()
