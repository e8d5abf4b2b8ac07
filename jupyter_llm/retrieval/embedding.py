"""Embeds any number of texts, a few requests' worth at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from ..backends.base import Backend
from ..core import activity
from ..core.findings import Finding, invalid
from ..core.frames import column_at, column_names, is_dask, is_frame, is_missing, row_label
from ..core.units import brief, count, shorten
from ..files.convert.checkpoint import SPLIT_DIFFERENTLY
from ..prompts.messages import as_text
from ..protocol.events import Embedded, LongTexts, Result
from ..protocol.requests import Embed
from ..results.batch import Asked, Work, run_batch
from ..results.keys import VectorKey
from ..results.records import Cut, StoredVector
from ..results.store import Checkpoint
from ..views.findings import emit

_TEXTS_AT_ONCE = 256
_CHARACTERS_AT_ONCE = 1_000_000
_ANSWERS_A_REQUEST = 32  # a backend counts its concurrency in answers, and one request here is as much work as these


def texts_of(given: Iterable[Any]) -> list[str]:
    """Iterating over a DataFrame or a dictionary would give its names, not its texts."""
    if isinstance(given, Mapping):
        raise invalid("The texts cannot be a dictionary.", "Pass its `values()`.")
    if is_dask(given):
        raise invalid("The texts cannot be a Dask table.", "Give `table.compute()`, or call it in `map_partitions`.")
    if is_frame(given):
        names = column_names(given)
        if len(names) != 1:
            summary = f"The texts must be one column, and this table has {len(names)}."
            raise invalid(summary, f"Choose one, as in `df[name]`: {shorten(', '.join(names), 300)}.")
        given = column_at(given, 0)
    texts = []
    for row, text in enumerate(given):
        if not isinstance(text, str):
            called = f"Row {row_label(given, row)}"
            if is_missing(text):
                raise invalid(f"{called} has no text to embed.", "Drop the missing values first, or fill them in.")
            raise invalid(f"{called} is {type(text).__name__}, not text.", "Convert the values with `str`.")
        texts.append(as_text(text))
    return texts


def as_query(query: object) -> str:
    text = as_text(query)
    if not text.strip():
        raise invalid("The query is empty.", "Give some text.")
    return text


def embed(
    backend: Backend,
    texts: list[str],
    checkpoint: Checkpoint | None,
    *,
    truncate: bool = False,
    query: str | None = None,
) -> EmbeddingWork:
    """With a `query`, each text's vector is a reranker's one score."""
    work = EmbeddingWork(texts, query, backend.ensure_loaded().context if texts else None, truncate=truncate)
    if texts:
        run_batch(backend, work, checkpoint)
        emit(_findings(work.vectors))
    return work


def rerank(
    backend: Backend, query: str, texts: list[str], checkpoint: Checkpoint | None, *, truncate: bool
) -> npt.NDArray[np.float32]:
    return embed(backend, texts, checkpoint, truncate=truncate, query=as_query(query)).array().ravel()


class EmbeddingWork(Work[StoredVector]):
    record_type = StoredVector
    items = "vectors"

    def __init__(self, texts: list[str], query: str | None, context: int | None, *, truncate: bool) -> None:
        self._texts = texts
        self._query = query
        self._context = context
        self._truncate = truncate
        self._done = 0
        self.computed = 0
        self.vectors = [StoredVector(b"")] * len(texts)

    def array(self) -> npt.NDArray[np.float32]:
        if not self.vectors:
            return np.empty((0, 0), np.float32)
        if len({len(vector.vector) for vector in self.vectors}) > 1:
            summary = "The vectors differ in length, so they are not all from one model."
            fix = "If the server's model has changed, embed them again, with `refresh=True` if stored."
            raise invalid(summary, fix)
        values = bytearray().join(vector.vector for vector in self.vectors)
        return np.frombuffer(values, "<f4").reshape(len(self.vectors), -1)

    def keys(self) -> Iterator[VectorKey]:
        return (VectorKey(text, self._query) for text in self._texts)

    def accepts(self, record: StoredVector, *, as_it_is: bool) -> bool:
        if record.cut and not (self._truncate and (as_it_is or record.cut.context == self._context)):
            return False
        vector = np.frombuffer(record.vector, "<f4")
        return self._query is not None or bool(0 < vector @ vector < np.inf)  # else computing it says what is wrong

    def window(self, concurrency: int) -> int:
        return max(1, concurrency // _ANSWERS_A_REQUEST)

    def requests(self, numbers: list[int], concurrency: int) -> Iterator[Asked]:
        size = min(_TEXTS_AT_ONCE, math.ceil(len(numbers) / self.window(concurrency)))
        for group in self._groups(numbers, size):
            texts = [self._texts[number] for number in group]
            yield Asked(group, Embed(texts, self._truncate, tuple(group), self._query))

    def _groups(self, numbers: list[int], size: int) -> Iterator[list[int]]:
        group: list[int] = []
        characters = 0
        for number in numbers:
            length = len(self._texts[number])
            if group and (len(group) == size or characters + length > _CHARACTERS_AT_ONCE):
                yield group
                group = []
                characters = 0
            group.append(number)
            characters += length
        yield group

    def records(self, numbers: list[int], result: Result) -> list[StoredVector]:
        assert isinstance(result, Embedded)
        width = len(result.vectors) // len(numbers)
        records = []
        for row, number in enumerate(numbers):
            cut = None
            if result.truncated and number in result.truncated.sizes:
                cut = Cut(result.truncated.sizes[number], result.truncated.limit, self._context)
            findings = tuple(found for found in result.findings if _concerns(found, self._texts[number]))
            records.append(StoredVector(result.vectors[row * width : (row + 1) * width], cut, findings))
        return records

    def settle(self, numbers: list[int], record: StoredVector, *, replayed: bool) -> None:
        for number in numbers:
            self.vectors[number] = record
        self._done += len(numbers)
        self.computed += not replayed

    def describe(self, number: int) -> str:
        text = f"text {number}, {brief(self._texts[number])}"
        return text if self._query is None else f"the query {brief(self._query)} with {text}"

    def show_progress(self) -> None:
        total = len(self._texts)
        activity.report(f"Embedding {self._done:,} of {count(total, 'text')}", self._done / total)


def _concerns(found: Finding, text: str) -> bool:
    return found.id != "tokenizer-differs" or bool(SPLIT_DIFFERENTLY.search(text))


def _findings(vectors: list[StoredVector]) -> list[Finding]:
    """Each once, for the whole call."""
    findings = list(dict.fromkeys(found for vector in vectors for found in vector.findings))
    cuts = {number: vector.cut for number, vector in enumerate(vectors) if vector.cut}
    if cuts:
        sizes = {number: cut.size for number, cut in cuts.items()}
        findings.append(LongTexts(min(cut.limit for cut in cuts.values()), sizes).as_finding(truncated=True))
    return findings
