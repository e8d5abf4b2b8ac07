"""Chooses where a model goes. Pure: sizes and free memory in, a choice out."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...protocol.placement import CPU, DeviceMemory, added
from ...protocol.record import Target
from .footprint import Footprint

_SMALLER_PARALLEL = (4, 1)
_SMALLER_CTX = (4096, 2048)
_GROWTH_SHARE = 0.25  # of a card's free memory, that a grown cache may take: cards are shared
_GROWTH_STEP = 1024


@dataclass(frozen=True)
class PlacementRequest:
    ctx: int
    parallel: int
    may_shrink_ctx: bool = True
    may_shrink_parallel: bool = True
    may_grow_to: int = 0  # a larger context that is welcome if there is room
    use_every_target: bool = False
    gpu_layers: int | None = None
    tensor_split: Sequence[float] | None = None
    cpu_moe: bool | None = None  # None keeps in RAM only the experts that do not fit


@dataclass(frozen=True)
class Shape:
    """How a model is loaded, apart from on which devices."""

    ctx: int
    parallel: int
    layers: int  # so many are offloaded; the CPU keeps the first ones
    experts_from: int = 0  # the experts of the layers before this one stay in RAM
    companions: bool = False  # its projector and its draft go to the first device, if that is a card of this machine


@dataclass(frozen=True)
class Choice:
    shape: Shape
    targets: tuple[Target, ...]
    layers: tuple[int, ...]  # how many each target takes, in order
    memory: tuple[DeviceMemory, ...]  # each target's, then the CPU's
    expert_layers_in_ram: tuple[int, ...]

    @property
    def fits(self) -> bool:
        return all(map(_has_room, self.memory))

    @property
    def fits_devices(self) -> bool:
        """Whether or not the rest fits in RAM."""
        return all(map(_has_room, self.memory[:-1]))

    @property
    def offload(self) -> tuple[int, int, bool]:
        """More is faster."""
        return sum(self.layers), -len(self.expert_layers_in_ram), self.offloads_companions

    @property
    def offloads_companions(self) -> bool:
        return self.shape.companions and _takes_companions(self.targets)


def _takes_companions(targets: Sequence[Target]) -> bool:
    return bool(targets) and not targets[0].endpoint


def _has_room(device: DeviceMemory) -> bool:
    return device.total <= (device.free or 0)


Group = tuple[Target, ...]


class Fitter:
    def __init__(self, model: Footprint, request: PlacementRequest, ram: int) -> None:
        self._model = model
        self._request = request
        self._ram = ram
        self.total_layers = len(model.layers)

    def whole(self, ctx: int, parallel: int) -> Shape:
        """Every layer offloaded, with its experts unless the caller wants those in RAM."""
        experts_from = self.total_layers if self._request.cpu_moe else 0
        return Shape(ctx, parallel, self.total_layers, experts_from, companions=self._model.has_companions)

    def choose(self, targets: Sequence[Target]) -> Choice:
        """The most preferred choice that fits; if none does, the nearest miss."""
        for choice in self._candidates(targets):
            if choice.fits:
                return self._grown(choice)
        return choice

    def _candidates(self, targets: Sequence[Target]) -> Iterator[Choice]:
        request = self._request
        layers = self.total_layers
        if request.gpu_layers not in (None, -1):
            layers = min(request.gpu_layers or 0, layers)
        settings = [shape for ctx in self._contexts() for shape in self._shapes(ctx)]
        if not targets or not layers:
            yield from (self.spread((), replace(shape, layers=0)) for shape in settings)
            return
        groups = self._groups(targets, layers)
        for shape in settings:
            yield from (self.spread(group, replace(shape, layers=layers)) for group in groups)
        # Each token uses only a few experts, but all of the attention and its cache, so experts leave first.
        moves_experts = request.gpu_layers is None and request.cpu_moe is None and self._model.has_experts
        if moves_experts:
            for ctx in self._contexts():
                yield from self._best_first(self._fewest_experts_in_ram, groups, self._shapes(ctx))
        # Every token needs the layers, and none needs a projector or a draft, so those leave next.
        if self._model.has_companions:
            for shape in settings:
                yield from (self.spread(group, replace(shape, layers=layers, companions=False)) for group in groups)
        if request.gpu_layers is not None:
            return
        for ctx in self._contexts():
            shapes = [replace(shape, companions=False) for shape in self._shapes(ctx)]
            if moves_experts:
                shapes = [replace(shape, experts_from=self.total_layers) for shape in shapes]
            yield from self._best_first(self._most_layers, groups, shapes) or self._last_resorts(groups, shapes)

    def _contexts(self) -> list[int]:
        ctx = self._request.ctx
        if not self._request.may_shrink_ctx:
            return [ctx]
        return [ctx, *(smaller for smaller in _SMALLER_CTX if smaller < ctx)]

    def _shapes(self, ctx: int) -> list[Shape]:
        """Fewer answers at once is worth it only where each has state of its own."""
        parallels = [self._request.parallel]
        if self._request.may_shrink_parallel:
            full = sum(self._model.kv(ctx, self._request.parallel))
            parallels += [fewer for fewer in _SMALLER_PARALLEL if sum(self._model.kv(ctx, fewer)) < full]
        return [self.whole(ctx, parallel) for parallel in parallels]

    def _groups(self, targets: Sequence[Target], layers: int) -> list[Group]:
        """The sets of devices to try: one card, then the fewest."""
        if self._request.use_every_target:
            return [tuple(targets)]
        roomiest = sorted(targets, key=lambda target: -target.free)
        whole = [target for target in roomiest if not target.uuid.startswith("MIG-")]
        sizes = range(2, min(len(whole), layers) + 1)
        return [(roomiest[0],), *(tuple(t for t in targets if t in whole[:size]) for size in sizes)]

    def _best_first(
        self, search: Callable[[Group, Shape], Choice | None], groups: list[Group], shapes: list[Shape]
    ) -> list[Choice]:
        """Layers come first; among equals, more answers at once, then fewer devices."""
        found = filter(None, (search(group, shape) for shape in shapes for group in groups))
        return sorted(found, key=lambda choice: choice.offload, reverse=True)

    def _fewest_experts_in_ram(self, group: Group, shape: Shape) -> Choice | None:
        return self._first_to_fit(group, [replace(shape, experts_from=n) for n in range(1, self.total_layers + 1)])

    def _most_layers(self, group: Group, shape: Shape) -> Choice | None:
        counts = range(self.total_layers - 1, len(group) - 1, -1)
        return self._first_to_fit(group, [replace(shape, layers=count) for count in counts])

    def _first_to_fit(self, group: Group, shrinking: list[Shape]) -> Choice | None:
        at = bisect.bisect_left(shrinking, True, key=lambda shape: self.spread(group, shape).fits_devices)
        return self.spread(group, shrinking[at]) if at < len(shrinking) else None

    def _last_resorts(self, groups: list[Group], shapes: list[Shape]) -> list[Choice]:
        """Not one layer fits. Named devices then make it a refusal, and otherwise the CPU takes it all."""
        group = groups[0] if self._request.use_every_target else ()
        return [self.spread(group, replace(shape, layers=len(group))) for shape in shapes]

    def _grown(self, choice: Choice) -> Choice:
        """Only a model that gave up nothing to fit takes a larger context, and only on the same devices."""
        request = self._request
        if request.may_grow_to <= request.ctx or choice.shape != self.whole(request.ctx, request.parallel):
            return choice

        def is_modest(larger: Choice) -> bool:
            return larger.fits and all(d.kv <= _GROWTH_SHARE * (d.free or 0) for d in larger.memory[:-1])

        ctx = self._largest(choice, range(request.ctx, request.may_grow_to, _GROWTH_STEP), is_modest)
        return self.spread(choice.targets, replace(choice.shape, ctx=ctx)) if ctx else choice

    def largest_ctx(self, choice: Choice, limit: int) -> int:
        """The largest context, up to `limit`, with which it would fit the same way; 0 if none."""
        return self._largest(choice, range(256, limit, 256), lambda other: other.fits)

    def _largest(self, choice: Choice, steps: range, accepts: Callable[[Choice], bool]) -> int:
        def refuses(ctx: int) -> bool:
            return not accepts(self.spread(choice.targets, replace(choice.shape, ctx=ctx)))

        contexts = [*steps, steps.stop]
        at = bisect.bisect_left(contexts, True, key=refuses)
        return contexts[at - 1] if at else 0

    def bytes_per_token(self, choice: Choice, base_ctx: int) -> list[float]:
        """For each target: what each token of context beyond `base_ctx` takes there."""
        model = self._model
        shape = choice.shape
        grown = model.kv(shape.ctx, shape.parallel)
        base = model.kv(base_ctx, shape.parallel)
        compute = model.compute(shape.ctx) - model.compute(base_ctx)
        sizes = [
            sum(grown[span]) - sum(base[span]) + compute
            for span in _spans(self.total_layers - shape.layers, choice.layers)
        ]
        if choice.offloads_companions:
            sizes[0] += model.companions_memory(shape.ctx, shape.parallel, offloaded=True).total
            sizes[0] -= model.companions_memory(base_ctx, shape.parallel, offloaded=True).total
        return [size / (shape.ctx - base_ctx) for size in sizes]

    def spread(self, targets: Sequence[Target], shape: Shape) -> Choice:
        """The shape's layers over these targets, and the memory that each then needs."""
        model = self._model
        first = self.total_layers - shape.layers
        kv = model.kv(shape.ctx, shape.parallel)
        compute = model.compute(shape.ctx)
        in_ram = tuple(layer for layer in range(first, shape.experts_from) if model.experts[layer])
        weights = list(model.layers)
        for layer in in_ram:
            weights[layer] -= model.experts[layer]

        offloads_companions = shape.companions and _takes_companions(targets)
        companions = model.companions_memory(shape.ctx, shape.parallel, offloaded=offloads_companions)
        if targets and self._request.tensor_split:
            counts = _by_shares(shape.layers, self._request.tensor_split)
        else:
            costs = [size + cache for size, cache in zip(weights[first:], kv[first:], strict=True)]
            rooms = [target.free - compute for target in targets]
            if offloads_companions:
                rooms[0] -= companions.total
            counts = _balanced(costs, rooms)
        used = tuple(target for target, count in zip(targets, counts, strict=True) if count)
        counts = [count for count in counts if count]
        memory = [
            DeviceMemory(target.label, sum(weights[span]), round(sum(kv[span])), compute, target.free)
            for target, span in zip(used, _spans(first, counts), strict=True)
        ]

        host_weights = model.inputs + sum(model.layers) - sum(device.weights for device in memory)
        if not shape.layers:
            host_weights -= model.tied
        if shape.companions and _takes_companions(used):
            memory[0] = added([memory[0], companions])
            companions = model.left_in_ram_by_companions(shape.ctx, shape.parallel)
        ram = self._ram - sum(device.total for device, target in zip(memory, used, strict=True) if target.shares_ram)
        working = compute + model.logits * (shape.parallel + 1)
        memory.append(added([DeviceMemory(CPU, host_weights, round(sum(kv[:first])), working, ram), companions]))
        return Choice(shape, used, tuple(counts), tuple(memory), in_ram)


def _spans(first: int, counts: Sequence[int]) -> list[slice]:
    edges = itertools.accumulate(counts, initial=first)
    return [slice(start, end) for start, end in itertools.pairwise(edges)]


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
        counts = []
        start = 0
        for device, room in enumerate(rooms):
            end = bisect.bisect_right(sums, sums[start] + ratio * max(room, 1)) - 1
            end = max(min(end, len(costs) - (len(rooms) - 1 - device)), min(start + 1, len(costs)))
            counts.append(end - start)
            start = end
        return counts if start == len(costs) else None

    low = 0.0
    high = 1.0
    while fill(high) is None:
        low = high
        high = high * 4
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if fill(middle) is None else (low, middle)
    return fill(high) or []
