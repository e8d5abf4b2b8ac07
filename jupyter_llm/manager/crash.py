"""Why a worker hung up without a word."""

from __future__ import annotations

import time

from ..core.findings import Finding, finding
from ..core.process import describe_exit
from ..logs.diagnose.judge import judge_text, last_lines
from ..protocol.record import READY_MARK
from .registry import Worker

_EXIT_SECONDS = 1.0


def explain_exit(worker: Worker, *, was_ready: bool) -> Finding | None:
    """The cause of a worker's exit, or None if it only turned a connection away."""
    record = worker.record
    files = worker.files
    log = files.log_tail()
    deadline = time.monotonic() + _EXIT_SECONDS
    while files.alive() and time.monotonic() < deadline:
        time.sleep(0.01)
    if files.alive() or not (was_ready or files.path("json").exists() or worker.exit_status()):
        return None
    status = worker.exit_status()
    ending = "ended without a word" if status is None else describe_exit(status)
    if was_ready:  # what it said while loading has nothing to do with its death
        log = log.rpartition(READY_MARK)[2]
    root = next((found for found in judge_text(f"{log}\n{ending}") if found.severity == "error"), None)
    if root and not was_ready:
        return root

    evidence = f"pid {record.pid} {ending}\n{last_lines(log)}".strip()
    if record.layout.endpoints and "RPC" in log.upper():
        servers = ", ".join(sorted(record.layout.endpoints))
        summary = f"The worker of {record.name} died on losing an RPC server ({servers})."
        return finding("worker-crashed", summary, evidence, "Restart the server, then run the cell again.")
    summary = f"The worker of {record.name} died. Your variables are safe."
    if root:
        return finding("worker-crashed", f"{summary} {root.summary}", evidence, root.fix)
    if "SIGKILL" in ending:
        fix = "Run the cell again: a new worker starts. If nobody killed it, memory ran out: use a smaller `--ctx`."
        return finding("worker-crashed", summary, evidence, fix)
    return finding("worker-crashed", summary, evidence)
