"""Proves in child processes that a staged engine loads, has its backend, sees a card and computes."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..core import activity
from ..core.engines import InstalledEngine
from ..core.findings import Finding, error, finding
from ..core.process import describe_exit, python_command, run_job, spawn
from ..logs.diagnose.judge import explain, last_lines
from .recipes import Recipe, SourceBuild

_SECONDS = 300.0  # the driver may first have to compile a wheel's code for a newer card
_BACKEND_NAMES = {"cuda": "CUDA", "metal": "MTL|Metal", "rocm": "ROCm|HIP", "vulkan": "Vulkan", "cpu": "CPU"}


@dataclass(frozen=True)
class Proof:
    backends: list[str]
    computed_on: list[str]
    warnings: list[Finding]


def prove(engine: InstalledEngine, recipe: Recipe) -> Proof:
    def tick() -> None:
        activity.report("Checking the new engine")

    variables = {**engine.variables(), "LLAMA_CPP_LIB_PATH": str(engine.library_folder)}
    survey = run_job("survey", {"measure_cuda": False}, env=variables, timeout=_SECONDS, tick=tick)
    if survey.timed_out:
        raise error("gpu-discovery-timeout", evidence=last_lines(survey.log))
    if "libcuda.so.1: cannot open" in survey.log:
        raise error("gpu-not-visible", "The NVIDIA driver's library is not on this machine.", "libcuda.so.1 is missing")
    if not survey.ok:
        # The folder is about to go, and its long name would crowd the loader's reason out of the quotation.
        raise explain(survey.log.replace(f"{engine.library_folder}{os.sep}", ""), "shared-library-load-failed")

    backends = survey.result["backends"]
    cards = survey.result["devices"]
    evidence = f"its backends: {', '.join(backends)}"
    if not any(re.fullmatch(_BACKEND_NAMES[recipe.backend], name, re.IGNORECASE) for name in backends):
        raise explain(f"{survey.log}\n{evidence}", "backend-not-loaded", f"It has no {recipe.backend} backend.")
    if isinstance(recipe, SourceBuild) and "RPC" not in backends:
        raise error("rpc-unavailable", evidence=evidence, fix="Check `CMAKE_ARGS`.")
    if recipe.backend != "cpu" and not cards:
        raise explain(f"{survey.log}\n{evidence}", "gpu-not-visible", "It loads, but sees no GPU.")

    # One card of each model is enough, and spares the others, which may be someone else's.
    devices = {"CPU": ["CPU"]}
    if recipe.backend != "cpu":
        for card in cards:
            devices.setdefault(card["description"], []).append(card["name"])
    proof = Proof(backends, [], [])
    for model, names in devices.items():
        if any(_computes(engine, name, variables, tick) for name in names):
            proof.computed_on.append(model)
        else:
            summary = f"The {model} is too full to try the new engine on."
            fix = "If a model fails on it later, run `jupyter llm doctor`."
            proof.warnings.append(finding("vram-oom-context", summary, fix=fix, severity="warning"))
    return proof


def _computes(engine: InstalledEngine, device: str, variables: dict[str, str], tick: Callable[[], None]) -> bool:
    """False if the card is full, which is no fault of the engine's. Any other failure is raised."""
    command = python_command("jupyter_llm.worker.engine.arithmetic", str(engine.library_folder), device)
    deadline = time.monotonic() + _SECONDS
    output = b""
    with spawn(command, variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        try:
            while child.returncode is None:
                tick()
                if time.monotonic() > deadline:
                    raise error("gpu-discovery-timeout", f"{device} did not finish a small sum in {_SECONDS:.0f} s.")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, _ = child.communicate(timeout=0.2)
        finally:
            child.kill()
    log = output.decode(errors="replace")
    if child.returncode == 0:
        return True
    if device != "CPU" and re.search("out of memory|OutOfDeviceMemory|busy or unavailable", log):
        return False
    raise explain(f"{log}\n{describe_exit(child.returncode)}", "setup-failed", f"It cannot compute on {device}.")
