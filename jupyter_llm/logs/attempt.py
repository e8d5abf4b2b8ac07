"""One attempt to load a model: what was planned, what happened, and what that means."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.causes import Severity
from .facts import Fact

_GPU_BACKEND = re.compile(r"CUDA|ROCm|HIP|Metal|MTL|Vulkan|SYCL|BLAS = 1", re.IGNORECASE)
# A flag may have been wrapped at one of its hyphens, and a path may hold two hyphens.
_FLAG = re.compile(r"(?<!\S)-\s?-\s?([a-z]+(?:-\s?[a-z]+)*)((?:(?!\s-\s?-).)*)")
_FIELD = re.compile(r"\b([A-Z][A-Za-z]+):(\S*)")
_REQUEST_FLAGS = {
    "KvSize": "ctx-size",
    "BatchSize": "batch-size",
    "NumThreads": "threads",
    "Parallel": "parallel",
    "KvCacheType": "kv-cache-type",
}
_OUTCOMES = ("offloaded", "weights", "started", "failure")


@dataclass(frozen=True)
class Verdict:
    cause: str
    facts: tuple[Fact | None, ...]
    summary: str = ""
    severity: Severity | None = None


@dataclass
class Attempt:
    """Keeps the first fact of each kind, which bounds memory however long the attempt's log is."""

    seen: dict[str, Fact] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)
    recovered: bool = False

    def ends_before(self, fact: Fact) -> bool:
        if fact.kind in ("runner", "offloaded") and fact.kind in self.seen:
            return True
        return fact.kind in ("runner", "plan", "opened") and any(kind in self.seen for kind in _OUTCOMES)

    def add(self, fact: Fact) -> None:
        kind = fact.kind
        if kind == "buffer":
            if not fact["size"].strip("0."):
                return  # a dry run's
            self.seen.setdefault(use := fact.use, fact)
            kind = f"{'host' if fact.on_host else 'gpu'}-{use}"
        elif kind == "layer":
            kind = "host-layer" if fact.on_host else "gpu-layer"
        elif kind == "runner":
            self.flags = {"".join(name.split()): value.strip() for name, value in _FLAG.findall(fact["command"])}
        elif kind == "load-request":
            self._add_request(dict(_FIELD.findall(fact["request"])))
        elif kind in ("started", "retrying"):
            self.recovered = True
        elif kind.endswith("-failed") and kind != "backend-failed":
            self.recovered = False
        if kind == "plan":  # Ollama may plan several times before it starts
            self.seen[kind] = fact
        self.seen.setdefault(kind, fact)

    def _add_request(self, fields: dict[str, str]) -> None:
        """Newer Ollama sends the options in a request, not on the command line."""
        self.flags |= {flag: fields[name] for name, flag in _REQUEST_FLAGS.items() if fields.get(name)}
        self.flags["n-gpu-layers"] = fields.get("GPULayers", "").partition("[")[0] or "0"
        if fields.get("UseMmap") == "false":
            self.flags["no-mmap"] = ""
        if fields.get("FlashAttention") in ("true", "Enabled"):
            self.flags["flash-attn"] = ""

    @property
    def used_gpu(self) -> bool:
        return "gpu-weights" in self.seen or "gpu-kv" in self.seen

    def verdicts(self, gpu: Fact | None, ollama: bool) -> Iterator[Verdict]:
        """`gpu` is the line that found a GPU, if one did."""
        yield from self._memory()
        if placement := self._backend(gpu, ollama) or self._offload(gpu, ollama):
            yield placement

    def _memory(self) -> Iterator[Verdict]:
        get = self.seen.get
        attempt, weights, context = get("allocation-failed"), get("weights-failed"), get("context-failed")
        severity: Severity | None = "info" if self.recovered else None
        summary = "An allocation failed, but a retry recovered from it." if self.recovered else ""
        if (host := get("host-allocation-failed")) and not attempt:
            yield Verdict("system-ram-insufficient", (host, context), summary, severity)
        elif weights or (attempt and not context and "gpu-weights" not in self.seen):
            yield Verdict("vram-oom-weights", (attempt, weights), summary, severity)
        elif context or attempt:
            yield Verdict("vram-oom-context", (attempt, context), summary, severity)

    def _asked_for_gpu(self) -> Fact | None:
        plan, offloaded = self.seen.get("plan"), self.seen.get("offloaded")
        if plan and plan["library"] != "cpu" and plan.number("layers"):
            return plan
        if self.flags.get("n-gpu-layers", "0") != "0" and not (plan and plan["library"] == "cpu"):
            return self.seen.get("load-request") or self.seen["runner"]
        return offloaded if offloaded and offloaded.number("layers") else None

    def _backend(self, gpu: Fact | None, ollama: bool) -> Verdict | None:
        """Whether a model that should be on a GPU is wholly on the CPU."""
        get = self.seen.get
        if self.used_gpu or "allocation-failed" in self.seen or "gpu-layer" in self.seen:
            return None
        asked, failed, backends = self._asked_for_gpu(), get("backend-failed"), get("backends")
        cpu_only_list = (
            backends if backends and "CPU" in backends["list"] and not _GPU_BACKEND.search(backends["list"]) else None
        )
        # A log cut after its first buffer line proves nothing, as that line is the CPU's in healthy loads too.
        settled = "kv" in self.seen or "started" in self.seen or not (get("gpu-backend") or (gpu and not ollama))
        on_host = get("host-weights") if settled else None
        if unusable := get("no-usable-gpu"):
            return Verdict("backend-not-loaded" if failed else "cpu-only-build", (failed, unusable))
        # Ollama lists CUDA and ROCm among its backends when they load. It does not list Metal.
        unlisted = ollama and cpu_only_list and gpu and gpu["library"].lower() in ("cuda", "rocm")
        if asked and (on_host or (unlisted and not get("gpu-backend"))):
            summary = "Layers were planned for the GPU, but no GPU backend loaded: the model is wholly on the CPU."
            return Verdict("backend-not-loaded", (gpu, asked, failed, cpu_only_list, on_host), summary)
        if failed and not get("gpu-backend") and (asked or (gpu and not get("plan")) or "load_best" in failed.match[0]):
            return Verdict("backend-not-loaded", (gpu, asked, failed))
        if not ollama and not gpu and (evidence := get("host-layer") or (on_host and get("layers-wanted"))):
            wanted = get("layers-wanted")
            summary = "Every layer is on the CPU, and the engine never looked for a GPU."
            return Verdict("cpu-only-build", (wanted, evidence), summary, None if wanted else "info")
        return None

    def _offload(self, gpu: Fact | None, ollama: bool) -> Verdict | None:
        plan, measured = self.seen.get("plan"), self.seen.get("offloaded")
        if plan and plan["library"] == "cpu":
            return Verdict("gpu-layers-not-requested", (gpu, plan)) if gpu and plan["requested"] == "0" else None
        counted = measured or plan
        if not counted or (layers := counted.number("layers")) >= (total := counted.number("total")):
            return None
        if not layers and not (gpu or (plan and (plan["library"] or plan["available"].strip('"[]')))):
            return None
        if not layers and (plan["requested"] == "0" if plan else not ollama):
            return Verdict("gpu-layers-not-requested", (gpu, counted))
        summary = f"Only {layers} of {total} layers are on the GPU; the rest run on the much slower CPU."
        if plan and plan["required"]:
            extras = [
                f"{plan[key]} {name}"
                for key, name in (("kv", "of KV cache"), ("projector", "for a vision projector"))
                if plan[key]
            ]
            summary += (
                f" It asked for {plan['required']} ({', '.join(extras)}), with "
                f"{plan['available'].strip(chr(34) + '[]')} free."
            )
        return Verdict("partial-offload", (plan, measured), summary)
