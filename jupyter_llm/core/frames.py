"""What a map needs to know of pandas and polars. Neither library is imported unless it is in use."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import Any

from .findings import invalid, suggest


def frame_library(value: object) -> str | None:
    """`pandas` or `polars` for a DataFrame or a Series, or a subclass of one."""
    if type(value).__module__ == "builtins":  # as most cells are, and the import takes a tenth of a second
        return None
    from narwhals import dependencies as kinds

    if kinds.is_pandas_dataframe(value) or kinds.is_pandas_series(value):
        return "pandas"
    if kinds.is_polars_dataframe(value) or kinds.is_polars_series(value):
        return "polars"
    return None


def installed_library() -> str:
    """For a result that must be a frame, though the input was a list."""
    for name in ("pandas", "polars"):
        if importlib.util.find_spec(name):
            return name
    raise invalid("`details` gives a DataFrame, but neither pandas nor polars is installed.", "Install one of them.")


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or (value != value) is True or _is_numpy_nan(value)


def _is_numpy_nan(value: Any) -> bool:
    return type(value).__module__ == "numpy" and not getattr(value, "ndim", 1) and bool(value != value)


def is_dask(value: object) -> bool:
    return any(kind.__module__.startswith(("dask.dataframe", "dask_expr")) for kind in type(value).__mro__)


def is_frame(value: object) -> bool:
    return bool(frame_library(value)) and hasattr(type(value), "columns")


def as_frame(table: Any) -> Any:
    """A Series becomes a frame of one column."""
    return table if is_frame(table) else table.to_frame()


def column_names(frame: Any) -> list[str]:
    return [str(name) for name in frame.columns]


def find_column(names: Sequence[str], wanted: str) -> int | None:
    """Its position. If no name is exact, case, spaces and a byte order mark are forgiven."""
    matches = [n for n, name in enumerate(names) if name == wanted]
    if not matches:
        matches = [n for n, name in enumerate(names) if name.strip("\ufeff \u00a0").casefold() == wanted.casefold()]
    if len(matches) > 1:
        raise invalid(f"The table has {len(matches)} columns called `{wanted}`.", "Rename one.")
    return matches[0] if matches else None


def column_at(frame: Any, position: int) -> Any:
    return frame.iloc[:, position] if frame_library(frame) == "pandas" else frame.to_series(position)


def named_column(frame: Any, name: str, table: str = "The table") -> Any:
    names = column_names(frame)
    position = find_column(names, name)
    if position is None:
        raise invalid(f"{table} has no column called `{name}`.", suggest(name, names))
    return column_at(frame, position)


def cell_value(cell: Any) -> Any:
    """polars gives a list as a Series."""
    return cell.to_list() if frame_library(cell) else cell


def row_label(table: Any, row: int) -> Any:
    """What the user calls that row."""
    if frame_library(table) != "pandas":
        return row
    return table.index[row : row + 1].tolist()[0]  # as Python's own type
