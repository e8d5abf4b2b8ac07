"""The files of a PEFT adapter, and whether it is one that can be converted."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...core.findings import LLMError, error
from ..check import ModelInfo
from .checkpoint import read_json

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
PICKLED = "adapter_model.bin"
# Each makes the adapter something other than a low-rank term that is added to the weights.
_VARIANTS = (
    "use_dora",
    "use_qalora",
    "lora_bias",
    "layer_replication",
    "alora_invocation_tokens",
    "target_parameters",
    "trainable_token_indices",
    "modules_to_save",
    "use_bdlora",
    "arrow_config",
    "kasa_config",
)
# Others, such as PiSSA and LoRA-GA, take their starting values out of the base weights, which the adapter then needs.
_STARTS_THAT_KEEP_THE_BASE = ("true", "false", "none", "gaussian", "eva", "orthogonal", "mica", "nora")


def refuse(
    reason: str, fix: str = "Merge it into the weights with PEFT's `merge_and_unload`, and load those."
) -> LLMError:
    return error("adapter-unusable", f"The adapter cannot be converted: {reason}.", fix=fix)


def read_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / CONFIG)
    if config.get("peft_type") != "LORA":
        raise refuse(f"it is of type {config.get('peft_type')}, not LORA")
    for variant in _VARIANTS:
        if config.get(variant):
            raise refuse(f"it uses `{variant}`")
    start = config.get("init_lora_weights")
    if str(start).lower() not in _STARTS_THAT_KEEP_THE_BASE:
        raise refuse(f"its initialisation, `{start}`, is not one that is known to leave the base weights alone")
    if not (folder / WEIGHTS).exists():
        raise refuse(f"it lacks {WEIGHTS}", "Save it with `save_pretrained(..., safe_serialization=True)`.")
    return config


def head_size_of(model: ModelInfo) -> int:
    if model.architecture != "llama":
        fix = "Convert it with llama.cpp's `convert_lora_to_gguf.py`, and name the GGUF."
        raise refuse(f"the model is {model.architecture}, and only adapters of Llama models are converted", fix)
    metadata = model.metadata
    usual = metadata["llama.embedding_length"] // metadata["llama.attention.head_count"]
    return int(metadata.get("llama.attention.key_length", usual))
