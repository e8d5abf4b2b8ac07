"""SmolVLM and Idefics3: a Llama model, and a SigLIP encoder that becomes its projector."""

from __future__ import annotations

from typing import Any

import gguf

from .checkpoint import refuse
from .weights import Pending, Weight

_VISION = ("model.vision_model.", "model.connector.")
# What transformers takes for a setting that the config leaves out.
_VISION_DEFAULTS = {
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "image_size": 224,
    "patch_size": 32,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}


def text_weights(weights: dict[str, Weight]) -> dict[str, Weight]:
    """The language model's weights, under the names that they have in a Llama checkpoint."""
    return {name.replace("text_model.", ""): weight for name, weight in weights.items() if not name.startswith(_VISION)}


def describe_projector(
    writer: gguf.GGUFWriter, config: dict[str, Any], preprocessor: dict[str, Any], weights: dict[str, Weight]
) -> dict[str, Pending]:
    """Write the settings, and return the tensors."""
    whole = config["vision_checkpoint"]
    vision = _VISION_DEFAULTS | whole["vision_config"]
    if vision["hidden_act"] != _VISION_DEFAULTS["hidden_act"]:
        raise refuse(f"its image encoder uses the activation {vision['hidden_act']}")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["hidden_size"])
    writer.add_vision_projector_scale_factor(whole.get("scale_factor", 2))
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_feed_forward_length(weights["model.vision_model.encoder.layers.0.mlp.fc1.weight"].shape[0])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(preprocessor["image_mean"])
    writer.add_vision_image_std(preprocessor["image_std"])
    writer.add_vision_preproc_image_size(preprocessor["size"]["longest_edge"])

    engine_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    tensors: dict[str, Pending] = {}
    for name, weight in weights.items():
        if name.startswith(_VISION):
            renamed = engine_names.get_name(name, (".weight", ".bias"))
            if not renamed:
                raise refuse(f"its tensor {name} is not part of SmolVLM's image encoder")
            tensors[renamed] = weight.shape, weight.read
    return tensors
