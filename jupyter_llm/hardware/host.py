"""Cores and memory, within this process's affinity mask and cgroup limits."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from .cores import performance_cores

_ROOT = Path("/")


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (OSError, ValueError):
        return ""


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroup folders for a controller (v1 or v2), with their ancestors: any may set a limit."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (own, *own.parents))


def _cpu_quota(root: Path) -> float:
    quotas = [math.inf]
    for folder in _cgroups("cpu", root):
        limit = (
            _read(folder / "cpu.max") or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        )
        quota, _, period = limit.partition(" ")
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas)


def usable_cores(root: Path = _ROOT, allowed: set[int] | None = None) -> int:
    """Physical cores, since a second thread on a core only slows the engine."""
    if sys.platform == "linux":
        allowed = allowed or os.sched_getaffinity(0)
    if not allowed:
        return psutil.cpu_count(logical=False) or os.cpu_count() or 1
    cores = {_read(root / f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") or n for n in allowed}
    return max(1, int(min(len(cores), _cpu_quota(root))))


def default_threads(root: Path = _ROOT, allowed: set[int] | None = None) -> int:
    """The engine's threads move in step, so one on an efficiency core holds up all the others."""
    if sys.platform == "linux":
        allowed = allowed or os.sched_getaffinity(0)
    if not allowed:
        return performance_cores() or usable_cores()
    return usable_cores(root, allowed - _efficiency_cpus(root, allowed) or allowed)


def _efficiency_cpus(root: Path, allowed: set[int]) -> set[int]:
    """Intel lists them. On Arm they are the cluster with clearly the least capacity."""
    listed = _read(root / "sys/devices/cpu_atom/cpus")
    if listed:
        ranges = [part.partition("-") for part in listed.split(",")]
        return {cpu for first, _, last in ranges for cpu in range(int(first), int(last or first) + 1)}
    capacities = {cpu: int(_read(root / f"sys/devices/system/cpu/cpu{cpu}/cpu_capacity") or 0) for cpu in allowed}
    least = min(capacities.values())
    most = max(capacities.values())
    return {cpu for cpu, capacity in capacities.items() if capacity <= 1.1 * least and capacity < 0.8 * most}


@dataclass(frozen=True)
class Ram:
    total: int
    free: int
    limited: bool  # by a cgroup


def ram(root: Path = _ROOT) -> Ram:
    machine = psutil.virtual_memory()
    total = machine.total
    free = machine.available
    if sys.platform == "darwin":  # `available` leaves out all that macOS would compress or drop to make room
        free = total - machine.wired
    for folder in _cgroups("memory", root):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        used = _read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes")
        if limit.isdigit() and used.isdigit():
            counters = dict(line.split()[:2] for line in _read(folder / "memory.stat").splitlines())
            # Cached files count as used, but are given up on demand.
            cached = sum(int(counters.get(f"total_{n}", counters.get(n, 0))) for n in ("active_file", "inactive_file"))
            total = min(total, int(limit))
            free = min(free, max(0, int(limit) - int(used) + cached))
    return Ram(total, free, total < machine.total)


def cpu_flags(root: Path = _ROOT) -> set[str]:
    """The x86 feature flags; empty where they are unknown."""
    lines = (line for line in _read(root / "proc/cpuinfo").splitlines() if line.startswith("flags"))
    return set(next(lines, "").partition(":")[2].split())
