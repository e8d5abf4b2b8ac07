"""Tiny models with random weights, which the real engine loads in a moment."""

import math

import gguf
import numpy as np

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROLS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
TOKENS = ["<unk>", *CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *"abcdefghijklmnopqrstuvwxyz"]


def shapes(kind, layers, width, heads, kv_heads, feed_forward, vocabulary, tied):
    head = width // heads
    block = {"attn_norm.weight": (width,)}
    if kind == "recurrent":
        inner = 2 * width
        block |= {
            "ssm_in.weight": (2 * inner, width), "ssm_conv1d.weight": (inner, 4), "ssm_conv1d.bias": (inner,),
            "ssm_x.weight": (8 + 32, inner), "ssm_dt.weight": (inner, 8), "ssm_dt.bias": (inner,),
            "ssm_a": (inner, 16), "ssm_d": (inner,), "ssm_out.weight": (width, inner),
        }  # fmt: skip
    else:
        experts, suffix = ((4,), "_exps") if kind == "experts" else ((), "")
        block |= {"attn_q.weight": (width, width), "attn_output.weight": (width, width), "ffn_norm.weight": (width,)}
        block |= {f"attn_{name}.weight": (kv_heads * head, width) for name in "kv"}
        block |= {f"ffn_{name}{suffix}.weight": (*experts, feed_forward, width) for name in ("gate", "up")}
        block[f"ffn_down{suffix}.weight"] = (*experts, width, feed_forward)
        block |= {"ffn_gate_inp.weight": (4, width)} if experts else {}
    if kind == "window":
        block |= {"post_attention_norm.weight": (width,), "post_ffw_norm.weight": (width,)}
        block |= {"attn_q_norm.weight": (head,), "attn_k_norm.weight": (head,)}
    found = {"token_embd.weight": (vocabulary, width), "output_norm.weight": (width,)}
    found |= {} if tied else {"output.weight": (vocabulary, width)}
    return found | {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}


def write_model(
    path, kind="plain", *, template=CHATML, layers=6, width=128, heads=4, kv_heads=2, feed_forward=256, context=8192,
    tied=False, hollow=None, metadata=None, without=None, ends=False, seed=0, controls=(), faint_from=None,
):  # fmt: skip
    """`kind` is plain, window, recurrent, experts or mrope. Unless `ends`, it never stops by itself.

    `hollow` is a quantisation: the file then has a full-sized table over a hole, and takes no disk.
    The layers from `faint_from` on change little, so a model of only those before is a good draft for it.
    """
    architecture = {"window": "gemma3", "recurrent": "mamba", "mrope": "qwen2vl"}.get(kind, "llama")
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture)
    own = {"block_count": layers, "context_length": context, "embedding_length": width}
    if kind == "recurrent":
        own |= {"ssm.conv_kernel": 4, "ssm.inner_size": 2 * width, "ssm.state_size": 16, "ssm.time_step_rank": 8}
        own |= {"attention.head_count": 0, "feed_forward_length": 0}
    else:
        own |= {"attention.head_count": heads, "attention.head_count_kv": kv_heads, "feed_forward_length": feed_forward}
    own |= {"window": {"attention.sliding_window": 32}, "experts": {"expert_count": 4, "expert_used_count": 2}}.get(
        kind, {}
    )
    if kind == "mrope":
        own["rope.dimension_sections"] = [4, 6, 6, 0]
    tokens = [*TOKENS, *controls]
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([2] + [3] * len(CONTROLS) + [6] * 256 + [1] * 27 + [3] * len(controls))
    writer.add_add_space_prefix(False)
    values = {f"{architecture}.{key}": value for key, value in own.items()} | {"tokenizer.chat_template": template}
    for key, value in (values | (metadata or {})).items():
        adders = {int: writer.add_uint32, str: writer.add_string, bool: writer.add_bool, list: writer.add_array}
        writer.kv_data[0].pop(key, None)
        if value is not None:
            adders[type(value)](key, value)

    random, size = np.random.default_rng(seed), 0
    for name, shape in shapes(kind, layers, width, heads, kv_heads, feed_forward, len(tokens), tied).items():
        if without and name.startswith(without):
            continue
        if hollow:
            stored = gguf.GGMLQuantizationType[hollow if len(shape) > 1 else "F32"]
            block, block_size = gguf.GGML_QUANT_SIZES[stored]
            writer.add_tensor_info(
                name, shape, np.dtype(np.float32), length := math.prod(shape) // block * block_size, stored
            )
            size += length + -length % 32
            continue
        data = np.ones(shape) if "norm" in name else random.normal(0, shape[-1] ** -0.5, shape)
        if name == "output.weight":
            data *= 4
            data[: 1 + len(CONTROLS)] *= ends
        if faint_from and name.endswith(("attn_output.weight", "ffn_down.weight")):
            data *= 1 if int(name.split(".")[1]) < faint_from else 0.02
        writer.add_tensor(name, (-np.abs(data) if name.endswith("ssm_a") else data).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file() if hollow else writer.write_tensors_to_file()
    writer.close()
    if hollow:
        with path.open("r+b") as file:
            file.seek(31 + size, 2)  # not `truncate`, which writes zeros on Windows
            file.write(b"\0")
    return path
