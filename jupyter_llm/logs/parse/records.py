"""Recovers the engine's records from whatever carried them: journald, Docker, a terminal, a paste."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TextIO

_PIECE = 64 * 1024  # a longer line is read in pieces, to bound memory
_SHORT_RECORD = 300  # a shorter one is not several that lost their line ends
_SAMPLE_LINES = 300
_CUT_LINES_KEPT = 3
_PAGER_SLACK = 8  # a line that a pager cut may be this much shorter than the widest
_MIN_WIDTH = 40
_MAX_WIDTH = 400
_MAX_WORD_WRAP = 80  # a wider log's longest line may well be whole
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
_STARTS_WITH_A_VALUE = re.compile(r"[\w.]+=|[\"|]")
_LEVELS_ALONE = ("[ERROR]", "[INFO]", "[DEBUG]")  # LM Studio puts the message on the next line
_JSON_START = re.compile(r'(?<=\})\s*(?=\{"log":)')


@dataclass(slots=True)
class LogRecord:
    line: int
    text: str
    joins: list[int] = field(default_factory=list)  # where in `text` each further line starts

    def line_at(self, position: int) -> int:
        return self.line + sum(join <= position for join in self.joins)


class Records:
    """A log's records, to iterate over. Afterwards, `cut` holds the first lines that a pager truncated."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.cut: list[int] = []
        self.cut_count = 0
        self._widest = 0

    def __iter__(self) -> Iterator[LogRecord]:
        lines = self._lines()
        sample = list(itertools.islice(lines, _SAMPLE_LINES))
        width, paged = _shape([text for _, text in sample])
        self._widest = max((len(text) for _, text in sample), default=0)
        record = None
        previous = ""
        for number, text in itertools.chain(sample, lines):
            if paged and len(text) >= width - _PAGER_SLACK and text.endswith((">", "…")):
                self.cut_count += 1
                self.cut = [*self.cut, number][:_CUT_LINES_KEPT]
                text = text.rpartition(" ")[0]  # the last word may be half a number
            mid_word = not paged and len(previous) == width and not _ends_a_value(previous)
            if record and _continues(record, number, text):
                record.joins.append(len(record.text))
                record.text += text if mid_word else f"\n{text}"
            else:
                if record and len(record.text) < _SHORT_RECORD:
                    yield record
                elif record:
                    yield from _separated(record)
                record = LogRecord(number, text)
            previous = text
        if record:
            yield from _separated(record)

    def unwrapped(self, record: LogRecord) -> Iterator[tuple[int, str]]:
        """The lines that a record was written as, each with its position, mending those wrapped between words."""
        start = position = 0
        pieces = record.text.split("\n")
        for piece, following in itertools.pairwise([*pieces, ""]):
            position += len(piece) + 1
            next_word = following.partition(" ")[0]
            was_full = len(piece) <= self._widest <= len(piece) + len(next_word)
            is_open = record.text.count('"', start, position) % 2 or _STARTS_WITH_A_VALUE.match(following)
            is_wrapped = was_full and (is_open or self._widest <= _MAX_WORD_WRAP)
            if not (following and (is_wrapped or piece.endswith(_LEVELS_ALONE))):
                yield start, record.text[start : position - 1].replace("\n", " ")
                start = position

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


def _continues(record: LogRecord, number: int, text: str) -> bool:
    is_next_line = number == record.line + len(record.joins) + 1
    return is_next_line and len(record.text) < _MAX_JOINED and _may_continue(text)


def _may_continue(line: str) -> bool:
    return bool(line) and not (_SURE_START.match(line) or _LIKELY_START.match(line))


def _unwrap_json(text: str) -> str:
    """The message in a line of Docker's log file, or of `journalctl -o json`."""
    try:
        entry = json.loads(text)
        return str(entry["log"] if "log" in entry else entry["MESSAGE"]).rstrip()
    except (ValueError, KeyError, RecursionError):
        return text


def _shape(lines: list[str]) -> tuple[int, bool]:
    """The width at which lines were wrapped or cut (-1 if none), and whether they were cut."""
    width = max(map(len, lines), default=0)
    ends = Counter(line[-1] for line in lines if len(line) >= max(_MIN_WIDTH, width - _PAGER_SLACK))
    if ends[">"] + ends["…"] > ends.total() / 2 and any(_SURE_START.match(line) for line in lines):
        return width, True
    if ends[">"] + ends["…"] >= max(2, ends.total() - 1):
        return width, True
    if _MIN_WIDTH <= width <= _MAX_WIDTH and _is_wrapped_at(lines, width):
        return width, False
    return -1, False


def _is_wrapped_at(lines: list[str], width: int) -> bool:
    """Whether the longest line was wrapped: unlike lines are as long, or that is a terminal's width."""
    continued = {
        _DIGITS.sub("", line)
        for line, after in itertools.pairwise(lines)
        if len(line) == width and _may_continue(after)
    }
    return len(continued) > 1 or (len(continued) == 1 and width in _TERMINAL_WIDTHS)


def _ends_a_value(line: str) -> bool:
    return line.endswith('"') and not line.endswith('="') and line.count('"') % 2 == 0


def _separated(record: LogRecord) -> Iterator[LogRecord]:
    """The records in a long one, as a paste may have lost its line ends."""
    has_several_starts = record.text.count("time=") > 1 or record.text.count(": ") > 2 or "[GIN]" in record.text
    if not record.joins and not has_several_starts:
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
