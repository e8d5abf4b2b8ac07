"""A GGUF that is still on the hub, known by its headers, which are read with range requests."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core import activity
from ...core.findings import LLMError, error, writing
from ...core.storage import FileStamp, cache_dir
from ...core.units import KIB, MIB
from ..check import STAND_IN_PREFIX, ModelInfo, check_headers
from ..header import Header, scan
from .download import file_metadata, read_range, url_of
from .reference import name_and_revision

_FIRST_REQUEST = 256 * KIB
_LARGEST_REQUEST = 8 * MIB
_TRIAL_HOLE = 32 * MIB
_FSCTL_SET_SPARSE = 0x900C4
_ABANDONED_SECONDS = 3600  # far longer than any plan takes


@dataclass(frozen=True)
class _Part:
    header: Header
    etag: str
    start: bytes = field(repr=False)  # up to its first tensor

    def stamp(self) -> FileStamp:
        return FileStamp(str(self.header.path), self.header.file_size, self.etag)


@dataclass(frozen=True)
class RemoteModel:
    info: ModelInfo  # its parts are addresses on the hub
    parts: list[_Part]
    projector: _Part | None = None

    @property
    def size(self) -> int:
        """Of the whole download."""
        return sum(part.header.file_size for part in (*self.parts, self.projector) if part)

    def stamps(self) -> list[FileStamp]:
        return [part.stamp() for part in self.parts]

    @contextlib.contextmanager
    def stand_in(self) -> Iterator[ModelInfo]:
        """Files for the engine's dry run, which reads no weights but wants the full length: each header over a hole.

        They last only as long as this block, in a folder that is never listed and that `check` refuses.
        """
        root = cache_dir() / "planning"
        with writing(root):
            root.mkdir(parents=True, exist_ok=True)
            _sweep(root)
            folder = Path(tempfile.mkdtemp(prefix=STAND_IN_PREFIX, dir=root))
        try:
            with writing(folder):
                paths = tuple(_write_sparse(folder, part) for part in self.parts)
                projector = _write_sparse(folder, self.projector) if self.projector else None
            yield replace(self.info, parts=paths, projector=projector)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def read_headers(repo: str, files: list[str], projector: str | None) -> RemoteModel:
    parts = [_read_part(repo, files[0])]
    if parts[0].header.metadata.get("split.count") not in (None, 0, 1):  # else merged, whatever its name says
        parts += [_read_part(repo, name) for name in files[1:]]
    model = RemoteModel(check_headers([part.header for part in parts]), parts)
    if not projector:
        return model
    try:
        return replace(model, projector=_read_part(repo, projector))
    except LLMError as problem:
        if problem.finding.id.startswith("hub-"):
            raise
        return model  # as a load would go on without a broken one


def _read_part(repo: str, name: str) -> _Part:
    url = url_of(repo, name)
    stage = f"Reading the header of {name}"
    remote = file_metadata(url, stage)
    if remote.size is None:
        raise error("hub-unreachable", f"The hub does not say how large {name} is.", url, "Fetch it with `%llm_pull`.")
    file = _RemoteFile(repo, url, remote.size, stage)
    header = scan(file, Path("hf.co/{}/resolve/{}".format(*name_and_revision(repo)), name), remote.size)
    file.seek(0)
    return _Part(header, remote.etag or "", file.read(header.data_start))


class _RemoteFile:
    """Keeps all from the start of the file to the furthest read. Requests grow, so a long header takes few."""

    def __init__(self, repo: str, url: str, size: int, stage: str) -> None:
        self._repo = repo
        self._url = url
        self._size = size
        self._stage = stage
        self._data = bytearray()
        self._position = 0

    def seek(self, position: int) -> int:
        self._position = position
        return position

    def read(self, size: int) -> bytes:
        start = self._position
        self._position = min(self._position + size, self._size)
        while len(self._data) < self._position:
            self._extend()
        return bytes(self._data[start : self._position])

    def _extend(self) -> None:
        have = len(self._data)
        step = min(max(have, _FIRST_REQUEST), _LARGEST_REQUEST)
        with contextlib.closing(read_range(self._repo, self._url, have, min(have + step, self._size))) as chunks:
            for chunk in chunks:
                self._data += chunk
                activity.report(self._stage)


def _write_sparse(folder: Path, part: _Part) -> Path:
    path = folder / part.header.path.name
    size = part.header.file_size
    path.write_bytes(part.start)
    if size > len(part.start) + _TRIAL_HOLE and not _takes_holes(path):
        summary = f"Planning without downloading needs sparse files, which {folder.parent} does not have."
        raise error("cannot-write", summary, fix="Move `JUPYTER_LLM_CACHE_DIR`, or fetch the model with `%llm_pull`.")
    with path.open("r+b") as file:
        if size > len(part.start):  # not `truncate`, which writes zeros on Windows
            file.seek(size - 1)
            file.write(b"\0")
    return path


def _takes_holes(path: Path) -> bool:
    """Otherwise a stand-in would fill as much disk as the model."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        with path.open("r+b") as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            returned = ctypes.byref(ctypes.c_ulong())
            return bool(
                ctypes.windll.kernel32.DeviceIoControl(handle, _FSCTL_SET_SPARSE, None, 0, None, 0, returned, None)
            )
    size = path.stat().st_size
    os.truncate(path, size + _TRIAL_HOLE)
    return path.stat().st_blocks * 512 < size + _TRIAL_HOLE // 2


def _sweep(root: Path) -> None:
    """Remove what killed processes left."""
    for folder in root.glob(f"{STAND_IN_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
