"""A map in which a cheap helper labels the rows that it is sure of, and the main model the rest."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...backends.base import Handle, backend_of
from ...core.findings import Finding, error, finding, invalid
from ...core.options import DEFAULT_AGREEMENT
from ...core.units import count
from ...results.batch import Stage
from ...results.records import StoredAnswer
from ..inputs.questions import Questions, prompt_digest
from .agreement import allowed_mistakes, rows_for_helper, sample_size
from .base import MapRun
from .chat import ChatMap, RowWork
from .embedded import RowVectors, label_examples

_MOST_LESSONS = 6
_LARGEST_SHARE_TAUGHT = 0.25


class HelpedMap(MapRun):
    def __init__(self, questions: Questions) -> None:
        super().__init__(questions)
        _check(questions)
        named = questions.named
        self._helper: Handle = named.helper
        self._agreement = named.agreement or DEFAULT_AGREEMENT
        self._random = random.Random(0)  # the same call asks about the same rows, so that a checkpoint has them
        self._helped: set[int] = set()
        self._open: dict[int, list[int]] = {}  # each row that nobody has taken, with those that equal it
        twins: dict[str, list[int]] = {}
        for question in filter(None, self.each_row()):
            self._open[question.number] = twins.setdefault(prompt_digest(question.key.prompt), [])
            self._open[question.number].append(question.number)
        backend = backend_of(self._helper)
        self._guesser: RowVectors | ChatMap
        if backend.ensure_loaded().embeds:
            self._guesser = RowVectors(backend, questions, _contents(questions), label_examples(questions))
        else:
            alone = replace(named, helper=None, agreement=None, details=True)
            self._guesser = ChatMap(Questions(backend, questions.rows, alone))
            self._guesser.report.name = self._helper.name
        self.batch = self._guesser.batch

    def stages(self) -> Iterator[Stage]:
        rows = len(self._open)
        yield [self.batch]
        if isinstance(self._guesser, RowVectors):
            yield from self._lessons()
        guesses = self._guesses()
        ranked = _surest_first(guesses)
        allowed = allowed_mistakes(rows, self._agreement)
        sample = self._random.sample(range(len(ranked)), sample_size(len(ranked), allowed))
        yield self._asking(self._take(ranked[rank] for rank in sample))
        agrees = {rank: self._agrees(ranked[rank], guesses) for rank in sample}
        sure = set(ranked[: rows_for_helper(len(ranked), agrees, allowed, self._agreement)])
        rest = self._take([row for row in self._open if row not in sure])
        self._helped = set(self._open)
        for row in self._helped:
            self.settle([row], guesses[row], replayed=False)
        yield self._asking(rest)
        self.report.remarks.append(self._outcome(rows))

    def _lessons(self) -> Iterator[Stage]:
        """An embedder learns from the main model: first some rows at random, then those that it is least sure of."""
        size = math.ceil(1.5 * math.sqrt(len(self._open)))
        lessons = max(1, min(_MOST_LESSONS, int(_LARGEST_SHARE_TAUGHT * len(self._open) / max(1, size))))
        yield self._asking(self._take(self._random.sample(list(self._open), min(size, len(self._open)))))
        for _ in range(lessons - 1):
            guesses = self._guesses()
            doubtful = _surest_first(guesses)[-size:]
            yield self._asking(self._take(doubtful))
            if sum(self._agrees(row, guesses) for row in doubtful) >= self._agreement * len(doubtful):
                return

    def _guesses(self) -> dict[int, StoredAnswer]:
        """The helper's, for the rows that nobody has taken."""
        guesses: Iterable[tuple[int, StoredAnswer | None]]
        if isinstance(self._guesser, RowVectors):
            solved = {row: answer.text for row, answer in enumerate(self.answers) if answer}
            guesses = self._guesser.answers(solved).items()
        else:
            guesses = enumerate(self._guesser.answers)
        return {row: guess for row, guess in guesses if row in self._open and guess and guess.probabilities}

    def _agrees(self, row: int, guesses: dict[int, StoredAnswer]) -> bool:
        answer = self.answers[row]
        return bool(answer and answer.text == guesses[row].text)

    def _take(self, rows: Iterable[int]) -> set[int]:
        """For the main model. Equal rows go together, so that they get one label."""
        taken: set[int] = set()
        for row in rows:
            if row not in taken:
                taken.update(self._open[row])
        for row in taken:
            del self._open[row]
        return taken

    def _asking(self, rows: set[int]) -> Stage:
        return [RowWork(self, rows).as_batch()]

    def _outcome(self, rows: int) -> Finding:
        main = self.questions.backend.info.name
        if not self._helped:
            summary = (
                f"Nothing was saved: {main} answered every row, as a sample of {count(rows, 'row')} "
                f"could not show that {self._helper.name} agrees with it often enough."
            )
            return finding("helper-unused", summary)
        summary = (
            f"{self._helper.name} answered {len(self._helped):,} of {count(rows, 'row')}. With 95% confidence, "
            f"at least {100 * self._agreement:g}% of all rows have the label that {main} would give."
        )
        return finding("helper-used", summary)

    def _build_result(self) -> Any:
        return self.shape.build(self.answers, self.unanswered, self.report.findings, self._helped)


def _surest_first(guesses: dict[int, StoredAnswer]) -> list[int]:
    def lead(row: int) -> float:
        second, first = sorted((0.0, *(guesses[row].probabilities or ())))[-2:]
        return round(first - second, 5)  # machines round differently, and a replay must ask about the same rows

    return sorted(guesses, key=lead, reverse=True)


def _contents(questions: Questions) -> dict[int, str]:
    """Each row's own text. The template's instruction is meant for the main model."""
    readable = (question for question in questions if question and all(type(cell) is str for cell in question.cells))
    return {question.number: "\n".join(question.cells) for question in readable}


def _check(questions: Questions) -> None:
    helper = questions.named.helper
    if not isinstance(helper, Handle):
        raise invalid(f"`helper` takes a loaded model, not {type(helper).__name__}.", "Give what `llm.load` returns.")
    if not questions.labels:
        raise invalid("A `helper` needs `choices`.", "Pass some, or leave it out.")
    if questions.samples or questions.calibrates:
        summary = "A `helper` must agree with a fixed label for each row, which `temperature` or `calibrate` rules out."
        raise invalid(summary, "Leave out one of them.")
    if questions.backend.ensure_loaded().embeds:
        raise invalid(
            "An embedder needs no `helper`.", "Call `map` on the chat model, with the embedder as its helper."
        )
    if backend_of(helper).info.is_remote:
        raise error("unsupported", "A remote model does not say how sure it is.", fix="Load the `helper` here.")
