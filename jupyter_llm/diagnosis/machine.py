"""Checks of the machine. Each adds facts and findings, and none needs the engine to work."""

from __future__ import annotations

import contextlib
import difflib
import importlib.metadata
import os
import platform
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil
from jupyter_core.paths import jupyter_path

from ..core.findings import Finding, LLMError, finding
from ..core.paths import expand_home
from ..core.runtime import runtime_dir
from ..core.storage import cache_dir
from ..core.units import GIB, count, format_size
from ..files import hub
from ..hardware import host, nvidia
from ..manager import status
from ..manager.devices.engine_build import library_folder
from ..manager.devices.inventory import inventory, visibility

Facts = dict[str, str]
VARIABLES = (
    "JUPYTER_LLM_MODELS",
    "JUPYTER_LLM_CACHE_DIR",
    "JUPYTER_LLM_RUNTIME_DIR",
    "JUPYTER_LLM_API_KEY",
    "JUPYTER_LLM_API_URL",
    "JUPYTER_LLM_WHEEL_INDEX",
    "JUPYTER_LLM_REPLAY_ONLY",
    "JUPYTER_LLM_AUTO_SETUP",
    "JUPYTER_LLM_LIMITS",
)
# The engine's names for instruction sets, and Linux's.
_INSTRUCTIONS = {
    "AVX": "avx",
    "AVX2": "avx2",
    "F16C": "f16c",
    "FMA": "fma",
    "BMI2": "bmi2",
    "AVX512": "avx512f",
    "AVX_VNNI": "avx_vnni",
    "AVX512_VNNI": "avx512_vnni",
}
_NETWORK_DISKS = ("nfs", "cifs", "smb", "lustre", "gpfs", "fuse.sshfs")


def _version(package: str) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return "not installed"


def _software() -> Facts:
    facts: Facts = {}
    facts["System"] = (
        f"{platform.system()} {platform.release()} {platform.machine()}, Python {platform.python_version()}"
    )
    facts["Versions"] = ", ".join(f"{name} {_version(name)}" for name in ("jupyter-llm", "llama-cpp-python"))
    with contextlib.suppress(LLMError):  # a missing engine is a finding of its own
        facts["Engine libraries"] = str(library_folder())
    return facts


def _devices(facts: Facts) -> Iterator[Finding]:
    devices = inventory(fresh=True)
    driver = nvidia.read_driver()
    facts["Engine backends"] = ", ".join(devices.survey.backends) or "none that loads"
    facts["NVIDIA driver"] = (
        driver.version + (" (CUDA {}.{})".format(*driver.cuda) if driver.cuda else "") or "none found"
    )
    facts["GPUs"] = (
        "\n".join(
            f"{d.name}: {d.description}, {format_size(d.free or 0)} free"
            + (f", unusable ({d.finding.id})" if d.finding else "")
            for d in devices.gpus
        )
        or "none"
    )
    facts |= visibility()
    yield from devices.findings
    if devices.survey.complaint and not devices.survey.works:
        yield devices.survey.complaint
    yield from check_instructions(devices.survey.features, host.cpu_flags())


def check_instructions(engine_features: str, cpu_flags: set[str]) -> Iterator[Finding]:
    if not cpu_flags:
        return
    built = set(re.findall(r"(\w+) = 1", engine_features))
    if lacking := [name for name, flag in _INSTRUCTIONS.items() if name in built and flag not in cpu_flags]:
        yield finding(
            "cpu-missing-instructions", evidence=f"the engine uses {', '.join(lacking)}, which /proc/cpuinfo lacks"
        )
    elif "avx2" not in cpu_flags:
        summary = "This processor shows no AVX2, so work on the CPU will be several times slower."
        yield finding(
            "cpu-missing-instructions",
            summary,
            "/proc/cpuinfo",
            "In a VM, pass the host's CPU type through.",
            "warning",
        )


def _limits(facts: Facts) -> Iterator[Finding]:
    memory = host.ram()
    cores = host.usable_cores()
    features = " ".join(name for name, flag in _INSTRUCTIONS.items() if flag in host.cpu_flags())
    facts["CPU"] = f"{count(cores, 'usable core')} of {os.cpu_count()} logical. {features}".strip()
    facts["Memory"] = (
        f"{format_size(memory.free)} free of {format_size(memory.total)}" + " (a cgroup's limit)" * memory.limited
    )
    if memory.free < GIB:
        yield finding(
            "system-ram-insufficient",
            "Only the smallest models fit in the free memory.",
            facts["Memory"],
            severity="warning",
        )


def _disks(facts: Facts) -> Iterator[Finding]:
    for label, folder in (("Cache", cache_dir()), ("Hub cache", hub.cache_root().absolute())):
        existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        facts[label] = f"{folder}, {format_size(free := shutil.disk_usage(existing).free)} free"
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            yield finding(
                "cannot-write",
                f"{folder} is not writable, so no new model can be put there.",
                str(existing),
                severity="warning",
            )
        elif free < 2 * GIB:
            yield finding("disk-full", "There is little room for new models.", facts[label], severity="warning")


def _workers(facts: Facts) -> Iterator[Finding]:
    facts["Runtime folder"] = str(folder := runtime_dir())
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    if mounts and (kind := max(mounts, key=lambda mount: len(mount.mountpoint)).fstype).startswith(_NETWORK_DISKS):
        summary = "The runtime folder is on a network disk, where locks and sockets are unreliable."
        yield finding("runtime-dir-unsafe", summary, f"{folder} is on {kind}", severity="warning")
    running = status.statuses()
    facts["Workers"] = (
        "\n".join(f"{w.name} (pid {w.pid}): {w.placement.where if w.placement else w.state}" for w in running) or "none"
    )
    for worker in running:
        yield from worker.findings
        if worker.reload_reason:
            yield finding(
                "reload-on-option-change",
                f"{worker.name} was last reloaded because {worker.reload_reason}.",
                severity="info",
            )


def _variables(facts: Facts) -> Iterator[Finding]:
    for name in sorted(os.environ):
        if re.match(r"JUPYTER_?LLM", name, re.IGNORECASE) and name not in VARIABLES:
            near = difflib.get_close_matches(
                re.sub(r"^JUPYTER_?LLM", "", name.upper()), [known[11:] for known in VARIABLES], 1
            )
            fix = f"Did you mean `JUPYTER_LLM{near[0]}`?" if near else f"The variables are {', '.join(VARIABLES)}."
            yield finding("unknown-variable", f"`{name}` is set, but nothing reads it.", name, fix)
    for folder in filter(None, os.environ.get("JUPYTER_LLM_MODELS", "").split(os.pathsep)):
        if not (os.path.isdir(path := expand_home(folder.strip())) and os.access(path, os.R_OK | os.X_OK)):
            summary = f"`JUPYTER_LLM_MODELS` names {folder}, which is not a readable folder."
            yield finding(
                "model-path-unopenable", summary, fix=f"Separate folders with `{os.pathsep}`.", severity="warning"
            )


def _sidebar(facts: Facts) -> Iterator[Finding]:
    present = any(Path(folder, "jupyter-llm", "package.json").exists() for folder in jupyter_path("labextensions"))
    facts["JupyterLab sidebar"] = "installed" if present else "not installed"
    if not present:
        yield finding("sidebar-missing")


def check_machine() -> tuple[Facts, list[Finding]]:
    facts = _software()
    found: list[Finding] = []
    for check in (_devices, _limits, _disks, _workers, _variables, _sidebar):
        try:
            found += check(facts)
        except LLMError as problem:
            found.append(problem.finding)
    return facts, found
