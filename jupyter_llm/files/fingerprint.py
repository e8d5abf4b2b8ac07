"""Identifies a model by all of its content, so that what was stored for it follows the file to any path or machine."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from ..core import activity
from ..core.storage import FileStamp, digest, read_memo, write_memo
from ..core.units import MIB
from ..views.progress import progress_bar
from . import names

_NAMED_BY_DIGEST = re.compile(r"(?:sha256-)?([0-9a-f]{64})")


def fingerprint(path: Path, adapter: str | Path | None = None) -> str:
    """A digest of the content of all the model's parts, and of its adapter. A file is read only once."""
    return digest([_sha256(file.resolve()) for file in files_of(path, adapter)], 32)


def local_fingerprint(path: Path, adapter: str | Path | None = None) -> str:
    """A digest that reads no content, and so holds only for these very files."""
    return digest(list(map(_version, files_of(path, adapter))), 32)


def files_of(path: Path, adapter: str | Path | None) -> list[Path]:
    parts = names.parts_of(path)
    return [*parts, Path(adapter)] if adapter else parts


def _version(path: Path) -> list[int | str]:
    """The file's stamp and inode, as a copy over it may keep its size and its time."""
    status = path.stat()
    return [*FileStamp.of(path), status.st_ctime_ns, status.st_ino]


def _sha256(path: Path) -> str:
    memo = f"sha256-1-{digest(str(path))}"
    version = _version(path)
    known = read_memo(memo)
    if isinstance(known, dict) and known.get("version") == version:
        return str(known.get("hash"))
    found = (not known and _digest_in_name(path)) or _hash(path)
    write_memo(memo, {"version": version, "hash": found})
    return found


def _digest_in_name(path: Path) -> str | None:
    """The digest that names a blob of the hub or Ollama, unless it was edited after it came into its folder."""
    named = _NAMED_BY_DIGEST.fullmatch(path.name)
    if named and path.parent.name == "blobs" and path.stat().st_mtime_ns <= path.parent.stat().st_mtime_ns:
        return named[1]
    return None


def _hash(path: Path) -> str:
    content = hashlib.sha256()
    size = path.stat().st_size
    with path.open("rb") as file, progress_bar():
        while chunk := file.read(8 * MIB):
            content.update(chunk)
            activity.report(f"Identifying {path.name}, once", file.tell() / size)
    return content.hexdigest()
