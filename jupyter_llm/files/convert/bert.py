"""BERT sentence encoders: their settings and tensors under the engine's names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gguf

from .checkpoint import CLS_POOLING, MEAN_POOLING, read_pooling, refuse
from .llama import Pending
from .weights import Weight

_POOLINGS = {MEAN_POOLING: gguf.PoolingType.MEAN, CLS_POOLING: gguf.PoolingType.CLS}
_UNUSED = ("pooler.", "cls.", "embeddings.position_ids")


def describe(
    writer: gguf.GGUFWriter, config: dict[str, Any], weights: dict[str, Weight], folder: Path
) -> dict[str, Pending]:
    """Write the settings, and return the tensors."""
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config.get("layer_norm_eps", 1e-12))
    writer.add_token_type_count(config.get("type_vocab_size", 2))
    writer.add_causal_attention(False)
    writer.add_pooling_type(_POOLINGS[read_pooling(folder)])

    engine_names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"]), {}
    for stored, weight in weights.items():
        name = stored.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")
        if not name.startswith(_UNUSED):
            if not (renamed := engine_names.get_name(name, (".weight", ".bias"))):
                raise refuse(f"its tensor {stored} is not part of a BERT encoder")
            tensors[renamed] = weight.shape, weight.read
    return dict(tensors)
