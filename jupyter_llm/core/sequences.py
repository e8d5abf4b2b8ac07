"""Comparing sequences, such as the tokens of two prompts."""

from __future__ import annotations

from typing import TypeVar

_Item = TypeVar("_Item")


def common_prefix(a: list[_Item], b: list[_Item]) -> int:
    """How many items the two share at their start."""
    low = 0
    high = min(len(a), len(b))
    while low < high:  # a binary search, as slices compare at C speed
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
