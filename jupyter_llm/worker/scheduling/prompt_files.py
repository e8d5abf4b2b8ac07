"""The files of the prompt cache: one sequence's tokens and state in each."""

from __future__ import annotations

import contextlib
import os
import struct
import time
import zlib
from array import array
from dataclasses import dataclass
from pathlib import Path

from ...core.runtime import make_private
from ...core.storage import cache_dir, digest, replacing

_MAGIC = b"jllm-kv1"
_HEADER = struct.Struct("<8s32sQQI")  # the magic, the key, how many tokens, bytes of state, and a checksum
_ABANDONED_SECONDS = 3600


@dataclass(eq=False)
class SavedState:
    path: Path
    tokens: list[int]
    data: memoryview


def folder() -> Path:
    return make_private(cache_dir() / "prompts" / "1")


def path_for(key: str, tokens: list[int]) -> Path:
    return folder() / f"{key}-{digest(tokens)}.state"


def size_on_disk(tokens: int, state_bytes: int) -> int:
    return _HEADER.size + 4 * tokens + state_bytes


def write(state: SavedState, key: str) -> None:
    tokens = array("i", state.tokens).tobytes()
    checksum = zlib.crc32(state.data, zlib.crc32(tokens))
    with replacing(state.path) as file:
        file.write(_HEADER.pack(_MAGIC, key.encode(), len(state.tokens), len(state.data), checksum) + tokens)
        file.write(state.data)


def read(path: Path, key: str, *, tokens_only: bool = False) -> SavedState | None:
    """A file's state. One that is damaged or has another key is deleted, as the engine must never see it."""
    try:
        with path.open("rb") as file:
            magic, written_under, count, size, checksum = _HEADER.unpack(file.read(_HEADER.size))
            is_whole = os.fstat(file.fileno()).st_size == size_on_disk(count, size)
            if is_whole and (magic, written_under) == (_MAGIC, key.encode()):
                tokens = file.read(4 * count)
                data = file.read(0 if tokens_only else size)
                if tokens_only or zlib.crc32(data, zlib.crc32(tokens)) == checksum:
                    return SavedState(path, array("i", tokens).tolist(), memoryview(data))
    except (OSError, struct.error):
        pass
    remove(path)
    return None


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def shrink_to(limit: int) -> None:
    """Delete the least recently used files, of whichever model, until the rest fit in `limit` bytes."""
    found = []
    for path in folder().iterdir():
        with contextlib.suppress(OSError):  # another worker has just removed it
            status = path.stat()
            if path.suffix == ".state":
                found.append((status.st_mtime_ns, status.st_size, path))
            elif time.time() - status.st_mtime > _ABANDONED_SECONDS:  # the draft of a worker that was killed
                path.unlink()
    total = sum(size for _, size, _ in found)
    for _, size, path in sorted(found):
        if total <= limit:
            return
        remove(path)
        total -= size
