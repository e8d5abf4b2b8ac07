"""The worker's lock, socket, record and log. Cleaners of temporary folders remove them, so it puts them back."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import filelock

from ...core.runtime import make_private, short_temp_dir
from ...core.units import MIB
from ...protocol import framing
from ...protocol.events import WorkerState
from ...protocol.record import SOCKET_FOLDER_PREFIX, Record, WorkerFiles

MAX_LOG = MIB
_MAX_SOCKET_PATH = 100
_LOCK_SECONDS = 30
_BACKLOG = 128


class Registration:
    def __init__(self, files: WorkerFiles, record: Record) -> None:
        self._files = files
        self._record = record
        self._guard = threading.Lock()
        self._lock: filelock.BaseFileLock | None = None
        self._lock_inode: int | None = None
        self._server: socket.socket | None = None
        self._record_is_stale = True
        self._ended = False
        record.pid = os.getpid()

    def maintain(self, accept_on: Callable[[socket.socket], None]) -> None:
        """Make whatever is missing; at first, that is everything. The record comes last, as it invites callers."""
        with self._guard:
            if self._ended:
                return
            if not self._lock or _inode(self._files.path("lock")) != self._lock_inode:
                make_private(self._files.folder)
                self._take_lock()
            address = self._record.address
            if not self._server or (isinstance(address, str) and not os.path.exists(address)):
                accept_on(self._listen())
            self._keep_log()
            if self._record_is_stale or not self._files.path("json").exists():
                self._write_record()

    def publish(self, state: WorkerState) -> None:
        with self._guard:
            self._record.state = state
            self._record_is_stale = True
            if not self._ended:
                with contextlib.suppress(OSError):  # a full disk must not stop the answers; `maintain` tries again
                    self._write_record()

    def end(self) -> None:
        with self._guard:
            self._ended = True
            self._files.remove()

    def _write_record(self) -> None:
        self._files.write(self._record)
        self._record_is_stale = False

    def _take_lock(self) -> None:
        if self._lock:
            self._lock.release()
        self._lock = filelock.FileLock(self._files.path("lock"), thread_local=False)
        self._lock.acquire(timeout=_LOCK_SECONDS)
        self._lock_inode = _inode(self._files.path("lock"))

    def _listen(self) -> socket.socket:
        server, address = _new_server(self._files)
        if self._server:
            framing.close(self._server)
        self._server = server
        self._record.address = address
        self._record_is_stale = True
        return server

    def _keep_log(self) -> None:
        if not self._files.path("log").exists():
            log = self._files.open_log()
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.close(log)
        with contextlib.suppress(OSError):
            if os.fstat(2).st_size > MAX_LOG:
                os.ftruncate(2, 0)


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _new_server(files: WorkerFiles) -> tuple[socket.socket, str | int]:
    if sys.platform == "win32" or not hasattr(socket, "AF_UNIX"):  # the handshake is what keeps other users out
        server = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
        return server, server.getsockname()[1]
    path = files.path("sock")
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
        path = Path(tempfile.mkdtemp(prefix=SOCKET_FOLDER_PREFIX, dir=short_temp_dir()), "sock")
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path))
    path.chmod(0o600)
    server.listen(_BACKLOG)
    return server, str(path)
