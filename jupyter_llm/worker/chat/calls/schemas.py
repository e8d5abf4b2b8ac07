"""The little that a call's syntax needs to know of its parameters' schemas."""

from __future__ import annotations

from typing import Any

from ....core.json_values import JsonSchema
from .syntax import KINDS, kind_of

_MAX_DEPTH = 8  # references may form a cycle


def resolved(schema: Any, root: JsonSchema) -> JsonSchema:
    """Through local references. Whatever cannot be followed allows anything."""
    for _ in range(_MAX_DEPTH):
        if not isinstance(schema, dict):
            break
        reference = schema.get("$ref")
        if not isinstance(reference, str):
            return schema
        schema = root
        for step in reference.split("/")[1:]:
            schema = schema.get(step) if isinstance(schema, dict) else None
    return {}


def alternatives(schema: Any, root: JsonSchema, depth: int = _MAX_DEPTH) -> list[JsonSchema]:
    schema = resolved(schema, root)
    options = schema.get("anyOf") or schema.get("oneOf")
    if not isinstance(options, list) or not depth:
        return [schema]
    return [each for option in options for each in alternatives(option, root, depth - 1)]


def constants(schema: JsonSchema) -> list[Any] | None:
    if "const" in schema:
        return [schema["const"]]
    listed = schema.get("enum")
    return listed if isinstance(listed, list) else None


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


def properties(schema: JsonSchema) -> JsonSchema:
    listed = schema.get("properties")
    return listed if isinstance(listed, dict) else {}
