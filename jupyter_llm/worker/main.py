"""A worker's life: register, listen, load, serve, and clean up."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
import traceback
import types
from pathlib import Path
from typing import NoReturn

from ..core.findings import Finding, LLMError, finding
from ..core.process import python_command, spawn
from ..logs.diagnose.judge import explain
from ..protocol.events import Loading
from ..protocol.record import READY_MARK, Record, WorkerFiles
from .serving.dispatcher import Dispatcher
from .serving.listener import Listener
from .serving.registration import Registration

# The engine's RPC sockets have no timeouts, and a healthy step takes a fraction of a second.
RPC_STEP_SECONDS = 30.0
RPC_LOAD_SECONDS = 120.0
_LAUNCHER_SECONDS = 60.0
_TICK_SECONDS = 0.5
_CLOSE_SECONDS = 10.0
_REPORT_SECONDS = 0.1


class WorkerProcess:
    def __init__(self, files: WorkerFiles, record: Record) -> None:
        self._files = files
        self._record = record
        self._registration = Registration(files, record)
        self._dispatcher = Dispatcher(record, self._registration.publish)
        self._listener = Listener(record.secret, self._dispatcher.receive, self._dispatcher.leave)
        self._exiting = threading.Lock()
        self._progress_at: float | None = None
        self._reported_at = 0.0

    def run(self) -> NoReturn:
        self._registration.maintain(self._listener.accept_on)
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            self._serve()
        except LLMError as problem:
            self._exit(problem.finding)
        except Exception:
            traceback.print_exc()
            self._dispatcher.first_holder.wait(_LAUNCHER_SECONDS)  # somebody must hear why
            otherwise = "worker-crashed" if self._dispatcher.service else "load-failed"
            self._exit(explain(self._files.log_tail(), otherwise).finding)
        self._exit(None)

    def _serve(self) -> None:
        # Only the engine's bindings are used, and its package would spend a tenth of a second on its `Llama` class.
        sys.modules["llama_cpp.llama"] = types.ModuleType("llama_cpp.llama")
        from .serving.service import Service

        if not self._dispatcher.first_holder.wait(_LAUNCHER_SECONDS):
            return
        # Memory is free only once its last user has exited.
        while any(WorkerFiles(self._files.folder, other).alive() for other in self._record.replaces):
            self._dispatcher.broadcast(Loading("Waiting for running answers to finish"))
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
        if now - self._reported_at > _REPORT_SECONDS:
            self._reported_at = now
            self._dispatcher.broadcast(Loading(f"Loading {self._record.name}", fraction))

    def _watch(self) -> None:
        dispatcher = self._dispatcher
        watched = None
        silent_seconds = 0.0
        while not dispatcher.drained.wait(_TICK_SECONDS):
            dispatcher.retire_if_expired()
            self._stay_registered()
            since = self._progress_at
            limit = RPC_LOAD_SECONDS
            if dispatcher.service:
                since = dispatcher.service.loop.busy_since
                limit = RPC_STEP_SECONDS
            # Counted in ticks, so that time spent suspended is not held against the server.
            if since and since == watched:
                silent_seconds += _TICK_SECONDS
            else:
                silent_seconds = 0
            watched = since
            if self._record.layout.endpoints and silent_seconds > limit:
                self._exit(self._silent_server(limit))
        if dispatcher.service:
            dispatcher.service.loop.stop()
            time.sleep(_CLOSE_SECONDS)  # the main thread exits first, unless freeing the model hangs
        self._exit(None)

    def _stay_registered(self) -> None:
        try:
            self._registration.maintain(self._listener.accept_on)
        except (OSError, LLMError):
            if not self._files.path("json").exists():  # memory that nobody can see or free must not be kept
                self._dispatcher.drain("its runtime folder was removed")

    def _silent_server(self, seconds: float) -> Finding:
        summary = f"An RPC server has been silent for {seconds:.0f} s, so the model was unloaded."
        endpoints = ", ".join(sorted(self._record.layout.endpoints))
        return finding("worker-unresponsive", summary, endpoints, "Restart the server and load again.")

    def _exit(self, failure: Finding | None) -> NoReturn:
        self._exiting.acquire()
        try:
            if failure:  # gone from the registry before anyone reacts by loading again
                self._registration.end()
            self._dispatcher.say_goodbye(failure)
            self._registration.end()
        finally:
            os._exit(1 if failure else 0)


def main() -> None:
    folder, worker_id, *detached = sys.argv[1:]
    if sys.platform == "win32" and not detached:
        # ipykernel kills all its descendants at shutdown; a child whose parent has exited is not one.
        spawn(python_command(__name__, folder, worker_id, "detached"), stdin=subprocess.DEVNULL, stdout=1, stderr=2)
        return
    files = WorkerFiles(Path(folder), worker_id)
    record = files.read()
    if record:
        WorkerProcess(files, record).run()
    files.remove()
