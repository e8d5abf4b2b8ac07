"""Finding one's way around a JSON Schema, which may be malformed."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from .json_values import JsonSchema

# The keywords under which further schemas stand: by name; and alone or in a list.
HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
HOLD_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties", "allOf", "anyOf", "oneOf")
QUOTATION = "quotation"  # the `format` of a string that must be a passage of the input
_MAX_DEPTH = 8  # references may form a cycle
_MAX_UNIONS = 100  # nested in one another


def validator_for(schema: JsonSchema, formats: Any = None) -> Any:
    import jsonschema  # which is slow to import
    from referencing import Registry

    # An empty registry, as the default one would fetch a schema's remote references.
    return jsonschema.Draft202012Validator(schema, registry=Registry(), format_checker=formats)


def resolved(schema: Any, root: JsonSchema) -> JsonSchema:
    """Through local references. Whatever cannot be followed allows anything."""
    for _ in range(_MAX_DEPTH):
        if not isinstance(schema, dict):
            break
        reference = _reference(schema)
        if not isinstance(reference, str):
            return schema
        schema = root
        for step in reference.split("/")[1:]:
            schema = schema.get(step) if isinstance(schema, dict) else None
    return {}


def _reference(schema: JsonSchema) -> Any:
    match schema:
        case {"allOf": [{"$ref": reference}]} if "properties" not in schema:  # as pydantic wrote it before 2.9
            return reference
    return schema.get("$ref")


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


def properties(schema: JsonSchema) -> JsonSchema:
    listed = schema.get("properties")
    return listed if isinstance(listed, dict) else {}


def has_quotation(schema: Any) -> bool:
    return any(part.get("format") == QUOTATION for part in _all_schemas(schema))


def with_tags_required(schema: JsonSchema) -> JsonSchema:
    """A tag with a default is optional in the schema, but a union cannot be parsed without it."""
    root = copy.deepcopy(schema)
    for union in _all_schemas(root):
        discriminator = union.get("discriminator")
        tag = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
        if not (tag or "oneOf" in union):
            continue
        for option in _members(union, root, set()):
            required = option.get("required", [])
            fields = properties(option)
            tags = [name for name in fields if name == tag or "const" in resolved(fields[name], root)]
            if tags and isinstance(required, list):
                option["required"] = [*required, *(name for name in tags if name not in required)]
    return root


def _members(union: Any, root: JsonSchema, seen: set[int]) -> Iterator[JsonSchema]:
    """Through nested unions, each once, though they may refer to each other."""
    schema = resolved(union, root)
    options = schema.get("anyOf") or schema.get("oneOf")
    if not isinstance(options, list):
        yield schema
    elif id(schema) not in seen and len(seen) < _MAX_UNIONS:
        seen.add(id(schema))
        for option in options:
            yield from _members(option, root, seen)


def _all_schemas(schema: Any) -> Iterator[JsonSchema]:
    if isinstance(schema, list):
        for part in schema:
            yield from _all_schemas(part)
    elif isinstance(schema, dict):
        yield schema
        for key in HOLD_SCHEMAS:
            yield from _all_schemas(schema.get(key))
        for key in HOLD_NAMED_SCHEMAS:
            if isinstance(schema.get(key), dict):
                yield from _all_schemas(list(schema[key].values()))
