"""The files by which a worker is found."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock

from ..core.storage import write_atomically
from . import framing

_LOG_TAIL = 32 * 1024
SOCKET_FOLDER_PREFIX = "jllm-"


@dataclass
class Layout:
    """What the engine is told."""

    ctx: int
    parallel: int
    kv_type: str = "f16"
    cpu_moe: bool = False
    # The fields of each `manager.placement.fit.Target`, with its `layers` and the name of its `buffer` in the log.
    devices: list[dict[str, Any]] = field(default_factory=list)
    embeds: bool = False


@dataclass
class Record:
    """A worker's registration: written by its launcher, then kept up by the worker."""

    name: str
    path: str
    files: list[list[Any]]  # path, size and modification time of each part
    engine: str
    layout: Layout
    total_layers: int
    named: dict[str, Any]  # the options that callers chose
    visibility: dict[str, str]  # the launcher's variables that hide cards
    threads: int
    planned: dict[str, int]  # bytes by device id, reserved until the worker is ready
    secret: str
    findings: list[dict[str, str]] = field(default_factory=list)
    replaces: list[str] = field(default_factory=list)  # workers that must exit before this one loads
    reload_reason: str = ""
    pid: int = 0
    address: str | int = ""  # a socket's path, or a loopback port
    state: str = "loading"  # then "ready", then "draining"


@dataclass(frozen=True)
class WorkerFiles:
    folder: Path
    id: str

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.id}.{suffix}"

    def write(self, record: Record) -> None:
        # Every protocol version keeps these three at the top, so that any release can stop any worker.
        envelope = {"protocol": framing.VERSION, "name": record.name, "pid": record.pid}
        write_atomically(self.path("json"), json.dumps({**envelope, "record": asdict(record)}))

    def envelope(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path("json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def read(self) -> Record | None:
        """None if it is gone, or of another protocol version."""
        envelope = self.envelope()
        if envelope.get("protocol") != framing.VERSION:
            return None
        return Record(**{**envelope["record"], "layout": Layout(**envelope["record"]["layout"])})

    def alive(self) -> bool:
        """A worker holds its lock for life; unlike a pid, that cannot be stale."""
        if not self.path("json").exists():
            return False
        try:
            # The short wait outlasts another process that is asking the same question.
            with filelock.FileLock(self.path("lock")).acquire(timeout=0.01, poll_interval=0.002):
                return False
        except filelock.Timeout:
            return True

    def log_tail(self) -> str:
        try:
            with self.path("log").open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
                return log.read().decode(errors="replace")
        except OSError:
            return ""

    def remove(self) -> None:
        record = self.read()
        if record and (elsewhere := Path(str(record.address))).parent.name.startswith(SOCKET_FOLDER_PREFIX):
            with contextlib.suppress(OSError):
                elsewhere.unlink(missing_ok=True)
                if elsewhere.parent != self.folder:
                    elsewhere.parent.rmdir()
        for path in self.folder.glob(f"{self.id}.*"):
            with contextlib.suppress(OSError):
                path.unlink()
