"""Tries a map's prompt on made-up rows. They owe nothing to the table, so no row's label depends on another."""

from __future__ import annotations

import math
import statistics
from collections import OrderedDict
from collections.abc import Iterator

from ...backends.base import ModelId
from ...core import activity
from ...core.findings import Finding
from ...protocol.events import Answer, Result
from ...results.batch import Asked, Work, run_batch
from ...results.keys import AnswerKey
from ...results.records import StoredAnswer
from ..inputs.questions import UNTUNED, Questions, Tuning

_LEAST_PROBABILITY = 1e-9
_CONFUSED = 0.12  # the mean loss on rows that name their label, above which real rows went badly too
_REMEMBERED = 32
_known: OrderedDict[tuple[ModelId, str], Tuning] = OrderedDict()


def tuning_for(questions: Questions) -> Tuning:
    if not questions.wording.probes:
        return UNTUNED
    key = questions.backend.model_id(portable=False), questions.form.digest
    tuning = _known.get(key) or _measured(questions)
    if tuning != UNTUNED:
        _known[key] = tuning
    if len(_known) > _REMEMBERED:
        _known.popitem(last=False)
    return tuning


def _measured(questions: Questions) -> Tuning:
    plain = _Probes(questions, is_primed=False).run()
    if not plain.is_whole:  # then the rows fail too, and say why
        return UNTUNED
    if questions.wording.primers and plain.loss() > _CONFUSED:
        primed = _Probes(questions, is_primed=True).run()
        if primed.is_whole:
            return Tuning(primed.bias(), is_primed=True)
    return Tuning(plain.bias(), is_primed=False)


class _Probes(Work[StoredAnswer]):
    record_type = StoredAnswer

    def __init__(self, questions: Questions, *, is_primed: bool) -> None:
        self._questions = questions
        self._rows = questions.wording.probes
        self._requests = [questions.probe(row.text, is_primed=is_primed) for row in self._rows]
        self._logprobs: dict[int, list[float]] = {}

    def run(self) -> _Probes:
        run_batch(self._questions.backend, self, None)
        return self

    @property
    def is_whole(self) -> bool:
        return len(self._logprobs) == len(self._rows)

    def bias(self) -> tuple[float, ...]:
        """Each label's mean log-probability (after Zhao et al. 2021), from that of the average label."""
        means = [statistics.fmean(column) for column in zip(*self._logprobs.values(), strict=True)]
        average = statistics.fmean(means)
        # More than this is a capable model being sure that a made-up row is `no` or `other`, which is no bias.
        largest = 1 + len(means) / 2
        return tuple(max(-largest, min(largest, mean - average)) for mean in means)

    def loss(self) -> float:
        bias = self.bias()
        losses = []
        for number, row in enumerate(self._rows):
            if row.label is not None:
                odds = [math.exp(logprob - each) for logprob, each in zip(self._logprobs[number], bias, strict=True)]
                losses.append(-math.log(odds[self._questions.labels.index(row.label)] / sum(odds)))
        return statistics.fmean(losses)

    def keys(self) -> Iterator[AnswerKey]:
        return map(AnswerKey, self._requests)

    def accepts(self, record: StoredAnswer, *, as_it_is: bool) -> bool:
        return False

    def requests(self, numbers: list[int], concurrency: int) -> Iterator[Asked]:
        return (Asked([number], self._requests[number]) for number in numbers)

    def records(self, numbers: list[int], result: Result) -> list[StoredAnswer]:
        assert isinstance(result, Answer)
        return [StoredAnswer.of(result)]

    def failed(self, failure: Finding) -> StoredAnswer:
        return StoredAnswer.failed(failure)

    def settle(self, numbers: list[int], record: StoredAnswer, *, replayed: bool) -> None:
        if record.probabilities:
            logprobs = [math.log(max(share, _LEAST_PROBABILITY)) for share in record.probabilities]
            self._logprobs |= dict.fromkeys(numbers, logprobs)

    def describe(self, number: int) -> str:
        return "a made-up row"

    def show_progress(self) -> None:
        activity.report("Measuring the model's bias among the labels", len(self._logprobs) / len(self._rows))
