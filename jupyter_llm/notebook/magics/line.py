"""Splits a magic's line into words.

Unlike a shell's rules, these leave the backslashes of a Windows path alone, and keep unquoted JSON together.
"""

from __future__ import annotations

import json
import re

from ...core.findings import invalid

_QUOTED = re.compile(r"""(--[\w-]+=)?(?:"((?:[^"]|(?<=\\)")*)"|'(.*?)'|[“„](.*?)[”“])(?=\s|$)""", re.DOTALL)
_BARE = re.compile(r"(?:\\ |\S)+")


def split_line(line: str) -> list[str]:
    words = []
    rest = line.strip()
    while rest and not rest.startswith("# "):
        word, end = _json(rest) or _quoted(rest) or _bare(rest)
        words.append(word)
        rest = rest[end:].lstrip()
    return words


def _json(text: str) -> tuple[str, int] | None:
    try:
        end = json.JSONDecoder().raw_decode(text)[1] if text[0] in "{[" else 0
    except (ValueError, RecursionError):
        return None
    return (text[:end], end) if end and not text[end : end + 1].strip() else None


def _quoted(text: str) -> tuple[str, int] | None:
    if match := _QUOTED.match(text):
        return (match[1] or "") + ((match[2] or "").replace('\\"', '"') or match[3] or match[4] or ""), match.end()
    if text[0] in "\"'":
        raise invalid(f"The quote in `{text[:40]}` is never closed.", "Close it, and put a space after it.")
    return None


def _bare(text: str) -> tuple[str, int]:
    match = _BARE.match(text)
    assert match
    return match[0].replace("\\ ", " "), match.end()
