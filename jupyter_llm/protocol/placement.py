"""Where a model is, or would be."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
    projector: str | None = field(default=None, kw_only=True)  # the device that encodes images, if it takes any
    draft: str | None = field(default=None, kw_only=True)  # the device of its draft model, if it has one
    copies: tuple[Placement, ...] = field(default=(), kw_only=True, repr=False)  # each one's, if there are several

    @property
    def where(self) -> str:
        """In a few words, such as `GPU 0 + CPU (20/33 layers offloaded)`."""
        if self.copies:
            return f"{len(self.copies)} copies ({', '.join(copy.where for copy in self.copies)})"
        offloaded = [device.name for device in self.devices if device.name != CPU and device.weights]
        if not offloaded:
            return CPU
        limits = []
        if self.gpu_layers < self.total_layers:
            limits.append(f"{self.gpu_layers}/{self.total_layers} layers offloaded")
        if self.cpu_expert_layers:
            limits.append(self._experts())
        if self.projector == CPU:
            limits.append("projector in RAM")
        if self.draft == CPU:
            limits.append("draft in RAM")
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
        if self.projector:
            layers += f", projector on {self.projector}"
        if self.draft:
            layers += f", draft on {self.draft}"
        if self.copies:
            layers = f"{len(self.copies)} copies, each with {layers}"
        yield Note(f"{layers} · context {self.ctx:,} tokens · {self.parallel} at once")


def combined(copies: Sequence[Placement]) -> Placement:
    """Copies as one model. Memory and answers at once add up; the rest is what the least of them has."""
    if len(copies) == 1:
        return copies[0]
    by_name: dict[str, list[DeviceMemory]] = {}
    for copy in copies:
        for device in copy.devices:
            by_name.setdefault(device.name, []).append(device)
    return Placement(
        gpu_layers=min(copy.gpu_layers for copy in copies),
        total_layers=copies[0].total_layers,
        devices=tuple(added(by_name[name]) for name in sorted(by_name, key=lambda name: name == CPU)),
        ctx=min(copy.ctx for copy in copies),
        parallel=sum(copy.parallel for copy in copies),
        cpu_expert_layers=max(copy.cpu_expert_layers for copy in copies),
        projector=" + ".join(dict.fromkeys(copy.projector for copy in copies if copy.projector)) or None,
        draft=" + ".join(dict.fromkeys(copy.draft for copy in copies if copy.draft)) or None,
        copies=tuple(copies),
    )


def added(shares: Sequence[DeviceMemory]) -> DeviceMemory:
    """Under the name of the first."""
    weights = sum(share.weights for share in shares)
    kv = sum(share.kv for share in shares)
    return DeviceMemory(shares[0].name, weights, kv, sum(share.compute for share in shares), shares[0].free)


@dataclass(frozen=True)
class Plan(Placement):
    """A placement that has not happened. `max_ctx` is the largest context with which it would fit."""

    max_ctx: int
    findings: tuple[Finding, ...]
    trained_ctx: int = field(default=0, kw_only=True, repr=False)  # `max_ctx` is not looked for beyond it

    def _blocks(self) -> Iterable[Block]:
        yield from super()._blocks()
        if 0 < self.trained_ctx <= self.max_ctx:
            yield Note(
                f"Planned, not loaded. All the {self.trained_ctx:,} tokens that it was trained for fit this way."
            )
        else:
            yield Note(f"Planned, not loaded. The largest context that fits this way is {self.max_ctx:,} tokens.")
        yield from map(Callout, self.findings)
