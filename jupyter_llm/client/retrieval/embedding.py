"""Embeds any number of texts, a few requests' worth at a time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from ...backends.base import Backend, Submit
from ...core.findings import Finding, LLMError, invalid
from ...core.units import shorten
from ...protocol.events import Embedded, Failed, LongTexts
from ...protocol.requests import Embed
from ...views.progress import log_warnings
from ..replay.store import Store
from ..replay.vectors import StoredVectors, Vector, vectors_in
from ..requests.messages import as_text
from ..requests.stream import Stream, call
from ..tables.frames import column_at, column_names, is_dask, is_frame, is_missing, row_label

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


def embed(backend: Backend, texts: list[str], store: Store | None, *, truncate: bool) -> npt.NDArray[np.float32]:
    if not texts:
        return np.empty((0, 0), np.float32)
    embedding = _Embedding(backend, texts, truncate=truncate)
    if store:
        stored = StoredVectors(backend, texts, store, truncate=truncate)
        embedding.run(stored.missing(), stored.add)
        vectors = stored.in_order()
    else:
        vectors = embedding.run_all()
    log_warnings(_findings(vectors))
    if len({len(vector.vector) for vector in vectors}) > 1:
        summary = "The vectors differ in length, so they are not all from one model."
        raise invalid(summary, "If the server's model has changed, embed them again, with `refresh=True` if stored.")
    values = bytearray().join(vector.vector for vector in vectors)
    return np.frombuffer(values, "<f4").reshape(len(texts), -1)


def rerank(backend: Backend, query: str, texts: list[str], *, truncate: bool) -> npt.NDArray[np.float32]:
    scores = _Embedding(backend, texts, truncate=truncate, query=as_query(query)).run_all()
    log_warnings(_findings(scores))
    return np.frombuffer(bytearray().join(score.vector for score in scores), "<f4")


class _Embedding:
    """Texts go by their numbers, which the user sees in findings."""

    def __init__(self, backend: Backend, texts: list[str], *, truncate: bool, query: str | None = None) -> None:
        self._backend, self._texts, self._truncate, self._query = backend, texts, truncate, query

    def run_all(self) -> list[Vector]:
        computed: dict[int, Vector] = {}
        self.run(list(range(len(self._texts))), computed.update)
        return list(computed.values())

    def run(self, numbers: list[int], keep: Callable[[dict[int, Vector]], None]) -> None:
        """`keep` gets the vectors of each request, in order."""
        at_once = max(1, self._backend.concurrency // _ANSWERS_A_REQUEST)
        submit = self._backend.open_batch()
        unsent = deque(self._groups(numbers, min(_TEXTS_AT_ONCE, math.ceil(len(numbers) / at_once))))
        in_flight: deque[tuple[list[int], Stream]] = deque()
        try:
            while unsent or in_flight:
                while unsent and len(in_flight) < at_once:
                    group = unsent.popleft()
                    stream = Stream(submit, self._request(group, truncate=self._truncate))
                    in_flight.append((group, stream))
                    stream.start()
                keep(self._collect(submit, *in_flight[0]))
                in_flight.popleft()
        finally:
            for _, stream in in_flight:
                stream.cancel()

    def _groups(self, numbers: list[int], size: int) -> Iterator[list[int]]:
        group: list[int] = []
        characters = 0
        for number in numbers:
            length = len(self._texts[number])
            if group and (len(group) == size or characters + length > _CHARACTERS_AT_ONCE):
                yield group
                group, characters = [], 0
            group.append(number)
            characters += length
        if group:
            yield group

    def _request(self, group: list[int], *, truncate: bool) -> Embed:
        return Embed([self._texts[number] for number in group], truncate, group[0], self._query)

    def _collect(self, submit: Submit, group: list[int], stream: Stream) -> dict[int, Vector]:
        outcome = stream.wait()
        has_gaps = group[-1] - group[0] >= len(group)
        if has_gaps and self._backend.path and isinstance(outcome, Failed) and outcome.finding.id == "context-overflow":
            # The worker numbers texts consecutively, so its error would name the wrong ones.
            cut = call(submit, self._request(group, truncate=True), Embedded).truncated
            if cut:
                sizes = {group[number - group[0]]: size for number, size in cut.sizes.items()}
                raise LLMError(LongTexts(cut.limit, sizes).as_finding(truncated=False))
        result = stream.result(Embedded)
        log_warnings(stream.notices)
        texts = [self._texts[number] for number in group]
        return dict(zip(group, vectors_in(result, texts, group[0], self._backend.context), strict=True))


def _findings(vectors: list[Vector]) -> list[Finding]:
    """Each once, for the whole call."""
    findings = list(dict.fromkeys(found for vector in vectors for found in vector.findings))
    cuts = {number: vector.cut for number, vector in enumerate(vectors) if vector.cut}
    if cuts:
        sizes = {number: cut.size for number, cut in cuts.items()}
        findings.append(LongTexts(min(cut.limit for cut in cuts.values()), sizes).as_finding(truncated=True))
    return findings
