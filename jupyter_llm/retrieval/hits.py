"""What a search finds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..views.blocks import Block, Code, Title
from ..views.viewable import Listing


@dataclass(frozen=True)
class Hit:
    """`source` is a file's path, or a text's name or number. `score` is the cosine, or the reranker's or BM25's."""

    text: str
    source: str | int
    place: str
    score: float

    def __str__(self) -> str:
        return self.text


class Hits(Listing[Hit]):
    """Best first. As text, it is every passage whole and numbered, ready for a prompt."""

    def _blocks(self) -> Iterable[Block]:
        for citation, hit in zip(citations(self), self, strict=True):
            yield Title(citation, f"{hit.score:.2f}")
            yield Code(hit.text)

    def __str__(self) -> str:
        return numbered(self)


def citations(hits: Sequence[Hit]) -> list[str]:
    names = [f"text {hit.source}" if isinstance(hit.source, int) else hit.source for hit in hits]
    return [f"[{n}] {name}, {hit.place}" for n, (name, hit) in enumerate(zip(names, hits, strict=True), 1)]


def numbered(hits: Sequence[Hit]) -> str:
    return "\n\n".join(f"{citation}\n{hit.text}" for citation, hit in zip(citations(hits), hits, strict=True))
