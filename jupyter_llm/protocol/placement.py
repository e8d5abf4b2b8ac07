"""Where a model is, or would be."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..core.findings import Finding
from ..core.units import count
from ..views.blocks import Bar, Block, Callout, Note
from ..views.viewable import Viewable

CPU = "CPU"


@dataclass(frozen=True)
class DeviceMemory:
    """Bytes on one device. `free` is known only in a plan."""

    name: str
    weights: int = 0
    kv: int = 0
    compute: int = 0
    free: int | None = None

    @property
    def total(self) -> int:
        return self.weights + self.kv + self.compute


@dataclass(frozen=True)
class Placement(Viewable):
    """Layers and memory on each device, the CPU among them. The output layer counts as a layer."""

    gpu_layers: int
    total_layers: int
    devices: tuple[DeviceMemory, ...]
    ctx: int
    parallel: int
    cpu_expert_layers: int = field(default=0, kw_only=True)  # offloaded layers whose experts stay in RAM

    @property
    def where(self) -> str:
        """In a few words, such as `GPU 0 + CPU (20/33 layers offloaded)`."""
        offloaded = [device.name for device in self.devices if device.name != CPU and device.weights]
        if not offloaded:
            return CPU
        limits = []
        if self.gpu_layers < self.total_layers:
            limits.append(f"{self.gpu_layers}/{self.total_layers} layers offloaded")
        if self.cpu_expert_layers:
            limits.append(self._experts())
        if limits:
            return f"{' + '.join(offloaded)} + CPU ({', '.join(limits)})"
        return " + ".join(offloaded)

    def _experts(self) -> str:
        return f"experts of {count(self.cpu_expert_layers, 'layer')} in RAM"

    def _blocks(self) -> Iterable[Block]:
        for device in self.devices:
            parts = {"weights": device.weights, "KV cache": device.kv, "compute": device.compute}
            yield Bar(device.name, parts, device.free)
        layers = f"{self.gpu_layers}/{self.total_layers} layers offloaded"
        if self.cpu_expert_layers:
            layers += f", {self._experts()}"
        yield Note(f"{layers} · context {self.ctx:,} tokens · {self.parallel} at once")


@dataclass(frozen=True)
class Plan(Placement):
    """A placement that has not happened. `max_ctx` is the largest context with which it would fit."""

    max_ctx: int
    findings: tuple[Finding, ...]

    def _blocks(self) -> Iterable[Block]:
        yield from super()._blocks()
        yield Note(f"Planned, not loaded. The largest context that fits this way is {self.max_ctx:,} tokens.")
        yield from map(Callout, self.findings)
