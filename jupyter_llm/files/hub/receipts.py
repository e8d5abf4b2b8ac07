"""Which files in the hub's cache we fetched. The others are some other program's, and may be the only copy."""

from __future__ import annotations

import os
from pathlib import Path

from ...core.storage import digest, read_memo, write_memo


def note_fetched(path: Path) -> None:
    write_memo(_memo(path), _stamp(path))


def was_fetched(path: Path) -> bool:
    """Not if it has been deleted since, and another program has fetched it again."""
    try:
        return bool(read_memo(_memo(path)) == _stamp(path))
    except OSError:
        return False


def _memo(path: Path) -> str:
    return f"fetched-1-{digest([os.path.realpath(path.parent), path.name])}"


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]
