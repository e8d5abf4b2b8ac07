"""A file's text, and the places in it that can be cited."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...core.findings import Finding, LLMError, invalid
from ...core.units import shorten
from ..messages import check_length

_HEADING = re.compile(r"^#{1,6} (.+)\n?", re.MULTILINE)


class Part(NamedTuple):
    place: str  # such as `page 3`. Empty if it has no name
    text: str


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    findings: tuple[Finding, ...] = ()
    parts: Sequence[Part] = ()  # none in plain text, which is cited by its lines


def password_error(name: str) -> LLMError:
    return invalid(f"{name} is protected by a password.", "Save a copy without one.")


def of_parts(name: str, parts: Iterable[Part]) -> Document:
    """Each part that has text, after its place. The limit is checked as they come."""
    filled = []
    characters = 0
    for place, text in parts:
        characters += len(text)
        check_length(characters)
        if text.strip():
            filled.append(Part(place, text.strip()))
    return Document(name, "\n\n".join(f"[{place[0].upper()}{place[1:]}]\n{text}" for place, text in filled), (), filled)


def of_markdown(name: str, text: str) -> Document:
    """Its parts are its sections. A heading with nothing under it goes with the next."""
    check_length(len(text))
    parts = []
    place = ""
    start = 0
    body = 0
    for heading in _HEADING.finditer(text):
        if text[body : heading.start()].strip():
            parts.append(Part(place, text[start : heading.start()]))
            start = heading.start()
        place = f"section “{shorten(heading[1].strip('*_ '), 60)}”"
        body = heading.end()
    return Document(name, text.strip(), (), [*parts, Part(place, text[start:])])


def table(rows: Iterable[Sequence[object]]) -> str:
    """In Markdown, with the first row as its header. Empty rows and columns are left out."""
    filled = [cells for row in rows if (cells := {n: text for n, text in enumerate(map(_cell, row)) if text})]
    columns = sorted({number for cells in filled for number in cells})
    check_length(len(filled) * len(columns))
    lines = [f"| {' | '.join(cells.get(number, '') for number in columns)} |" for cells in filled]
    if lines:
        lines.insert(1, "|" + " --- |" * len(columns))
    return "\n".join(lines)


def _cell(value: object) -> str:
    return "" if value is None else " ".join(str(value).split()).replace("|", "\\|")
