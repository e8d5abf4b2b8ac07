"""The Llama architecture: its settings and tensors under the engine's names."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import gguf
import numpy as np

from .checkpoint import refuse, rope_settings
from .weights import Floats, Pending, Weight


def write_sizes(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    """Write the settings that every transformer has."""
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def describe(writer: gguf.GGUFWriter, config: dict[str, Any], weights: dict[str, Weight]) -> dict[str, Pending]:
    """Write the settings, and return the tensors."""
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    write_sizes(writer, config)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_vocab_size(config["vocab_size"])
    tensors = _describe_rope(writer, config, head_size)

    tied = config.get("tie_word_embeddings", False)
    if not tied and "lm_head.weight" not in weights:
        raise refuse("it has no language-model head")
    engine_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in weights.items():
        if name.endswith("rotary_emb.inv_freq") or (tied and name == "lm_head.weight"):
            continue
        if not (renamed := engine_names.get_name(name, (".weight", ".bias"))):
            raise refuse(f"its tensor {name} is not part of a Llama model")
        tensors[renamed] = weight.shape, in_engine_order(renamed, weight, head_size)
    return tensors


def in_engine_order(name: str, weight: Weight, head_size: int) -> Callable[[], Floats]:
    """A reader of the weight's rows in the engine's order: it rotates adjacent rows, not a head's two halves."""
    if ".attn_q." not in name and ".attn_k." not in name:
        return weight.read
    pairs = np.arange(head_size).reshape(2, -1).T.ravel()
    order = (np.arange(0, weight.shape[0], head_size)[:, None] + pairs).ravel()
    return lambda: weight.read()[order]


def _describe_rope(writer: gguf.GGUFWriter, config: dict[str, Any], head_size: int) -> dict[str, Pending]:
    rope = rope_settings(config)
    kind = rope["rope_type"]
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(rope["rope_theta"])
    if kind == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    if kind != "llama3":
        return {}
    # Slow rotations are stretched by `factor`, fast ones not at all, and those between are blended.
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, head_size, 2) / head_size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    kept = np.clip((turns - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"]), 0, 1)
    divisors = (1 / (kept + (1 - kept) / rope["factor"])).astype(np.float32)
    return {"rope_freqs.weight": (divisors.shape, lambda: divisors)}
