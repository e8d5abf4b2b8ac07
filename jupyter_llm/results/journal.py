"""The file behind a checkpoint: a header, then lines that any number of processes and hosts append."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import filelock

from ..core.findings import error, invalid, writing
from ..core.storage import open_privately, replacing

LOCK_SECONDS = 10.0
_LOCK_POLL_SECONDS = 0.005
_ARTICLES = {"checkpoint": "a", "index": "an"}
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class Format(NamedTuple):
    noun: str
    version: int

    @property
    def name(self) -> str:
        return f"jupyter-llm-{self.noun}"

    @property
    def header(self) -> bytes:
        return json.dumps({"format": self.name, "version": self.version}).encode()


CHECKPOINT = Format("checkpoint", 1)
INDEX = Format("index", 2)


class Bookmark:
    """How far one reader has got in a journal."""

    def __init__(self) -> None:
        self._status: os.stat_result | None = None
        self._last_line = (0, b"")  # the last whole one that was read, after its offset

    def rewind_if_replaced(self, file: BinaryIO) -> bool:
        """If true, what was read before may no longer be in the file."""
        before = self._status
        self._status = os.fstat(file.fileno())
        if before and self._has_only_grown(file, before, self._status):
            return False
        self._last_line = (0, b"")
        return True

    def new_lines(self, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
        """Each after its offset. One without an ending comes again next time, as someone may still be writing it."""
        offset = file.seek(self._last_line[0] + len(self._last_line[1]))
        for line in file:
            yield offset, line
            if not line.endswith(b"\n"):
                return
            self._last_line = (offset, line)
            offset += len(line)

    def _has_only_grown(self, file: BinaryIO, before: os.stat_result, now: os.stat_result) -> bool:
        if not os.path.samestat(before, now):
            return False
        if now.st_size <= before.st_size and now.st_mtime_ns != before.st_mtime_ns:
            return False
        offset, line = self._last_line  # a copy over the file keeps its inode, and a new file may be given the old one
        file.seek(offset)
        return file.read(len(line)) == line


class Journal:
    """Writers take turns, since appending is not atomic on a network disk. `shared` refuses a disk without locks."""

    def __init__(self, path: Path, kind: Format = CHECKPOINT, *, shared: bool = False) -> None:
        self._path = path
        self._format = kind
        self._shared = shared

    def append(self, lines: Iterable[bytes] = (), patience: float = LOCK_SECONDS) -> None:
        """It creates the file if need be."""
        with writing(self._path), open(self._path, "a+b", opener=open_privately) as file, self._turn(file, patience):
            self._mend(file)
            file.writelines(lines)
            file.flush()

    def replace(self, lines: Iterable[bytes]) -> None:
        with writing(self._path), replacing(self._path.resolve()) as file:  # through a link, not over it
            file.write(self._format.header + b"\n")
            file.writelines(lines)

    def is_begun(self, file: BinaryIO) -> bool:
        """Not if it is new, or its writer was killed as it began. A file of any other kind is refused."""
        file.seek(0)
        first = file.readline(1000)
        if self._format.header.startswith(first):
            return False
        self._check(first)
        return True

    def _mend(self, file: BinaryIO) -> None:
        if not self.is_begun(file):
            file.truncate(0)
            file.write(self._format.header + b"\n")
            return
        file.seek(-1, os.SEEK_END)
        if file.read(1) != b"\n":  # a writer was killed, and its torn line must not spoil the next
            file.write(b"\n")

    def _check(self, line: bytes) -> None:
        try:
            header = dict(json.loads(line.decode("utf-8-sig")))
        except (ValueError, TypeError):
            header = {}
        noun, version = self._format
        if header.get("format") != self._format.name:
            raise invalid(
                f"{self._path} is not {_ARTICLES[noun]} {noun} in UTF-8, so it was left alone.",
                "Choose another file name.",
            )
        if header.get("version") != version:
            summary = f"{self._path} is a version {header.get('version')} {noun}; this release reads {version}."
            raise invalid(summary, "Upgrade jupyter-llm.")

    @contextlib.contextmanager
    def _turn(self, file: BinaryIO, patience: float) -> Iterator[None]:
        deadline = time.monotonic() + patience
        with contextlib.ExitStack() as held:
            while not self._try_to_lock(file, held):
                if time.monotonic() >= deadline:
                    summary = f"Another process keeps {self._path} locked."
                    raise error("lock-timeout", summary, fix="End that process, or choose another file.")
                time.sleep(_LOCK_POLL_SECONDS)
            yield

    def _try_to_lock(self, file: BinaryIO, held: contextlib.ExitStack) -> bool:
        try:
            if sys.platform == "win32":  # a lock on the file itself would shut out its readers
                held.enter_context(filelock.FileLock(f"{self._path}.lock", timeout=0))
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Closing would not release it if a child had been forked meanwhile.
                held.callback(fcntl.flock, file, fcntl.LOCK_UN)
        except (BlockingIOError, filelock.Timeout):
            return False
        except OSError as problem:
            self._without_lock(problem)
        return True

    def _without_lock(self, problem: OSError) -> None:
        if problem.errno not in _NO_LOCKS:
            raise problem
        if self._shared:
            summary = f"The disk of {self._path} has no file locks, so several writers could lose each other's rows."
            fix = "Choose another disk, or have this one mounted with locks (`flock` on Lustre)."
            raise error("cannot-write", summary, str(problem), fix)
