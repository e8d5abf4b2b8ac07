"""Causes in loading a model and placing it."""

from .cause import Cause

CAUSES = {
    "kv-quant-needs-flash-attn": Cause(
        "error",
        "A quantised KV cache needs flash attention, which is off.",
        "Use `--kv-type f16`.",
    ),
    "system-ram-insufficient": Cause(
        "error",
        "There is not enough system memory.",
        "Use a smaller context or quantisation, or free some memory.",
    ),
    "vram-oom-weights": Cause(
        "error",
        "The weights do not fit in GPU memory.",
        "Offload fewer layers (`--gpu-layers`), add a card, or use a smaller quantisation.",
    ),
    "vram-oom-context": Cause(
        "error",
        "The weights fit in GPU memory, but the context does not.",
        "Use a smaller context (`--ctx`) or a quantised KV cache (`--kv-type q8_0`).",
    ),
    "load-timeout": Cause(
        "error",
        "The model did not finish loading in time.",
        "Keep it on a fast local disk.",
    ),
    "client-cancelled-load": Cause(
        "error",
        "The client gave up while the model was still loading, which cancelled the load.",
        "Raise the client's (or its proxy's) timeout, or load the model beforehand.",
    ),
    "load-failed": Cause("error", "The engine could not load the model.", "Run `%llm_doctor MODEL`."),
    "lock-timeout": Cause("error", "Another process holds a lock for too long.", "Resume or end that process."),
    "gpu-layers-not-requested": Cause(
        "warning",
        "A GPU was found, but no layers were asked of it.",
        "Leave out `--gpu-layers 0`.",
    ),
    "partial-offload": Cause(
        "warning",
        "Part of the model runs on the CPU, which is much slower.",
        "Use a smaller context, a quantised KV cache or a smaller quantisation, or free GPU memory.",
    ),
    "placement-differs": Cause(
        "warning", "The measured placement is not the planned one.", "Run `%llm_doctor` and report it."
    ),
    "settings-reduced": Cause(
        "warning", "Default settings were reduced to fit.", "Name `--ctx` or `--parallel` to keep them."
    ),
    "replicas-chosen": Cause(
        "info", "This is how many copies run, and on which cards.", "To choose, name `--replicas` and `--gpu`."
    ),
    "replicas-differ": Cause(
        "info",
        "The copies have different contexts, so a prompt beyond the smallest fits only some of them.",
        "Name `--ctx` to give them the same.",
    ),
    "split-needlessly": Cause(
        "warning",
        "The model is split over cards that could each hold all of it. They take turns, which adds no speed.",
        'Load it with `--replicas auto` (`replicas="auto"`) and no `--tensor-split`, for a copy on each card.',
    ),
    "cpu-threads-oversubscribed": Cause(
        "warning",
        "More threads are used than there are cores for this process.",
        "Use fewer threads (`--threads`).",
    ),
    "option-not-applied": Cause(
        "warning",
        "An option could not be applied.",
        "To apply it, stop the worker (`jupyter llm stop NAME`) and load again.",
    ),
    "kv-type-not-accelerated": Cause(
        "warning",
        "The GPU has no attention kernel for this KV cache type, so the CPU does the attention.",
        "Use `--kv-type q4_0`, which is the same size, or `q8_0`.",
    ),
    "modelfile-ignored": Cause("warning", "Part of the Modelfile does not apply here.", "Remove those lines."),
    "context-beyond-training": Cause(
        "warning",
        "The context is longer than the model was trained for; long prompts will degrade.",
        "Use a smaller `--ctx`.",
    ),
    "missing-pretokenizer": Cause(
        "warning",
        "The file does not name its pre-tokenizer, so answers will be worse.",
        "Download a newer GGUF, or convert the model again.",
    ),
    "chat-template-fallback": Cause(
        "warning",
        "The model has no chat template, so a generic one is used.",
        "Use an instruct model's GGUF, or name a Jinja template with `--chat-template`.",
    ),
}
