"""A journal's lines by key. A process parses the file once, and from then on only what is appended or asked for."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from .journal import LOCK_SECONDS, Bookmark, Format, Journal

Line = dict[str, Any]
_OPEN_FILES = 16


class Lines:
    """A key is `GROUP/NAME`, and of two lines with one key the later counts. A line may also `forget` keys."""

    def __init__(self, path: Path, kind: Format) -> None:
        self.path = path
        self.generation = 0  # counts the times that the file was deleted or replaced
        self._journal = Journal(path, kind)
        self._lock = threading.RLock()
        self._bookmark = Bookmark()
        self._groups: dict[str, dict[str, int | None]] = {}  # offsets; None for a key that was forgotten

    def knows(self, key: str) -> bool:
        """Whether it had a line when the file was last read, even if that is forgotten."""
        group, _, name = key.rpartition("/")
        return name in self._groups.get(group, ())

    def keys_in(self, group: str) -> list[str]:
        with self._reading():
            return [f"{group}/{name}" for name in self._groups.get(group, ())]

    def has_group(self, group: str) -> bool:
        with self._reading():
            return group in self._groups

    def get(self, key: str) -> Line | None:
        found = list(self.read([key]))
        return found[0][1] if found else None

    def read(self, keys: Iterable[str]) -> Iterator[tuple[int, Line]]:
        """The lines of those that have one, each after its place among the `keys`."""
        with self._reading() as file:
            for place, key in enumerate(keys):
                group, _, name = key.rpartition("/")
                offset = self._groups.get(group, {}).get(name)
                if offset is not None:
                    file.seek(offset)
                    line = _parsed(file.readline())
                    if line and line["key"] == key:  # else the file is being rewritten
                        yield place, line

    def catch_up(self) -> None:
        with self._reading():
            pass

    def append(self, lines: Iterable[Line], patience: float = LOCK_SECONDS) -> None:
        self._journal.append(map(encoded, lines), patience)

    def replace(self, lines: Iterable[Line]) -> None:
        self._journal.replace(map(encoded, lines))

    def compact(self, keeps: Callable[[str], bool], added: Iterable[Line] = ()) -> None:
        """Rewrite the file with only the lines that count, and that `keeps` wants."""
        with self._reading() as file:
            offsets = [
                offset
                for group, names in self._groups.items()
                for name, offset in names.items()
                if offset is not None and keeps(f"{group}/{name}")
            ]
            kept = []
            for offset in sorted(offsets):
                file.seek(offset)
                kept.append(file.readline().rstrip() + b"\n")
        self._journal.replace([*kept, *map(encoded, added)])

    @contextlib.contextmanager
    def _reading(self) -> Iterator[BinaryIO]:
        """It needs neither the file's lock nor the right to write."""
        with self._lock, contextlib.ExitStack() as stack:
            file: BinaryIO = io.BytesIO()
            # A file that cannot be read cannot be added to either, and the user is told then.
            with contextlib.suppress(OSError):
                file = stack.enter_context(self.path.open("rb"))
            if self._journal.is_begun(file):
                self._read_new_lines(file)
            else:
                self._bookmark = Bookmark()
                self._start_afresh()
            yield file

    def _start_afresh(self) -> None:
        self._groups = {}
        self.generation += 1

    def _read_new_lines(self, file: BinaryIO) -> None:
        if self._bookmark.rewind_if_replaced(file):
            self._start_afresh()
        for offset, data in self._bookmark.new_lines(file):
            line = _parsed(data)
            if line:
                for key in line.get("forget", ()):
                    self._note(key, None)
                self._note(line["key"], offset)

    def _note(self, key: str, offset: int | None) -> None:
        group, _, name = key.rpartition("/")
        self._groups.setdefault(group, {})[name] = offset


def encoded(line: Line) -> bytes:
    return json.dumps(line).encode() + b"\n"


def _parsed(data: bytes) -> Line | None:
    """None for a line that is torn."""
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
        line: Line = json.loads(data)
        if isinstance(line["key"], str):
            return line
    return None


def lines_of(path: Path, kind: Format) -> Lines:
    return _lines_of(path, kind, os.getpid())


@functools.lru_cache(_OPEN_FILES)
def _lines_of(path: Path, kind: Format, process: int) -> Lines:
    """A forked process gets its own, as its parent may have held the lock."""
    return Lines(path, kind)
