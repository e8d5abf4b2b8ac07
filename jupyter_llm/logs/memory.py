"""What one of our own loads, real or dry, says about memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from ..protocol.placement import DeviceMemory
from .parse.facts import read_facts
from .parse.records import LogRecord


@dataclass
class Cache:
    """One of a model's caches. Its `cells` are tokens, or for a recurrent one, sequences."""

    kind: str  # "full", "window" or "recurrent"
    size: int
    cells: int
    layers: list[int]


@dataclass
class MemoryReport:
    # Bytes by device and use. The device is the buffer's name, or "" for system memory.
    buffers: Counter[tuple[str, str]] = field(default_factory=Counter)
    layer_devices: dict[int, str] = field(default_factory=dict)
    caches: list[Cache] = field(default_factory=list)

    def on(self, buffer: str, label: str) -> DeviceMemory:
        """The total of a device's buffers, such as `MTL0` and `MTL0_Mapped`."""
        sizes = Counter[str]()
        for (name, use), size in self.buffers.items():
            if name == buffer or (buffer and name.startswith(f"{buffer}_")):
                sizes[use] += size
        return DeviceMemory(label, sizes["weights"], sizes["kv"], sizes["compute"])


def read_memory(log: str) -> MemoryReport:
    report = MemoryReport()
    kind = "full"
    layers: list[int] = []
    working: dict[tuple[str, str, str], int] = {}
    for fact in read_facts(LogRecord(number, line) for number, line in enumerate(log.splitlines(), 1)):
        if fact.kind == "buffer":
            device = "" if fact.on_host else fact["device"]
            if fact.use == "compute":  # logged again whenever it is reserved again
                working[device, fact["device"], fact["use"]] = fact.size
            else:
                report.buffers[device, fact.use] += fact.size
        elif fact.kind == "layer":
            report.layer_devices[fact.number("layer")] = fact["device"]
        elif fact.kind == "window":
            kind = "window"
        elif fact.kind == "cache-layer":
            layers.append(fact.number("layer"))
        elif fact.kind == "cache":
            if fact["recurrent"]:
                kind = "recurrent"
            report.caches.append(Cache(kind, fact.size, fact.number("cells"), layers))
            kind = "full"
            layers = []
    for (device, *_), size in working.items():
        report.buffers[device, "compute"] += size
    return report
