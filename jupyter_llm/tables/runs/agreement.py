"""How many rows a helper may take, judged by a random sample. Pure.

The rows are in the order of the helper's confidence. Going down them, each one that it gets wrong is either in the
sample, and seen, or not. So the count of those seen bounds the count of the others, by the hypergeometric
distribution. The bound is exact for this very table, and is tested once, whatever the threshold turns out to be.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from ..statistics import wilson_interval

RISK = 0.05
_LEAST_SEEN = 20  # mistakes that the sample should show of a helper that uses up its allowance
_LARGEST_SAMPLE = 0.25


def allowed_mistakes(rows: int, agreement: float) -> int:
    return math.floor(rows * (1 - agreement) + 1e-9)


def sample_size(rows: int, allowed: int) -> int:
    """A larger one costs more, and lets the helper come nearer to its allowance."""
    seen = max(_LEAST_SEEN, 1.5 * math.sqrt(allowed))
    return math.ceil(rows * min(_LARGEST_SAMPLE, seen / (allowed + seen)))


def rows_for_helper(rows: int, agrees: Mapping[int, bool], allowed: int, agreement: float) -> int:
    """How many of the first rows it takes. `agrees` is the sample, by rank."""
    tolerated = _most_seen(rows, len(agrees), allowed)
    if tolerated < 0 or not agrees:
        return 0
    # The allowance is not there to be spent on guesses: the helper must also have been mostly right so far.
    least_accuracy = max(0.6, 1 - 3 * (1 - agreement))
    ranks = sorted(agrees)
    taken = 0
    mistakes = 0
    for checked, (rank, next_rank) in enumerate(zip(ranks, [*ranks[1:], rows], strict=True), 1):
        mistakes += not agrees[rank]
        if mistakes > tolerated:
            break
        if wilson_interval(checked - mistakes, checked)[0] >= least_accuracy:
            taken = next_rank
    return taken


def _most_seen(rows: int, sampled: int, allowed: int) -> int:
    """The most mistakes in the sample that still rule out more than `allowed` outside it. -1 if even none does not."""
    if rows - sampled <= allowed:
        return sampled
    seen = 0
    while seen < sampled and _chance_of_at_most(seen, rows, allowed + 1 + seen, sampled) <= RISK:
        seen += 1
    return seen - 1


def _chance_of_at_most(seen: int, rows: int, mistakes: int, sampled: int) -> float:
    possible = range(max(0, sampled + mistakes - rows), seen + 1)
    ways = (_log_choose(mistakes, count) + _log_choose(rows - mistakes, sampled - count) for count in possible)
    return sum(math.exp(each - _log_choose(rows, sampled)) for each in ways)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
