"""A PEFT LoRA of a Llama model: its tensors under the engine's names."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import gguf

from ..check import MAX_LAYERS
from .llama import in_engine_order
from .peft import refuse
from .weights import Floats, Pending, Weight

_HALF = re.compile(r"(?:base_model\.model\.)?(?P<module>.+)\.lora_(?P<half>[AB])(?:\.\w+)?\.weight")


def describe(
    writer: gguf.GGUFWriter, config: dict[str, Any], weights: dict[str, Weight], head_size: int
) -> dict[str, Pending]:
    """Write the settings, and return the tensors."""
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0)  # for no scaling, as each module's own goes into its weights
    engine_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, MAX_LAYERS)
    tensors: dict[str, Pending] = {}
    for name, weight in weights.items():
        match = _HALF.fullmatch(name)
        renamed = match and engine_names.get_name(match["module"].replace("text_model.", ""))
        if not (match and renamed):
            raise refuse(f"its tensor {name} is not a low-rank change to a layer of a Llama model")
        if match["half"] == "A":
            tensors[f"{renamed}.weight.lora_a"] = weight.shape, weight.read
            continue
        read = in_engine_order(f"{renamed}.weight", weight, head_size)
        scale = _scale(config, match["module"], rank=weight.shape[1])
        tensors[f"{renamed}.weight.lora_b"] = weight.shape, _scaled(read, scale)
    return tensors


def _scale(config: dict[str, Any], module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    own = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    alpha = float(next(own, config["lora_alpha"]))
    if config.get("use_rslora"):
        return alpha / math.sqrt(rank)
    return alpha / rank


def _scaled(read: Callable[[], Floats], scale: float) -> Callable[[], Floats]:
    return lambda: read() * scale
