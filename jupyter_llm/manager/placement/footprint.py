"""How much memory a model needs, layer by layer, from its tensor table and the engine's dry run."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from ...core.findings import error
from ...core.process import run_job
from ...core.storage import digest, read_memo, write_memo
from ...files.check import ModelInfo, is_reranker, layer_of
from ...logs.diagnose.judge import explain
from ...logs.memory import Cache, read_memory
from ...protocol.placement import CPU, DeviceMemory, added
from ...protocol.record import EXPERT_TENSORS, Layout
from ..devices.inventory import pin
from .projector import ProjectorFootprint

# Large enough that the engine's log, which rounds to 0.01 MiB, gives each token's share precisely.
_CONTEXTS = [8192, 32768]
_PARALLEL = 16
_BATCH = 512
_DRY_RUN_SECONDS = 120.0
_EXPERTS = re.compile(EXPERT_TENSORS)
_INPUT = re.compile(r"(per_layer_)?token_embd\.|token_types\.|position_embd\.")


def _padded(cells: int) -> int:
    return cells + -cells % 256


@dataclass(frozen=True)
class Footprint:
    """Bytes. The last of `layers` is the output layer."""

    layers: tuple[int, ...]
    experts: tuple[int, ...]  # the part of each layer that can stay in RAM when the rest is offloaded
    inputs: int  # always in RAM
    tied: int  # the part of the output layer that the CPU shares with the inputs
    caches: tuple[tuple[str, tuple[float, ...]], ...]  # each kind, with every layer's bytes per cell
    window: int = 0
    compute_base: float = 0
    compute_per_token: float = 0
    logits: int = 0  # per sequence
    projector: ProjectorFootprint | None = None
    draft: Footprint | None = None

    def kv(self, ctx: int, parallel: int) -> list[float]:
        """For each layer."""
        sequences = parallel + 1
        full = _padded(ctx)
        cells = {
            "full": full,
            "window": _padded(min(full, self.window * sequences + _BATCH)),
            "recurrent": sequences,
        }
        return [sum(sizes[n] * cells[kind] for kind, sizes in self.caches) for n in range(len(self.layers))]

    def compute(self, ctx: int) -> int:
        return round(self.compute_base + self.compute_per_token * _padded(ctx))

    @property
    def has_companions(self) -> bool:
        """A projector and a draft go together: to the first card, or else to RAM."""
        return bool(self.projector or self.draft)

    def companions_memory(self, ctx: int, parallel: int, *, offloaded: bool) -> DeviceMemory:
        shares = [DeviceMemory("companions")]
        if self.projector:
            size = self.projector.size(offloaded=offloaded)
            shares.append(DeviceMemory("projector", size.weights, compute=size.compute))
        if self.draft:
            draft = self.draft
            weights = sum(draft.layers) + (0 if offloaded else draft.inputs - draft.tied)
            compute = draft.compute(ctx) + (0 if offloaded else draft.logits * (parallel + 1))
            shares.append(DeviceMemory("draft", weights, round(sum(draft.kv(ctx, parallel))), compute))
        return added(shares)

    def left_in_ram_by_companions(self, ctx: int, parallel: int) -> DeviceMemory:
        """When they are offloaded."""
        if not self.draft:
            return DeviceMemory(CPU)
        working = self.draft.compute(ctx) + self.draft.logits * (parallel + 1)
        return DeviceMemory(CPU, self.draft.inputs, compute=working)

    def corrected(self, ctx: int, excess: int, per_token: float) -> Footprint:
        """A device needed so much more than `compute(ctx)`, as one does that lacks a kernel for this attention."""
        if excess <= 0:
            return self
        per_token = max(per_token, self.compute_per_token)
        base = self.compute(ctx) + excess - per_token * _padded(ctx)
        return replace(self, compute_base=max(base, self.compute_base), compute_per_token=per_token)

    @cached_property
    def has_experts(self) -> bool:
        return any(self.experts)


def environment(layout: Layout) -> dict[str, str]:
    return pin([(card.uuid, card.engine_name) for card in layout.cards])[0]


def dry_run(info: ModelInfo, layout: Layout, contexts: list[int], version: object) -> Mapping[str, Any]:
    """`version` stands for the files and the engine build."""
    memo = f"dry-run-2-{digest([version, asdict(layout), contexts])}"
    if not layout.offloads and (known := read_memo(memo)):
        return dict(known)
    arguments = {"path": str(info.parts[0]), "layout": asdict(layout), "contexts": contexts}
    outcome = run_job("dry_run", arguments, env=environment(layout), timeout=_DRY_RUN_SECONDS)
    if outcome.timed_out:
        raise error(
            "load-timeout",
            f"Planning took over {_DRY_RUN_SECONDS:.0f} s.",
            fix="Check the disk, the GPUs and any RPC server.",
        )
    if not outcome.ok:
        if re.search(r"cache type \w+ with block size", outcome.log):
            raise error(
                "invalid-argument",
                f"This model's heads do not divide into {layout.kv_type} blocks.",
                fix="Use `--kv-type f16`.",
            )
        raise explain(outcome.log, "load-failed")
    result = {**outcome.result, "loading": ""}
    if not layout.offloads:
        write_memo(memo, result)
    return result


def measure_footprint(info: ModelInfo, kv_type: str, version: object) -> Footprint:
    layout = Layout(_CONTEXTS[0], _PARALLEL, kv_type, embeds=info.embeds, ranks=is_reranker(info))
    run = dry_run(info, layout, _CONTEXTS, version)
    small, large = map(read_memory, run["contexts"])
    logits = 4 * run["vocabulary"]
    at_small, at_large = (report.on("", "").compute - logits * (_PARALLEL + 1) for report in (small, large))
    per_token = max(0, at_large - at_small) / (_CONTEXTS[1] - _CONTEXTS[0])

    sizes = Counter[int | None]()
    experts = Counter[int | None]()
    for tensor in (*info.tensors, *(info.adapter.tensors if info.adapter else ())):
        layer = layer_of(tensor)
        place = None if _INPUT.match(tensor.name) else info.layers if layer is None else min(layer, info.layers)
        sizes[place] += tensor.size
        experts[place] += tensor.size if _EXPERTS.search(tensor.name) else 0
    by_name = {tensor.name: tensor.size for tensor in info.tensors}
    tied = 0 if "output.weight" in by_name or info.embeds else by_name.get("token_embd.weight", 0)
    sizes[info.layers] += tied
    every = range(info.layers + 1)
    return Footprint(
        layers=tuple(sizes[layer] for layer in every),
        experts=tuple(experts[layer] for layer in every),
        inputs=sizes[None],
        tied=tied,
        caches=tuple((cache.kind, _per_cell(cache, info)) for cache in large.caches if cache.layers),
        window=run["window"],
        compute_base=at_small - per_token * _CONTEXTS[0],
        compute_per_token=per_token,
        logits=logits,
    )


def _per_cell(cache: Cache, info: ModelInfo) -> tuple[float, ...]:
    """The dry run gives a cache's total and its layers, which share it by their numbers of KV heads."""
    heads = info.metadata.get(f"{info.architecture}.attention.head_count_kv")
    varies = cache.kind != "recurrent" and isinstance(heads, list) and len(heads) >= info.layers
    shares = {n: max(1, heads[n]) if varies and heads else 1 for n in cache.layers if n < info.layers}
    unit = cache.size / max(1, cache.cells) / max(1, sum(shares.values()))
    return tuple(unit * shares.get(layer, 0) for layer in range(info.layers + 1))
