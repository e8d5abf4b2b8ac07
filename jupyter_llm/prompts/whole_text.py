"""Any value as text, without the `...` with which NumPy, pandas, polars and PyTorch shorten what they print."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..core.findings import error

MAX_VALUES = 1_000_000  # no context holds so many, and printing them takes seconds
_LIBRARIES = ("numpy", "pandas", "polars", "torch")
_NUMPY_LINE = 75  # its default, whatever the user has set for the screen
_PANDAS_LIMITS = ("max_rows", "max_columns", "max_colwidth", "max_seq_items")
_printing = threading.RLock()  # the libraries' settings are the whole process's


def whole_text(value: Any, convert: Callable[[Any], str] = format) -> str:
    if isinstance(value, str | int | float) or getattr(value, "shape", None) == ():
        return convert(value)
    values = _count_values(value, set())
    if values > MAX_VALUES:
        summary = f"This {type(value).__name__} holds {values:,} values; the limit for a prompt is {MAX_VALUES:,}."
        raise error("context-overflow", summary, fix="Send a part of it, or a summary.")
    with _printing, _unabridged():
        return convert(value)


def _count_values(value: Any, seen: set[int]) -> int:
    if type(value).__module__.partition(".")[0] in _LIBRARIES:
        return int(math.prod(getattr(value, "shape", ())))
    if not isinstance(value, list | tuple | Mapping) or id(value) in seen:
        return 1
    seen.add(id(value))
    items = value.values() if isinstance(value, Mapping) else value
    return sum(_count_values(item, seen) for item in items)


@contextlib.contextmanager
def _unabridged() -> Iterator[None]:
    numpy, pandas, polars, torch = map(sys.modules.get, _LIBRARIES)
    with contextlib.ExitStack() as stack:
        if numpy:
            stack.enter_context(numpy.printoptions(threshold=sys.maxsize, floatmode="unique", linewidth=_NUMPY_LINE))
        if pandas:
            for limit in _PANDAS_LIMITS:
                stack.enter_context(pandas.option_context(f"display.{limit}", None))
        if polars:
            whole = {"tbl_rows": -1, "tbl_cols": -1, "fmt_table_cell_list_len": -1, "tbl_width_chars": -1}
            stack.enter_context(polars.Config(fmt_str_lengths=MAX_VALUES, **whole))
        if torch:
            stack.enter_context(torch._tensor_str.printoptions(threshold=math.inf))  # noqa: SLF001
        yield
