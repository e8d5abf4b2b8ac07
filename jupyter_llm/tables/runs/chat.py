"""Runs one prompt for each row."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from ...core.findings import Finding, LLMError, finding
from ...core.options import LEAST_LABEL_MASS
from ...core.units import brief
from ...protocol.events import Answer, Result
from ...results.batch import Asked, Batch, Work
from ...results.keys import RowKey
from ...results.records import NO_USAGE, StoredAnswer
from ..inputs.order import by_shared_prefix
from ..inputs.questions import Question, Questions, Tuning, prompt_digest
from .base import MapRun
from .probing import tuning_for


class RowWork(Work[StoredAnswer]):
    """Asks the model about a map's rows, or `only` some of them."""

    record_type = StoredAnswer
    items = "rows"
    must_be_stored = True

    def __init__(self, run: MapRun, only: Container[int] | None = None) -> None:
        self._run = run
        self._only = only
        self._questions = questions = run.questions
        self._context = questions.backend.ensure_loaded().context
        self._typed = questions.answer_type
        self._images: dict[int, str] = {}  # by row, a digest of its prompt as it was keyed
        self.draws = questions.samples and not questions.is_seeded

    def as_batch(self) -> Batch[StoredAnswer]:
        return Batch(self._questions.backend, self, self._questions.checkpoint)

    def keys(self) -> Iterator[RowKey | None]:
        for question in self._run.each_row():
            if not question or (self._only is not None and question.number not in self._only):
                yield None
                continue
            if question.key.has_images:
                self._images[question.number] = prompt_digest(question.key.prompt)
            yield question.key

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
        tuning = tuning_for(self._questions)
        wanted = set(numbers)
        for question in by_shared_prefix(each for each in self._questions if each and each.number in wanted):
            yield self._asked(question, tuning)

    def _asked(self, question: Question, tuning: Tuning) -> Asked:
        number = question.number
        if number in self._images and self._images[number] != prompt_digest(question.key.prompt):
            return Asked([number], finding("image-unreadable", "The image changed during the map.", fix="Map again."))
        try:
            return Asked([number], self._questions.request(question, tuning))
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
        self._run.settle(numbers, record, replayed=replayed)
        questions = self._questions
        mass = record.label_mass
        is_guess = mass is not None and mass < LEAST_LABEL_MASS and len(questions.labels) > 1
        if is_guess and not (questions.wording.shows_constraint or questions.calibrates):
            evidence = f"label_mass is about {mass:.1g} in the first"
            self._run.report.note(finding("labels-unlikely", evidence=evidence), numbers)

    def describe(self, number: int) -> str:
        question = next(each for each in self._questions if each and each.number == number)
        return f"row {self._questions.rows.label(number)}, {brief(question.key.prompt)}"

    def show_progress(self) -> None:
        self._run.show_progress()

    def notice(self, findings: Sequence[Finding]) -> None:
        self._run.report.notice(findings)


class ChatMap(MapRun):
    def __init__(self, questions: Questions) -> None:
        super().__init__(questions)
        self.batch = RowWork(self).as_batch()
        if questions.partition:
            self.batch.store.draw_number = questions.partition.draw
