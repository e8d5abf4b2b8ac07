"""A truth or an answer of any type, as the label by which it is counted."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Any

from ...core.frames import is_missing
from ...prompts.constraints import label_of

NONE = "(none)"


def as_label(value: Any) -> str:
    """A column with gaps holds 1 as 1.0, and several labels are right in any order."""
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping | enum.Enum):
        return ", ".join(sorted(set(map(as_label, value)))) or NONE
    if is_missing(value):
        return NONE
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return label_of(value).strip()
