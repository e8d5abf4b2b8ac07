"""The lengths of texts in tokens. They are stored, so that a replay cuts a prompt alike with no tokenizer."""

from __future__ import annotations

import contextlib
import math

from ..backends.base import Backend
from ..core.findings import LLMError
from ..core.storage import digest
from ..protocol.events import Counted
from ..protocol.requests import CountTokens
from .records import StoredCounts
from .store import Checkpoint, Store
from .stream import call

_BYTES_A_TOKEN = 3  # fewer than in any language that a model is trained on


def estimate_tokens(texts: list[str]) -> list[int]:
    """For a server, whose tokenizer cannot be asked."""
    return [math.ceil(len(text.encode(errors="replace")) / _BYTES_A_TOKEN) for text in texts]


def count_tokens(backend: Backend, checkpoint: Checkpoint | None, texts: list[str]) -> list[int]:
    if backend.info.is_remote:
        return estimate_tokens(texts)
    store = Store(backend, checkpoint)
    key = digest(["counts", texts], 32)
    stored = store.find([key], StoredCounts).get(key)
    if stored:
        return stored.counts
    if store.only_replays:
        raise store.not_stored("these cells, with these outputs")
    counts = call(backend.submit, CountTokens(texts), Counted).counts
    store.add(key, StoredCounts(counts))
    with contextlib.suppress(LLMError):  # the answer's own store will say so
        store.flush()
    return counts
