"""One attempt to load a model: what was planned, what happened, and what that means."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ...core.units import format_size
from ..parse.conclusion import Conclusion
from ..parse.facts import Fact, bytes_in

_GPU_BACKEND = re.compile(r"CUDA|ROCm|HIP|Metal|MTL|Vulkan|SYCL|BLAS = 1", re.IGNORECASE)
_CPU_RUNNER = re.compile(r"runners[/\\]+cpu")  # before 0.5.8, Ollama had a program for each backend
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
_SHORT_FLAG = re.compile(r"\s(-[a-z]+)\s+(\d+)")
_SHORT_FLAGS = {"-c": "ctx-size", "-b": "batch-size", "-t": "threads", "-np": "parallel", "-ngl": "n-gpu-layers"}
_NO_LAYER_FITS = "No layer fits in the GPU's free memory, so the model runs on the much slower CPU."
_STEPS = ("runner", "offloaded", "weights", "kv", "compute", "warming-up")
_BEFORE_A_LOAD = ("gpu", "no-usable-gpu", "backend-failed")
_OUTCOMES = ("offloaded", "weights", "started", "failure")


@dataclass
class Attempt:
    """One load. It keeps the first fact of each kind, which bounds memory however long its log is."""

    seen: dict[str, Fact] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)
    last_buffer_line: int = 0

    def ends_before(self, fact: Fact) -> bool:
        if fact.kind in ("runner", "offloaded") and fact.kind in self.seen:
            return True
        if "started" in self.seen:  # an answer proves less, as it may be another model's
            is_weights = fact.kind == "buffer" and fact.use == "weights"
            if is_weights or fact.kind in _BEFORE_A_LOAD:
                return True
        return fact.kind in ("runner", "plan", "opened") and any(kind in self.seen for kind in _OUTCOMES)

    def add(self, fact: Fact) -> None:
        kind = fact.kind
        if kind == "buffer":
            if not fact["size"].strip("0."):
                return  # a dry run's
            self.last_buffer_line = fact.line
            self.seen.setdefault(fact.use, fact)
            if fact["device"].endswith("_Host"):
                self.seen.setdefault("pinned", fact)
            kind = f"{'host' if fact.on_host else 'gpu'}-{fact.use}"
        elif kind == "layer":
            kind = "host-layer" if fact.on_host else "gpu-layer"
        elif kind == "runner":
            self._add_command(fact["command"])
            if _CPU_RUNNER.search(fact["command"]):
                self.seen.setdefault("cpu-runner", fact)
        elif kind == "load-request":
            self._add_request(dict(_FIELD.findall(fact["request"])))
        elif kind == "plan":  # Ollama may plan several times before it starts
            self.seen[kind] = fact
        self.seen.setdefault(kind, fact)

    def _add_command(self, command: str) -> None:
        long_flags = _FLAG.findall(_SHORT_FLAG.sub("", command))
        short_flags = _SHORT_FLAG.findall(command)
        self.flags = {"".join(name.split()): value.strip() for name, value in long_flags}
        self.flags |= {_SHORT_FLAGS[flag]: value for flag, value in short_flags if flag in _SHORT_FLAGS}

    def _add_request(self, fields: dict[str, str]) -> None:
        """Take the options from a request, where newer Ollama sends them instead of on the command line."""
        self.flags |= {flag: fields[name] for name, flag in _REQUEST_FLAGS.items() if fields.get(name)}
        self.flags["n-gpu-layers"] = fields.get("GPULayers", "").partition("[")[0] or "0"
        if fields.get("UseMmap") == "false":
            self.flags["no-mmap"] = ""
        if fields.get("FlashAttention") in ("true", "Enabled"):
            self.flags["flash-attn"] = ""

    @property
    def used_gpu(self) -> bool:
        return "gpu-weights" in self.seen or "gpu-kv" in self.seen

    @property
    def used_rocm(self) -> bool:
        weights = self.seen.get("gpu-weights")
        return bool(weights and weights["device"].startswith("ROCm"))

    @property
    def loaded(self) -> bool:
        """Whether the model got its memory, as far as the log goes."""
        return self.used_gpu or any(kind in self.seen for kind in ("kv", "compute")) or self.finished

    @property
    def finished(self) -> bool:
        """Whether the load is seen to end well. A process can die without a word after it has got its memory."""
        if "started" in self.seen or "served" in self.seen:
            return True
        return "warming-up" not in self.seen and ("context-built" in self.seen or self._is_excerpt_of_full_offload())

    def _is_excerpt_of_full_offload(self) -> bool:
        """Whether the log starts amid a full offload. Someone chose such lines, so their end says nothing."""
        offloaded = self.seen.get("offloaded")
        if not offloaded or self.seen.keys() & {"server", "plan", "runner", "opened", "failure"}:
            return False
        return self.used_gpu and offloaded.number("layers") >= offloaded.number("total")

    @property
    def implied_gpu(self) -> Fact | None:
        """A plan for a GPU, or a buffer that only a GPU's backend makes in a load that gave it no layer."""
        plan = self.seen.get("plan")
        offloaded = self.seen.get("offloaded")
        if plan and _GPU_BACKEND.match(plan["library"]):
            return plan
        return self.seen.get("pinned") if offloaded and not offloaded.number("layers") else None

    def last_step(self) -> Fact | None:
        """How far a load got that began and is not seen to end."""
        steps = [self.seen[kind] for kind in _STEPS if kind in self.seen]
        if self.finished or not steps:
            return None
        return max(steps, key=lambda step: step.line)

    @property
    def named_layers(self) -> Fact | None:
        """The line where a user chose the number of GPU layers, instead of leaving it to the tool."""
        return self._with_layers("layers-named")

    def _with_layers(self, kind: str) -> Fact | None:
        fact = self.seen.get(kind)
        return fact if fact and fact.number("layers") else None

    def placement(self, gpu: Fact | None, ollama: bool) -> Conclusion | None:
        """What is wrong with where the model went. `gpu` is the line that found a GPU, if one did."""
        plan = self.seen.get("plan")
        # Ollama 0.1.38 to 0.1.44 wrote "offload to gpu" of a plan for system memory too.
        if plan and plan["library"] == "gpu" and plan.number("layers") and "cpu-runner" in self.seen and not gpu:
            return None
        return self._missing_backend(gpu, ollama) or self._partial_offload(gpu, ollama)

    def on_cpu_only(self) -> Fact | None:
        """The line that shows a model that loaded, and has nothing on a GPU."""
        get = self.seen.get
        if not self.loaded or self.used_gpu or get("gpu-layer") or self._with_layers("offloaded"):
            return None
        plan = get("plan")
        if plan and plan["library"] == "cpu":
            return plan
        return get("host-weights") or get("offloaded") or self._cpu_only_list() or get("host-layer")

    def _cpu_only_list(self) -> Fact | None:
        backends = self.seen.get("backends")
        if backends and re.search("CPU|AVX", backends["list"]) and not _GPU_BACKEND.search(backends["list"]):
            return backends
        return None

    def _asked_for_gpu(self) -> Fact | None:
        plan = self.seen.get("plan")
        if plan and plan["library"] != "cpu" and plan.number("layers"):
            return plan
        if self.flags.get("n-gpu-layers", "0") != "0" and not (plan and plan["library"] == "cpu"):
            return self.seen.get("load-request") or self.seen["runner"]
        return self._with_layers("offloaded")

    def _missing_backend(self, gpu: Fact | None, ollama: bool) -> Conclusion | None:
        """The reason that a model which should be on a GPU is wholly on the CPU, if it is."""
        get = self.seen.get
        if self.used_gpu or get("allocation-failed") or get("gpu-layer"):
            return None
        asked = self._asked_for_gpu()
        failed = get("backend-failed")
        cpu_only_list = self._cpu_only_list()
        # A log cut after its first buffer line proves nothing, as that line is the CPU's in healthy loads too.
        settled = get("kv") or get("started") or not (get("gpu-backend") or (gpu and not ollama))
        on_host = get("host-weights") if settled else None
        if get("no-usable-gpu") and not (gpu and get("gpu-backend")):
            return Conclusion("backend-not-loaded" if failed else "cpu-only-build", [failed, get("no-usable-gpu")])
        # Ollama lists CUDA and ROCm among its backends when they load. It does not list Metal.
        libraries = {fact["library"].lower() for fact in (gpu, get("plan")) if fact}
        unlisted = ollama and cpu_only_list and libraries & {"cuda", "rocm"}
        if asked and (on_host or (unlisted and not get("gpu-backend"))):
            summary = "Layers were planned for the GPU, but no GPU backend loaded: the model is wholly on the CPU."
            return Conclusion("backend-not-loaded", [gpu, asked, failed, cpu_only_list, on_host], summary)
        if asked and get("cpu-runner"):
            summary = "Layers were planned for the GPU, but the runner that started is the CPU's."
            return Conclusion("backend-not-loaded", [gpu, asked, get("cpu-runner")], summary)
        if failed and not get("gpu-backend") and (asked or not get("plan")):
            return Conclusion("backend-not-loaded", [gpu, asked, failed])
        evidence = get("host-layer") or on_host or self.on_cpu_only()
        if not ollama and not gpu and get("layers-wanted") and evidence:
            summary = "Every layer is on the CPU, and the engine never looked for a GPU."
            return Conclusion("cpu-only-build", [get("layers-wanted"), evidence], summary)
        return None

    def _partial_offload(self, gpu: Fact | None, ollama: bool) -> Conclusion | None:
        plan, measured, named, no_room = map(self.seen.get, ("plan", "offloaded", "layers-named", "no-layer-fits"))
        none_asked = bool(named and not named.number("layers"))
        if plan and plan["library"] == "cpu":
            return Conclusion("gpu-layers-not-requested", [gpu, plan]) if gpu and none_asked else None
        counted = measured or plan
        if not counted:
            if no_room and not self.used_gpu:
                return Conclusion("partial-offload", [no_room], _NO_LAYER_FITS)
            return None
        layers = counted.number("layers")
        total = counted.number("total")
        has_gpu = gpu or no_room or (plan and (plan["library"] or plan["available"]))
        # The oldest plans give no total, so only "none" is known to be too few.
        if (layers >= total and (layers or total)) or not (layers or has_gpu):
            return None
        if not layers and (none_asked or not (ollama or plan)):
            return Conclusion("gpu-layers-not-requested", [gpu, counted])
        summary = f"Only {layers} of {total} layers are on the GPU; the rest run on the much slower CPU."
        if not total:
            summary = _NO_LAYER_FITS
        if named and named.number("layers") == layers:
            return Conclusion("partial-offload/named", [named, measured], f"{summary} That is how many were asked for.")
        if plan and plan["required"]:
            summary += f" {_room_needed(plan, self.seen.get('projector'))}"
        return Conclusion("partial-offload", [plan, measured], summary)


def _room_needed(plan: Fact, projector: Fact | None) -> str:
    needed = f"It asked for {plan['required']}"
    if plan["kv"]:
        needed += f" ({plan['kv']} of it KV cache)"
    if projector:
        size = format_size(bytes_in(projector["weights"]) + bytes_in(projector["graph"]))
        # Ollama counts the projector only once a GPU has room for it.
        needed += f", {'including' if plan.number('layers') else 'plus'} {size} for a vision projector"
    return f"{needed}, with {plan['available'] or 'too little'} free."
