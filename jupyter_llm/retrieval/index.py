"""IndexedPassages passages, and exact search among them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ..backends.base import Backend, Handle, backend_of
from ..core import options as declared
from ..core.findings import Finding, error, invalid
from ..core.options import IndexOptions
from ..core.options.declaration import validate
from ..core.signatures import public_call
from ..core.units import count
from ..results.store import Checkpoint, Store, checkpoint_for
from ..views.blocks import Block, Callout, Title
from ..views.viewable import Viewable
from .embedding import as_query, embed
from .embedding import rerank as rerank_texts
from .hits import Hit, Hits
from .index_file import IndexFile, Passage
from .sources import Collection, PassageCutter, paths_in

_LEAST_RERANKED = 20
_RERANKED_A_HIT = 4
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
Vectors = npt.NDArray[np.float32]


@dataclass(frozen=True)
class IndexedPassages:
    passages: list[Passage]
    vectors: Vectors


class Index(Viewable):
    """What `Model.index` returns. Its length is its number of passages."""

    def __init__(
        self, backend: Backend, embedded: IndexedPassages, file: Checkpoint | None, news: str, findings: list[Finding]
    ) -> None:
        self._backend = backend
        self._model = backend.model_id(portable=True)
        self._embedded = embedded
        self._file = file
        self._news = news
        self.findings = findings

    def __len__(self) -> int:
        return len(self._embedded.passages)

    @public_call(declared.SEARCH)
    def search(self, query: str, k: int | None = None, rerank: Handle | None = None) -> Hits:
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
        wanted = validate(declared.SEARCH, {"k": k}).get("k", declared.DEFAULT_HITS)
        vector = embed(self._backend, [as_query(query)], self._checkpoint_for(self._backend)).array()[0]
        if self._backend.model_id(portable=True) != self._model:
            raise error("model-changed", "The model's file has changed since this index was made.", fix="Index again.")
        if rerank is None:
            return nearest(self._embedded, vector, wanted)
        if not isinstance(rerank, Handle):
            raise invalid(
                "`rerank` takes a loaded reranker.", "Load one, such as `cross-encoder/ms-marco-MiniLM-L6-v2`."
            )
        candidates = nearest(self._embedded, vector, max(_LEAST_RERANKED, _RERANKED_A_HIT * wanted))
        reranker = backend_of(rerank)
        texts = [hit.text for hit in candidates]
        scores = rerank_texts(reranker, query, texts, self._checkpoint_for(reranker), truncate=True).tolist()
        rescored = [replace(hit, score=score) for hit, score in zip(candidates, scores, strict=True)]
        return Hits(sorted(rescored, key=lambda hit: -hit.score)[:wanted])

    def _checkpoint_for(self, backend: Backend) -> Checkpoint | None:
        """A saved index keeps its searches, so that they replay with it."""
        if self._file and self._file.path.exists():
            return replace(self._file, is_optional=True).introduce(backend)
        return checkpoint_for(backend)

    def _blocks(self) -> Iterable[Block]:
        sources = len({passage.source for passage in self._embedded.passages})
        title = f"{count(len(self), 'passage')} from {count(sources, 'source')}"
        yield Title(title, self._news)
        yield from map(Callout, self.findings)


def nearest(saved: IndexedPassages, vector: Vectors, wanted: int) -> Hits:
    scores = saved.vectors @ vector
    wanted = min(wanted, len(scores))
    best = np.sort(np.argpartition(scores, -wanted)[-wanted:])
    ranked = best[np.argsort(-scores[best], kind="stable")].tolist()
    passages = saved.passages
    return Hits(Hit(passages[n].text, passages[n].source, passages[n].place, float(scores[n])) for n in ranked)


def build_index(backend: Backend, name: str, given: Any, named: IndexOptions) -> Index:
    if backend.info.source and not backend.ensure_loaded().embeds:  # before any file is read
        raise error("unsupported", f"{name} is not an embedding model.", fix=f"Load one, such as `{_EMBEDDER}`.")
    refresh = bool(named.refresh)
    file = IndexFile(named.path.absolute(), backend, name, refresh=refresh) if named.path is not None else None
    checkpoint = file.checkpoint if file else checkpoint_for(backend)
    store = file.store if file else Store(backend, checkpoint)
    collection = Collection(PassageCutter(backend, store, named))
    _gather(collection, list(given) if isinstance(given, Iterator | tuple | Set) else given, file)
    if file:
        collection.findings += file.save(collection.passages)
        checkpoint = file.checkpoint
    collection.splitter.save()
    texts = [passage.text for passage in collection.passages]
    embedding = embed(backend, texts, checkpoint and replace(checkpoint, refresh=refresh))
    embedded = IndexedPassages(collection.passages, embedding.array())
    news = f"{embedding.computed:,} embedded now by {name}"
    return Index(backend, embedded, checkpoint if file else None, news, collection.findings)


def _gather(collection: Collection, given: Any, file: IndexFile | None) -> None:
    paths = paths_in(given) or []
    if file and file.store.only_replays and paths and not any(map(Path.exists, paths)):
        file.check_is_same_collection([], paths)
        collection.passages = file.passages  # the documents were not handed out with it
        return
    collection.add(given, without=file.checkpoint.path if file else None)
    if not collection.passages:
        evidence = "\n".join(found.evidence for found in collection.findings)
        raise error("invalid-argument", "There is no text to index.", evidence, "Check the folder, files or texts.")
    if file:
        file.check_is_same_collection(collection.passages, paths)
