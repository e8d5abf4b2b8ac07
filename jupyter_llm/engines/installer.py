"""Runs pip or uv, with progress, so that an interrupt leaves no process or temporary file behind."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from ..core import activity
from ..core.findings import LLMError, error
from ..logs.diagnose.judge import explain, last_lines

_POLL_SECONDS = 0.2
_BUILD_STEP = re.compile(r"^(?:DEBUG)?\s*\[\s*(\d+)(?:/(\d+)|%)\]", re.MULTILINE)  # Ninja's, or Make's
_COMPILER_ERROR = re.compile(r"^.*(?:\berror(?: \w+)?:|CMake Error|Killed signal).*$", re.MULTILINE)
_SETTINGS = {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0", "NO_COLOR": "1"}  # the first two would refuse --target
_COLOUR_SETTINGS = ("FORCE_COLOR", "CLICOLOR_FORCE")  # a kernel sets them, but we read the output


class InstallerFailed(Exception):
    def __init__(self, output: str) -> None:
        super().__init__(output)
        self.output = output

    def explained(self, otherwise: str, summary: str = "") -> LLMError:
        if re.search("No space left on device|Disk quota exceeded", self.output):
            return error("disk-full", "The disk filled up while installing the engine.", last_lines(self.output))
        if 'is set to "native", but no GPU was detected' in self.output:
            return error("gpu-not-visible", "A CUDA build is made for this machine's cards, and it shows none.")
        if re.search(r"CUDA::cublas\w*\s+but the target was not found", self.output):
            return error("build-cuda-toolkit", "The CUDA toolkit lacks cuBLAS.", "CMake found no CUDA::cublas")
        problem = explain(self.output, otherwise, summary)
        first_error = _COMPILER_ERROR.search(self.output)
        if problem.finding.id != "setup-failed" or not first_error:
            return problem
        # After a failed compile, the last lines are only the installer's regrets.
        lines = self.output[first_error.start() :].splitlines()[:6]
        return error(otherwise, summary, last_lines("\n".join(lines)))


def has_pip() -> bool:
    return importlib.util.find_spec("pip") is not None


def _find_uv() -> str | None:
    return shutil.which("uv", path=sysconfig.get_path("scripts")) or shutil.which("uv")


def _installed_by_uv() -> bool:
    try:
        return (importlib.metadata.distribution("jupyter-llm").read_text("INSTALLER") or "").strip() == "uv"
    except importlib.metadata.PackageNotFoundError:
        return False


def install_command() -> list[str]:
    """The installer that this environment is kept with, as that one knows the user's indexes."""
    uv = _find_uv()
    if uv and (_installed_by_uv() or not has_pip()):
        return [uv, "pip", "install", "--python", sys.executable]
    return [*pip_command(), "install"]


def pip_command() -> list[str]:
    if has_pip():
        return [sys.executable, "-m", "pip"]
    uv = _find_uv()
    if not uv:
        raise error("setup-failed", "This environment has neither pip nor uv.", fix="Run `python -m ensurepip`.")
    return [uv, "tool", "run", "--python", sys.executable, "pip"]


def run(command: Sequence[str], stage: str, variables: Mapping[str, str] | None = None) -> str:
    """Returns its output."""
    with tempfile.TemporaryDirectory(prefix="jllm-", ignore_cleanup_errors=True) as scratch:
        log = Path(scratch, "output")
        environment = {name: value for name, value in os.environ.items() if name not in _COLOUR_SETTINGS}
        environment |= {**_SETTINGS, "TMPDIR": scratch, **(variables or {})}
        with log.open("wb") as output:
            child = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        descendants: set[psutil.Process] = set()
        try:
            for fraction in _follow(child, log):
                # Noted as we go: Stop reaches the installer too, and once it has gone its children cannot be traced.
                descendants = {process for process in descendants if process.is_running()} | _descendants(child)
                activity.report(stage, fraction)
        except BaseException:
            _kill(child, descendants | _descendants(child))
            raise
        said = log.read_text(encoding="utf-8", errors="replace")
    if child.returncode:
        raise InstallerFailed(said)
    return said


def _follow(child: subprocess.Popen[bytes], log: Path) -> Iterator[float | None]:
    """How much of the compile is done, a few times a second until the child exits."""
    fraction = None
    with log.open(encoding="utf-8", errors="replace") as output:
        while child.returncode is None:
            for done, total in _BUILD_STEP.findall(output.read()):
                fraction = int(done) / max(1, int(total or 100))
            yield fraction
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)


def _descendants(child: subprocess.Popen[bytes]) -> set[psutil.Process]:
    if child.returncode is None:
        with contextlib.suppress(psutil.Error):
            return set(psutil.Process(child.pid).children(recursive=True))
    return set()


def _kill(child: subprocess.Popen[bytes], descendants: set[psutil.Process]) -> None:
    child.kill()
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            process.kill()
    child.wait()
