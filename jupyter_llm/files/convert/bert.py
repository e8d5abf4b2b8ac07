"""BERT sentence encoders: their settings and tensors under the engine's names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gguf

from .checkpoint import POOLING, read_json, refuse
from .llama import Pending
from .weights import Weight

_POOLINGS = {"pooling_mode_mean_tokens": gguf.PoolingType.MEAN, "pooling_mode_cls_token": gguf.PoolingType.CLS}
_UNUSED = ("pooler.", "cls.", "embeddings.position_ids")


def describe(
    writer: gguf.GGUFWriter, config: dict[str, Any], weights: dict[str, Weight], folder: Path
) -> dict[str, Pending]:
    """Write the settings, and return the tensors."""
    if config.get("hidden_act", "gelu") != "gelu" or config.get("position_embedding_type", "absolute") != "absolute":
        raise refuse("its activation or its positions are not BERT's usual ones")
    modes = [name for name, chosen in read_json(folder / POOLING).items() if name.startswith("pooling_mode") and chosen]
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        raise refuse(f"{POOLING} does not ask for mean or CLS pooling")
    if (modules := folder / "modules.json").exists() and "Dense" in modules.read_text(encoding="utf-8"):
        raise refuse("it has a dense layer after its pooling")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config.get("layer_norm_eps", 1e-12))
    writer.add_token_type_count(config.get("type_vocab_size", 2))
    writer.add_causal_attention(False)
    writer.add_pooling_type(_POOLINGS[modes[0]])

    engine_names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"]), {}
    for stored, weight in weights.items():
        name = stored.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")
        if not name.startswith(_UNUSED):
            if not (renamed := engine_names.get_name(name, (".weight", ".bias"))):
                raise refuse(f"its tensor {stored} is not part of a BERT encoder")
            tensors[renamed] = weight.shape, weight.read
    return dict(tensors)
