"""Child processes: long-lived workers, and one-shot jobs for whoever needs the engine."""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import engines
from .findings import Finding, LLMError

# `-m` would put the working folder first on the path, where a user's `random.py` shadows the library's.
_BOOTSTRAP = (
    "import sys; sys.path[:] = [p for p in sys.path if p] + [sys.argv.pop(1)]; "
    "import importlib; importlib.import_module(sys.argv.pop(1)).main()"
)
# OpenMP's threads spin while they wait for each other. At the default, one step on a busy machine takes many seconds.
_SPIN_COUNT = "3000"


def python_command(module: str, *arguments: str) -> list[str]:
    """Runs `module.main()` with this interpreter and this copy of the package."""
    return [sys.executable, "-c", _BOOTSTRAP, str(Path(__file__).resolve().parents[2]), module, *arguments]


def spawn(command: list[str], env: Mapping[str, str] | None = None, **streams: Any) -> subprocess.Popen[bytes]:
    """Start a child out of reach of Jupyter's Stop, which signals the kernel's whole process group."""
    # NumPy's BLAS is never needed in a child, and its idle threads would compete with the engine's.
    # On an abort the engine would run a debugger, whose output buries the cause.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "GGML_NO_BACKTRACE": "1"}
    if "OMP_WAIT_POLICY" not in environment:
        environment.setdefault("GOMP_SPINCOUNT", _SPIN_COUNT)
    engine = engines.current()
    if engine:
        environment |= engine.variables()
    environment |= env or {}
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        return subprocess.Popen(command, env=environment, creationflags=flags, **streams)
    return subprocess.Popen(command, env=environment, start_new_session=True, **streams)


def describe_exit(status: int) -> str:
    if status < 0:
        with contextlib.suppress(ValueError):
            return f"killed by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    return f"exit status {status:#x}" if status > 255 else f"exit status {status}"


@dataclass(frozen=True)
class JobOutcome:
    ok: bool
    result: Any
    log: str  # the engine's output; after a failure, its last line says how the process ended
    timed_out: bool = False


def run_job(
    name: str,
    arguments: Mapping[str, Any],
    *,
    env: Mapping[str, str] | None = None,
    timeout: float = math.inf,
    tick: Callable[[], None] = lambda: None,
) -> JobOutcome:
    """Run a function of `worker.jobs` in a child. A finding raised there is raised here.

    `tick` is called while waiting; if it raises, the child is killed.
    """
    if "PYTHONPATH" not in (env or {}):  # which names an engine that is being proved
        engines.package_folder()
    command = python_command("jupyter_llm.worker.jobs", name, json.dumps(arguments))
    deadline = time.monotonic() + timeout
    with spawn(command, env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            while True:
                try:
                    output, log = child.communicate(timeout=0.2)
                    break
                except subprocess.TimeoutExpired as late:
                    tick()
                    if time.monotonic() > deadline:
                        text = (late.stderr or b"").decode(errors="replace")
                        return JobOutcome(False, None, f"{text}\nno answer after {timeout:g} s", timed_out=True)
        finally:
            child.kill()
    text = log.decode(errors="replace")
    if child.returncode:
        return JobOutcome(False, None, f"{text.rstrip()}\n{describe_exit(child.returncode)}")
    answer = json.loads(output)
    if "finding" in answer:
        raise LLMError(Finding(**answer["finding"]))
    return JobOutcome(True, answer["result"], text)
