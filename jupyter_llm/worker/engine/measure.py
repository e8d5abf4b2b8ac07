"""Where the model really is, read back from the engine and held against the plan and the driver."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from ...core.findings import Finding, error, finding
from ...core.units import MIB, format_size
from ...hardware import nvidia
from ...logs.diagnose.judge import judge_text
from ...logs.memory import MemoryReport, read_memory
from ...protocol.placement import CPU, DeviceMemory, Placement, added
from ...protocol.record import Layout, Record

_TOLERATED_SHARE = 0.1  # of a device's planned memory
_TOLERATED_BYTES = 64 * MIB
_LEAST_DRIVER_SHARE = 0.8  # of the memory that the engine reports
_KEPT_IN_RAM = re.compile(r"^tensor blk\.(?P<layer>\d+)\..* buffer type overridden to ", re.MULTILINE)
_COMPANION_BUFFER = re.compile(r"(?P<device>\S+) (?P<use>LoRA|compute) buffer size = +(?P<size>[\d.]+) MiB")
_PROJECTOR_BACKEND = re.compile(r"^mtmd_backends: using (?P<device>\S+) backend", re.MULTILINE)
_PROJECTOR_SIZE = re.compile(r": model size: +([\d.]+) MiB")


def measure(log: str, layout: Layout, device_names: list[str], weights_size: int, companions_log: str) -> Placement:
    """The placement that the engine's log shows. `companions_log` is of loading the adapter and the projector."""
    report = read_memory(log)
    devices = [report.on(offload.buffer, offload.target.label) for offload in layout.offloads]
    host = report.on("", CPU)
    # Weights repacked for the CPU are also in the mapped file, where they are never read again.
    devices.append(DeviceMemory(CPU, min(host.weights, weights_size), host.kv, host.compute))
    # The engine's "offloaded N/N" only repeats what it was asked, so count layers on devices that hold weights.
    holding = {name for name, memory in zip(device_names, devices, strict=False) if memory.weights}
    offloaded = {layer for layer, name in report.layer_devices.items() if name in holding}
    split = offloaded & {int(match["layer"]) for match in _KEPT_IN_RAM.finditer(log)}
    total = len(report.layer_devices)
    companions, projector = read_companions(companions_log)
    buffers = [*(offload.buffer for offload in layout.offloads), ""]
    return Placement(
        gpu_layers=len(offloaded),
        total_layers=total,
        devices=tuple(added([own, companions.on(buffer, "")]) for own, buffer in zip(devices, buffers, strict=True)),
        ctx=layout.ctx,
        parallel=layout.parallel,
        cpu_expert_layers=len(split),
        projector=None if projector is None else devices[buffers.index(projector)].name,
    )


def with_draft(placement: Placement, draft: Placement) -> Placement:
    its_own = {device.name: device for device in draft.devices}
    devices = tuple(added([device, its_own.get(device.name, DeviceMemory(""))]) for device in placement.devices)
    return replace(placement, devices=devices, draft=draft.devices[0].name if draft.gpu_layers else CPU)


def read_companions(log: str) -> tuple[MemoryReport, str | None]:
    """What an adapter and a projector hold, and the name of the projector's buffer if there is one."""
    report = MemoryReport()
    for match in _COMPANION_BUFFER.finditer(log):
        use = "compute" if match["use"] == "compute" else "weights"
        report.buffers[_buffer_of(match["device"]), use] += round(float(match["size"]) * MIB)
    backend = _PROJECTOR_BACKEND.search(log)
    if not backend:
        return report, None
    buffer = _buffer_of(backend["device"])
    report.buffers[buffer, "weights"] += round(float(_PROJECTOR_SIZE.findall(log)[0]) * MIB)
    return report, buffer


def _buffer_of(device: str) -> str:
    return "" if device.startswith("CPU") or device.endswith("_Host") else device


def prove(placement: Placement, record: Record, log: str) -> list[Finding]:
    """Findings on where the placement differs from the plan. Raises if a device that should hold layers has none."""
    found = [sign for sign in judge_text(log) if sign.id == "missing-pretokenizer"]
    ids = [offload.target.id for offload in record.layout.offloads] + [CPU]
    for device_id, memory in zip(ids, placement.devices, strict=True):
        planned = record.planned.get(device_id, 0)
        evidence = f"planned {format_size(planned)}, measured {format_size(memory.total)}"
        if device_id != CPU and not memory.weights:
            raise error("backend-not-loaded", f"Nothing was put on {memory.name}, so the model was unloaded.", evidence)
        if abs(memory.total - planned) > max(planned * _TOLERATED_SHARE, _TOLERATED_BYTES):
            summary = f"{memory.name} does not hold what was planned."
            found.append(finding("placement-differs", summary, evidence, severity="info"))
    if record.named.mlock and "failed to mlock" in log:
        summary = "The weights could not be locked in memory."
        found.append(finding("option-not-applied", summary, fix="Raise `ulimit -l`."))
    if any(card.uuid for card in record.layout.cards):
        found += cross_check(placement, record.layout, nvidia.read_driver(), os.getpid())
    return found


def cross_check(placement: Placement, layout: Layout, driver: nvidia.Driver, pid: int) -> list[Finding]:
    cards = [card for parent in driver.cards for card in parent.instances or [parent]]
    ours = {card.uuid: p.memory for card in cards for p in card.processes if p.pid == pid}
    if not ours:  # in a container the driver reports the host's pids
        return []
    found = []
    for offload, memory in zip(layout.offloads, placement.devices, strict=False):
        counted = ours.get(offload.target.uuid, 0) if offload.target.uuid else None
        if counted is not None and counted < memory.total * _LEAST_DRIVER_SHARE:
            summary = f"The driver sees less on {memory.name} than the engine reports."
            evidence = f"engine: {format_size(memory.total)}, driver: {format_size(counted)}"
            found.append(finding("placement-differs", summary, evidence))
    return found
