"""Python values as a column of pandas or polars, with a type that allows missing ones."""

from __future__ import annotations

import datetime
import enum
import importlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from ...core.findings import invalid
from ...core.units import brief

_DTYPES: dict[type, tuple[Any, str]] = {  # for pandas, and for polars
    str: ("string", "String"),
    int: ("Int64", "Int64"),
    float: ("Float64", "Float64"),
    bool: ("boolean", "Boolean"),
    datetime.date: (object, "Date"),
}


def make_column(library: str, name: str, values: list[Any], expected: set[type]) -> Any:
    """`expected` settles the type where the values do not: when all are missing, or all floats happen to be whole."""
    kind = _kind({type(value) for value in values if value is not None} or expected, expected)
    if any(map(_is_huge, values)):
        kind = object
    if library == "pandas":
        return _pandas_column(name, values, kind)
    return _polars_column(name, values, kind)


def make_declared_column(name: str, values: list[Any], expected: set[type]) -> Any:
    """For pandas, in a type that the values have no say in: Dask must know it before there are any."""
    kind = _kind(expected, expected)
    if kind in (str, int, float, bool):
        for value in values:
            if value is not None and (_kind({type(value)}, expected) is not kind or (kind is int and _is_huge(value))):
                summary = f"The column `{name}` is declared as {_DTYPES[kind][0]}, which cannot hold {brief(value)}."
                raise invalid(summary, "Annotate that field with the type that it ends up as, and bound its numbers.")
    return _pandas_column(name, values, kind)


def _kind(kinds: set[type], expected: set[type]) -> type | None:
    if kinds <= {int, float} and float in kinds | expected:
        return float
    return next(iter(kinds)) if len(kinds) == 1 else None


def _is_huge(value: Any) -> bool:
    return type(value) is int and abs(value) >= 1 << 63


def _pandas_column(name: str, values: list[Any], kind: type | None) -> Any:
    dtype = _DTYPES[kind][0] if kind in _DTYPES else object
    return importlib.import_module("pandas").Series(values, name=name, dtype=dtype)


def make_frame(library: str, columns: Mapping[str, Any]) -> Any:
    return importlib.import_module(library).DataFrame(dict(columns))


def _polars_column(name: str, values: list[Any], kind: type | None) -> Any:
    polars = importlib.import_module("polars")
    dtype = None
    if kind is object:
        dtype = polars.Object
    elif kind in _DTYPES:
        dtype = getattr(polars, _DTYPES[kind][1])
    elif kind and issubclass(kind, enum.Enum) and all(isinstance(member.value, str) for member in kind):
        dtype = polars.Enum([member.value for member in kind])
    if kind is float:
        values = [None if value is None else float(value) for value in values]
    try:
        return polars.Series(name, list(map(_for_polars, values)), dtype=dtype)
    except (TypeError, ValueError, OverflowError, polars.exceptions.PolarsError):  # it has no one type for them
        return polars.Series(name, values, dtype=polars.Object)


def _for_polars(value: Any) -> Any:
    """It has structs and lists, but no instances, members or sets."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(map(_for_polars, value), key=str)
    if isinstance(value, list | tuple):
        return list(map(_for_polars, value))
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif hasattr(type(value), "model_fields"):
        value = dict(value)
    if isinstance(value, dict):
        return {name: _for_polars(item) for name, item in value.items()}
    return value
