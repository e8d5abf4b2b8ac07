"""Comparing sequences, such as the tokens of two prompts."""

from __future__ import annotations

from collections.abc import Sequence


def common_prefix(a: Sequence[object], b: Sequence[object]) -> int:
    """How many items the two share at their start. They must be of one type."""
    low = 0
    high = min(len(a), len(b))
    while low < high:  # a binary search, as slices compare at C speed
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
