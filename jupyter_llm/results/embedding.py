"""Embeds any number of texts, a few requests' worth at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ..backends.base import Backend
from ..core import activity
from ..core.findings import Finding, invalid
from ..core.frames import column_at, column_names, is_dask, is_frame, is_missing, row_label
from ..core.units import brief, count, shorten
from ..prompts.messages import as_text
from ..protocol.events import Embedded, LongTexts, Result
from ..protocol.requests import Embed
from ..views.findings import emit
from .batch import Asked, Work, run_batch
from .keys import VectorKey
from .records import Cut, StoredVector
from .store import Checkpoint

_TEXTS_AT_ONCE = 256
_CHARACTERS_AT_ONCE = 1_000_000
_ANSWERS_A_REQUEST = 32  # a backend counts its concurrency in answers, and one request here is as much work as these


class Tolerance(NamedTuple):
    """Which texts get a vector that says less than they do, rather than an error."""

    truncate: bool = False
    allow_unknown: bool = False


STRICT = Tolerance()
LENIENT = Tolerance(truncate=True, allow_unknown=True)  # for a caller that looks at each vector's record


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
    tolerance: Tolerance = STRICT,
    query: str | None = None,
) -> EmbeddingWork:
    """With a `query`, each text's vector is a reranker's one score."""
    work = EmbeddingWork(
        texts,
        None if query is None else [query] * len(texts),
        backend.ensure_loaded().context if texts else None,
        tolerance,
    )
    if texts:
        run_batch(backend, work, checkpoint)
        emit(_findings(work.vectors))
    return work


def rerank(
    backend: Backend, query: str, texts: list[str], checkpoint: Checkpoint | None, tolerance: Tolerance
) -> npt.NDArray[np.float32]:
    return embed(backend, texts, checkpoint, tolerance, as_query(query)).array().ravel()


def as_array(vectors: list[StoredVector]) -> npt.NDArray[np.float32]:
    if not vectors:
        return np.empty((0, 0), np.float32)
    if len({len(vector.vector) for vector in vectors}) > 1:
        summary = "The vectors differ in length, so they are not all from one model."
        fix = "If the server's model has changed, embed them again, with `refresh=True` if stored."
        raise invalid(summary, fix)
    values = bytearray().join(vector.vector for vector in vectors)
    return np.frombuffer(values, "<f4").reshape(len(vectors), -1)


class EmbeddingWork(Work[StoredVector]):
    record_type = StoredVector
    items = "vectors"

    def __init__(self, texts: list[str], queries: list[str] | None, context: int | None, tolerance: Tolerance) -> None:
        self._texts = texts
        self._queries = queries  # for a reranker, each text's
        self._context = context
        self._truncate, self._allow_unknown = tolerance
        self._done = 0
        self.computed = 0
        self.replayed: set[int] = set()
        self.vectors = [StoredVector(b"")] * len(texts)

    def array(self) -> npt.NDArray[np.float32]:
        return as_array(self.vectors)

    def _query(self, number: int) -> str | None:
        return self._queries[number] if self._queries else None

    def keys(self) -> Iterator[VectorKey]:
        return (VectorKey(text, self._query(number)) for number, text in enumerate(self._texts))

    def accepts(self, record: StoredVector, *, as_it_is: bool) -> bool:
        if record.cut and not (self._truncate and (as_it_is or record.cut.context == self._context)):
            return False
        if record.unreadable and not self._allow_unknown:
            return False
        vector = np.frombuffer(record.vector, "<f4")
        return self._queries is not None or bool(0 < vector @ vector < np.inf)  # else computing it says what is wrong

    def window(self, concurrency: int) -> int:
        return max(1, concurrency // _ANSWERS_A_REQUEST)

    def requests(self, numbers: list[int], concurrency: int) -> Iterator[Asked]:
        size = min(_TEXTS_AT_ONCE, math.ceil(len(numbers) / self.window(concurrency)))
        for group in self._groups(numbers, size):
            texts = [self._texts[number] for number in group]
            yield Asked(group, Embed(texts, self._truncate, tuple(group), self._query(group[0]), self._allow_unknown))

    def _groups(self, numbers: list[int], size: int) -> Iterator[list[int]]:
        group: list[int] = []
        characters = 0
        for number in numbers:
            length = len(self._texts[number])
            is_full = len(group) == size or characters + length > _CHARACTERS_AT_ONCE
            if group and (is_full or self._query(number) != self._query(group[0])):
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
            vector = result.vectors[row * width : (row + 1) * width]
            records.append(StoredVector(vector, cut, number in result.unreadable, result.findings))
        return records

    def settle(self, numbers: list[int], record: StoredVector, *, replayed: bool) -> None:
        for number in numbers:
            self.vectors[number] = record
        self._done += len(numbers)
        self.computed += not replayed
        if replayed:
            self.replayed.update(numbers)

    def describe(self, number: int) -> str:
        text = f"text {number}, {brief(self._texts[number])}"
        return text if self._queries is None else f"the query {brief(self._query(number))} with {text}"

    def show_progress(self) -> None:
        total = len(self._texts)
        activity.report(f"Embedding {self._done:,} of {count(total, 'text')}", self._done / total)


def _findings(vectors: list[StoredVector]) -> list[Finding]:
    """Each once, for the whole call."""
    findings = list(dict.fromkeys(found for vector in vectors for found in vector.findings))
    cuts = {number: vector.cut for number, vector in enumerate(vectors) if vector.cut}
    if cuts:
        sizes = {number: cut.size for number, cut in cuts.items()}
        findings.append(LongTexts(min(cut.limit for cut in cuts.values()), sizes).as_finding(truncated=True))
    return findings
