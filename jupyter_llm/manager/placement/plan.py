"""From a model and options to a layout, with the findings that explain it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.findings import Finding, error, finding, invalid
from ...core.options import DEFAULT_CTX, DEFAULT_PARALLEL, Options
from ...core.units import count, format_size
from ...files.check import ModelInfo
from ...hardware.host import usable_cores
from ...logs.memory import read_memory
from ...protocol.placement import CPU, Plan
from ...protocol.record import Layout, Offload
from ..devices.inventory import Devices, pin
from ..registry import Worker
from .fit import Choice, Fitter, PlacementRequest
from .footprint import Footprint, dry_run, measure_footprint
from .targets import FreeMemory, find_free_memory

_CORRECTIONS = 3


@dataclass(frozen=True)
class Decision:
    plan: Plan
    layout: Layout
    planned: dict[str, int]
    retired: list[Worker]


class Planner:
    def __init__(
        self, info: ModelInfo, version: object, options: Options, devices: Devices, workers: Sequence[Worker]
    ) -> None:
        """`version` stands for the files and the engine build."""
        self._info, self._version, self._options = info, version, options
        self._devices, self._workers = devices, workers
        self._free = find_free_memory(devices, options, workers)
        self._model = measure_footprint(info, options.get("kv_type", "f16"), version)
        self._trained = info.context or DEFAULT_CTX
        self._request = PlacementRequest(
            ctx=options.get("ctx", min(DEFAULT_CTX, self._trained)),
            parallel=options.get("parallel", DEFAULT_PARALLEL),
            may_shrink_ctx="ctx" not in options,
            may_shrink_parallel="parallel" not in options,
            use_every_target=isinstance(options.get("gpu"), list) or bool({"rpc", "tensor_split"} & options.keys()),
            gpu_layers=options.get("gpu_layers"),
            tensor_split=options.get("tensor_split"),
            cpu_moe=options.get("cpu_moe", False),
        )
        layers = (
            min(len(self._model.layers), options["gpu_layers"])
            if options.get("gpu_layers", -1) > 0
            else len(self._model.layers)
        )
        if self._request.use_every_target and layers < len(self._free.targets):
            raise invalid(
                f"{count(layers, 'layer')} cannot be spread over {len(self._free.targets)} devices.",
                "Name fewer devices.",
            )

    def decide(
        self,
        leaving: Sequence[Worker] = (),
        idle: Sequence[Worker] = (),
        caps: dict[str, int] | None = None,
        verify: bool = True,
    ) -> Decision:
        """`leaving` will exit first; of `idle`, as few as help are retired, in order. `caps` limits devices."""

        def attempt(retired: int) -> tuple[FreeMemory, Choice]:
            free = self._free.given(self._workers, [*leaving, *idle[:retired]])
            free = replace(
                free,
                targets=[replace(t, free=min(t.free, (caps or {}).get(t.id, t.free))) for t in free.targets],
            )
            return free, self._fitter(free).choose(free.targets)

        def merit(choice: Choice) -> tuple[bool, int, int, int]:
            return (True, sum(choice.layers), choice.ctx, choice.parallel) if choice.fits else (False, 0, 0, 0)

        retired = max(range(len(idle) + 1), key=lambda number: merit(attempt(number)[1]))
        free, choice = attempt(retired)
        choice = self._verified(free, choice) if verify else choice
        used = {target.id for target in choice.targets} or {CPU}
        in_the_way = [
            w for w in idle[:retired] if used & w.record.planned.keys() or choice.memory[-1].total > self._free.ram
        ]
        fitter = self._fitter(free)
        max_ctx = fitter.largest_ctx(
            choice.targets, sum(choice.layers), choice.parallel, max(self._trained, choice.ctx)
        )
        found = tuple(self._explain(free, choice, max_ctx))
        plan = Plan(
            sum(choice.layers),
            fitter.total_layers,
            choice.memory,
            choice.ctx,
            choice.parallel,
            max_ctx,
            found,
        )
        ids = [*(target.id for target in choice.targets), CPU]
        return Decision(
            plan,
            self._layout(choice),
            dict(zip(ids, (m.total for m in choice.memory), strict=True)),
            in_the_way,
        )

    def _fitter(self, free: FreeMemory, model: Footprint | None = None) -> Fitter:
        return Fitter(model or self._model, self._request, free.ram)

    def _layout(self, choice: Choice) -> Layout:
        _, names = pin([(target.uuid, target.engine_name) for target in choice.targets if not target.endpoint])
        names += [""] * (len(choice.targets) - len(names))  # local cards come first
        offloads = list(map(Offload, choice.targets, choice.layers, names))
        return Layout(
            choice.ctx,
            choice.parallel,
            self._options.get("kv_type", "f16"),
            self._request.cpu_moe,
            offloads,
            self._info.embeds,
        )

    def _verified(self, free: FreeMemory, choice: Choice) -> Choice:
        """With compute buffers from a dry run on the devices themselves, choosing again if they overflow."""
        busy = {endpoint for worker in self._workers for endpoint in worker.record.layout.endpoints}
        model = self._model
        for corrections_left in reversed(range(_CORRECTIONS)):
            if not choice.fits or busy & {target.endpoint for target in choice.targets}:
                break
            if not choice.targets and choice.parallel == DEFAULT_PARALLEL and choice.ctx == DEFAULT_CTX:
                break  # the footprint's own dry run was this one
            layout = self._layout(choice)
            report = read_memory(dry_run(self._info, layout, [choice.ctx], self._version)["contexts"][0])
            buffers = [*(offload.buffer for offload in layout.offloads), ""]
            exact = tuple(
                replace(m, compute=report.on(b, "").compute) for m, b in zip(choice.memory, buffers, strict=True)
            )
            excess = max(after.compute - before.compute for before, after in zip(choice.memory, exact, strict=True))
            choice = replace(choice, memory=exact)
            if choice.fits or not corrections_left:
                break
            model = replace(model, compute_base=model.compute_base + excess)
            choice = self._fitter(free, model).choose(free.targets)
        return choice

    def _explain(self, free: FreeMemory, choice: Choice, max_ctx: int) -> list[Finding]:
        options, request = self._options, self._request
        found = [*free.findings, *self._info.findings]
        if not choice.fits:
            return [self._refusal(choice, max_ctx), *found]
        if free.targets and sum(choice.layers) < len(self._model.layers):
            found.append(self._partial(free, choice))
        if (choice.ctx, choice.parallel) != (request.ctx, request.parallel):
            summary = (
                f"To fit, the context is {choice.ctx:,} tokens with {choice.parallel} at once, not {request.ctx:,} "
                f"with {request.parallel}."
            )
            found.append(finding("settings-reduced", summary))
        if self._info.context and choice.ctx > self._info.context:
            found.append(
                finding("context-beyond-training", evidence=f"ctx={choice.ctx}, trained for {self._info.context}")
            )
        if options.get("threads", 0) > (cores := usable_cores()):
            found.append(
                finding(
                    "cpu-threads-oversubscribed",
                    f"{options['threads']} threads compete for {count(cores, 'core')}.",
                )
            )
        if request.cpu_moe and not self._model.has_experts:
            found.append(
                finding(
                    "option-not-applied",
                    "`cpu_moe` does nothing: the model has no experts.",
                    fix="Leave it out.",
                )
            )
        return found

    def _refusal(self, choice: Choice, max_ctx: int) -> Finding:
        full = next(device for device in choice.memory if device.total > (device.free or 0))
        cause = "system-ram-insufficient" if full.name == CPU else "vram-oom-context" if max_ctx else "vram-oom-weights"
        summary = (
            f"The model does not fit: it needs {format_size(full.total)} on {full.name}, where "
            f"{format_size(max(0, full.free or 0))} is free."
        )
        sizes = (
            f"weights {format_size(full.weights)}, KV cache {format_size(full.kv)}, compute {format_size(full.compute)}"
        )
        fix = f"Use `--ctx {max_ctx}` or less, or `--kv-type q8_0`." if max_ctx else ""
        return error(cause, summary, "\n".join([sizes, *self._occupants(choice)]), fix).finding

    def _occupants(self, choice: Choice) -> list[str]:
        """What took the memory."""
        used = {target.label for target in choice.targets or self._free.targets}
        return [
            f"{card.name}: {process.user} (pid {process.pid}) holds {format_size(process.memory)}"
            for card in self._devices.gpus
            for process in card.processes
            if card.name in used and process.memory
        ]

    def _partial(self, free: FreeMemory, choice: Choice) -> Finding:
        total, fitter = len(self._model.layers), self._fitter(free)
        whole = fitter.spread(choice.targets or free.targets[:1], total, choice.ctx, choice.parallel)
        needed = sum(device.total for device in whole.memory[:-1])
        available = sum(target.free for target in whole.targets)
        fixes = []
        if whole.fits:
            fixes.append("leave out `--gpu-layers`")
        elif fitting := fitter.largest_ctx(whole.targets, total, choice.parallel, choice.ctx):
            fixes.append(f"use `--ctx {fitting}`")
        if not whole.fits:
            if self._model.has_experts and not self._request.cpu_moe:
                fixes.append("try `--cpu-moe`")
            if "kv_type" not in self._options and needed - sum(m.kv for m in whole.memory) * 0.46 <= available:
                fixes.append("use `--kv-type q8_0`")
            fixes += [
                f"find {format_size(max(needed - available, 1))} more GPU memory",
                "take a smaller quantisation",
            ]
        strict = self._options.get("strict")
        summary = (
            f"Only {sum(choice.layers)} of {total} layers {'would be' if strict else 'are'} offloaded; the rest "
            "run on the much slower CPU."
        )
        evidence = [
            f"all layers need {format_size(needed)}; {format_size(available)} is free",
            *self._occupants(choice),
        ]
        return finding(
            "partial-offload",
            summary,
            "\n".join(evidence),
            f"To offload them all, {', or '.join(fixes)}.",
            "error" if strict else None,
        )
