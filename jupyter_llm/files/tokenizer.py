"""A model's own tokenizer, which a converted encoder carries where the engine's would differ."""

from __future__ import annotations

from typing import Any

OWN_TOKENIZER = "tokenizer.huggingface.json"


def load_tokenizer(as_json: str) -> Any:
    import tokenizers

    loaded: Any = tokenizers.Tokenizer.from_str(as_json)
    return loaded.compile() if hasattr(loaded, "compile") else loaded  # 1.0 added the step
