"""Cuts a text into passages at its own boundaries. Pure: the caller supplies the counting of tokens."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

from ..core.findings import invalid

Count = Callable[[list[str]], list[int]]
# From the strongest to the weakest: paragraphs, sentences, lines, words. Each match ends where the next piece begins.
_BOUNDARIES = [
    re.compile(r"\n[ \t\r]*\n\s*"),
    re.compile(r"[.!?][\"'”’)\]]*\s+|[。！？]\s*"),
    re.compile(r"\n"),
    re.compile(r"\s+"),
]
_LONGEST_TOKEN = 64  # characters. A longer piece than this allows is split without being counted


class Span(NamedTuple):
    start: int
    end: int


class _Piece(NamedTuple):
    start: int
    end: int
    tokens: int


def split(text: str, count: Count, tokens: int, overlap: int) -> list[Span]:
    """No passage counts more than `tokens`, and each repeats at most `overlap` tokens of the one before."""
    frame = count([""])[0]  # the tokens that the model puts around any text
    room = tokens - frame
    if overlap >= room:
        raise invalid(f"An `overlap` of {overlap} leaves no room in passages of {tokens} tokens.", "Lower it.")

    def bare(texts: list[str]) -> list[int]:
        return [total - frame for total in count(texts)]

    pieces = _pieces(text, Span(0, len(text)), bare, room)
    spans = [_trimmed(text, span) for span in _joined(pieces, room, overlap)]
    # The counts of pieces need not add up to that of their sum, so the few that have outgrown the limit are cut again.
    checked: list[Span] = []
    for span, size in zip(spans, bare([text[slice(*span)] for span in spans]), strict=True):
        checked += [span] if size <= room else _halved(text, span, bare, room)
    return [span for span in checked if span.start < span.end]


def _pieces(text: str, span: Span, count: Count, room: int, level: int = 0) -> list[_Piece]:
    parts = _cut_at(text, span, level)
    short = [part for part in parts if part.end - part.start <= _LONGEST_TOKEN * room]
    sizes = dict(zip(short, count([text[slice(*part)] for part in short]), strict=True))
    pieces = []
    for part in parts:
        size = sizes.get(part, room + 1)
        if size <= room or part.end - part.start == 1:
            pieces.append(_Piece(*part, size))
        else:
            pieces += _pieces(text, part, count, room, level + 1)
    return pieces


def _cut_at(text: str, span: Span, level: int) -> list[Span]:
    """Past the weakest boundary, in the middle."""
    cuts = [(span.start + span.end) // 2]
    if level < len(_BOUNDARIES):
        cuts = [match.end() for match in _BOUNDARIES[level].finditer(text, *span)]
    edges = [span.start, *cuts, span.end]
    return [Span(start, end) for start, end in itertools.pairwise(edges) if start < end]


def _joined(pieces: list[_Piece], room: int, overlap: int) -> list[Span]:
    spans = []
    first = 0
    size = 0
    for number, piece in enumerate(pieces):
        if number > first and size + piece.tokens > room:
            spans.append(Span(pieces[first].start, piece.start))
            repeated = min(overlap, room - piece.tokens)
            while first < number and (size > repeated or not overlap):
                size -= pieces[first].tokens
                first += 1
        size += piece.tokens
    if pieces:
        spans.append(Span(pieces[first].start, pieces[-1].end))
    return spans


def _trimmed(text: str, span: Span) -> Span:
    """The first line keeps its indentation."""
    passage = text[slice(*span)].rstrip()
    blank = passage[: len(passage) - len(passage.lstrip())]
    return Span(span.start + blank.rfind("\n") + 1, span.start + len(passage))


def _halved(text: str, span: Span, count: Count, room: int) -> list[Span]:
    """At the strongest boundary that it has, nearest to its middle."""
    if span.end - span.start <= 1 or count([text[slice(*span)]])[0] <= room:
        return [span]
    parts = next(parts for level in range(len(_BOUNDARIES) + 1) if len(parts := _cut_at(text, span, level)) > 1)
    cut = min((part.start for part in parts[1:]), key=lambda start: abs(2 * start - span.start - span.end))
    halves = _trimmed(text, Span(span.start, cut)), _trimmed(text, Span(cut, span.end))
    return [smaller for half in halves for smaller in _halved(text, half, count, room)]
