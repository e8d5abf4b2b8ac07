"""Reads a dict given as `schema`. JSON Schema ignores a keyword that it does not know, so a slip allows anything."""

from __future__ import annotations

import difflib
from typing import Any

from ...core.findings import invalid
from ...core.json_values import JsonSchema
from ...core.schemas import HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS, properties
from ...core.units import shorten

_TYPE_NAMES = {
    "str": "string",
    "string": "string",
    "int": "integer",
    "integer": "integer",
    "float": "number",
    "number": "number",
    "bool": "boolean",
    "boolean": "boolean",
}
_JSON_TYPES = (*_TYPE_NAMES.values(), "object", "array", "null")
_COMMON = {
    *HOLD_NAMED_SCHEMAS,
    *HOLD_SCHEMAS,
    *("type", "enum", "const", "required", "format", "pattern", "$ref", "multipleOf", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_CONSTRAINING = {
    *_COMMON,
    *("not", "if", "then", "else", "contains", "minContains", "maxContains", "propertyNames", "$dynamicRef"),
    *("dependencies", "dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"),
}
_ANNOTATIONS = {
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly", "nullable"),
    *("$schema", "$id", "$comment", "$anchor", "$dynamicAnchor", "$vocabulary"),
    *("contentEncoding", "contentMediaType", "contentSchema"),
}
_OTHER_WORDS = {
    "min": "minimum",
    "max": "maximum",
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "regex": "pattern",
    "choices": "enum",
    "fields": "properties",
}
_WRAPPERS = ("schema", "json_schema", "parameters", "input_schema")
_LIKENESS = 0.82  # "requierd" is a slip, while "form" is another word
_WAYS_TO_NAME_FIELDS = (
    'Give each field one of str, int, float and bool, as in {"name": "str"}. For more, use a pydantic model, or a JSON '
    'Schema such as {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}.'
)


def as_json_schema(given: dict[str, Any]) -> JsonSchema:
    """A JSON Schema as it is, or one for fields such as {"name": "str"}. Anything else is refused."""
    if _lists_fields(given):
        fields = {name: {"type": _TYPE_NAMES[kind.lower()]} for name, kind in given.items()}
        return {"type": "object", "properties": fields, "required": list(fields)}
    _check_is_not_a_wrapper(given)
    _check(given, "schema")
    return given


def _is_type_name(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in _TYPE_NAMES


def _lists_fields(given: dict[str, Any]) -> bool:
    if not given or not all(map(_is_type_name, given.values())):
        return False
    if any(_is_unknown(key) and not _is_slip_for_type(key, given) for key in given):
        return True
    if "const" in given or list(given) in (["type"], ["pattern"]) or any(map(_is_unknown, given)):
        return False
    if given.get("type") == "string" and {given.get("title"), given.get("description")} & {"str", "string"}:
        raise invalid(f"`schema={given}` could be a list of fields, or the schema of one string.", _WAYS_TO_NAME_FIELDS)
    return given.get("type") not in _JSON_TYPES


def _is_slip_for_type(key: str, given: dict[str, Any]) -> bool:
    return len(given) == 1 and sorted(key.lower()) == sorted("type")


def _is_unknown(key: str) -> bool:
    return key not in _CONSTRAINING and key not in _ANNOTATIONS and not key.startswith("x-")


def _check_is_not_a_wrapper(given: dict[str, Any]) -> None:
    if given.get("type") in _JSON_TYPES or given.keys() & (_CONSTRAINING - {"type"}):
        return
    for key in _WRAPPERS:
        if isinstance(given.get(key), dict):
            summary = f"`schema` is a wrapper around a schema: `{key}` is not a JSON Schema keyword."
            raise invalid(summary, f'Pass only what is under "{key}".')


def _check(schema: Any, place: str) -> None:
    if isinstance(schema, str):
        kind = _TYPE_NAMES.get(schema.lower(), "string")
        summary = f"`{place}` is the text {shorten(schema, 50)!r}, not a schema."
        raise invalid(summary, f'Write it as {{"type": "{kind}"}}.')
    if not isinstance(schema, dict):
        return
    for key in filter(_is_unknown, schema):
        _check_is_harmless(key, schema, place)
    if place == "schema" and not schema.keys() & _CONSTRAINING and any(map(_is_type_name, schema.values())):
        raise invalid("`schema` has only annotations, so it would allow anything.", _WAYS_TO_NAME_FIELDS)
    if _is_type_name(schema.get("type")) and schema["type"] not in _JSON_TYPES:
        kind = _TYPE_NAMES[schema["type"].lower()]
        summary = f"`{place}` has the type `{schema['type']}`, which JSON Schema calls `{kind}`."
        raise invalid(summary, f'Write "type": "{kind}". A field that is called `type` goes under "properties".')
    for key, value in schema.items():
        if key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            for name, part in value.items():
                _check(part, f"{place}.{key}.{name}")
        elif key in HOLD_SCHEMAS and isinstance(value, list):
            for index, part in enumerate(value):
                _check(part, f"{place}.{key}[{index}]")
        elif key in HOLD_SCHEMAS:
            _check(value, f"{place}.{key}")


def _check_is_harmless(key: str, schema: JsonSchema, place: str) -> None:
    """An unknown key may be a vendor's own, unless it looks like a keyword or a field, or nothing else constrains."""
    summary = f"`{shorten(key, 50)}` in `{place}` is not a JSON Schema keyword, so it would be ignored."
    meant = _keyword_like(key)
    if meant and meant not in schema:
        raise invalid(summary, f'Did you mean `{meant}`? A key of your own can start with "x-".')
    if schema.keys() & _CONSTRAINING:
        misplaced = schema.get("type") == "object" and not properties(schema) and _looks_like_a_field(schema[key])
        mistyped = isinstance(schema.get("type"), str) and _is_type_name(schema[key]) and place == "schema"
        is_harmful = misplaced or (mistyped and not properties(schema))
    else:
        is_annotated = place != "schema" and schema.keys() & _ANNOTATIONS
        is_harmful = not is_annotated or _looks_like_a_field(schema[key])
    if is_harmful:
        raise invalid(summary, _WAYS_TO_NAME_FIELDS)


def _looks_like_a_field(value: Any) -> bool:
    return _is_type_name(value) or (isinstance(value, dict) and value.get("type") in _JSON_TYPES)


def _keyword_like(key: str) -> str | None:
    word = key[:50].lower().replace("_", "")
    if word in _OTHER_WORDS:
        return _OTHER_WORDS[word]
    by_folded = {keyword.lower(): keyword for keyword in sorted(_COMMON)}
    transposed = [folded for folded in by_folded if sorted(folded) == sorted(word) and folded[0] == word[0]]
    near = transposed or difflib.get_close_matches(word, by_folded, n=1, cutoff=_LIKENESS)
    if not near:
        return None
    return by_folded[near[0]]
