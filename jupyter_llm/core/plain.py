"""Results as plain JSON values."""

from __future__ import annotations

import dataclasses
import math
import os
from typing import Any


def plain(value: Any) -> Any:
    """A dataclass gives its public fields and properties."""
    if dataclasses.is_dataclass(value):
        properties = [
            name for kind in type(value).__mro__ for name, member in vars(kind).items() if isinstance(member, property)
        ]
        names = [*(field.name for field in dataclasses.fields(value)), *properties]
        return {name: plain(getattr(value, name)) for name in names if not name.startswith("_")}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
