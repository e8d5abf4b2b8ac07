"""Fields of other servers that would change an answer, and that this one cannot apply."""

from __future__ import annotations

from ...core.findings import LLMError, error
from ...core.json_values import JsonObject
from ...core.units import shorten

_EMPTY: tuple[object, ...] = (None, "", [], {})
_OFF = (0,)  # which equals False
# With the values that ask for what happens anyway.
GENERATION: dict[str, tuple[object, ...]] = {
    # OpenAI's
    "audio": (),
    "best_of": (1,),
    "function_call": ("none",),
    "functions": (),
    "logit_bias": (),
    "modalities": (["text"],),
    "n": (1,),
    "verbosity": ("medium",),
    "web_search_options": (),
    # vLLM's
    "allowed_token_ids": (),
    "bad_words": (),
    "chat_template": (),
    "documents": (),
    "guided_whitespace_pattern": (),
    "ignore_eos": _OFF,
    "include_stop_str_in_output": _OFF,
    "logits_processors": (),
    "min_tokens": _OFF,
    "mm_processor_kwargs": (),
    "prompt_embeds": (),
    "prompt_logprobs": (),
    "skip_special_tokens": (True,),
    "stop_token_ids": (),
    "structural_tag": (),
    "thinking_token_budget": (-1,),
    "truncate_prompt_tokens": (-1,),  # a prompt that is too long is refused
    "use_beam_search": _OFF,
    # llama-server's and Ollama's
    "adaptive_target": (-1,),
    "dry_multiplier": _OFF,
    "dynatemp_range": _OFF,
    "grammar_lazy": _OFF,
    "lora": (),
    "min_keep": (0, 1),
    "mirostat": _OFF,
    "n_cmpl": (1,),
    "n_indent": _OFF,
    "n_probs": _OFF,
    "post_sampling_probs": _OFF,
    "reasoning_budget_tokens": (-1,),
    "reasoning_format": ("auto", "deepseek"),
    "repeat_last_n": (64,),
    "samplers": (),
    "t_max_predict_ms": (0, -1),
    "tfs_z": (1,),
    "thinking_budget_tokens": (-1,),
    "top_a": _OFF,
    "top_n_sigma": (0, -1),
    "typical_p": (1,),
    "xtc_probability": _OFF,
}
EMBEDDING: dict[str, tuple[object, ...]] = {
    "dimensions": _OFF,
    "embd_normalize": (2,),
    "instruction": (),
    "lora": (),
    "max_tokens_per_doc": (),
    "normalize": (True,),
    "truncate_prompt_tokens": (-1,),
}


def refuse_unless_neutral(sent: JsonObject, fields: dict[str, tuple[object, ...]]) -> None:
    for name, neutral in fields.items():
        if sent.get(name) not in (*_EMPTY, *neutral):
            raise not_supported(name)


def not_supported(name: str) -> LLMError:
    return error("unsupported", f"`{shorten(name, 80)}` is not supported.", fix="Leave it out.")
