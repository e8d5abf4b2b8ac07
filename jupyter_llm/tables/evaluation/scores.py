"""What `evaluate` returns, as data and as a picture."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...core.findings import Finding
from ...core.units import count, shorten
from ...views.blocks import Block, Callout, Note, Table, Title
from ...views.pictures import Intervals, Matrix
from ...views.viewable import Viewable, blocks_of
from ..outputs.columns import make_column, make_frame
from ..statistics import cohens_kappa, sign_test, wilson_interval
from .shares import estimate_shares, label_of_a_gap, tally_of_column, with_picture

NO_ANSWER = "(no answer)"
_MISTAKES_SHOWN = 5
_LABELS_SHOWN = 12
_TEXT_SHOWN = 160
_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Judged:
    row: Any  # its label in the table
    text: str  # its fields
    truth: str
    answer: str | None
    confidence: float | None

    @property
    def is_right(self) -> bool:
        return self.answer == self.truth


class PromptScore(Viewable):
    """One prompt's result. `results` is what `map` gives with `details=True`, and `findings` its findings."""

    def __init__(
        self, name: str, judged: list[Judged], labels: list[str], results: Any, findings: list[Finding], library: str
    ) -> None:
        self.name = name
        self.results = results
        self.findings = findings
        self._judged = judged
        self._labels = labels
        self._library = library

    @property
    def rows(self) -> int:
        """How many were judged."""
        return len(self._judged)

    @property
    def accuracy(self) -> float:
        """The share that was right. A row without an answer is wrong."""
        return self._right() / self.rows

    @property
    def interval(self) -> tuple[float, float]:
        """The accuracy's 95% confidence interval (Wilson's)."""
        return wilson_interval(self._right(), self.rows)

    @property
    def kappa(self) -> float:
        """Cohen's: 1 for full agreement with the truth, and 0 for what chance would give."""
        return cohens_kappa(self._pairs(NO_ANSWER))

    @property
    def per_label(self) -> Any:
        """A DataFrame by label: `precision`, `recall`, `f1`, and the `rows` that truly have it."""
        truths = Counter(row.truth for row in self._judged)
        answers = Counter(row.answer for row in self._judged)
        right = Counter(row.truth for row in self._judged if row.is_right)
        columns = {
            "precision": [_ratio(right[label], answers[label]) for label in self._labels],
            "recall": [_ratio(right[label], truths[label]) for label in self._labels],
            "f1": [_ratio(2 * right[label], answers[label] + truths[label]) for label in self._labels],
        }
        ratios = {name: make_column(self._library, name, values, {float}) for name, values in columns.items()}
        rows = make_column(self._library, "rows", [truths[label] for label in self._labels], {int})
        return self._by_label("label", ratios | {"rows": rows})

    def shares(self, labels: Any) -> Any:
        """A DataFrame by label: its true `share` of a table, and that share's 95% interval from `low` to `high`.

        `labels` is the whole table's column, mapped with this prompt. The judged rows must be a random sample.
        """
        tally = tally_of_column(labels, self._labels, are_choices="label_mass" in self.results.columns)
        estimates = estimate_shares(self._labels, tally, self._pairs(label_of_a_gap(self._labels)))
        columns = {
            name: make_column(self._library, name, list(values), {float})
            for name, values in zip(("share", "low", "high"), zip(*estimates, strict=True), strict=True)
        }
        return with_picture(self._by_label("label", columns), self._labels, estimates, tally.total(), self.rows)

    @property
    def confusion(self) -> Any:
        """A DataFrame of counts, with a row for each true label and a column for each answer."""
        answers, counts = self._counts(self._labels)
        columns = {
            answer: make_column(self._library, answer, [row[n] for row in counts], {int})
            for n, answer in enumerate(answers)
        }
        return self._by_label("truth", columns)

    @property
    def mistakes(self) -> Any:
        """A DataFrame of the wrong rows, the most confident first: `row`, `text`, `truth`, `answer`, `confidence`."""
        kinds = {"row": int, "text": str, "truth": str, "answer": str, "confidence": float}
        wrong = self._wrong()
        columns = {
            name: make_column(self._library, name, [getattr(row, name) for row in wrong], {kind})
            for name, kind in kinds.items()
        }
        return make_frame(self._library, columns)

    def _by_label(self, name: str, columns: dict[str, Any]) -> Any:
        labels = make_column(self._library, name, list(self._labels), {str})
        if self._library == "pandas":
            return make_frame(self._library, columns).set_index(labels)
        return make_frame(self._library, {name: labels} | columns)

    def _pairs(self, unanswered: str) -> list[tuple[str, str]]:
        return [(row.truth, unanswered if row.answer is None else row.answer) for row in self._judged]

    def _right(self) -> int:
        return sum(row.is_right for row in self._judged)

    def _wrong(self) -> list[Judged]:
        return sorted((row for row in self._judged if not row.is_right), key=lambda row: -(row.confidence or 0))

    def _counts(self, labels: list[str]) -> tuple[list[str], list[list[int]]]:
        pairs = Counter(self._pairs(NO_ANSWER))
        answers = list(labels)
        if any(row.answer is None for row in self._judged):
            answers.append(NO_ANSWER)
        return answers, [[pairs[truth, answer] for answer in answers] for truth in labels]

    def _blocks(self) -> Iterable[Block]:
        low, high = self.interval
        yield Title(self.name, f"{self.accuracy:.1%} of {count(self.rows, 'row')} right ({low:.0%} to {high:.0%})")
        wrong = self._wrong()
        labels = self._labels
        if len(labels) > _LABELS_SHOWN:
            involved = Counter(label for row in wrong for label in (row.truth, row.answer))
            labels = sorted(labels, key=lambda label: -involved[label])[:_LABELS_SHOWN]
            yield Note(f"The {_LABELS_SHOWN} labels with the most mistakes; `confusion` has all {len(self._labels)}.")
        answers, counts = self._counts(labels)
        yield Matrix("truth ↓  answer →", labels, answers, counts)
        if wrong:
            yield Note(f"The most confident of {count(len(wrong), 'mistake')}:")
            columns = ["Row", "Text", "Truth", "Answer", "Confidence"]
            yield Table(columns, [_shown(row) for row in wrong[:_MISTAKES_SHOWN]])
        yield from map(Callout, self.findings)


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _shown(row: Judged) -> tuple[object, ...]:
    confidence = "" if row.confidence is None else f"{row.confidence:.0%}"
    return row.row, shorten(" ".join(row.text.split()), _TEXT_SHOWN), row.truth, row.answer or NO_ANSWER, confidence


