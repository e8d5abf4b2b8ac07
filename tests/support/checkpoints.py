"""Small safetensors checkpoints with random weights, and PEFT adapters for them."""

import json
import shutil

import numpy as np
from safetensors.numpy import load_file, save_file

from jupyter_llm.files import hub
from tests.support.helpers import REPO


def write_checkpoint(folder, *, heads=2, kv_heads=2, scale=1.0):
    """The real tokenizer on one small random layer."""
    source = hub.fetch(REPO, None).path
    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json", "config.json"):
        shutil.copyfile(source / name, folder / name)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    edit(folder / "config.json", **sizes, num_attention_heads=heads, num_key_value_heads=kv_heads)
    shapes = {"embed_tokens": (49152, 32), "norm": (32,)}
    shapes |= {f"layers.0.{name}_layernorm": (32,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{n}_proj": (32 * kv_heads // heads if n in "kv" else 32, 32) for n in "qkvo"}
    shapes |= {f"layers.0.mlp.{n}_proj": (32, 32) for n in ("gate", "up", "down")}
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, scale if len(shape) > 1 else 1, shape) for name, shape in shapes.items()}
    save_file({f"model.{n}.weight": w.astype(np.float32) for n, w in weights.items()}, folder / "model.safetensors")
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def write_adapter(folder, base, *, seed=0, rank=4, **settings):
    """On every linear layer of the checkpoint `base`. Returns each one's two factors."""
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 8, "modules_to_save": None, "use_dora": False}
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    random, factors, tensors = np.random.default_rng(seed), {}, {}
    for name, weight in load_file(base / "model.safetensors").items():
        if name.endswith("_proj.weight"):
            a, b = (
                random.normal(0, 0.2, shape).astype(np.float32)
                for shape in ((rank, weight.shape[1]), (len(weight), rank))
            )
            factors[name] = a, b
            module = f"base_model.model.{name.removesuffix('.weight')}"
            tensors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
    save_file(tensors, folder / "adapter_model.safetensors")
    return factors
