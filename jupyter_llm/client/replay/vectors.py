"""The embeddings in a checkpoint, one line for each text."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import numpy as np
import numpy.typing as npt

from ...backends.base import Backend
from ...core.findings import Finding, LLMError
from ...core.storage import digest
from ...files.convert.checkpoint import SPLIT_DIFFERENTLY
from ...protocol.events import Embedded
from ...views.progress import log_warnings
from .store import Store, not_stored


class Cut(msgspec.Struct, frozen=True):
    """How a text was too long."""

    size: str
    limit: int
    context: int | None  # which set that limit


class Vector(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    text: str  # empty: every line of the file has one, and the embedded text must stay out of it
    vector: bytes  # little-endian float32
    cut: Cut | None = None
    findings: tuple[Finding, ...] = ()


def vectors_in(result: Embedded, texts: list[str], first: int, context: int | None) -> Iterator[Vector]:
    """A request's result, text by text."""
    width = len(result.vectors) // len(texts)
    for row, text in enumerate(texts):
        cut = None
        if result.truncated and first + row in result.truncated.sizes:
            cut = Cut(result.truncated.sizes[first + row], result.truncated.limit, context)
        findings = tuple(found for found in result.findings if _concerns(found, text))
        yield Vector("", result.vectors[row * width : (row + 1) * width], cut, findings)


def is_usable(vector: npt.NDArray[np.float32]) -> bool:
    """A stored one that has no direction is computed again, which then says what is wrong."""
    return bool(0 < vector @ vector < np.inf)


def _concerns(found: Finding, text: str) -> bool:
    return found.id != "tokenizer-differs" or bool(SPLIT_DIFFERENTLY.search(text))


class StoredVectors:
    """Those of one call's texts."""

    def __init__(self, backend: Backend, texts: list[str], store: Store, *, truncate: bool) -> None:
        model = backend.identity
        self._store, self._writable = store, True
        self._keys = ["vector-" + digest([model, text], 32) for text in texts]
        self._vectors: dict[str, Vector] = {}
        for key, stored in store.find(self._keys, Vector).items():
            is_whole_enough = not stored.cut or (truncate and stored.cut.context == backend.context)
            if is_whole_enough and is_usable(np.frombuffer(stored.vector, "<f4")):
                self._vectors[key] = stored

    def missing(self) -> list[int]:
        """The numbers of the texts to embed. Equal texts count once, so they get now what a replay will give them."""
        numbers: dict[str, int] = {}
        for number, key in enumerate(self._keys):
            if key not in self._vectors:
                numbers.setdefault(key, number)
        return list(numbers.values())

    def add(self, vectors: dict[int, Vector]) -> None:
        by_key = {self._keys[number]: vector for number, vector in vectors.items()}
        self._vectors |= by_key
        if not self._writable:
            return
        try:
            self._store.add(by_key)
        except LLMError as problem:
            self._writable = False
            log_warnings([not_stored("Some of the vectors were", problem)])

    def in_order(self) -> list[Vector]:
        return [self._vectors[key] for key in self._keys]
