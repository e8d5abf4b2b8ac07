"""The little that a call's syntax needs to know of its parameters' schemas."""

from __future__ import annotations

from typing import Any

from ....core.json_values import JsonSchema
from ....core.schemas import alternatives, constants
from .syntax import KINDS, kind_of


def kinds_in(schema: Any, root: JsonSchema) -> list[str]:
    found: set[str] = set()
    for option in alternatives(schema, root):
        declared, listed = option.get("type", KINDS), constants(option)
        if listed is not None:
            found.update(map(kind_of, listed))
        elif isinstance(declared, list | tuple):
            found.update(map(str, declared))
        else:
            found.add(str(declared))
    if "integer" in found:
        found.add("number")
    return [kind for kind in KINDS if kind in found] or list(KINDS)