class Evaluation(Viewable, Mapping[str, PromptScore]):
    """Each prompt's score, by its name. All are judged on the same rows."""

    def __init__(self, scores: list[PromptScore], findings: list[Finding], library: str) -> None:
        self._scores = {score.name: score for score in scores}
        self._library = library
        self.findings = findings

    def __getitem__(self, name: str) -> PromptScore:
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    @property
    def summary(self) -> Any:
        """A DataFrame with each `prompt`, its `accuracy`, that interval's `low` and `high`, and its `rows`."""
        records = [(score.name, score.accuracy, *score.interval, score.rows) for score in self.values()]
        names = ("prompt", "accuracy", "low", "high", "rows")
        columns = {
            name: make_column(self._library, name, list(values), set())
            for name, values in zip(names, zip(*records, strict=True), strict=True)
        }
        return make_frame(self._library, columns)

    def _blocks(self) -> Iterable[Block]:
        best, *others = sorted(self.values(), key=lambda score: -score.accuracy)
        rows = _judged(best)
        yield Title(f"Accuracy on {count(len(rows), 'row')}", "with its 95% interval")
        yield Intervals([(score.name, score.accuracy, *score.interval) for score in self.values()])
        commonest, times = Counter(row.truth for row in rows).most_common(1)[0]
        yield Note(f"Always answering `{commonest}` would score {times / len(rows):.1%}.")
        if others:
            yield _verdict(best, others[0])
        yield from map(Callout, self.findings)
        for score in self.values():
            yield from blocks_of(score)


def _judged(score: PromptScore) -> list[Judged]:
    return score._judged  # noqa: SLF001


def _verdict(best: PromptScore, second: PromptScore) -> Note:
    pairs = Counter((a.is_right, b.is_right) for a, b in zip(_judged(best), _judged(second), strict=True))
    chance = sign_test(pairs[True, False], pairs[False, True])
    test = f"McNemar's test on the same rows, p = {chance:.2g}"
    if chance < _SIGNIFICANT:
        return Note(f"`{best.name}` is better than `{second.name}` ({test}).")
    return Note(f"These rows cannot tell `{best.name}` from `{second.name}` ({test}).")
