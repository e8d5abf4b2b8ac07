"""What only the whole column shows about its labels: the model's bias, and whether one label took it all."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ...core.findings import Finding, finding
from ...core.units import count, shorten
from .checkpoint import StoredRow

_ONE_SIDED_SHARE = 0.9
_ONE_SIDED_ROWS = 10
_CALIBRATION_ROWS_A_LABEL = 5
_LEAST_PROBABILITY = 1e-300


def calibrated(rows: Sequence[StoredRow | None], labels: list[str]) -> list[StoredRow | None]:
    """Batch calibration (Zhou et al. 2023): each label's mean log-probability over the table is taken off."""
    answered = [row for row in rows if row]
    if len(set(answered)) < 2:  # the correction would leave nothing but ties
        return list(rows)
    totals = [0.0] * len(labels)
    for row in answered:
        totals = [total + logprob for total, logprob in zip(totals, _logprobs(row), strict=True)]
    bias = [total / len(answered) for total in totals]
    return [row and _corrected(row, bias, labels) for row in rows]


def _logprobs(row: StoredRow) -> list[float]:
    return [math.log(max(probability, _LEAST_PROBABILITY)) for probability in row.probabilities or ()]


def _corrected(row: StoredRow, bias: list[float], labels: list[str]) -> StoredRow:
    scores = [logprob - mean for logprob, mean in zip(_logprobs(row), bias, strict=True)]
    best = max(scores)
    weights = [math.exp(score - best) for score in scores]
    total = sum(weights)
    return replace(row, text=labels[scores.index(best)], probabilities=tuple(weight / total for weight in weights))


def remarks(rows: Sequence[StoredRow | None], labels: list[str], *, calibrating: bool) -> Iterator[Finding]:
    tally = Counter(row.text for row in rows if row)
    answered = tally.total()
    if calibrating:
        yield _calibration(answered, len(labels))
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
