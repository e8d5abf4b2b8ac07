"""The schema of a Python type, in terms that a grammar can enforce. Importing this imports pydantic."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonRef

from ...core.findings import error
from ...core.json_values import JsonSchema
from ...core.schemas import alternatives, constants, properties

_DECIMAL = {"$comment": "decimal"}  # marks the numbers whose digits are kept
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_MOST_WHOLE_DIGITS = 15  # that a grammar's bounds hold exactly
_MOST_PLACES = 8  # that its `multipleOf` does


class Enforceable(GenerateJsonSchema):
    def set_schema(self, schema: Any) -> JsonSchema:
        return self._with_repeats(super().set_schema(schema))

    def frozenset_schema(self, schema: Any) -> JsonSchema:
        return self._with_repeats(super().frozenset_schema(schema))

    def _with_repeats(self, array: JsonSchema) -> JsonSchema:
        """A grammar cannot bar repeats, and the set drops them. Their number is bounded, so that the answer ends."""
        if array.get("minItems", 0) > 1:
            summary = f"A set of at least {array['minItems']} items cannot be enforced, as the model may repeat one."
            raise error("constraint-unsupported", summary, fix="Lower `min_length` to 1, and count them afterwards.")
        del array["uniqueItems"]
        labels = self._count_labels(array.get("items", {}))
        if labels:
            array["maxItems"] = min(labels, array.get("maxItems", labels))
        return array

    def _count_labels(self, item: JsonSchema) -> int | None:
        if "$ref" in item:
            item = self.get_schema_from_definitions(JsonRef(item["$ref"])) or {}
        if "anyOf" in item:
            counts = [self._count_labels(option) or 0 for option in item["anyOf"]]
            return sum(counts) if all(counts) else None
        if item.get("type") == "null":
            return 1
        return len(constants(item) or []) or None

    def decimal_schema(self, schema: Any) -> JsonSchema:
        """pydantic's own allows any string, or has a look-ahead. Bounds need a number, and digits a pattern."""
        digits = schema.get("max_digits")
        places = schema.get("decimal_places")
        text = {"type": "string", "pattern": f"^-?({_digits_pattern(digits, places)})$"}
        number: JsonSchema = {"type": "number", **_DECIMAL}
        if not schema.keys() & {*_BOUNDS, "multiple_of"}:
            if digits is None and places is None:
                return {"anyOf": [number, text]}
            return text
        for ours, keyword in (_BOUNDS | {"multiple_of": "multipleOf"}).items():
            if ours in schema:
                number[keyword] = _as_number(Decimal(str(schema[ours])))
        if places is not None and places <= _MOST_PLACES:
            number.setdefault("multipleOf", float(f"1e-{places}"))
        if digits is not None and digits - (places or 0) <= _MOST_WHOLE_DIGITS:
            limit = 10 ** (digits - (places or 0))
            number["exclusiveMaximum"] = min(limit, number.get("exclusiveMaximum", limit))
            number["exclusiveMinimum"] = max(-limit, number.get("exclusiveMinimum", -limit))
        return number


def _as_number(bound: Decimal) -> float:
    if bound.is_finite() and bound == int(bound):
        return int(bound)
    return float(bound)


def _digits_pattern(digits: int | None, places: int | None) -> str:
    if digits is None:
        return _whole(None) + _fraction(places)
    if places is not None:
        return _whole(digits - places) + _fraction(min(digits, places))
    return "|".join(_whole(whole) + _fraction(digits - whole) for whole in range(digits + 1))


def _whole(most: int | None) -> str:
    if most is None:
        return "(0|[1-9][0-9]*)"
    if most <= 0:
        return "0"
    return f"(0|[1-9][0-9]{{0,{most - 1}}})"


def _fraction(most: int | None) -> str:
    if most is None:
        return r"(\.[0-9]+)?"
    if most == 0:
        return ""
    return rf"(\.[0-9]{{1,{most}}})?"


class _Digits(str):
    """A JSON number with a fraction or an exponent, as it was written."""


def has_decimals(schema: JsonSchema) -> bool:
    return json.dumps(_DECIMAL).strip("{}") in json.dumps(schema)


def with_decimals_quoted(text: str, schema: JsonSchema) -> str:
    """pydantic reads a JSON number through a float, even for a Decimal. From a string it keeps every digit."""
    return json.dumps(_quoted(json.loads(text, parse_float=_Digits), [schema], schema))


def _quoted(value: Any, schemas: list[Any], root: JsonSchema) -> Any:
    options = [option for schema in schemas if schema for option in alternatives(schema, root)]
    if isinstance(value, dict):
        return {key: _quoted(item, [_member(option, key) for option in options], root) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item, [_item(option, n) for option in options], root) for n, item in enumerate(value)]
    if not isinstance(value, _Digits):
        return value
    numbers = [option for option in options if option.get("type") == "number"]
    if numbers and all(_DECIMAL.items() <= option.items() for option in numbers):
        return str(value)
    return float(value)


def _member(schema: JsonSchema, key: str) -> Any:
    return properties(schema).get(key, schema.get("additionalProperties"))


def _item(schema: JsonSchema, index: int) -> Any:
    first = schema.get("prefixItems", [])
    if index < len(first):
        return first[index]
    return schema.get("items")
