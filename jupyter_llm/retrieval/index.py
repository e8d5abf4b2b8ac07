"""An index of passages: making one, and searching it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backends.base import Backend, Handle, backend_of
from ..core import options as declared
from ..core.causes.running import USE_A_MULTILINGUAL_MODEL
from ..core.findings import Finding, error, finding, invalid
from ..core.options import IndexOptions, SearchOptions
from ..core.signatures import given, public_call
from ..core.units import count, shorten
from ..files.prefixes import Prefixes, with_prefix
from ..prompts.documents.folders import paths_in
from ..results.embedding import Tolerance, as_query, embed
from ..results.embedding import rerank as rerank_texts
from ..results.passages import PassageCutter
from ..results.store import Checkpoint, Store, checkpoint_for
from ..views.blocks import Block, Callout, Title
from ..views.findings import emit
from ..views.viewable import Viewable
from .hits import Hits
from .index_file import IndexFile, Passage
from .ranking import Ranking
from .sources import Collection

_LEAST_RERANKED = 20
_RERANKED_A_HIT = 4
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_ANY_SCRIPT = Tolerance(allow_unknown=True)


class Index(Viewable):
    """What `Model.index` returns. Its length is its number of passages."""

    def __init__(
        self,
        backend: Backend,
        ranking: Ranking,
        prefixes: Prefixes,
        file: Checkpoint | None,
        news: str,
        findings: list[Finding],
    ) -> None:
        self._backend = backend
        self._model = backend.model_id(portable=True)
        self._ranking = ranking
        self._prefixes = prefixes
        self._file = file
        self._news = news
        self.findings = findings

    def __len__(self) -> int:
        return len(self._ranking.passages)

    @public_call(declared.SEARCH)
    def search(
        self, query: str, k: int | None = None, rerank: Handle | None = None, *, mode: str | None = None
    ) -> Hits:
        """The passages that fit in words and meaning, best first, each with its `text`, `source`, `place` and `score`.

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
        named = SearchOptions.checked(given(declared.SEARCH, locals()))
        wanted = named.k or declared.DEFAULT_HITS
        if rerank is None:
            return self._find(as_query(query), wanted, named.mode)
        if not isinstance(rerank, Handle):
            raise invalid(
                "`rerank` takes a loaded reranker.", "Load one, such as `cross-encoder/ms-marco-MiniLM-L6-v2`."
            )
        candidates = self._find(as_query(query), max(_LEAST_RERANKED, _RERANKED_A_HIT * wanted), named.mode)
        reranker = backend_of(rerank)
        texts = [hit.text for hit in candidates]
        scores = rerank_texts(reranker, query, texts, self._checkpoint_for(reranker), Tolerance(truncate=True)).tolist()
        rescored = [replace(hit, score=score) for hit, score in zip(candidates, scores, strict=True)]
        return Hits(sorted(rescored, key=lambda hit: -hit.score)[:wanted])

    def _find(self, query: str, wanted: int, mode: str | None) -> Hits:
        words = query.removeprefix(self._prefixes.query)
        if mode == "keyword":
            return self._ranking.by_words(words, wanted)
        asked = [with_prefix(self._prefixes.query, query)]
        embedding = embed(self._backend, asked, self._checkpoint_for(self._backend), _ANY_SCRIPT)
        if self._backend.model_id(portable=True) != self._model:
            raise error("model-changed", "The model's file has changed since this index was made.", fix="Index again.")
        if embedding.vectors[0].unreadable:
            hits = self._ranking.by_words(words, wanted)
            if mode == "meaning" or not hits:
                raise error("text-unreadable", "The model cannot read the query.", fix=USE_A_MULTILINGUAL_MODEL)
            emit([_found_only_by_words("The model cannot read the query, so only its words were looked for.")])
            return hits
        if mode == "meaning":
            return self._ranking.by_meaning(embedding.array()[0], wanted)
        return self._ranking.by_both(words, embedding.array()[0], wanted)

    def _checkpoint_for(self, backend: Backend) -> Checkpoint | None:
        """A saved index keeps its searches, so that they replay with it."""
        if self._file and self._file.path.exists():
            return replace(self._file, is_optional=True).introduce(backend)
        return checkpoint_for(backend)

    def _blocks(self) -> Iterable[Block]:
        sources = len({passage.source for passage in self._ranking.passages})
        title = f"{count(len(self), 'passage')} from {count(sources, 'source')}"
        yield Title(title, self._news)
        yield from map(Callout, self.findings)


def _found_only_by_words(summary: str, evidence: str = "") -> Finding:
    return finding("text-unreadable", summary, evidence, USE_A_MULTILINGUAL_MODEL, "warning")


def _check_is_readable(passages: list[Passage], unreadable: list[int]) -> Iterator[Finding]:
    """A few passages in another script need not stop a whole folder, as their words still find them."""
    sources = shorten(", ".join(dict.fromkeys(str(passages[number].source) for number in unreadable)), 600)
    summary = f"The model cannot read {len(unreadable):,} of {count(len(passages), 'passage')}"
    if 2 * len(unreadable) >= len(passages):
        raise error("text-unreadable", f"{summary}.", f"in {sources}", USE_A_MULTILINGUAL_MODEL)
    if unreadable:
        yield _found_only_by_words(f"{summary}, so only their words will find them.", f"in {sources}")


def build_index(backend: Backend, name: str, sources: Any, named: IndexOptions) -> Index:
    if backend.info.source and not backend.ensure_loaded().embeds:  # before any file is read
        raise error("unsupported", f"{name} is not an embedding model.", fix=f"Load one, such as `{_EMBEDDER}`.")
    refresh = bool(named.refresh)
    file = IndexFile(named.path.absolute(), backend, name, refresh=refresh) if named.path is not None else None
    checkpoint = file.checkpoint if file else checkpoint_for(backend)
    store = file.store if file else Store(backend, checkpoint)
    collection = Collection(PassageCutter(backend, store, named.tokens, named.overlap), named.encoding)
    _gather(collection, list(sources) if isinstance(sources, Iterator | tuple | Set) else sources, file)
    prefixes = backend.ensure_loaded().prefixes
    if file:
        collection.findings += file.save(collection.passages, prefixes)
        checkpoint = file.checkpoint
    collection.splitter.save()
    texts = [with_prefix(prefixes.passage, passage.text) for passage in collection.passages]
    embedding = embed(backend, texts, checkpoint and replace(checkpoint, refresh=refresh), _ANY_SCRIPT)
    unreadable = [number for number, vector in enumerate(embedding.vectors) if vector.unreadable]
    collection.findings += _check_is_readable(collection.passages, unreadable)
    ranking = Ranking(collection.passages, embedding.array(), unreadable)
    news = f"{embedding.computed:,} embedded now by {name}"
    return Index(backend, ranking, prefixes, checkpoint if file else None, news, collection.findings)


def _gather(collection: Collection, sources: Any, file: IndexFile | None) -> None:
    paths = paths_in(sources) or []
    if file and file.store.only_replays and paths and not any(map(Path.exists, paths)):
        file.check_is_same_collection([], paths)
        collection.passages = file.passages  # the documents were not handed out with it
        return
    collection.add(sources, without=file.checkpoint.path if file else None)
    if not collection.passages:
        evidence = "\n".join(found.evidence for found in collection.findings)
        raise error("invalid-argument", "There is no text to index.", evidence, "Check the folder, files or texts.")
    if file:
        file.check_is_same_collection(collection.passages, paths)
