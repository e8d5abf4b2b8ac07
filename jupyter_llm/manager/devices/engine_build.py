"""What engine is installed and what it sees, learnt without importing it."""

from __future__ import annotations

import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core import engines
from ...core.findings import Finding, finding
from ...core.process import run_job
from ...core.storage import digest, read_memo, stamps_of, write_memo
from ...logs.diagnose.judge import explain, judge_text

PROBE_SECONDS = 30.0
_GPU_BACKEND = re.compile(r"cuda|hip|rocm|metal|mtl|vulkan|sycl|musa|opencl|cann", re.IGNORECASE)


def library_folder() -> Path:
    own = engines.package_folder() / "lib"
    return Path(os.environ.get("LLAMA_CPP_LIB_PATH") or own)


def libraries() -> list[Path]:
    return sorted(path for path in library_folder().glob("*") if path.is_file())


def build_id() -> str:
    return digest([library_folder(), stamps_of(libraries()), os.environ.get("GGML_BACKEND_PATH")])


@dataclass(frozen=True)
class Survey:
    backends: list[str] = field(default_factory=list)
    devices: list[dict[str, Any]] = field(default_factory=list)
    features: str = ""
    complaint: Finding | None = None  # an error in its log, or why it could not be asked

    @property
    def works(self) -> bool:
        return bool(self.backends)

    def gpu_libraries(self) -> list[str]:
        names = self.backends + [path.name for path in libraries() if "ggml" in path.name]
        return [name for name in names if _GPU_BACKEND.search(name)]

    def why_no_gpu(self, evidence: str) -> Finding:
        """Why the engine cannot use a card that the machine has."""
        if self.complaint:
            return self.complaint
        evidence = f"{evidence}\nthe engine's backends: {', '.join(self.backends)}"
        if present := self.gpu_libraries():
            return finding("backend-not-loaded", evidence=f"{evidence}\ninstalled: {', '.join(present)}")
        return finding("cpu-only-build", evidence=evidence)


_recent: dict[object, tuple[float, Survey]] = {}


def survey(*, measure_cuda: bool = False, fresh: bool = False, max_age: float = 0) -> Survey:
    """`max_age` accepts an answer that this process got up to so many seconds ago."""
    key = build_id(), measure_cuda, os.environ.get("CUDA_VISIBLE_DEVICES")
    if key not in _recent or time.monotonic() - _recent[key][0] >= max_age:
        _recent[key] = time.monotonic(), _survey(measure_cuda, fresh)
    return _recent[key][1]


def _survey(measure_cuda: bool, fresh: bool) -> Survey:
    """Ask the engine, in a child process. Only a build without GPU support has an answer that never changes."""
    memo = f"survey-1-{build_id()}"
    if not fresh and (known := read_memo(memo)):
        return Survey(**known)
    outcome = run_job("survey", {"measure_cuda": measure_cuda}, timeout=PROBE_SECONDS)
    if outcome.timed_out:
        return Survey(complaint=finding("gpu-discovery-timeout", evidence=f"no answer in {PROBE_SECONDS:.0f} s"))
    if not outcome.ok:
        return Survey(complaint=explain(outcome.log, "shared-library-load-failed").finding)
    complaint = next((found for found in judge_text(outcome.log) if found.severity == "error"), None)
    found = Survey(**outcome.result, complaint=complaint)
    if not (complaint or found.devices or found.gpu_libraries()):
        write_memo(memo, outcome.result)
    return found
