"""What causes what."""

from __future__ import annotations

from ...core.causes import CAUSES

# Each of these leaves an engine without its GPU.
NO_GPU = {
    "cpu-missing-instructions", "driver-library-mismatch", "driver-too-old", "container-lost-gpu",
    "cuda-init-unknown-error", "gpu-arch-unsupported", "amd-kfd-permission", "amd-gfx-unsupported",
    "gpu-discovery-timeout", "shared-library-load-failed", "gpu-dropped-as-integrated", "gpu-busy",
    "metal-init-failed",
}  # fmt: skip
_OUT_OF_MEMORY = {"system-ram-insufficient", "vram-oom-weights", "vram-oom-context"}
_SLOW = {
    "reload-on-option-change", "partial-offload", "backend-not-loaded", "cpu-threads-oversubscribed",
    "parallel-unsupported", "prompt-slow",
}  # fmt: skip

# A cause on the left is only a symptom when one on its right is present.
SYMPTOM_OF = {
    "gpu-not-visible": NO_GPU,
    "cpu-only-build": NO_GPU | {"gpu-not-visible", "backend-not-loaded"},
    "backend-not-loaded": NO_GPU | {"gpu-not-visible"},
    "gpu-layers-not-requested": NO_GPU | {"gpu-not-visible", "cpu-only-build", "backend-not-loaded"},
    "shared-library-load-failed": {"build-no-compiler"},
    "gpu-arch-unsupported": {"amd-gfx-unsupported"},
    "model-path-unopenable": {"split-part-missing", "hub-not-found", "hub-gated", "hub-unreachable"},
    "engine-too-old-for-model": {"not-a-model"},
    "invalid-metadata": {"engine-too-old-for-model"},
    "cannot-write": {"disk-full"},
    "load-slow": {"reload-on-option-change"},
    "answer-slow": {"partial-offload", "backend-not-loaded", "cpu-threads-oversubscribed", "gpu-layers-not-requested"},
    "load-timeout": {"client-cancelled-load"},
}
# The same, but only if the one on the right had begun by then.
FOLLOWS = {
    "client-cancelled-load": {"reload-on-option-change"},
    "load-timeout": {"reload-on-option-change"},
    "client-timed-out": _SLOW | {"client-cancelled-load", "load-timeout"},
    "queue-full": {"reload-on-option-change"},
    "truncated-file": {"disk-full"},
    "hub-unreachable": {"disk-full", "cannot-write"},
    "compute-failed": _OUT_OF_MEMORY | NO_GPU | {"gpu-device-lost", "gpu-not-visible"},
    "gpu-device-lost": _OUT_OF_MEMORY,
    "remote-unreachable": {"port-in-use", "cannot-write"},
}

# These fail one request and leave the server running, so they do not explain what happens much later.
OF_ONE_REQUEST = {
    "context-overflow", "queue-full", "chat-template-failed", "model-path-unopenable", "hub-not-found", "hub-gated",
    "hub-unreachable", "unsupported", "constraint-unsupported", "tool-call-malformed", "remote-unreachable",
    "client-timed-out", "client-cancelled-load",
}  # fmt: skip
# Waiting and being turned away can follow from almost any other fault, and nothing follows from a poor tokenizer.
_RARELY_ROOTS = (
    "load-timeout",
    "client-cancelled-load",
    "queue-full",
    "client-timed-out",
    "remote-unreachable",
    "missing-pretokenizer",
)
# The last words of many unlike faults, so any other hint says more.
WEAK_HINTS = {
    "model-path-unopenable", "model-path-unopenable/likely", "compute-failed", "compute-failed/bare",
    "companion-mismatch",
    "backend-not-loaded/init", "engine-too-old-for-model/likely", "no-model-loaded",
}  # fmt: skip
# What clients meet once an engine has stopped, so these do not explain why it did.
AFTERMATH = {"no-model-loaded", "remote-unreachable", "client-timed-out"}
_DEPTH = {cause: depth for depth, cause in enumerate(CAUSES)}


def rank(cause: str, *, fell_back: bool = False) -> tuple[int, int]:
    """A key that sorts causes that appear together, the likeliest root first.

    A fault after which the engine `fell_back` to the CPU stopped nothing, so it comes after those that did.
    """
    if cause == "log-unexplained":
        return 3, 0
    if cause in _RARELY_ROOTS:
        return 2, _DEPTH[cause]
    return int(fell_back), _DEPTH[cause]
