"""A worker's life: register, listen, load, serve, and clean up."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

import filelock

from ..core.findings import Finding, LLMError, finding
from ..core.process import python_command, spawn
from ..core.units import MIB
from ..logs.judge import explain
from ..protocol.framing import READY_MARK
from ..protocol.record import Record, WorkerFiles
from .serving import listener
from .serving.dispatcher import Dispatcher

MAX_LOG = MIB
# The engine's RPC sockets have no timeouts, and a healthy step takes a fraction of a second.
RPC_STEP_SECONDS = 30.0
RPC_LOAD_SECONDS = 120.0
_LAUNCHER_SECONDS = 60.0


class Worker:
    def __init__(self, files: WorkerFiles, record: Record) -> None:
        self._files, self._record = files, record
        self._dispatcher = Dispatcher(files, record)
        self._exiting = threading.Lock()
        self._progress_at: float | None = None
        self._reported = 0.0

    def run(self) -> NoReturn:
        record, dispatcher = self._record, self._dispatcher
        server, record.address = listener.listen(self._files)
        record.pid = os.getpid()
        self._files.write(record)
        threading.Thread(
            target=listener.accept, args=(server, record.secret, dispatcher.receive, dispatcher.leave), daemon=True
        ).start()
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            self._serve()
        except LLMError as problem:
            self._exit(problem.finding)
        except Exception:
            traceback.print_exc()
            dispatcher.first_holder.wait(_LAUNCHER_SECONDS)  # somebody must hear why
            self._exit(
                explain(self._files.log_tail(), "worker-crashed" if dispatcher.service else "load-failed").finding
            )
        self._exit(None)

    def _serve(self) -> None:
        from .serving.service import Service

        if not self._dispatcher.first_holder.wait(_LAUNCHER_SECONDS):
            return
        # Memory is free only once its last user has exited.
        while any(WorkerFiles(self._files.folder, other).alive() for other in self._record.replaces):
            self._dispatcher.broadcast({"event": "progress", "stage": "Waiting for running answers to finish"})
            time.sleep(0.05)
        self._progress_at = time.monotonic()
        service = Service(self._record, self._report)
        self._progress_at = None
        with contextlib.suppress(OSError):
            os.write(2, READY_MARK.encode())
        self._dispatcher.open(service)
        service.loop.run()
        service.close()

    def _report(self, fraction: float) -> None:
        self._progress_at = now = time.monotonic()
        if now - self._reported > 0.1:
            self._reported = now
            self._dispatcher.broadcast(
                {"event": "progress", "stage": f"Loading {self._record.name}", "fraction": fraction}
            )

    def _watch(self) -> None:
        dispatcher = self._dispatcher
        endpoints = [device["endpoint"] for device in self._record.layout.devices if device.get("endpoint")]
        watched, silent = None, 0.0
        while not dispatcher.drained.wait(0.5):
            dispatcher.retire_if_expired()
            with contextlib.suppress(OSError):
                if os.fstat(2).st_size > MAX_LOG:
                    os.ftruncate(2, 0)
            # Counted in ticks, so that time spent suspended is not held against the server.
            since, limit = (
                (dispatcher.service.loop.busy_since, RPC_STEP_SECONDS)
                if dispatcher.service
                else (self._progress_at, RPC_LOAD_SECONDS)
            )
            watched, silent = since, silent + 0.5 if since and since == watched else 0
            if endpoints and silent > limit:
                summary = f"An RPC server has been silent for {limit:.0f} s, so the model was unloaded."
                self._exit(
                    finding(
                        "worker-unresponsive",
                        summary,
                        ", ".join(endpoints),
                        "Restart the server and load again.",
                    )
                )
        if dispatcher.service:
            dispatcher.service.loop.stop()
            time.sleep(10)  # the main thread exits first, unless freeing the model hangs
        self._exit(None)

    def _exit(self, failure: Finding | None) -> NoReturn:
        self._exiting.acquire()
        try:
            if failure:  # gone from the registry before anyone reacts by loading again
                self._files.remove()
            self._dispatcher.say_goodbye(failure)
            self._files.remove()
        finally:
            os._exit(1 if failure else 0)


def main() -> None:
    folder, worker_id, *detached = sys.argv[1:]
    if sys.platform == "win32" and not detached:
        # ipykernel kills all its descendants at shutdown; a child whose parent has exited is not one.
        spawn(
            python_command(__name__, folder, worker_id, "detached"),
            stdin=subprocess.DEVNULL,
            stdout=1,
            stderr=2,
        )
        return
    files = WorkerFiles(Path(folder), worker_id)
    with filelock.FileLock(files.path("lock"), timeout=30):
        if record := files.read():
            Worker(files, record).run()
        files.remove()
