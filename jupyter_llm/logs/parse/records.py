"""Recovers the engine's records from whatever carried them: journald, Docker, a terminal, a paste."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TextIO

_PIECE = 64 * 1024  # a longer line is read in pieces, to bound memory
_SURELY_ONE = 300
_MAX_JOINED = 4000
_TERMINAL_WIDTHS = (80, 100, 120, 132)
_DIGITS = re.compile(r"\d")
_COLOUR = re.compile(r"(?:\x1b|#033|\\u001b|\^\[|␛)\[[0-9;?]*[A-Za-z]")
_STAMP = r"time=\d{4}-|\[GIN\]"
_ENGINE_PREFIX = r"(?:llama|llm|ggml|gguf|load|print|common|system|alloc|sched|graph)_\w+:"
# What only a record starts with: a date in any language, or a logger's own stamp.
_SURE_START = re.compile(rf"{_STAMP}|\[?\d{{4}}[-/]\d\d[-/]\d\d|\S{{1,12}} +\d\d? \d\d:\d\d:\d\d|[a-z][\w-]* +\| ")
_LIKELY_START = re.compile(
    rf"{_ENGINE_PREFIX}|(?:main|warning|build|panic|init|load|\w+Error):|srv |slot |CUDA error|\d+\.\d\d\.\d{{3}}"
)
_INNER_START = re.compile(rf"(?={_STAMP}|(?<=\s){_ENGINE_PREFIX})")
_LABEL_END = re.compile(r"(?:\b[DIWE]|\bsrv|\bslot|:) +$")
_JSON_START = re.compile(r'(?<=\})\s*(?=\{"log":)')


@dataclass(slots=True)
class LogRecord:
    line: int
    text: str
    joins: list[int] = field(default_factory=list)  # where in `text` each further line starts

    def line_at(self, position: int) -> int:
        return self.line + sum(join <= position for join in self.joins)


class Records:
    """Iterates over a log's records. Afterwards, `cut` holds the lines that a pager truncated."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.cut: list[int] = []
        self.cut_count = 0

    def __iter__(self) -> Iterator[LogRecord]:
        lines = self._lines()
        sample = list(itertools.islice(lines, 300))
        width, paged = _shape(text for _, text in sample)
        record = None
        previous = ""
        for number, text in itertools.chain(sample, lines):
            if paged and len(text) >= width - 8 and text.endswith((">", "…")):
                self.cut_count += 1
                self.cut = [*self.cut, number][:3]
                text = text.rpartition(" ")[0]  # the last word may be half a number
            mid_word = not paged and len(previous) == width and not _ends_a_value(previous)
            starts = _SURE_START.match(text) or _LIKELY_START.match(text)
            if (
                record
                and not starts
                and text
                and number == record.line + len(record.joins) + 1
                and len(record.text) < _MAX_JOINED
            ):
                record.joins.append(len(record.text))
                record.text += text if mid_word else f"\n{text}"
            else:
                if record and len(record.text) < _SURELY_ONE:
                    yield record
                elif record:
                    yield from _separated(record)
                record = LogRecord(number, text)
            previous = text
        if record:
            yield from _separated(record)

    def _lines(self) -> Iterator[tuple[int, str]]:
        number = 1
        carried = ""
        while piece := self._stream.readline(_PIECE):
            text = carried + piece
            carried = ""
            whole = len(piece) < _PIECE or piece.endswith("\n")
            if not whole and (last := max(map(text.rfind, ("time=2", "[GIN]", " llama_")))) > len(text) - _MAX_JOINED:
                text, carried = text[:last], text[last:]
            text = text.rstrip("\r\n").lstrip("\ufeff")
            if "{" in text and ((start := text.find('{"log":', 0, 80)) >= 0 or text.startswith("{")):
                text = " ".join(map(_unwrap_json, _JSON_START.split(text[max(start, 0) :])))
            if 'msg=\\"' in text:  # Ollama's log, quoted inside another program's
                text = text.replace('\\"', '"')
            if "[" in text:
                text = _COLOUR.sub("", text)
            yield number, text
            number += whole
        if carried:
            yield number, carried


def _unwrap_json(text: str) -> str:
    """The message in a line of Docker's log file, or of `journalctl -o json`."""
    try:
        entry = json.loads(text)
        return str(entry["log"] if "log" in entry else entry["MESSAGE"]).rstrip()
    except (ValueError, KeyError, RecursionError):
        return text


def _shape(sample: Iterable[str]) -> tuple[int, bool]:
    """The width at which lines were wrapped or cut (-1 if none), and whether they were cut."""
    lines = list(sample)
    width = max(map(len, lines), default=0)
    ends = Counter(line[-1] for line in lines if len(line) >= max(40, width - 8))
    if ends[">"] + ends["…"] > ends.total() / 2 and any(_SURE_START.match(line) for line in lines):
        return width, True
    if ends[">"] + ends["…"] >= max(2, ends.total() - 1):
        return width, True
    if 40 <= width <= 400 and _is_wrapped_at(lines, width):
        return width, False
    return -1, False


def _is_wrapped_at(lines: list[str], width: int) -> bool:
    """Every log has a longest line. It was wrapped if unlike lines are as long, or if that is a terminal's width."""
    continued = {
        _DIGITS.sub("", line)
        for line, after in itertools.pairwise(lines)
        if len(line) == width and after and not (_SURE_START.match(after) or _LIKELY_START.match(after))
    }
    return len(continued) > 1 or (len(continued) == 1 and width in _TERMINAL_WIDTHS)


def _ends_a_value(line: str) -> bool:
    return line.endswith('"') and not line.endswith('="') and line.count('"') % 2 == 0


def _separated(record: LogRecord) -> Iterator[LogRecord]:
    """A paste may have lost its line ends, so a long record may be several."""
    if (
        not record.joins
        and record.text.count("time=") < 2
        and record.text.count(": ") < 3
        and "[GIN]" not in record.text
    ):
        yield record
        return
    start = 0
    for end in (*(match.start() for match in _INNER_START.finditer(record.text)), len(record.text)):
        text = record.text[start:end]
        if end < len(record.text) and _is_unfinished(text) and not _SURE_START.match(record.text, end):
            continue
        yield LogRecord(record.line_at(start), text, [join - start for join in record.joins if start < join < end])
        start = end


def _is_unfinished(text: str) -> bool:
    """Whether what follows is the message after a level or a label, or is quoted in this one."""
    if len(text) > _MAX_JOINED:
        return False
    return bool(_LABEL_END.search(text[-20:])) or ("msg=" in text and text.count('"') % 2 == 1)
