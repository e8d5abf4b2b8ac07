"""NVIDIA cards as the driver sees them. Nothing here raises: what cannot be read is absent."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import psutil

from ..core.findings import Finding, finding

# NVML's return codes for a machine that simply has no NVIDIA driver.
_DRIVER_NOT_LOADED = 9
_LIBRARY_NOT_FOUND = 12
_EXCLUSIVE_PROCESS = 3
_CAUSES = {18: "driver-library-mismatch", 999: "container-lost-gpu"}


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    user: str
    memory: int | None


@dataclass(frozen=True)
class Card:
    """A GPU, or a MIG instance of one (which has its parent's index)."""

    index: int
    uuid: str
    name: str
    bus: str = ""
    total: int | None = None
    free: int | None = None
    utilization: int | None = None
    processes: tuple[GpuProcess, ...] = ()
    instances: tuple[Card, ...] = ()
    capability: tuple[int, int] | None = None
    takers: tuple[int, ...] | None = None  # in exclusive-process mode, the process that has it, if any


@dataclass(frozen=True)
class Driver:
    version: str = ""
    cuda: tuple[int, int] | None = None  # the newest CUDA that it runs
    cards: list[Card] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def _ask(query: Callable[[], Any]) -> Any:
    try:
        answer = query()
    except Exception:
        return None
    return answer.decode(errors="replace") if isinstance(answer, bytes) else answer


def read_driver() -> Driver:
    try:
        import pynvml as nvml

        nvml.nvmlInit()
    except Exception as problem:
        code = getattr(problem, "value", None)
        if isinstance(problem, ImportError) or code in (_DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND):
            return Driver()
        evidence = f"Failed to initialize NVML: {problem}"
        return Driver(findings=[finding(_CAUSES.get(code or 0, "gpu-not-visible"), evidence=evidence)])
    try:
        cuda = _ask(lambda: nvml.nvmlSystemGetCudaDriverVersion())
        driver = Driver(
            _ask(lambda: nvml.nvmlSystemGetDriverVersion()) or "", cuda and (cuda // 1000, cuda % 1000 // 10)
        )
        for index in range(_ask(lambda: nvml.nvmlDeviceGetCount()) or 0):
            try:
                driver.cards.append(_read_card(nvml, nvml.nvmlDeviceGetHandleByIndex(index), index))
            except Exception as problem:
                summary = f"The driver cannot read GPU {index}."
                driver.findings.append(finding("gpu-not-visible", summary, str(problem), severity="warning"))
        return driver
    finally:
        _ask(lambda: nvml.nvmlShutdown())


def _read_card(nvml: Any, handle: Any, index: int, *, instance: bool = False) -> Card:
    uuid = nvml.nvmlDeviceGetUUID(handle)
    memory = _ask(lambda: nvml.nvmlDeviceGetMemoryInfo(handle))
    computing = _ask(lambda: nvml.nvmlDeviceGetComputeRunningProcesses(handle)) or []
    running = [*computing, *(_ask(lambda: nvml.nvmlDeviceGetGraphicsRunningProcesses(handle)) or [])]
    takers = None
    if _ask(lambda: nvml.nvmlDeviceGetComputeMode(handle)) == _EXCLUSIVE_PROCESS:
        takers = tuple(process.pid for process in computing if not _shares_its_card(nvml, process.pid))
    return Card(
        index=index,
        uuid=_ask(lambda: uuid),
        name=_ask(lambda: nvml.nvmlDeviceGetName(handle)) or "NVIDIA GPU",
        bus=_ask(lambda: nvml.nvmlDeviceGetPciInfo(handle).busId) or "",
        total=memory and memory.total,
        free=memory and memory.free,
        utilization=_ask(lambda: nvml.nvmlDeviceGetUtilizationRates(handle).gpu),
        processes=tuple({p.pid: GpuProcess(p.pid, _owner(p.pid), p.usedGpuMemory) for p in running}.values()),
        capability=_ask(lambda: tuple(nvml.nvmlDeviceGetCudaComputeCapability(handle))),
        instances=() if instance else _read_instances(nvml, handle, index),
        takers=takers,
    )


def _shares_its_card(nvml: Any, pid: int) -> bool:
    """An MPS server takes a card in order to let everyone use it."""
    return "nvidia-cuda-mps" in (_ask(lambda: nvml.nvmlSystemGetProcessName(pid)) or "")


def _read_instances(nvml: Any, handle: Any, index: int) -> tuple[Card, ...]:
    if not _ask(lambda: nvml.nvmlDeviceGetMigMode(handle)[0]):
        return ()
    instances = []
    for slot in range(_ask(lambda: nvml.nvmlDeviceGetMaxMigDeviceCount(handle)) or 0):
        with contextlib.suppress(Exception):  # an empty slot
            instances.append(
                _read_card(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot), index, instance=True)
            )
    return tuple(instances)


def _owner(pid: int) -> str:
    try:
        return psutil.Process(pid).username()
    except (psutil.Error, ValueError):
        return "unknown"  # in a container, the driver's pids are the host's
