"""The little that a call's syntax needs to know of its parameters' schemas."""

from __future__ import annotations

from typing import Any

from ....core.findings import LLMError, error
from ....core.json_values import JsonSchema
from ....core.schemas import alternatives, constants, properties, resolved
from .syntax import KINDS, kind_of

_MAX_FORMS = 64
_MAX_NESTING = 8


def kinds_in(schema: Any, root: JsonSchema) -> list[str]:
    found: set[str] = set()
    for option in alternatives(schema, root):
        declared = option.get("type", KINDS)
        listed = constants(option)
        if listed is not None:
            found.update(map(kind_of, listed))
        elif isinstance(declared, list | tuple):
            found.update(map(str, declared))
        else:
            found.add(str(declared))
    if "integer" in found:
        found.add("number")
    return [kind for kind in KINDS if kind in found] or list(KINDS)


def argument_forms(root: JsonSchema) -> list[JsonSchema]:
    """Each set of arguments that a tool takes, as a plain object: parameters may be a union, or be made of parts."""
    return _forms(root, root, _MAX_NESTING)


def _forms(schema: Any, root: JsonSchema, depth: int) -> list[JsonSchema]:
    if not isinstance(schema, dict):
        return [{}]
    if not depth:
        raise _too_intricate()
    parts = [[part] for part in _listed(schema, "allOf")]
    parts += filter(None, [_listed(schema, "anyOf"), _listed(schema, "oneOf")])
    if "$ref" in schema:
        parts.append([resolved({"$ref": schema["$ref"]}, root)])
    forms = [{key: schema[key] for key in ("properties", "required", "additionalProperties") if key in schema}]
    for options in parts:
        choices = [form for option in options for form in _forms(option, root, depth - 1)]
        if len(forms) * len(choices) > _MAX_FORMS:
            raise _too_intricate()
        forms = [_both(form, choice) for form in forms for choice in choices]
    return forms


def _both(first: JsonSchema, second: JsonSchema) -> JsonSchema:
    fields = properties(first) | properties(second)
    for name in properties(first).keys() & properties(second).keys():
        if isinstance(first["properties"][name], dict) and isinstance(fields[name], dict):
            fields[name] = first["properties"][name] | fields[name]
    is_open = any(form.get("additionalProperties") not in (None, False) for form in (first, second))
    is_closed = any(form.get("additionalProperties") is False for form in (first, second))
    required = [*_listed(first, "required"), *_listed(second, "required")]
    both = first | second | {"properties": fields, "required": required}
    if is_closed or (fields and not is_open):  # as for a plain object, a model would invent others
        both["additionalProperties"] = False
    return both


def _listed(schema: JsonSchema, key: str) -> list[Any]:
    listed = schema.get(key)
    return listed if isinstance(listed, list) else []


def _too_intricate() -> LLMError:
    summary = f"A tool's parameters have over {_MAX_FORMS} alternatives, or nest them over {_MAX_NESTING} deep."
    return error("constraint-unsupported", summary, fix="Split it into several tools.")
