"""A DataFrame or a Series as bounded text for a prompt."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ...core.frames import as_frame, frame_library, is_frame
from ...core.units import count, shorten
from ...prompts.whole_text import whole_text

MAX_ROWS = 20
MAX_COLUMNS = 30
MAX_CELL = 80
MAX_TABLE = 4000


def summarise(name: str, table: Any, room: int = MAX_TABLE) -> tuple[str, str]:
    """A DataFrame or Series as bounded text, and what was cut from it."""
    frame = as_frame(table)
    rows, columns = frame.shape
    if rows * columns <= room:
        whole = _as_csv(_records(frame), room)
        if len(whole) > rows and sum(map(len, whole)) <= room:
            return _table_text(name, table, frame, whole, ""), ""
    head = _head(frame, MAX_ROWS)
    records = list(_records(head))
    lines = _as_csv(([shorten(cell, MAX_CELL) for cell in record] for record in records), MAX_TABLE)
    cuts = []
    if len(lines) - 1 < rows:
        cuts.append(f"the first {len(lines) - 1} of {rows:,} rows")
    if columns > MAX_COLUMNS:
        cuts.append(f"the first {MAX_COLUMNS} of {columns:,} columns")
    if any(len(cell) > MAX_CELL for record in records[: len(lines)] for cell in record):
        cuts.append(f"values cut to {MAX_CELL} characters")
    return _table_text(name, table, head, lines, ", ".join(cuts)), ", ".join(cuts)


def _records(frame: Any) -> Iterator[list[str]]:
    """The names of the columns, and then each row."""
    if frame_library(frame) == "polars":
        names = frame.columns
        rows = frame.iter_rows()
    else:
        is_labelled = frame.index.name is not None or frame.index.dtype.kind != "i"
        names = [frame.index.name or "index"] * is_labelled + list(frame.columns)
        rows = frame.itertuples(is_labelled, None)
    for record in itertools.chain([names], rows):
        yield [whole_text(cell, str) for cell in record]


def _as_csv(records: Iterable[list[str]], room: int) -> list[str]:
    """Lines, until they have passed `room` characters, but at least two."""
    lines: list[str] = []
    for record in records:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(record)
        lines.append(line.getvalue())
        room -= len(lines[-1])
        if room < 0 and len(lines) > 1:
            break
    return lines


def _table_text(name: str, table: Any, shown: Any, lines: list[str], cut: str) -> str:
    rows, columns = as_frame(table).shape
    kinds = zip(shown.columns, shown.dtypes, strict=True)
    types = ", ".join(f"{shorten(str(column), 40)}: {shorten(str(kind), 40)}" for column, kind in kinds)
    ending = f"(Only {cut}.)" if cut else ""
    what = f"{frame_library(table)} {'DataFrame' if is_frame(table) else 'Series'}"
    title = f"`{name}`, a {what} of {count(rows, 'row')} and {count(columns, 'column')} ({types}):\n"
    return "".join([title, *lines, ending]).rstrip()


def first_rows(frame: Any, rows: int) -> str:
    records = ([shorten(cell, MAX_CELL) for cell in record] for record in _records(_head(frame, rows)))
    return "".join(_as_csv(records, MAX_TABLE)).rstrip()


def _head(frame: Any, rows: int) -> Any:
    if frame_library(frame) == "polars":
        return frame.head(rows).select(frame.columns[:MAX_COLUMNS])
    return frame.iloc[:rows, :MAX_COLUMNS]
