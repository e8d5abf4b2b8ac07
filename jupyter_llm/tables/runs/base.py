"""What every map keeps as it goes: each row's answer, or why it has none."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ...core import activity
from ...core.findings import Finding
from ...results.batch import Batch, Stage, run_stages
from ...results.records import StoredAnswer
from ...results.store import keep_in_memory
from .. import labels
from ..inputs.questions import Question, Questions
from ..outputs.results import ResultShape, Unanswered
from ..report import MapReport, RowState

_NO_INPUT = Unanswered("The row has a missing value.")


class MapRun(abc.ABC):
    batch: Batch[Any]  # the first that it runs

    def __init__(self, questions: Questions) -> None:
        self.questions = questions
        self.shape = ResultShape(questions.rows, questions.answer_type, questions.named)
        self.answers: list[StoredAnswer | None] = [None] * questions.rows.count
        self.unanswered: dict[int, Unanswered] = {}
        self.report = MapReport(questions.rows, questions.findings)

    def stages(self) -> Iterator[Stage]:
        yield [self.batch]

    def each_row(self) -> Iterator[Question | None]:
        """None for a row that lacks input, which is counted here."""
        for number, question in enumerate(self.questions):
            if not question and number not in self.unanswered:
                self.unanswered[number] = _NO_INPUT
                self.report.count(RowState.MISSING)
            yield question

    def settle(self, numbers: list[int], answer: StoredAnswer, *, replayed: bool) -> None:
        if answer.failure:
            self.fail(numbers, answer.failure)
            return
        for number in numbers:
            self.answers[number] = answer
        for remark in answer.findings:
            self.report.note(remark, numbers)
        self.report.count(RowState.RESUMED if replayed else RowState.COMPUTED, len(numbers))

    def fail(self, numbers: list[int], failure: Finding) -> None:
        reason = "length" if failure.id == "answer-incomplete" else None
        self.unanswered |= dict.fromkeys(numbers, Unanswered(f"{failure.summary} [{failure.id}]", reason))
        self.report.note(failure, numbers)
        self.report.count(RowState.FAILED, len(numbers))

    def show_progress(self) -> None:
        activity.report(self.report.stage(), self.report.done / max(1, self.report.total))

    def run(self) -> None:
        run_maps([self])

    def result(self) -> Any:
        try:
            return self._build_result()
        except BaseException:
            keep_in_memory([self.batch.store])
            raise

    def _build_result(self) -> Any:
        return self.shape.build(self.answers, self.unanswered, self.report.findings)

    def finish(self) -> None:
        """Judge the labels, which takes all of a table's rows."""
        self.report.stop()
        choices = self.questions.labels
        if not choices or self.questions.partition:
            return
        calibrated_over = None
        if self.questions.calibrates:
            sums = labels.LabelSums.of(self.answers)
            self.answers = labels.calibrated(self.answers, choices, sums)
            calibrated_over = sums.rows
        self.report.remarks += labels.remarks(labels.tally_of(self.answers), choices, calibrated_over=calibrated_over)


def run_maps(runs: Sequence[MapRun]) -> None:
    """However it ends, each `result` has the finished rows, and the same call will continue from them."""
    side_by_side = itertools.zip_longest(*(run.stages() for run in runs), fillvalue=())
    try:
        run_stages(list(itertools.chain(*stages)) for stages in side_by_side)
    finally:
        for run in runs:
            run.finish()
