"""What follows the last sign that a model worked, and which of those lines are not routine."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from ..parse.facts import Fact, shortened
from ..parse.records import LogRecord, Records
from ..parse.routine import is_routine

SIGNS_OF_LIFE = ("started", "served", "context-built", "buffer", "offloaded")
_UNREAD_RECORDS = 200  # most are followed by a sign of life, and so need never be read
_LINES_SHOWN = 6


class Ending:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._sign: Fact | None = None
        self._unread: list[LogRecord] = []
        self._strange: deque[str] = deque(maxlen=_LINES_SHOWN)

    def watch(self) -> Iterator[LogRecord]:
        """The log's records, each of which is remembered until a sign of life follows it."""
        for record in self._records:
            if len(self._unread) >= _UNREAD_RECORDS:
                self._read()
            self._unread.append(record)
            yield record

    def restart_at(self, sign: Fact) -> None:
        self._sign = sign
        self._unread = [sign.record]
        self._strange.clear()

    @property
    def first_line(self) -> int:
        return self._sign.last_line if self._sign else 0

    def strange_lines(self) -> list[str]:
        self._read()
        return list(self._strange)

    def _read(self) -> None:
        unread, self._unread = self._unread, []
        if not self._sign:
            return
        for record in unread:
            after = self._sign.end if record is self._sign.record else 0
            for start, line in self._records.unwrapped(record):
                if start >= after and not is_routine(line):
                    self._strange.append(f"line {record.line_at(start)}: {shortened(line)}")
