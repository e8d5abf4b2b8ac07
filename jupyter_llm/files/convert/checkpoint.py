"""The files of a safetensors checkpoint, and whether it is one that can be converted."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ...core.findings import LLMError, error, invalid, suggest

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
POOLING = "1_Pooling/config.json"
PREPROCESSOR = "preprocessor_config.json"
PROMPTS = "config_sentence_transformers.json"
_ENCODER_TYPES = ("bert", "xlm-roberta")
_VISION_TYPES = ("idefics3", "smolvlm")
MEAN_POOLING = "pooling_mode_mean_tokens"
CLS_POOLING = "pooling_mode_cls_token"
# In a converted cross-encoder: what to add to a token's id when it stands in the second text of a pair.
SECOND_SEGMENT = "jupyter_llm.second_segment_offset"
_REQUIRED_SETTINGS = (
    "hidden_size",
    "intermediate_size",
    "max_position_embeddings",
    "num_attention_heads",
    "num_hidden_layers",
)
SMALL_FILES = (
    POOLING,
    PROMPTS,
    "modules.json",
    INDEX,
    "tokenizer.json",
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
)
VISION_FILES = (PREPROCESSOR, "chat_template.json")
# The engine's `llama_ftype` of each quantisation that needs no importance matrix.
QUANTS = {
    "F16": 1, "BF16": 32, "F32": 0, "Q8_0": 7, "Q6_K": 18, "Q5_K_M": 17, "Q5_K_S": 16, "Q5_1": 9, "Q5_0": 8,
    "Q4_K_M": 15, "Q4_K_S": 14, "Q4_1": 3, "Q4_0": 2, "IQ4_NL": 25, "IQ4_XS": 30, "Q3_K_L": 13, "Q3_K_M": 12,
    "Q3_K_S": 11, "Q2_K": 10,
}  # fmt: skip


def check_quant(quant: str | None) -> None:
    if quant and quant not in QUANTS:
        raise invalid(f"Cannot quantise to {quant}.", suggest(quant, QUANTS))


def refuse(reason: str, evidence: str = "") -> LLMError:
    return error("conversion-unsupported", f"The checkpoint cannot be converted: {reason}.", evidence)


def read_json(path: Path) -> dict[str, Any]:
    """The file's JSON object. Empty if the file is absent."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as problem:
        raise refuse(f"{path.name} cannot be read", str(problem)) from None
    if not isinstance(content, dict):
        raise refuse(f"{path.name} is not a JSON object")
    return content


def read_config(folder: Path, name: str) -> dict[str, Any]:
    """The config, unless it alone rules out converting, so that no weights are fetched in vain."""
    config = read_json(folder / "config.json")
    if config.get("model_type") in _VISION_TYPES:
        config = _text_config(config)
    kind = config.get("model_type")
    if kind not in ("llama", *_ENCODER_TYPES):
        summary = f"{name} is of type {kind}; only Llama, SmolVLM, BERT and XLM-R checkpoints are converted."
        raise error("conversion-unsupported", summary)
    if config.get("quantization_config") or config.get("quantization"):
        raise refuse("its weights are already quantised for another engine")
    missing = [key for key in _REQUIRED_SETTINGS if key not in config]
    if missing:
        raise refuse(f"its config lacks {', '.join(missing)}")
    if kind == "llama":
        _check_llama(config)
    elif config.get("hidden_act", "gelu") != "gelu" or config.get("position_embedding_type", "absolute") != "absolute":
        raise refuse("its activation or its positions are not BERT's usual ones")
    if is_cross_encoder(config) and len(config.get("id2label") or "01") != 1:
        raise refuse("it is a classifier with several labels, not a reranker with one score")
    return config


def _text_config(config: dict[str, Any]) -> dict[str, Any]:
    """The language model's settings, with the whole checkpoint's under `vision_checkpoint`."""
    text = config.get("text_config")
    if not isinstance(text, dict) or not isinstance(config.get("vision_config"), dict):
        raise refuse("its config lacks text_config or vision_config")
    defaults = {"model_type": "llama", "num_attention_heads": 32}  # a config may leave out transformers' own
    whole = {key: config[key] for key in ("tie_word_embeddings", "quantization_config") if key in config}
    return defaults | text | whole | {"vision_checkpoint": config}


def sees(config: dict[str, Any]) -> bool:
    return "vision_checkpoint" in config or config.get("model_type") in _VISION_TYPES


def is_encoder(config: dict[str, Any]) -> bool:
    return config.get("model_type") in _ENCODER_TYPES


def is_cross_encoder(config: dict[str, Any]) -> bool:
    return is_encoder(config) and "SequenceClassification" in str(config.get("architectures"))


def has_second_segment(config: dict[str, Any]) -> bool:
    return is_cross_encoder(config) and config["model_type"] == "bert"


def check_tokenizer(folder: Path, config: dict[str, Any]) -> None:
    kind = read_json(folder / "tokenizer.json").get("model", {}).get("type", "BPE")
    if kind not in ("BPE", "WordPiece") and not (kind == "Unigram" and is_encoder(config)):
        raise refuse(f"its tokenizer is of the kind {kind}")


def needs_pooling_file(config: dict[str, Any]) -> bool:
    return is_encoder(config) and not is_cross_encoder(config)


def _check_llama(config: dict[str, Any]) -> None:
    if config.get("hidden_act", "silu") != "silu":
        raise refuse(f"it uses the activation {config['hidden_act']}")
    if config.get("rope_interleaved"):
        raise refuse("it uses interleaved rotary positions")
    kind = rope_settings(config)["rope_type"]
    if kind not in ("default", "linear", "llama3"):
        raise refuse(f"it uses {kind} rotary positions")
    if "Classification" in str(config.get("architectures")):
        raise refuse("it is a classifier, and has no language-model head")


def rope_settings(config: dict[str, Any]) -> dict[str, Any]:
    scaling = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if not isinstance(scaling, dict):
        raise refuse("its rotary settings are not a JSON object")
    return {"rope_theta": config.get("rope_theta", 10000.0), "rope_type": scaling.get("type", "default"), **scaling}


def read_pooling(folder: Path) -> str:
    """How a BERT encoder pools its tokens."""
    modes = [name for name, chosen in read_json(folder / POOLING).items() if name.startswith("pooling_mode") and chosen]
    if modes not in ([MEAN_POOLING], [CLS_POOLING]):
        raise refuse(f"{POOLING} does not ask for mean or CLS pooling")
    modules = folder / "modules.json"
    if modules.exists() and b"Dense" in modules.read_bytes():
        raise refuse("it has a dense layer after its pooling")
    return modes[0]


def weight_files(folder: Path) -> list[Path]:
    shards = read_json(folder / INDEX).get("weight_map", {})
    return sorted({folder / Path(shard).name for shard in shards.values()}) or [folder / WEIGHTS]


def files_of(folder: Path) -> list[Path]:
    """The files that a conversion reads, if they are there."""
    return [folder / "config.json", *(folder / name for name in small_files(folder)), *weight_files(folder)]


def small_files(folder: Path) -> tuple[str, ...]:
    if sees(read_json(folder / "config.json")):
        return SMALL_FILES + VISION_FILES
    return SMALL_FILES


def is_complete(folder: Path) -> bool:
    """Whether a conversion has its files. Another library may have fetched only those that it needed."""
    small = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    config = read_json(folder / "config.json")
    if needs_pooling_file(config):
        small.append(POOLING)
    if sees(config):
        small.append(PREPROCESSOR)
    return all(path.exists() for path in [*(folder / name for name in small), *weight_files(folder)])
