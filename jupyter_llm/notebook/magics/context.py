"""What `--cell` and `--error` add to a prompt from the running notebook."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Mapping
from typing import Any

from ...core.findings import invalid
from ...core.frames import as_frame, frame_library, is_frame
from ...core.units import count, shorten
from ...prompts.whole_text import whole_text
from ...views.blocks import fenced

_HOW = "Give `--cell` the number beside a cell, a range such as `2-5`, or `-1` for the cell that ran last."


def earlier_cells(shell: Any, wanted: list[str]) -> str:
    """Each cell's source, and its result if it had one."""
    sources: list[str] = shell.history_manager.input_hist_raw
    # Leaving out chats makes `-1` the same cell when this one is run again.
    ran = [n for n, source in enumerate(sources) if source.strip() and not source.lstrip().startswith("%%chat")]
    numbers = sorted({number for words in wanted for word in words.split(",") for number in _numbers(word, ran)})
    parts = []
    for number in numbers:
        parts.append(f"Cell {number}:\n{fenced(sources[number].strip(), 'python')}")
        if number in shell.history_manager.output_hist:
            result = _result(shell.history_manager.output_hist[number])
            parts.append(f"Its result:\n{fenced(result)}")
    return "\n\n".join(parts)


def _result(value: object) -> str:
    """A table is as the cell showed it, with its size. Anything else is whole."""
    return repr(value) if frame_library(value) else whole_text(value, repr)


def _numbers(word: str, ran: list[int]) -> list[int]:
    match = re.fullmatch(r"\s*(?:-(\d{1,9})|(\d{1,9})(?:\s*-\s*(\d{1,9}))?)\s*", word)
    if not match:
        raise invalid(f"`--cell` cannot be `{shorten(word, 40)}`.", _HOW)
    back, first, last = match.groups()
    if back:
        found = [ran[-int(back)]] if 0 < int(back) <= len(ran) else []
    else:
        found = [number for number in ran if int(first) <= number <= int(last or first)]
    if not found:
        raise invalid(f"No cell `{word.strip()}` has run in this kernel, other than a `%%chat`.", _HOW)
    return found


def tables_named_in(code: str, namespace: Mapping[str, Any], room: int, notes: list[str]) -> str:
    """Most errors with a DataFrame are about a column's name or type. `room` is in characters."""
    names = [name for name in dict.fromkeys(re.findall(r"(?<![\w.])[^\W\d]\w*", code)) if name in namespace]
    tables = [name for name in names if frame_library(namespace[name])]
    return "\n".join(_described(name, namespace[name], room // len(tables), notes) for name in tables)


def _described(name: str, table: Any, room: int, notes: list[str]) -> str:
    frame = as_frame(table)
    columns = [f"{column!r} ({kind})" for column, kind in zip(frame.columns, frame.dtypes, strict=True)]
    fitting = bisect.bisect_right(list(itertools.accumulate(map(len, columns))), room)
    if fitting < len(columns):
        notes.append(f"Of the {len(columns):,} columns of {name}, only the first {fitting:,} were named.")
        columns[fitting:] = [f"and {len(columns) - fitting:,} more"]
    kind = f"{frame_library(table)} {'DataFrame' if is_frame(table) else 'Series'}"
    return f"`{name}` is a {kind} of {count(len(frame), 'row')}, with the columns {', '.join(columns)}."
