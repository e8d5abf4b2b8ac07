"""Checks that a LoRA adapter fits a model, before the engine sees either."""

from __future__ import annotations

from ...core.findings import Finding, LLMError, error, finding
from ...core.units import count
from ..check import ModelInfo, check_length
from ..header import Header

_A = ".lora_a"
_B = ".lora_b"


def check_adapter(adapter: Header, model: ModelInfo) -> list[Finding]:
    """Raises if it cannot be applied. Returns what the user should know otherwise."""
    metadata = adapter.metadata
    if (metadata.get("general.type"), metadata.get("adapter.type")) != ("adapter", "lora"):
        fix = "Give a GGUF of a LoRA, or a PEFT folder."
        raise error("adapter-unusable", f"{adapter.path.name} is not a LoRA adapter.", fix=fix)
    check_length(adapter)
    if metadata.get("general.architecture") != model.architecture:
        trained_on = metadata.get("general.architecture")
        raise _misfit(f"it is for the architecture {trained_on}, and the model is {model.architecture}")
    if "adapter.alora.invocation_tokens" in metadata:
        summary = "The adapter is an activated LoRA, which applies to only a part of a prompt. That is not supported."
        raise error("adapter-unusable", summary, fix="Use an ordinary LoRA.")
    _check_shapes(adapter, model)
    skipped = [tensor.name for tensor in adapter.tensors if not tensor.name.endswith((_A, _B))]
    if not skipped:
        return []
    summary = f"The engine ignores {count(len(skipped), 'tensor')} of the adapter, so answers may differ from training."
    return [finding("adapter-unusable", summary, f"such as {skipped[0]}", "Merge it into the weights.", "warning")]


def _check_shapes(adapter: Header, model: ModelInfo) -> None:
    weights = {tensor.name: tensor.shape for tensor in model.tensors}
    halves = {tensor.name: tensor.shape for tensor in adapter.tensors}
    targets = sorted({name.removesuffix(_A).removesuffix(_B) for name in halves if name.endswith((_A, _B))})
    if not targets:
        raise _misfit("it changes no weights")
    for target in targets:
        a = halves.get(target + _A, ())
        b = halves.get(target + _B, ())
        if min(len(a), len(b)) < 2:
            raise _misfit(f"it has only half of its change to {target}")
        if target not in weights:
            raise _misfit(f"it changes {target}, which the model does not have")
        expected = (b[1], a[1]) if target == "token_embd.weight" else (a[0], b[1])
        if weights[target][:2] != expected:
            sizes = [" × ".join(map(str, shape)) for shape in (expected, weights[target])]
            raise _misfit(f"it takes {target} to be {sizes[0]}, and the model's is {sizes[1]}")


def _misfit(reason: str) -> LLMError:
    return error("adapter-unusable", f"The adapter does not fit this model: {reason}.")
