"""A constraint in plain words, for the model, which otherwise never sees it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ...core.json_values import JsonSchema
from ...core.schemas import QUOTATION, alternatives, constants, properties, resolved
from ..constraints import AnswerType

_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "pattern": "matching {}",
}
_FORMATS = {
    QUOTATION: "a passage of the text, copied word for word",
    "date": "date, as YYYY-MM-DD",
    "time": "time, as HH:MM:SSZ",
    "date-time": "time, as YYYY-MM-DDTHH:MM:SSZ",
}
_MAX_NESTING = 4  # of lists in lists, which may refer to themselves


def describe_fields(typed: AnswerType) -> str:
    if typed.kind == "choices":
        return "\n".join([_labels(typed.constraint), *definition_lines(typed, typed.constraint)])
    if typed.kind == "regex":
        return f"Answer with text that matches this regular expression: {typed.constraint}"
    root = typed.constraint
    lines = []
    description = _description(root, root)
    if description:
        lines.append(description)
    fields = list(_field_lines(root, root, "", set()))
    if fields and properties(resolved(root, root)):
        lines.append("Answer in JSON, with these fields:")
    else:
        lines.append(f"Answer in JSON: {_kind(root, root)}.")
    return "\n".join([*lines, *fields])


def definition_lines(typed: AnswerType, labels: list[str]) -> list[str]:
    return [f"- {label}: {typed.definitions[label]}" for label in labels if label in typed.definitions]


def _labels(labels: list[str]) -> str:
    """ "With one word" sways a small model more than a plain list does."""
    if len(labels) > 1 and all(label.isalnum() for label in labels):
        return f"Answer with one word: {', '.join(labels[:-1])} or {labels[-1]}."
    return f"Answer with one of: {', '.join(labels)}."


def _field_lines(schema: Any, root: JsonSchema, indent: str, described: set[int]) -> Iterator[str]:
    """An object's fields are listed once, as a schema may use it again, or within itself."""
    for option in alternatives(schema, root):
        if id(option) in described or not option:
            continue
        described.add(id(option))
        required = option.get("required")
        for name, field in properties(option).items():
            kind = _kind(field, root)
            if not isinstance(required, list) or name not in required:
                kind += "; optional"
            yield f"{indent}- {name} ({kind}): {_description(field, root)}".removesuffix(": ")
            nested = list(_field_lines(field, root, indent + "  ", described))
            if not nested and any(map(properties, alternatives(field, root))):
                nested = [f"{indent}  (with the fields given above)"]
            yield from nested
        for part in _parts(option):
            yield from _field_lines(part, root, indent, described)


def _parts(schema: JsonSchema) -> Iterator[Any]:
    for key in ("allOf", "prefixItems", "items", "additionalProperties"):
        part = schema.get(key)
        if isinstance(part, list):
            yield from part
        elif isinstance(part, dict):
            yield part


def _description(schema: Any, root: JsonSchema) -> str:
    for candidate in (schema, *alternatives(schema, root)):
        if isinstance(candidate, dict) and candidate.get("description"):
            return " ".join(str(candidate["description"]).split())
    return ""


def _kind(schema: Any, root: JsonSchema, depth: int = 0) -> str:
    kinds = [_one_kind(option, root, depth) for option in alternatives(schema, root)]
    return " or ".join(dict.fromkeys(kinds))


def _one_kind(schema: JsonSchema, root: JsonSchema, depth: int) -> str:
    labels = constants(schema)
    if labels:
        return f"one of {_listed(labels)}"
    kind = schema.get("type", "any value")
    if kind == "array" and depth < _MAX_NESTING:
        return _list_kind(schema, root, depth + 1)
    if isinstance(kind, list):
        kind = " or ".join(map(str, kind))
    words = [_FORMATS.get(str(schema.get("format")), str(schema.get("format", kind)))]
    words += [phrase.format(schema[key]) for key, phrase in _LIMITS.items() if key in schema]
    return ", ".join(words)


def _list_kind(schema: JsonSchema, root: JsonSchema, depth: int) -> str:
    if isinstance(schema.get("prefixItems"), list):
        return f"list of {', then '.join(_kind(item, root, depth) for item in schema['prefixItems'])}"
    labels = constants(resolved(schema.get("items"), root))
    if labels:
        words = [f"list of those that apply, which may be several, out of {_listed(labels)}"]
    else:
        words = [f"list, each item {_kind(schema.get('items'), root, depth)}"]
    if schema.get("minItems"):
        words.append(f"{schema['minItems']} or more items")
    if "maxItems" in schema and schema["maxItems"] != len(labels or ()):
        words.append(f"{schema['maxItems']} or fewer items")
    return "; ".join(words)


def _listed(labels: list[Any]) -> str:
    return ", ".join(json.dumps(label, ensure_ascii=False) for label in labels)
