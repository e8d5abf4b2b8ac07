"""Rewrites a schema where llguidance would accept it, and then let through values that it forbids.

llguidance holds numbers as doubles, integers in 64 bits and divisors in 32, and knows no leap years.
"""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any

from ...core.findings import error
from ...core.json_values import JsonSchema
from ...core.schemas import HOLD_NAMED_SCHEMAS, with_tags_required
from ...core.units import shorten

_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_LEAP_YEAR = f"([0-9][0-9]{_BY_FOUR}|{_BY_FOUR}00)"
_DATE = f"({_YEAR}-(02-([01][0-9]|2[0-8])|(0[13-9]|1[0-2])-[0-9][0-9])|{_LEAP_YEAR}-02-29)"
_TIME = "[0-9][0-9]:[0-9][0-9]:[0-5][0-9.:+Z-]+"
# These apply on top of the formats, which see to the rest. Python reads neither a leap second nor a small z.
_CALENDAR = {"date": f"^{_DATE}$", "time": f"^{_TIME}$", "date-time": f"^{_DATE}T{_TIME}$"}

_INWARD = {"minimum": 1, "exclusiveMinimum": 1, "maximum": -1, "exclusiveMaximum": -1}
_HOLD_VALUES = ("const", "enum", "default", "example", "examples")
_EXACT_IN_A_DOUBLE = 2**53
_INT64 = 2**63
_UINT64 = 2**64
_UINT32 = 2**32
_LEAST_STEP = 1e-30


def for_answer(schema: JsonSchema) -> JsonSchema:
    """The schema for an answer. What cannot be enforced exactly is refused."""
    exact: JsonSchema = _rewritten(with_tags_required(schema), strict=True)
    return exact


def for_call(parameters: JsonSchema) -> JsonSchema:
    """The schema for a call. What cannot be enforced exactly is left out, so that no wrong value is forced."""
    exact: JsonSchema = _rewritten(with_tags_required(parameters), strict=False)
    return exact


def _rewritten(schema: Any, *, strict: bool) -> Any:
    if isinstance(schema, list):
        return [_rewritten(part, strict=strict) for part in schema]
    if not isinstance(schema, dict):
        return schema
    out: JsonSchema = {}
    for key, value in schema.items():
        if _is_inexact(key, value, schema):
            if strict:
                out[key] = _narrowed(key, value)
        elif key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            out[key] = {name: _rewritten(part, strict=strict) for name, part in value.items()}
        elif key in _HOLD_VALUES or key.startswith("x-"):
            out[key] = value
        else:  # under an unknown key too, such as OpenAPI's `components`, as a reference may lead there
            out[key] = _rewritten(value, strict=strict)
    _keep_to_the_calendar(out)
    _keep_off_whole_bounds(out)
    return out


def _is_inexact(key: str, value: Any, schema: JsonSchema) -> bool:
    if key in ("const", "enum"):
        return _has_inexact_constant(value, within_int64="integer" in str(schema.get("type")))
    if not _is_number(value):
        return False
    if key == "multipleOf":
        return _overflows_as_a_divisor(value)
    if key not in _INWARD or abs(value) < _EXACT_IN_A_DOUBLE:
        return False
    return key.startswith("exclusive") or abs(value) >= _INT64 or not _survives_as_a_double(value)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _survives_as_a_double(number: float) -> bool:
    """Whether a double keeps both the number's value and its printed digits."""
    return float(number) == number == Decimal(repr(float(number)))


def _has_inexact_constant(value: Any, *, within_int64: bool) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return any(_has_inexact_constant(item, within_int64=within_int64) for item in value)
    if not _is_number(value) or abs(value) <= _EXACT_IN_A_DOUBLE:
        return False
    if abs(value) >= _INT64:
        return within_int64 or type(value) is int
    return bool(float(value) != value)


def _overflows_as_a_divisor(divisor: float) -> bool:
    """Whether llguidance's running remainder would overflow. It scales the divisor and each digit to integers."""
    exact = Decimal(repr(divisor)).normalize()
    scale: int = 10 ** max(0, -int(exact.as_tuple().exponent))
    whole = abs(exact) * scale
    return whole > 1 and 10 * whole + 9 * scale >= _UINT32


def _narrowed(key: str, value: Any) -> int:
    """The next double inwards from a 64-bit type's limit, which only rules out the far end. Others are refused."""
    if key in _INWARD and value * _INWARD[key] < 0 and abs(value) <= _UINT64:
        reach = int(math.nextafter(min(abs(value), _INT64), 0))  # as a float, it could be parsed a step off
        return -_INWARD[key] * reach
    raise error(
        "constraint-unsupported",
        f"`{key}: {shorten(str(value), 100)}` has too many digits to be enforced exactly.",
        fix="Leave it out and check the answer afterwards, or ask for the digits as a string with a `pattern`.",
    )


def _keep_to_the_calendar(schema: JsonSchema) -> None:
    pattern = _CALENDAR.get(str(schema.get("format")))
    others = schema.get("allOf", [])
    if pattern and isinstance(others, list):
        schema["allOf"] = [*others, {"pattern": pattern}]


def _keep_off_whole_bounds(schema: JsonSchema) -> None:
    """Move a whole bound inwards if the other is less than 1 away: given 0 < x <= 0.5, llguidance allows 0."""
    for key, opposites in (
        ("exclusiveMinimum", ("maximum", "exclusiveMaximum")),
        ("exclusiveMaximum", ("minimum", "exclusiveMinimum")),
    ):
        bound = schema.get(key)
        if bound is None or not _is_number(bound) or bound != int(bound):
            continue
        if any(_is_number(schema.get(other)) and abs(schema[other] - bound) < 1 for other in opposites):
            schema[key] = bound + _INWARD[key] * max(math.ulp(bound), _LEAST_STEP)
