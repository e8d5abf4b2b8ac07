"""Cuts texts into passages by a model's tokens. The cuts are stored, so a replay needs no tokenizer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..backends.base import Backend
from ..core.findings import LLMError
from ..core.units import brief
from ..prompts.splitting import Span, split
from ..protocol.events import Counted
from ..protocol.requests import CountTokens
from .keys import spans_digest
from .records import StoredSpans
from .store import Store
from .stream import call

DEFAULT_TOKENS = 200
_CHARACTERS_AT_ONCE = 500_000


class PassageCutter:
    def __init__(self, backend: Backend, store: Store, tokens: int | None, overlap: int | None = None) -> None:
        self._backend = backend
        self._store = store
        self.tokens = tokens or DEFAULT_TOKENS
        self._overlap = overlap or 0

    def spans(self, text: str, reserved: int = 0) -> list[Span]:
        """`reserved` tokens of each passage are left for something else."""
        tokens = self.tokens - reserved
        overlap = 0 if reserved else self._overlap
        key = spans_digest(text, tokens, overlap)
        stored = self._store.find([key], StoredSpans).get(key)
        if not stored:
            if self._store.only_replays:
                raise self._store.not_stored(f"the passages of {brief(text)}")
            stored = StoredSpans(list(split(text, self._counted, tokens, overlap)))
            self._store.add(key, stored)
        return [Span(*span) for span in stored.spans]

    def save(self) -> None:
        with contextlib.suppress(LLMError):  # they are quick to make again
            self._store.flush()

    def _counted(self, texts: list[str]) -> list[int]:
        submit = self._backend.submit
        return [size for some in _batches(texts) for size in call(submit, CountTokens(some), Counted).counts]


def _batches(texts: list[str]) -> Iterator[list[str]]:
    first = characters = 0
    for number, text in enumerate(texts, 1):
        characters += len(text) + 8
        if characters > _CHARACTERS_AT_ONCE or number == len(texts):
            yield texts[first:number]
            first = number
            characters = 0
