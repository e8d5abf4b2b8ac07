"""Embedded passages, and exact search among them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...backends.base import Backend
from ...core import options as declared
from ...core.findings import Finding, LLMError, error, invalid
from ...core.options import Options
from ...core.progress import Progress
from ...core.signatures import public_call
from ...core.units import count
from ...views.blocks import Block, Callout, Title
from ...views.viewable import Viewable
from ..model import Model
from ..replay.vectors import is_usable
from . import index_file
from .embedding import as_query, embed
from .hits import Hit, Hits
from .index_file import Passage, Saved, Vectors
from .sources import DEFAULT_TOKENS, Collection

_LEAST_RERANKED, _RERANKED_A_HIT = 20, 4
_PASSAGES_AT_ONCE = 128  # between two reports of progress


class Index(Viewable):
    """What `Model.index` returns. Its length is its number of passages."""

    def __init__(self, backend: Backend, saved: Saved, embedded: int, findings: list[Finding]) -> None:
        self._backend, self._saved, self._embedded = backend, saved, embedded
        self.findings = findings

    def __len__(self) -> int:
        return len(self._saved.passages)

    @public_call(declared.SEARCH)
    def search(self, query: str, k: int | None = None, rerank: Model | None = None) -> Hits:
        """The passages nearest in meaning, best first, each with its `text`, `source`, `place` and `score`.

        Parameters
        ----------
        query
            A question, or a few words.
        rerank
            A reranker, which then chooses among more passages, and gives the scores.

        Examples
        --------
        >>> index.search("a young cat", k=1)[0].text
        'A kitten naps.'
        """
        wanted = declared.validate(declared.SEARCH, {"k": k}).get("k", declared.DEFAULT_HITS)
        vector = embed(self._backend, [as_query(query)], None, truncate=False)[0]
        if self._backend.identity != self._saved.model:
            raise error("model-changed", "The model's file has changed since this index was made.", fix="Index again.")
        if rerank is None:
            return nearest(self._saved, vector, wanted)
        if not isinstance(rerank, Model):
            raise invalid(
                "`rerank` takes a loaded reranker.", "Load one, such as `cross-encoder/ms-marco-MiniLM-L6-v2`."
            )
        candidates = nearest(self._saved, vector, max(_LEAST_RERANKED, _RERANKED_A_HIT * wanted))
        scores = rerank.rerank(query, [hit.text for hit in candidates], truncate=True).tolist()
        rescored = [replace(hit, score=score) for hit, score in zip(candidates, scores, strict=True)]
        return Hits(sorted(rescored, key=lambda hit: -hit.score)[:wanted])

    def _blocks(self) -> Iterable[Block]:
        sources = len({passage.source for passage in self._saved.passages})
        title = f"{count(len(self), 'passage')} from {count(sources, 'source')}"
        yield Title(title, f"{self._embedded:,} embedded now by {self._saved.model_name}")
        yield from map(Callout, self.findings)


def nearest(saved: Saved, vector: Vectors, wanted: int) -> Hits:
    scores = saved.vectors @ vector
    wanted = min(wanted, len(scores))
    best = np.sort(np.argpartition(scores, -wanted)[-wanted:])
    ranked = best[np.argsort(-scores[best], kind="stable")].tolist()
    passages = saved.passages
    return Hits(Hit(passages[n].text, passages[n].source, passages[n].place, float(scores[n])) for n in ranked)


def build_index(backend: Backend, name: str, given: Any, named: Options, progress: Progress) -> Index:
    path = named["path"].absolute() if "path" in named else None
    embed(backend, ["a"], None, truncate=False)  # a model that cannot is refused before any file is read
    saved = _saved_by(backend, name, path) if path else None
    collection = Collection(backend, named.get("tokens", DEFAULT_TOKENS), named.get("overlap", 0))
    collection.add(list(given) if isinstance(given, Iterator | tuple | Set) else given, progress, without=path)
    if not collection.passages:
        evidence = "\n".join(found.evidence for found in collection.findings)
        raise error("invalid-argument", "There is no text to index.", evidence, "Check the folder, files or texts.")
    earlier = saved.passages if saved else []
    vectors = dict(zip((passage.text for passage in earlier), saved.vectors if saved else [], strict=True))
    vectors = {text: vector for text, vector in vectors.items() if is_usable(vector)}
    new = list(dict.fromkeys(passage.text for passage in collection.passages if passage.text not in vectors))
    model = backend.identity

    def with_vectors(passages: list[Passage]) -> Saved:
        return Saved(model, name, passages, np.array([vectors[passage.text] for passage in passages]))

    try:
        for done in range(0, len(new), _PASSAGES_AT_ONCE):
            progress(f"Embedding {done:,} of {count(len(new), 'passage')}", done / len(new))
            texts = new[done : done + _PASSAGES_AT_ONCE]
            embedded = embed(backend, texts, None, truncate=False)
            if backend.identity != model:
                raise error("model-changed")
            vectors.update(zip(texts, embedded, strict=True))
    except BaseException:
        finished = [passage for passage in collection.passages if passage.text in vectors]
        if path and finished:  # so that the same call continues
            with contextlib.suppress(LLMError):
                index_file.save(path, with_vectors(finished))
        raise
    whole = with_vectors(collection.passages)
    if path and (new or collection.passages != earlier):
        collection.findings += _save(path, whole)
    return Index(backend, whole, len(new), collection.findings)


def _saved_by(backend: Backend, name: str, path: Path) -> Saved | None:
    saved = index_file.load(path)
    if saved and saved.model != backend.identity:
        summary = f"{path} was made by another model, {saved.model_name}, whose vectors mean nothing to {name}."
        raise invalid(summary, "Choose another `path`, or delete that file.")
    return saved


def _save(path: Path, saved: Saved) -> list[Finding]:
    """The work is not thrown away for a full disk."""
    try:
        index_file.save(path, saved)
    except LLMError as problem:
        summary = f"The index was not saved. {problem.finding.summary}"
        return [replace(problem.finding, severity="warning", summary=summary)]
    return []
