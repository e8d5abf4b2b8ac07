"""From a model and options to a layout, and what other workers must give up for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...core.findings import Finding, LLMError, invalid
from ...core.options import DEFAULT_CTX, DEFAULT_PARALLEL, LoadOptions
from ...core.units import count
from ...files.check import ModelInfo, is_reranker
from ...files.companions.attach import left_out
from ...files.prefixes import prefixes_of
from ...files.resolve import draft_named_by
from ...logs.memory import read_memory
from ...protocol.placement import CPU, Plan
from ...protocol.record import DraftLayout, Growth, Layout, Offload, ProjectorLayout
from ..devices.inventory import Devices, pin
from ..registry import Worker
from ..reuse import Wanted
from .draft import measure_draft
from .explain import Explainer
from .fit import Choice, Fitter, PlacementRequest
from .footprint import dry_run, measure_footprint
from .projector import measure_projector
from .targets import FreeMemory, find_free_memory

_CORRECTIONS = 3
_FURTHER_TOKENS = 8192  # a second context, this much larger, shows how the compute buffers grow


@dataclass(frozen=True)
class Decision:
    plan: Plan
    layout: Layout
    planned: dict[str, int]
    growth: Growth | None
    shrunk: list[Worker]
    retired: list[Worker]
    needlessly_split: bool


@dataclass(frozen=True)
class _Concessions:
    """What other workers would give up."""

    shrunk: Mapping[Worker, int]
    retired: Sequence[Worker] = ()


class Planner:
    def __init__(
        self, info: ModelInfo, wanted: Wanted, options: LoadOptions, devices: Devices, workers: Sequence[Worker]
    ) -> None:
        self._info = info
        self._version = [wanted.files, wanted.engine]
        self._options = options
        self._devices = devices
        self._workers = workers
        self._free = find_free_memory(devices, options, workers)
        self._model = measure_footprint(info, options.kv_type or "f16", self._version)
        self._projector_findings: list[Finding] = []
        if info.projector and not info.embeds:
            self._add_projector(wanted)
        self._draft = draft_named_by(options)
        if self._draft:
            draft = measure_draft(self._draft.describe(), info, self._model, self._version)
            self._model = replace(self._model, draft=draft)
        self._trained = info.context or DEFAULT_CTX
        self._request = PlacementRequest(
            ctx=options.ctx or min(DEFAULT_CTX, self._trained),
            parallel=options.parallel or DEFAULT_PARALLEL,
            may_shrink_ctx=options.ctx is None,
            may_shrink_parallel=options.parallel is None,
            may_grow_to=0 if options.ctx is not None or info.embeds else self._trained,
            use_every_target=isinstance(options.gpu, list) or bool(options.rpc or options.tensor_split),
            gpu_layers=options.gpu_layers,
            tensor_split=options.tensor_split,
            cpu_moe=options.cpu_moe,
        )
        layers = len(self._model.layers)
        if options.gpu_layers and options.gpu_layers > 0:
            layers = min(layers, options.gpu_layers)
        if self._request.use_every_target and layers < len(self._free.targets):
            summary = f"{count(layers, 'layer')} cannot be spread over {len(self._free.targets)} devices."
            raise invalid(summary, "Name fewer devices.")

    def _add_projector(self, wanted: Wanted) -> None:
        try:
            found = measure_projector(self._info, self._options.image_tokens, [self._version, wanted.projector])
        except LLMError as problem:
            if self._options.projector or self._options.image_tokens:
                raise
            self._projector_findings.append(left_out(problem.finding))
        else:
            self._model = replace(self._model, projector=found)

    def decide(
        self,
        leaving: Sequence[Worker],
        shrinkable: Mapping[Worker, int],
        idle: Sequence[Worker],
        caps: Mapping[str, int],
        *,
        verify: bool = True,
    ) -> Decision:
        """`leaving` will exit first. Of the others, as few as help give way: grown contexts, then `idle` in order."""
        for _ in range(_CORRECTIONS):
            concessions, free = self._least_concessions(leaving, shrinkable, idle, caps)
            choice = Fitter(self._model, self._request, free.ram).choose(free.targets)
            if not (verify and self._can_measure(choice)):
                break
            choice = self._measure(choice)
            if choice.fits:
                break
        fitter = Fitter(self._model, self._request, free.ram)

        used = {target.id for target in choice.targets} or {CPU}
        in_the_way = [worker for worker in self._workers if used & worker.record.planned.keys()]
        short_of_ram = choice.memory[-1].total > self._free.ram
        retired = [worker for worker in concessions.retired if short_of_ram or worker in in_the_way]
        shrunk = [worker for worker in concessions.shrunk if worker in in_the_way and worker not in retired]
        devices = [*(target.id for target in choice.targets), CPU]
        planned = {device: memory.total for device, memory in zip(devices, choice.memory, strict=True)}
        plan = self._plan(fitter, free, choice)
        layout = self._layout(choice)
        growth = self._growth(fitter, choice)
        return Decision(plan, layout, planned, growth, shrunk, retired, self._is_needlessly_split(choice, free))

    def _is_needlessly_split(self, choice: Choice, free: FreeMemory) -> bool:
        if len(choice.targets) < 2 or any(target.endpoint for target in choice.targets):
            return False
        fitter = Fitter(self._model, replace(self._request, tensor_split=None), free.ram)
        whole = fitter.whole(self._request.ctx, self._request.parallel)
        return all(fitter.spread([target], whole).fits for target in choice.targets)

    def _least_concessions(
        self,
        leaving: Sequence[Worker],
        shrinkable: Mapping[Worker, int],
        idle: Sequence[Worker],
        caps: Mapping[str, int],
    ) -> tuple[_Concessions, FreeMemory]:
        grown = list(shrinkable.items())
        ladder = [_Concessions(dict(grown[:number])) for number in range(len(grown) + 1)]
        ladder += [_Concessions(shrinkable, idle[:number]) for number in range(1, len(idle) + 1)]
        outcomes = [
            (step, self._free.given(self._workers, [*leaving, *step.retired], step.shrunk).capped(caps))
            for step in ladder
        ]
        return max(outcomes, key=lambda outcome: self._merit(outcome[1]))  # the first of the best

    def _merit(self, free: FreeMemory) -> tuple[int, ...]:
        """A context larger than was asked for is no reason to disturb anyone."""
        choice = Fitter(self._model, replace(self._request, may_grow_to=0), free.ram).choose(free.targets)
        if not choice.fits:
            return (-1,)
        return *choice.offload, choice.shape.ctx, choice.shape.parallel

    def _plan(self, fitter: Fitter, free: FreeMemory, choice: Choice) -> Plan:
        shape = choice.shape
        max_ctx = fitter.largest_ctx(choice, max(self._trained, shape.ctx))
        explainer = Explainer(self._info, self._model, self._options, self._devices, free, fitter)
        of_companions = choice.targets[0].label if choice.offloads_companions else CPU
        return Plan(
            gpu_layers=sum(choice.layers),
            total_layers=fitter.total_layers,
            devices=choice.memory,
            ctx=shape.ctx,
            parallel=shape.parallel,
            cpu_expert_layers=len(choice.expert_layers_in_ram),
            projector=of_companions if self._model.projector else None,
            draft=of_companions if self._draft else None,
            max_ctx=max_ctx,
            trained_ctx=self._info.context,
            findings=(*explainer.findings(choice, self._request, max_ctx), *self._projector_findings),
        )

    def _growth(self, fitter: Fitter, choice: Choice) -> Growth | None:
        base = self._request.ctx
        if choice.shape.ctx <= base:
            return None
        sizes = fitter.bytes_per_token(choice, base)
        return Growth(base, {target.id: size for target, size in zip(choice.targets, sizes, strict=True)})

    def _layout(self, choice: Choice) -> Layout:
        _, names = pin([(target.uuid, target.engine_name) for target in choice.targets if not target.endpoint])
        names += [""] * (len(choice.targets) - len(names))  # local cards come first
        return Layout(
            ctx=choice.shape.ctx,
            parallel=choice.shape.parallel,
            kv_type=self._options.kv_type or "f16",
            expert_layers_in_ram=choice.expert_layers_in_ram,
            offloads=list(map(Offload, choice.targets, choice.layers, names)),
            embeds=self._info.embeds,
            prefixes=prefixes_of(self._info.metadata, self._info.parts[0].name),
            ranks=is_reranker(self._info),
            adapter=str(self._info.adapter.path) if self._info.adapter else None,
            projector=self._projector_layout(choice),
            draft=self._draft_layout(choice),
        )

    def _draft_layout(self, choice: Choice) -> DraftLayout | None:
        if not (self._draft and self._model.draft):
            return None
        return DraftLayout(str(self._draft.path), len(self._model.draft.layers) if choice.offloads_companions else 0)

    def _projector_layout(self, choice: Choice) -> ProjectorLayout | None:
        if not self._model.projector:
            return None
        offloaded = choice.offloads_companions
        return ProjectorLayout(
            str(self._info.projector), offloaded, self._model.projector.size(offloaded=offloaded).limit
        )

    def _can_measure(self, choice: Choice) -> bool:
        busy = {endpoint for worker in self._workers for endpoint in worker.record.layout.endpoints}
        if not choice.fits or busy & {target.endpoint for target in choice.targets}:
            return False
        if any(self._free.takers.get(target.id) for target in choice.targets):  # by a worker that is to make way
            return False
        was_the_footprint = (choice.shape.ctx, choice.shape.parallel) == (DEFAULT_CTX, DEFAULT_PARALLEL)
        return bool(choice.targets) or not was_the_footprint

    def _measure(self, choice: Choice) -> Choice:
        """With compute buffers from a dry run on the devices themselves. Later choices learn from it too."""
        layout = replace(self._layout(choice), adapter=None, projector=None, draft=None)  # none is in a dry run
        contexts = dry_run(self._info, layout, [layout.ctx, layout.ctx + _FURTHER_TOKENS], self._version)["contexts"]
        report, further = map(read_memory, contexts)
        buffers = [*(offload.buffer for offload in layout.offloads), ""]
        computes = [report.on(buffer, "").compute for buffer in buffers]
        offloaded = choice.offloads_companions
        if self._model.projector:
            computes[0 if offloaded else -1] += self._model.projector.size(offloaded=offloaded).compute
        if self._draft:
            version = [self._version, self._draft.stamps()]
            (log,) = dry_run(self._draft.describe(), self._layout(choice).of_draft(), [layout.ctx], version)["contexts"]
            of_draft = read_memory(log)
            computes = [size + of_draft.on(buffer, "").compute for size, buffer in zip(computes, buffers, strict=True)]
        memory = [replace(device, compute=size) for device, size in zip(choice.memory, computes, strict=True)]
        growth = max(further.on(buffer, "").compute - report.on(buffer, "").compute for buffer in buffers)
        excess = max(after.compute - before.compute for before, after in zip(choice.memory, memory, strict=True))
        self._model = self._model.corrected(layout.ctx, excess, growth / _FURTHER_TOKENS)
        return replace(choice, memory=tuple(memory))
