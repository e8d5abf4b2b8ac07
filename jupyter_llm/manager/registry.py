"""The workers in the runtime folder: listing them, and starting one."""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import filelock
import psutil

from ..core import gateways
from ..core.findings import error, writing
from ..core.process import describe_exit, python_command, spawn
from ..core.runtime import runtime_dir, scope
from ..core.storage import locked
from ..logs.diagnose.judge import explain
from ..protocol.placement import CPU
from ..protocol.record import Record, WorkerFiles
from .placement.footprint import environment

LOCK_SECONDS = 30.0
_START_SECONDS = 25.0
_TURN_SECONDS = 10.0
REPAIR_SECONDS = 2.0  # for a worker to put back the files that a cleaner removed
_WORKER = "jupyter_llm.worker.main"
# Only a parent learns how a child ended. The newest are kept for the errors that report it.
_exit_statuses: dict[int, int] = {}
_KEPT_STATUSES = 64


@dataclass(frozen=True)
class Worker:
    files: WorkerFiles
    record: Record = field(compare=False)

    def frees(self, device: str) -> int:
        """The bytes that its exit would add to a device's free memory. A mapped file counts as free already."""
        freed = self.record.planned.get(device, 0)
        if device == CPU and not self.record.layout.offloads:
            freed -= sum(size for _, size, _ in self.record.files)
        return max(0, freed)

    def wait_for_exit(self, seconds: float) -> bool:
        return wait_for_exit(self.files, self.record.pid, seconds)

    def exit_status(self) -> int | None:
        deadline = time.monotonic() + 1
        with contextlib.suppress(psutil.Error):
            while psutil.Process(self.record.pid).ppid() == os.getpid() and time.monotonic() < deadline:
                time.sleep(0.01)
        time.sleep(0.01)  # for the reaper to note it
        return _exit_statuses.get(self.record.pid)


def wait_for_exit(files: WorkerFiles, pid: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            process = psutil.Process(pid)
            # A zombie has let go of its memory; one of ours is about to be reaped.
            if process.status() == psutil.STATUS_ZOMBIE and process.ppid() != os.getpid() and not files.alive():
                return True
        except psutil.Error:
            return True
        time.sleep(0.01)
    return False


class Registry:
    def __init__(self) -> None:
        self.folder: Path = runtime_dir()

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return locked(self.folder / "registry.lock", LOCK_SECONDS)

    @contextlib.contextmanager
    def turn(self, at: str) -> Iterator[None]:
        """A lock that only spares needless work. Nothing depends on it, so nobody waits long."""
        lock = filelock.FileLock(self.folder / f"{at}.lock")
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(timeout=_TURN_SECONDS, poll_interval=0.02)
        try:
            yield
        finally:
            lock.release()

    def _registered(self) -> list[WorkerFiles]:
        ids = {path.name.partition(".")[0] for path in self.folder.glob(f"{scope()}-*")}
        return [WorkerFiles(self.folder, worker_id) for worker_id in sorted(ids)]

    def live(self) -> list[WorkerFiles]:
        """The files of living workers, of any protocol version. One that is being launched is not yet among them."""
        gateways.forget_killed(self.folder)
        return [files for files in self._registered() if _is_live(files)]

    def workers(self) -> list[Worker]:
        return [Worker(files, record) for files in self.live() if (record := files.read())]

    def await_repairs(self) -> None:
        """Wait for any worker that is running but not registered. It lists processes, so it is not for polling."""
        running = {}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                words = process.cmdline()
                if _WORKER in words[:-2]:
                    folder, worker_id = words[words.index(_WORKER) + 1 :][:2]
                    if folder == str(self.folder) and worker_id.startswith(scope()):
                        running[worker_id] = process
        deadline = time.monotonic() + REPAIR_SECONDS
        for worker_id, process in running.items():
            files = WorkerFiles(self.folder, worker_id)
            while _is_running(process) and not _is_live(files) and time.monotonic() < deadline:
                time.sleep(0.02)

    def sweep(self) -> None:
        """Remove what killed workers left. The lock must be held, or a starting worker would look dead."""
        for files in self._registered():
            if not files.alive():
                files.remove()

    def tidy(self) -> None:
        if len(self.live()) < len(self._registered()):
            with self.lock():
                self.sweep()

    def launch(self, record: Record) -> Worker:
        """Start a worker and wait until it listens. The lock must be held."""
        files = WorkerFiles(self.folder, f"{scope()}-{int(time.time()):x}{os.urandom(3).hex()}")
        with writing(self.folder):
            files.write(record)
            log = files.open_log()
        try:
            command = python_command(_WORKER, str(self.folder), files.id)
            child = spawn(command, environment(record.layout), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        finally:
            os.close(log)
        threading.Thread(target=_reap, args=(child,), daemon=True).start()
        deadline = time.monotonic() + _START_SECONDS
        while not ((started := files.read()) and started.pid):
            if child.returncode or time.monotonic() > deadline:
                child.kill()
                tail = files.log_tail()
                files.remove()
                if not child.returncode:
                    summary = f"The worker did not start in {_START_SECONDS:.0f} s."
                    raise error("worker-unresponsive", summary, tail, "Load again.")
                raise explain(f"{tail}\n{describe_exit(child.returncode)}", "worker-crashed")
            time.sleep(0.005)
        return Worker(files, started)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_live(files: WorkerFiles) -> bool:
    return bool(files.envelope().get("pid")) and files.alive()


def _reap(child: subprocess.Popen[bytes]) -> None:
    _exit_statuses[child.pid] = child.wait()
    for pid in list(_exit_statuses)[:-_KEPT_STATUSES]:
        _exit_statuses.pop(pid, None)
