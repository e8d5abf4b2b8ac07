"""What `--cell` and `--notebook` add to a prompt from the running notebook."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ...core.excerpts import as_seen, both_ends
from ...core.findings import invalid
from ...core.frames import frame_library
from ...core.units import count, shorten
from ...prompts.whole_text import whole_text
from ...views.blocks import fenced
from ..outline import OutlineCell
from ..runs import Runs

_HOW = "Give `--cell` the number beside a cell, a range such as `2-5`, or `-1` for the cell that ran last."


_CHAT = re.compile(r"\s*%%chat\b")
_TEMPLATE_TOKENS = 100
_MOST_CHARACTERS_A_TOKEN = 8


def earlier_cells(shell: Any, runs: Runs, wanted: list[str], room: int, notes: list[str]) -> str:
    """Each cell's source, up to `room` characters of what it printed, and its result."""
    # Leaving out chats makes `-1` the same cell when this one is run again.
    ran = {run.number: run for run in runs if run.number and _is_content(run.source)}
    numbers = sorted({number for words in wanted for word in words.split(",") for number in _numbers(word, list(ran))})
    parts = []
    for number in numbers:
        parts.append(f"Cell {number}:\n{fenced(ran[number].source.strip(), 'python')}")
        printed = as_seen(ran[number].printed)
        if len(printed) > room:
            notes.append(f"What cell {number} printed was cut to its first and last {room // 2:,} characters.")
        if printed:
            parts.append(f"It printed:\n{fenced(both_ends(printed, room))}")
        if number in shell.history_manager.output_hist:
            value = shell.history_manager.output_hist[number]
            result = repr(value) if frame_library(value) else whole_text(value, repr)  # a table as the cell showed it
            parts.append(f"Its result:\n{fenced(result)}")
    return "\n\n".join(parts)


def _is_content(source: str) -> bool:
    return bool(source.strip()) and not _CHAT.match(source)


def cells_above(runs: Runs, outline: list[OutlineCell], own: str | None) -> list[OutlineCell]:
    """In the notebook's order, or else in that of their first runs. A cell without an id is known by its code."""
    latest = {run.cell or run.source: run for run in runs}
    if not outline:
        outline = [OutlineCell(name, source=run.source) for name, run in latest.items()]
    above = []
    for cell in itertools.takewhile(lambda cell: cell.id != own, outline):
        run = latest.get(cell.id)
        if run:  # Run All clears the front end's outputs before it asks
            cell = replace(cell, output=run.output)
        if _is_content(cell.source):
            above.append(cell)
    return above


def notebook_text(
    cells: list[OutlineCell], question: str, context: int, measure: Callable[[list[str]], list[int]], notes: list[str]
) -> str:
    """The nearest cells that fit in half of the context, which leaves room for an answer and a further question."""
    longest_output = context // 4
    nearest: list[str] = []
    characters = 0
    for cell in reversed(cells):
        if characters > _MOST_CHARACTERS_A_TOKEN * context:
            break
        nearest.append(_shown(cell, longest_output))
        characters += min(len(nearest[-1]), context)
    asked, *sizes = measure([question, *nearest])
    budget = left = min(context // 2, context * 3 // 4 - asked - _TEMPLATE_TOKENS)
    kept = []
    cut = 0
    for cell, text, size in zip(reversed(cells), nearest, sizes, strict=False):
        if size > budget:  # it could never be sent, so it does not hide those above it
            continue
        left -= size + 1
        if left < 0:
            break
        kept.append(text)
        cut += len(as_seen(cell.output)) > longest_output
    title = "The notebook so far:"
    if len(kept) < len(cells):
        notes.append(
            f"Of the {count(len(cells), 'cell')} above, {len(cells) - len(kept):,} had to be left out, to fit."
        )
        title = f"The notebook so far, without {count(len(cells) - len(kept), 'cell')} for which there is no room:"
    if cut:
        notes.append(f"The middle of {count(cut, 'long output')} was left out.")
    if not cells:
        notes.append("No cell above this one has run, so `--notebook` added nothing.")
        return ""
    return "\n\n".join([title, *reversed(kept)])


def _shown(cell: OutlineCell, longest_output: int) -> str:
    source = cell.source.strip()
    if cell.type != "code":
        return source
    output = as_seen(cell.output)
    if not output:
        return fenced(source, "python")
    return f"{fenced(source, 'python')}\nOutput:\n{fenced(both_ends(output, longest_output))}"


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
