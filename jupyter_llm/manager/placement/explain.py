"""The findings that go with a choice: what was given up, why, and what would fit."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.causes import Severity
from ...core.findings import Finding, finding
from ...core.options import LoadOptions
from ...core.units import count, format_size
from ...files.check import ModelInfo
from ...hardware.host import usable_cores
from ...protocol.placement import CPU, DeviceMemory
from ..devices.inventory import Devices
from .fit import Choice, Fitter, PlacementRequest
from .footprint import Footprint
from .projector import ProjectorFootprint
from .targets import FreeMemory

_SAVED_BY_Q8_0 = 0.46  # of an f16 cache
_NO_CUDA_ATTENTION = ("iq4_nl",)


class Explainer:
    def __init__(
        self,
        info: ModelInfo,
        model: Footprint,
        options: LoadOptions,
        devices: Devices,
        free: FreeMemory,
        fitter: Fitter,
    ) -> None:
        self._info = info
        self._model = model
        self._options = options
        self._devices = devices
        self._free = free
        self._fitter = fitter

    def findings(self, choice: Choice, request: PlacementRequest, max_ctx: int) -> list[Finding]:
        known = [*self._free.findings, *self._info.findings]
        if not choice.fits:
            return [self._refusal(choice, max_ctx), *known]
        return [*known, *self._compromises(choice, request), *self._doubtful_options(choice)]

    @property
    def _cpu_severity(self) -> Severity:
        """Of anything that makes the CPU do a device's work."""
        return "error" if self._options.strict else "warning"

    def _compromises(self, choice: Choice, request: PlacementRequest) -> Iterator[Finding]:
        shape = choice.shape
        experts_left_behind = choice.expert_layers_in_ram and not request.cpu_moe
        if self._free.targets and (sum(choice.layers) < self._fitter.total_layers or experts_left_behind):
            yield self._partial(choice)
        if self._model.projector:
            yield from self._of_projector(choice, self._model.projector)
        if self._model.draft and choice.targets and not choice.offloads_companions:
            needed = self._model.companions_memory(shape.ctx, shape.parallel, offloaded=True).total
            summary = "The draft is on the CPU, where it may be too slow to be used."
            fix = f"Find {format_size(needed)} more GPU memory, or leave out `draft`."
            yield finding("partial-offload", summary, fix=fix, severity=self._cpu_severity)
        if shape.ctx < request.ctx or shape.parallel < request.parallel:
            got = f"{shape.ctx:,} tokens with {shape.parallel} at once"
            summary = f"To fit, the context is {got}, not {request.ctx:,} with {request.parallel}."
            yield finding("settings-reduced", summary)

    def _of_projector(self, choice: Choice, projector: ProjectorFootprint) -> Iterator[Finding]:
        if any(not target.endpoint for target in choice.targets) and not choice.offloads_companions:
            needed = format_size(projector.on_card.weights + projector.on_card.compute)
            summary = "The projector does not fit on the card, so images are encoded on the much slower CPU."
            fix = f"Find {needed} more GPU memory. If you need no images, use `--projector none`."
            yield finding("partial-offload", summary, fix=fix, severity=self._cpu_severity)
        remark = projector.reduction(offloaded=choice.offloads_companions)
        if self._options.image_tokens is not None:
            remark = projector.departure_from(self._options.image_tokens)
        if remark:
            yield remark

    def _doubtful_options(self, choice: Choice) -> Iterator[Finding]:
        options = self._options
        trained = self._info.context
        cores = usable_cores()
        if trained and choice.shape.ctx > trained:
            yield finding("context-beyond-training", evidence=f"ctx={choice.shape.ctx}, trained for {trained}")
        if (options.threads or 0) > cores:
            summary = f"{options.threads} threads compete for {count(cores, 'core')}."
            yield finding("cpu-threads-oversubscribed", summary)
        if options.cpu_moe and not self._model.has_experts:
            summary = "`cpu_moe` does nothing: the model has no experts."
            yield finding("option-not-applied", summary, fix="Leave it out.")
        if options.image_tokens is not None and not self._model.projector:
            summary = "`image_tokens` does nothing: the model has no projector."
            yield finding("option-not-applied", summary, fix="Leave it out.")
        on_cuda = any(target.engine_name.startswith("CUDA") for target in choice.targets)
        if on_cuda and options.kv_type in _NO_CUDA_ATTENTION:
            summary = f"CUDA has no attention kernel for `{options.kv_type}`, so the much slower CPU does that work."
            yield finding("kv-type-not-accelerated", summary, severity=self._cpu_severity)

    def _refusal(self, choice: Choice, max_ctx: int) -> Finding:
        full = next(device for device in choice.memory if device.total > (device.free or 0))
        cause = "vram-oom-context" if max_ctx else "vram-oom-weights"
        place = f"on {full.name}"
        sharing = [memory for memory, target in zip(choice.memory, choice.targets, strict=False) if target.shares_ram]
        if full.name == CPU:
            cause = "system-ram-insufficient"
        if full.name == CPU and sharing:
            full = _pooled([*sharing, full], self._free.ram)
            place = "of the memory that the GPU and the CPU share"
        free = format_size(max(0, full.free or 0))
        summary = f"The model does not fit: it needs {format_size(full.total)} {place}, where {free} is free."
        sizes = "weights {}, KV cache {}, compute {}".format(*map(format_size, (full.weights, full.kv, full.compute)))
        fix = f"Use `--ctx {max_ctx}` or less, or `--kv-type q8_0`." if max_ctx else ""
        return finding(cause, summary, "\n".join([sizes, *self._occupants(choice)]), fix, "error")

    def _occupants(self, choice: Choice) -> list[str]:
        """What took the memory."""
        used = {target.label for target in choice.targets or self._free.targets}
        return [
            f"{card.name}: {process.user} (pid {process.pid}) holds {format_size(process.memory)}"
            + ", and has the card to itself in exclusive-process mode" * (process.pid in (card.takers or ()))
            for card in self._devices.gpus
            for process in card.processes
            if card.name in used and process.memory
        ]

    def _partial(self, choice: Choice) -> Finding:
        fitter = self._fitter
        offloaded = sum(choice.layers)
        total = self._fitter.total_layers
        are = "would be" if self._options.strict else "are"
        summary = f"Only {offloaded} of {total} layers {are} offloaded; the rest run on the much slower CPU."
        if offloaded == total:
            layers = count(len(choice.expert_layers_in_ram), "layer")
            summary = f"The experts of {layers} {are} kept in RAM, which is slower. The attention and its cache fit."
        targets = choice.targets or self._free.targets[:1]
        whole = fitter.spread(targets, fitter.whole(choice.shape.ctx, choice.shape.parallel))
        needed = sum(device.total for device in whole.memory[:-1])
        available = sum(target.free for target in whole.targets)
        sizes = f"all layers need {format_size(needed)}; {format_size(available)} is free"
        fix = f"To offload them all, {', or '.join(self._ways_to_fit(whole, needed - available))}."
        evidence = "\n".join([sizes, *self._occupants(choice)])
        return finding("partial-offload", summary, evidence, fix, self._cpu_severity)

    def _ways_to_fit(self, whole: Choice, shortfall: int) -> Iterator[str]:
        if whole.fits and self._options.gpu_layers is not None:
            yield "leave out `--gpu-layers`"
            return
        fitting = self._fitter.largest_ctx(whole, max(256, whole.shape.ctx - 256))
        if fitting:
            yield f"use `--ctx {fitting}`"
        if self._model.has_experts and self._options.cpu_moe is False:
            yield "try `--cpu-moe`"
        if self._options.kv_type is None and sum(device.kv for device in whole.memory) * _SAVED_BY_Q8_0 >= shortfall:
            yield "use `--kv-type q8_0`"
        if self._model.projector:
            yield "use `--projector none` if you need no images"
        if shortfall > 0:
            yield f"find {format_size(shortfall)} more GPU memory"
        yield "take a smaller quantisation"


def _pooled(devices: list[DeviceMemory], free: int) -> DeviceMemory:
    weights = sum(device.weights for device in devices)
    kv = sum(device.kv for device in devices)
    return DeviceMemory(CPU, weights, kv, sum(device.compute for device in devices), free)
