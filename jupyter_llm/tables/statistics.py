"""How far counts of answers can be trusted. Pure."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

_Z = 1.959964  # for 95%


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """Unlike the normal approximation, it holds for few rows and near 0 or 1."""
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


class Estimate(NamedTuple):
    share: float
    low: float
    high: float


class Stratum(NamedTuple):
    """The rows to which the model gave a label, or those to which it did not."""

    rows: int  # in the whole table
    known: int
    hits: int  # known rows that truly have the label

    def rate(self, unless_known: float) -> Estimate:
        if not self.known:
            return Estimate(unless_known, 0.0, 1.0)
        return Estimate(self.hits / self.known, *wilson_interval(self.hits, self.known))


def corrected_share(given: Stratum, others: Stratum) -> Estimate:
    """Prediction-powered inference with the best weight (PPI++), which for a label is a mix of the strata's rates.

    The usual normal interval has no width when a few known rows show no mistake. So each rate gets Wilson's, and
    their reaches are added as variances are (Zou and Donner 2008).
    """
    rows = given.rows + others.rows
    weight = given.rows / rows
    inside = given.rate(unless_known=1.0)
    outside = others.rate(unless_known=0.0)
    share = weight * inside.share + (1 - weight) * outside.share
    of_weight = [(bound - weight) * (inside.share - outside.share) for bound in wilson_interval(given.rows, rows)]
    down = math.hypot(
        weight * (inside.share - inside.low), (1 - weight) * (outside.share - outside.low), min(of_weight)
    )
    up = math.hypot(
        weight * (inside.high - inside.share), (1 - weight) * (outside.high - outside.share), max(of_weight)
    )
    return Estimate(share, max(0.0, share - down), min(1.0, share + up))


def cohens_kappa(pairs: list[tuple[str, str]]) -> float:
    """NaN where chance alone would agree on every row."""
    first = Counter(one for one, _ in pairs)
    second = Counter(other for _, other in pairs)
    by_chance = sum(rows * second[label] for label, rows in first.items()) / len(pairs) ** 2
    agreed = sum(one == other for one, other in pairs) / len(pairs)
    return (agreed - by_chance) / (1 - by_chance) if by_chance < 1 else math.nan


def sign_test(wins: int, losses: int) -> float:
    """McNemar's exact test: the chance of so uneven a split, among the rows where two equal prompts disagree."""
    rows = wins + losses
    term = tail = 1
    for taken in range(1, min(wins, losses) + 1):
        term = term * (rows - taken + 1) // taken
        tail += term
    return min(1.0, 2 * tail / (1 << rows))
