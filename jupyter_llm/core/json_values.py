"""JSON whose shape is not ours to declare, and our own results as plain JSON values."""

from __future__ import annotations

import dataclasses
import math
import os
from typing import Any, TypeAlias

JsonObject: TypeAlias = dict[str, Any]
JsonSchema: TypeAlias = dict[str, Any]
MAX_DEPTH = 200  # well within the recursion limit, for all the code that walks a schema


def too_deep(value: object) -> bool:
    """Whether it nests more than MAX_DEPTH levels. This does not recurse, so it is safe on anything."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}.values()
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    return True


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
