"""The rest of the line at the cursor."""

from __future__ import annotations

import re

import msgspec

from ...protocol.requests import Gap, Generate, GenerationOptions, RawText

_MOST_TOKENS = 48
_MOST_CHARACTERS = 6000  # of the cells above, and of the text on each side of the cursor
_STEP = 512
# What the last token may be only a part of. A model that is given ` pri` or a lone space seldom goes on sensibly.
_UNFINISHED = re.compile(r"(?: ?\w{1,40}| ?[^\w\s]{1,8}| )\Z")


class Cursor(msgspec.Struct):
    model: str
    before: str
    after: str = ""
    cells: list[str] = []  # the code above


def completion_request(cursor: Cursor, context: int) -> tuple[Generate, str]:
    """The request, and the end of the typed text, which its answer begins by repeating."""
    room = min(_MOST_CHARACTERS, (context - _MOST_TOKENS) // 3)  # even at one token a character
    before = _last(cursor.before, room)
    unfinished = _UNFINISHED.search(before[-50:])
    typed = unfinished[0] if unfinished and unfinished[0] != before else ""
    above = _last("\n\n".join(cursor.cells), room)
    gap = Gap(cursor.after[: room // 2], (("notebook", above),) if above else (), is_optional=True)
    pattern = f"{re.escape(typed)}(?s:.*)" if typed else None
    options = GenerationOptions(temperature=0.0, max_tokens=_MOST_TOKENS, stop=["\n"], regex=pattern)
    return Generate(RawText(before.removesuffix(typed), gap), options, stops_constraint=True), typed


def _last(text: str, room: int) -> str:
    """From the start of a line. It moves in steps, so that a keystroke seldom costs the cached prefix."""
    if len(text) <= room:
        return text
    step = min(_STEP, room // 2 + 1)
    start = -(-(len(text) - room) // step) * step
    return text[text.find("\n", start, start + step) + 1 or start :]
