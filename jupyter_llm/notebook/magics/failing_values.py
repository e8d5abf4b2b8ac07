"""What `--error` says of the variables on the line that failed."""

from __future__ import annotations

import bisect
import inspect
import itertools
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from ...core.frames import as_frame, frame_library, is_frame
from ...core.units import count, shorten
from .table_text import first_rows

_ROWS = 3
_LONGEST_VALUE = 300
_PLAIN_STRING = re.compile(r"""(?<!\w)(?:"[^"\n]*"|'[^'\n]*')""")
_NAME = re.compile(r"(?<![\w.])([^\W\d]\w*)(?:\.(\w+))?")
# The prompt may go to a server, and stays in a saved history.
_SECRET = re.compile(r"(?:api|access|private)_?key|secret|passw|credential|^auth(?:_|$)|(?:^|_)token$|^headers$", re.I)


def values_named_in(code: str, namespace: Mapping[str, Any], room: int, notes: list[str]) -> str:
    """A line for each. `room` is in characters."""
    values = {name: value for name, value in _named(code, namespace) if not _is_code(value)}
    return "\n".join(_described(name, value, room // len(values), notes) for name, value in values.items())


def _named(code: str, namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, attribute in _NAME.findall(_PLAIN_STRING.sub("", code)):
        if name not in namespace:
            continue
        value = namespace[name]
        yield name, value
        if not _is_code(value) and attribute in getattr(value, "__dict__", ()):  # so no property is run
            yield f"{name}.{attribute}", vars(value)[attribute]


def _is_code(value: object) -> bool:
    return inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)


def _described(name: str, value: Any, room: int, notes: list[str]) -> str:
    if frame_library(value):
        return _described_table(name, value, room, notes)
    kind = type(value).__name__
    if type(value).__module__ == "numpy" and hasattr(value, "shape") and value.shape:
        kind += f" of shape {value.shape} and dtype {value.dtype}"
    elif isinstance(value, str | bytes | list | tuple | set | dict):
        kind += f" of length {len(value):,}"
    if _SECRET.search(name.rpartition(".")[2]) or value is os.environ:
        return f"`{name}` is of type {kind}. Its value may be a secret, and is not shown."
    limits = reprlib.Repr()
    limits.maxstring = limits.maxother = limits.maxlong = _LONGEST_VALUE
    limits.maxdict = limits.maxlist = limits.maxtuple = limits.maxset = 12
    limits.maxlevel = 3
    if isinstance(value, dict):
        value = {key: "…" if _SECRET.search(str(key)) else item for key, item in itertools.islice(value.items(), 13)}
    return f"`{name}` is of type {kind}: {shorten(limits.repr(value), min(room, _LONGEST_VALUE))}"


def _described_table(name: str, table: Any, room: int, notes: list[str]) -> str:
    """Most errors with a DataFrame are about a column's name or type."""
    frame = as_frame(table)
    columns = [f"{column!r} ({kind})" for column, kind in zip(frame.columns, frame.dtypes, strict=True)]
    fitting = bisect.bisect_right(list(itertools.accumulate(map(len, columns))), room)
    if fitting < len(columns):
        notes.append(f"Of the {len(columns):,} columns of {name}, only the first {fitting:,} were named.")
        columns[fitting:] = [f"and {len(columns) - fitting:,} more"]
    kind = f"{frame_library(table)} {'DataFrame' if is_frame(table) else 'Series'}"
    described = f"`{name}` is a {kind} of {count(len(frame), 'row')}, with the columns {', '.join(columns)}."
    rows = first_rows(frame, _ROWS)
    if len(frame) and len(described) + len(rows) <= room:
        return f"{described} It begins:\n{rows}"
    return described
