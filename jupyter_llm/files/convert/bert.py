"""BERT and XLM-R sentence encoders and cross-encoders: their settings and tensors under the engine's names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gguf
import numpy as np

from .checkpoint import (
    CLS_POOLING,
    MEAN_POOLING,
    SECOND_SEGMENT,
    has_second_segment,
    is_cross_encoder,
    read_pooling,
    refuse,
)
from .llama import write_sizes
from .weights import Floats, Pending, Weight

_POOLINGS = {MEAN_POOLING: gguf.PoolingType.MEAN, CLS_POOLING: gguf.PoolingType.CLS}
_HEAD = {"bert.pooler.dense": "cls", "classifier": "cls.output"}
_ROBERTA_HEAD = {"classifier.dense": "cls", "classifier.out_proj": "cls.output"}
_UNUSED = ("pooler.", "cls.", "lm_head.", "classifier.", "embeddings.position_ids")


def describe(
    writer: gguf.GGUFWriter, config: dict[str, Any], weights: dict[str, Weight], folder: Path
) -> dict[str, Pending]:
    """Write the settings, and return the tensors."""
    write_sizes(
        writer, config | {"max_position_embeddings": config["max_position_embeddings"] - _first_position(config)}
    )
    writer.add_layer_norm_eps(config.get("layer_norm_eps", 1e-12))
    writer.add_token_type_count(config.get("type_vocab_size", 2))
    writer.add_causal_attention(False)
    if is_cross_encoder(config):
        return _cross_encoder(writer, config, weights)
    writer.add_pooling_type(_POOLINGS[read_pooling(folder)])
    return _encoder(config, weights)


def _cross_encoder(writer: gguf.GGUFWriter, config: dict[str, Any], weights: dict[str, Weight]) -> dict[str, Pending]:
    """A reranker's tensors. The engine adds segment 0 to every token, so a second table of tokens has segment 1."""
    writer.add_pooling_type(gguf.PoolingType.RANK)
    if has_second_segment(config):
        writer.add_uint32(SECOND_SEGMENT, config["vocab_size"])
    tensors = _encoder(config, weights)
    for stored, renamed in (_HEAD if has_second_segment(config) else _ROBERTA_HEAD).items():
        for kind in ("weight", "bias"):
            weight = weights[f"{stored}.{kind}"]
            tensors[f"{renamed}.{kind}"] = weight.shape, weight.read
    if not has_second_segment(config):
        return tensors
    (rows, width), read_tokens = tensors["token_embd.weight"]
    read_segments = tensors["token_types.weight"][1]

    def in_both_segments() -> Floats:
        tokens = read_tokens()
        segments = read_segments()
        second = segments[min(1, len(segments) - 1)]
        return np.concatenate([tokens, tokens + (second - segments[0])])

    return tensors | {"token_embd.weight": ((2 * rows, width), in_both_segments)}


def _encoder(config: dict[str, Any], weights: dict[str, Weight]) -> dict[str, Pending]:
    engine_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    tensors: dict[str, Pending] = {}
    for stored, weight in weights.items():
        name = (
            stored.removeprefix("bert.").removeprefix("roberta.").replace(".gamma", ".weight").replace(".beta", ".bias")
        )
        if not name.startswith(_UNUSED):
            if not (renamed := engine_names.get_name(name, (".weight", ".bias"))):
                raise refuse(f"its tensor {stored} is not part of a BERT encoder")
            tensors[renamed] = weight.shape, weight.read
    first = _first_position(config)
    (positions, width), read_positions = tensors["position_embd.weight"]
    return tensors | {"position_embd.weight": ((positions - first, width), lambda: read_positions()[first:])}


def _first_position(config: dict[str, Any]) -> int:
    """XLM-R counts positions from after its padding token."""
    return int(config.get("pad_token_id", 1)) + 1 if config["model_type"] == "xlm-roberta" else 0
