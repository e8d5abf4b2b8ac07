"""What only the whole column shows about its labels: the model's bias, and whether one label took it all."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ..core.findings import Finding, finding
from ..core.units import count, shorten
from ..results.records import StoredAnswer

_ONE_SIDED_SHARE = 0.98  # a table in which one label has nine rows in ten is nothing unusual
_ONE_SIDED_ROWS = 20
_CALIBRATION_ROWS_A_LABEL = 5
_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class LabelSums:
    """What calibration needs of a table, or of a partition of it."""

    logprobs: list[float]  # each label's, summed over the rows
    rows: int
    different: list[StoredAnswer]  # two of the rows, unless all are equal

    @classmethod
    def of(cls, rows: Sequence[StoredAnswer | None]) -> LabelSums:
        return cls.total(cls(_logprobs(row), 1, [row]) for row in rows if row)

    @classmethod
    def total(cls, parts: Iterable[LabelSums]) -> LabelSums:
        filled = [part for part in parts if part.rows]
        logprobs = [math.fsum(column) for column in zip(*(part.logprobs for part in filled), strict=True)]
        different = {row for part in filled for row in part.different}
        return cls(logprobs, sum(part.rows for part in filled), list(different)[:2])


def calibrated(rows: Sequence[StoredAnswer | None], labels: list[str], table: LabelSums) -> list[StoredAnswer | None]:
    """Batch calibration (Zhou et al. 2023): each label's mean log-probability over the table is taken off."""
    if len(table.different) < 2:  # the correction would leave nothing but ties
        return list(rows)
    bias = [total / table.rows for total in table.logprobs]
    return [row and _corrected(row, bias, labels) for row in rows]


def _logprobs(row: StoredAnswer) -> list[float]:
    return [math.log(max(probability, _LEAST_PROBABILITY)) for probability in row.probabilities or ()]


def _corrected(row: StoredAnswer, bias: list[float], labels: list[str]) -> StoredAnswer:
    scores = [logprob - mean for logprob, mean in zip(_logprobs(row), bias, strict=True)]
    best = max(scores)
    weights = [math.exp(score - best) for score in scores]
    total = sum(weights)
    return replace(row, text=labels[scores.index(best)], probabilities=tuple(weight / total for weight in weights))


def tally_of(rows: Sequence[StoredAnswer | None]) -> Counter[str]:
    return Counter(row.text for row in rows if row)


def remarks(tally: Counter[str], labels: list[str], *, calibrated_over: int | None) -> Iterator[Finding]:
    answered = tally.total()
    if calibrated_over is not None:
        yield _calibration(calibrated_over, len(labels))
    if len(labels) > 1 and answered >= _ONE_SIDED_ROWS:
        label, taken = tally.most_common(1)[0]
        if taken >= _ONE_SIDED_SHARE * answered:
            yield finding("labels-one-sided", f"`{shorten(label, 80)}` took {taken:,} of {answered:,} rows.")


def _calibration(rows: int, labels: int) -> Finding:
    enough = _CALIBRATION_ROWS_A_LABEL * labels
    if rows >= enough:
        return finding("labels-calibrated")
    summary = (
        f"Calibration assumes that the labels are about equally common, and {count(rows, 'row')} cannot show the "
        "model's bias apart from the data's."
    )
    fix = f"Calibrate on at least {enough:,} rows, or use `examples` instead."
    return finding("labels-calibrated", summary, fix=fix, severity="warning")
