"""What an embedding model was trained to find before a query and before a passage."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import gguf


class Prefixes(NamedTuple):
    query: str = ""
    passage: str = ""


NO_PREFIXES = Prefixes()
_KEYS = ("jupyter_llm.query_prefix", "jupyter_llm.passage_prefix")
_TASK = "Instruct: Given a web search query, retrieve relevant passages that answer the query\nQuery:"
# A GGUF does not state them, so these are from each family's model card. The first that fits applies.
_BY_NAME = {
    r"\be5 .*instruct": Prefixes(f"{_TASK} "),
    r"\be5 (small|base|large)": Prefixes("query: ", "passage: "),
    r"nomic embed text|modernbert embed": Prefixes("search_query: ", "search_document: "),
    r"\bbge (small|base|large) zh": Prefixes("为这个句子生成表示以用于检索相关文章："),
    r"arctic embed.* v?2\b|arctic embed2": Prefixes("query: "),
    r"\bbge (small|base|large)|mxbai embed|arctic embed": Prefixes(
        "Represent this sentence for searching relevant passages: "
    ),
    r"qwen3 embedding": Prefixes(_TASK),
    r"embedding ?gemma": Prefixes("task: search result | query: ", "title: none | text: "),
}


def prefixes_of(metadata: Mapping[str, Any], name: str) -> Prefixes:
    if _KEYS[0] in metadata or _KEYS[1] in metadata:
        return Prefixes(*(str(metadata.get(key, "")) for key in _KEYS))
    words = re.sub(r"[\W_]+", " ", f"{metadata.get('general.name', '')} {name}".lower())
    return next((found for pattern, found in _BY_NAME.items() if re.search(pattern, words)), NO_PREFIXES)


def write_prefixes(writer: gguf.GGUFWriter, name: str, settings: Mapping[str, Any]) -> None:
    """Those of sentence-transformers' `settings`. Other bytes would make it another model, so only if need be."""
    prompts = settings.get("prompts") or {}
    stated = Prefixes(prompts.get("query") or "", prompts.get("document") or prompts.get("passage") or "")
    if any(stated) and stated != prefixes_of({}, name):
        for key, prefix in zip(_KEYS, stated, strict=True):
            writer.add_string(key, prefix)


def with_prefix(prefix: str, text: str) -> str:
    return text if text.startswith(prefix) else prefix + text
