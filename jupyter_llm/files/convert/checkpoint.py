"""The files of a safetensors checkpoint, and whether it is one that can be converted."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from ...core.findings import LLMError, error, invalid, suggest

# Indic scripts and Hangul, which the engine's WordPiece normalises differently from the original.
SPLIT_DIFFERENTLY = re.compile("[\\u0900-\\u0dff\\uac00-\\ud7af]")
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
POOLING = "1_Pooling/config.json"
SMALL_FILES = (
    POOLING,
    "modules.json",
    INDEX,
    "tokenizer.json",
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
)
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
    """Empty if the file is absent."""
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
    config = read_json(folder / "config.json")
    if (kind := config.get("model_type")) not in ("llama", "bert"):
        raise error(
            "conversion-unsupported", f"{name} is a {kind} model; only Llama and BERT checkpoints are converted."
        )
    if config.get("quantization_config"):
        raise refuse("its weights are already quantised for another engine")
    return config


def weight_files(folder: Path) -> list[Path]:
    shards = read_json(folder / INDEX).get("weight_map", {})
    return sorted({folder / Path(shard).name for shard in shards.values()}) or [folder / WEIGHTS]


def is_complete(folder: Path) -> bool:
    """Another library may have fetched only the files that it needed."""
    small = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    small += [POOLING] * (read_json(folder / "config.json").get("model_type") == "bert")
    return all(path.exists() for path in [*(folder / name for name in small), *weight_files(folder)])
