"""The cache folder, atomic writes, locks between processes, and reading users' text files."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import filelock
import platformdirs

from .findings import error, invalid, writing
from .paths import expand_home
from .units import format_size

T = TypeVar("T")
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_OPEN_FILES_ARE_LOCKED = os.name == "nt"
_SHARING_SECONDS = 2.0


class FileStamp(NamedTuple):
    """Tells whether a file has changed here. Equal for one file, by whatever link it was reached."""

    path: str
    size: int
    modified: int | str  # in nanoseconds, or the hub's tag for a file that is only there

    @classmethod
    def of(cls, path: Path) -> FileStamp:
        status = path.stat()
        return cls(str(path.resolve()), status.st_size, status.st_mtime_ns)


def stamps_of(paths: Iterable[Path | None]) -> list[FileStamp]:
    """Of those that exist."""
    return [FileStamp.of(path) for path in paths if path and path.exists()]


def cache_dir() -> Path:
    chosen = os.environ.get("JUPYTER_LLM_CACHE_DIR")
    return expand_home(chosen).absolute() if chosen else platformdirs.user_cache_path("jupyter-llm", False)


def digest(value: Any, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]


def open_privately(name: str, flags: int) -> int:
    """An `opener` by which only the owner may read a new file."""
    return os.open(name, flags, 0o600)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old content or the new, never a part. Only the owner may read it."""
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb", opener=open_privately) as out:
            yield out
        despite_sharing(lambda: os.replace(draft, path))
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as out:
        out.write(text.encode(errors="backslashreplace"))


def despite_sharing(action: Callable[[], T]) -> T:
    """Windows refuses to replace or delete a file that another process has open, or to open one meanwhile."""
    deadline = time.monotonic() + _SHARING_SECONDS
    while True:
        try:
            return action()
        except PermissionError:
            if not _OPEN_FILES_ARE_LOCKED or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def read_memo(name: str) -> Any:
    """A value saved only to spare work, so any trouble with it counts as its absence."""
    try:
        return json.loads((cache_dir() / "memo" / f"{name}.json").read_bytes())
    except (OSError, ValueError):
        return None


def write_memo(name: str, value: Any) -> None:
    with contextlib.suppress(OSError):
        (folder := cache_dir() / "memo").mkdir(parents=True, exist_ok=True)
        write_atomically(folder / f"{name}.json", json.dumps(value))


@contextlib.contextmanager
def locked(
    path: Path, timeout: float = math.inf, waiting: Callable[[str], None] | None = None, *, passing: bool = False
) -> Iterator[None]:
    """Hold a lock file. `waiting` is told who has it, and may raise to give up.

    A `passing` one is for a moment in the user's own folders: its existence is the lock, so none is left behind.
    """
    lock = filelock.SoftFileLock(path) if passing else filelock.FileLock(path)
    note = path.with_suffix(".holder")
    deadline = time.monotonic() + timeout
    while True:
        with writing(path), contextlib.suppress(filelock.Timeout):
            lock.acquire(timeout=0.25, poll_interval=0.01)
            break
        holder = "another process"
        with contextlib.suppress(OSError):
            holder = note.read_text() or holder
        if time.monotonic() > deadline:
            raise error("lock-timeout", f"Waited {timeout:.0f} s for {path}, which {holder} holds.")
        if waiting:
            waiting(holder)
    try:
        with contextlib.suppress(OSError):
            note.write_text(f"process {os.getpid()}")
        yield
    finally:
        with contextlib.suppress(OSError):
            note.unlink()
        lock.release()


def is_locked(path: Path) -> bool:
    if not path.exists():  # asking would create it
        return False
    try:
        # The short wait outlasts another process that is asking the same question.
        with filelock.FileLock(path).acquire(timeout=0.01, poll_interval=0.002):
            return False
    except filelock.Timeout:
        return True


def encoding_of(data: bytes, among: Sequence[str] = UNICODE) -> str:
    """The likeliest of these, or else the first. Bytes that do not look like text are left for UTF-8 to refuse."""
    import chardet

    if not data[-1:].isascii():  # a last accented letter would pass for UTF-8 that was cut short
        data += b"\n\n"
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=among, no_match_encoding=among[0], compat_names=False
    )
    return found["encoding"] or "utf-8"


def read_text(path: Path, limit: int) -> str:
    """A text file that a user handed us, whatever its encoding and line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as problem:
        raise invalid(f"Cannot read {path}: {problem.strerror}.", "Check the path.") from None
    if len(data) > limit:
        raise invalid(f"{path} is larger than the limit of {format_size(limit)}.", "Check that it is the right file.")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        raise invalid(f"{path} is neither UTF-8 nor UTF-16 text.", "Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
