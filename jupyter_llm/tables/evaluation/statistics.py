"""How far a count of right answers can be trusted. Pure."""

from __future__ import annotations

import math

_Z = 1.959964  # for 95%


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """Unlike the normal approximation, it holds for few rows and near 0 or 1."""
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def sign_test(wins: int, losses: int) -> float:
    """McNemar's exact test: the chance of so uneven a split, among the rows where two equal prompts disagree."""
    rows = wins + losses
    term = tail = 1
    for taken in range(1, min(wins, losses) + 1):
        term = term * (rows - taken + 1) // taken
        tail += term
    return min(1.0, 2 * tail / (1 << rows))
