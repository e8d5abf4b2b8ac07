"""Chooses where a model goes. Pure: sizes and free memory in, a choice out."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...protocol.placement import CPU, DeviceMemory
from ...protocol.record import Target
from .footprint import Footprint

_SMALLER_PARALLEL = (4, 1)
_SMALLER_CTX = (4096, 2048)


@dataclass(frozen=True)
class PlacementRequest:
    ctx: int
    parallel: int
    may_shrink_ctx: bool = True
    may_shrink_parallel: bool = True
    use_every_target: bool = False
    gpu_layers: int | None = None
    tensor_split: Sequence[float] | None = None
    cpu_moe: bool = False


@dataclass(frozen=True)
class Choice:
    ctx: int
    parallel: int
    targets: tuple[Target, ...]
    layers: tuple[int, ...]  # how many each target takes, in order; the CPU keeps the first ones
    memory: tuple[DeviceMemory, ...]  # each target's, then the CPU's

    @property
    def fits(self) -> bool:
        return all(device.total <= (device.free or 0) for device in self.memory)


class Fitter:
    def __init__(self, model: Footprint, request: PlacementRequest, ram: int) -> None:
        self._model, self._request, self._ram = model, request, ram
        self.total_layers = len(model.layers)
        self._weights = [
            size - request.cpu_moe * experts for size, experts in zip(model.layers, model.experts, strict=True)
        ]

    def choose(self, targets: Sequence[Target]) -> Choice:
        """The most preferred choice that fits; if none does, the nearest miss."""
        for choice in self._candidates(targets):
            if choice.fits:
                break
        return choice

    def _candidates(self, targets: Sequence[Target]) -> Iterator[Choice]:
        request = self._request
        named = request.gpu_layers is not None
        wanted = (
            self.total_layers if request.gpu_layers in (None, -1) else min(request.gpu_layers or 0, self.total_layers)
        )
        groups = self._groups(targets, wanted) if targets and wanted else []
        for ctx, parallel in self._settings():
            yield from (self.spread(group, wanted, ctx, parallel) for group in groups)
        if groups and named:
            return
        for ctx, parallel in self._settings():
            if groups and (partial := self._most_layers(groups, ctx, parallel)):
                yield partial
            elif groups and request.use_every_target:
                yield self.spread(groups[0], len(groups[0]), ctx, parallel)
            else:
                yield self.spread((), 0, ctx, parallel)

    def _settings(self) -> Iterator[tuple[int, int]]:
        ctx, parallel = self._request.ctx, self._request.parallel
        parallels = [
            parallel,
            *(n for n in _SMALLER_PARALLEL if n < parallel and self._request.may_shrink_parallel),
        ]
        contexts = [ctx, *(n for n in _SMALLER_CTX if n < ctx and self._request.may_shrink_ctx)]
        for ctx in contexts:
            # Fewer answers at once is worth it only where each has state of its own.
            full = sum(self._model.kv(ctx, parallel))
            yield from ((ctx, n) for n in parallels if n == parallel or sum(self._model.kv(ctx, n)) < full)

    def _groups(self, targets: Sequence[Target], layers: int) -> list[tuple[Target, ...]]:
        """The sets of devices to try: one card, then the fewest."""
        if self._request.use_every_target:
            return [tuple(targets)]
        roomiest = sorted(targets, key=lambda target: -target.free)
        whole = [target for target in roomiest if not target.uuid.startswith("MIG-")]
        sizes = range(2, min(len(whole), layers) + 1)
        return [(roomiest[0],), *(tuple(t for t in targets if t in whole[:size]) for size in sizes)]

    def _most_layers(self, groups: list[tuple[Target, ...]], ctx: int, parallel: int) -> Choice | None:
        best = None
        for group in groups:
            counts = range(self.total_layers - 1, len(group) - 1, -1)
            at = bisect.bisect_left(counts, True, key=lambda n: _fits_devices(self.spread(group, n, ctx, parallel)))
            if at < len(counts) and (not best or counts[at] > sum(best.layers)):
                best = self.spread(group, counts[at], ctx, parallel)
        return best

    def spread(self, targets: Sequence[Target], layers: int, ctx: int, parallel: int) -> Choice:
        """The last `layers` layers over these targets, and the memory that each then needs."""
        model, kv = self._model, self._model.kv(ctx, parallel)
        first = self.total_layers - layers
        costs = [weights + cache for weights, cache in zip(self._weights[first:], kv[first:], strict=True)]
        if targets and self._request.tensor_split:
            counts = _by_shares(layers, self._request.tensor_split)
        else:
            counts = _balanced(costs, [target.free - model.compute(ctx) for target in targets])
        taken = [(target, count) for target, count in zip(targets, counts, strict=True) if count]
        memory, start = [], first
        for target, count in taken:
            span = slice(start, start := start + count)
            memory.append(
                DeviceMemory(
                    target.label,
                    sum(self._weights[span]),
                    round(sum(kv[span])),
                    model.compute(ctx),
                    target.free,
                )
            )
        in_ram = (
            model.inputs + sum(model.layers) - sum(device.weights for device in memory) - (0 if layers else model.tied)
        )
        working = model.compute(ctx) + model.logits * (parallel + 1)
        memory.append(DeviceMemory(CPU, in_ram, round(sum(kv[:first])), working, self._ram))
        return Choice(ctx, parallel, tuple(t for t, _ in taken), tuple(n for _, n in taken), tuple(memory))

    def largest_ctx(self, targets: Sequence[Target], layers: int, parallel: int, limit: int) -> int:
        """The largest context, up to `limit`, with which that many layers fit; 0 if none."""
        sizes = [*range(256, limit, 256), limit]
        at = bisect.bisect_left(sizes, True, key=lambda ctx: not self.spread(targets, layers, ctx, parallel).fits)
        return sizes[at - 1] if at else 0


def _fits_devices(choice: Choice) -> bool:
    return replace(choice, memory=choice.memory[:-1]).fits


def _by_shares(layers: int, shares: Sequence[float]) -> list[int]:
    """Rounded so that every device with a share gets a layer."""
    edges = [round(layers * edge / sum(shares)) for edge in itertools.accumulate(shares, initial=0.0)]
    counts = [end - start for start, end in itertools.pairwise(edges)]
    for device, share in enumerate(shares):
        if share and not counts[device] and max(counts) > 1:
            counts[counts.index(max(counts))] -= 1
            counts[device] = 1
    return counts


def _balanced(costs: list[float], rooms: list[int]) -> list[int]:
    """Consecutive runs of layers, at least one each, that leave the fullest device as empty as can be."""
    if len(rooms) <= 1:
        return [len(costs)] * len(rooms)
    sums = list(itertools.accumulate(costs, initial=0.0))

    def fill(ratio: float) -> list[int] | None:
        counts, start = [], 0
        for device, room in enumerate(rooms):
            end = bisect.bisect_right(sums, sums[start] + ratio * max(room, 1)) - 1
            end = max(min(end, len(costs) - (len(rooms) - 1 - device)), min(start + 1, len(costs)))
            counts.append(end - start)
            start = end
        return counts if start == len(costs) else None

    low, high = 0.0, 1.0
    while fill(high) is None:
        low, high = high, high * 4
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if fill(middle) is None else (low, middle)
    return fill(high) or []
