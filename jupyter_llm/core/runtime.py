"""The runtime folder, and the files by which a worker is found."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import stat
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock

from . import protocol
from .findings import error
from .storage import digest, write_atomically

_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_LOG_TAIL = 32 * 1024
SOCKET_FOLDER_PREFIX = "jllm-"


def scope() -> str:
    """Workers are shared within one host and batch job, as a job's processes and cards end with it."""
    # A Mac changes its host name with the network.
    host = "" if sys.platform == "darwin" else socket.gethostname()
    return digest([host, [os.environ.get(name) for name in _JOB_VARIABLES]], 8)


def short_temp_dir() -> str:
    # TMPDIR may differ between a kernel and a terminal, or be on NFS.
    return "/tmp" if os.name == "posix" and os.access("/tmp", os.W_OK) else tempfile.gettempdir()


def runtime_dir() -> Path:
    """The folder, created if need be, and checked to be this user's alone."""
    chosen = os.environ.get("JUPYTER_LLM_RUNTIME_DIR")
    user = 0  # on Windows, each user has a temporary folder of their own
    if sys.platform != "win32":
        user = os.getuid()
    default = Path(short_temp_dir(), f"jupyter-llm-{user}-{scope()}")
    folder = Path(chosen).expanduser().resolve() if chosen else default
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        problem = _privacy_problem(folder)
    except OSError as failure:
        problem = f"cannot be used ({failure.strerror})"
    if problem:
        raise error("runtime-dir-unsafe", f"The runtime folder {folder} {problem}.")
    return folder


def _privacy_problem(folder: Path) -> str:
    if sys.platform == "win32":
        return ""  # the temporary folder is private by its access list
    status = folder.lstat()
    if stat.S_ISLNK(status.st_mode):
        return "is a symbolic link"
    if status.st_uid != os.getuid():
        return f"belongs to another user (uid {status.st_uid})"
    if status.st_mode & stat.S_IWOTH:
        return "is writable by other users"
    if stat.S_IMODE(status.st_mode) != 0o700:
        folder.chmod(0o700)
    return ""


@dataclass
class Layout:
    """What the engine is told."""

    ctx: int
    parallel: int
    kv_type: str = "f16"
    cpu_moe: bool = False
    # The fields of each `manager.planner.Target`, with its `layers` and the name of its `buffer` in the log.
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
        envelope = {"protocol": protocol.VERSION, "name": record.name, "pid": record.pid}
        write_atomically(self.path("json"), json.dumps({**envelope, "record": asdict(record)}))

    def envelope(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path("json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def read(self) -> Record | None:
        """None if it is gone, or of another protocol version."""
        envelope = self.envelope()
        if envelope.get("protocol") != protocol.VERSION:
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
