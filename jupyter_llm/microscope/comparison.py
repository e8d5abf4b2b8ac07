"""Models side by side, such as the quantisations of one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ..backends.base import Backend
from ..core.units import format_size
from ..protocol.events import Vocabulary
from ..protocol.requests import ListVocabulary, TokenIds
from ..results.stream import call
from ..views.blocks import Block, Note, Table
from ..views.viewable import Listing
from .tokens import data_frame

_BLOCK = 16  # positions whose whole distributions are in memory at once


@dataclass(frozen=True)
class Compared:
    """`kl` is the mean divergence from the first model, in nats a token; None if their vocabularies differ."""

    name: str
    answer: str
    size: int
    tokens_per_second: float
    perplexity: float
    kl: float | None


class Comparison(Listing[Compared]):
    def to_frame(self) -> Any:
        return data_frame(map(asdict, self))

    def _blocks(self) -> Iterable[Block]:
        rows = [
            (
                c.name,
                format_size(c.size),
                f"{c.tokens_per_second:.0f}",
                f"{c.perplexity:.2f}",
                "other vocabulary" if c.kl is None else f"{c.kl:.4f}",
                c.answer,
            )
            for c in self
        ]
        yield Table(["Model", "Size", "Tokens/s", "Perplexity", "KL", "Answer"], rows)
        yield Note("Perplexity and KL divergence are measured on your text; KL is from the first model.")


def divergences(backends: Sequence[Backend], ids: list[int]) -> list[float | None]:
    import numpy as np

    from .distribution import predict

    reference, *others = backends
    pieces = predict(reference, TokenIds(ids[:1])).pieces
    totals = {other: 0.0 for other in others if call(other.submit, ListVocabulary(), Vocabulary).pieces == pieces}
    for start in range(0, len(ids), _BLOCK):
        prompt = TokenIds(ids[: start + _BLOCK])
        positions = min(_BLOCK, len(ids) - start)
        expected = predict(reference, prompt, positions).logprobs.astype(float)
        for other in totals:
            totals[other] += float((np.exp(expected) * (expected - predict(other, prompt, positions).logprobs)).sum())
    means = {backend: max(0.0, total / len(ids)) for backend, total in totals.items()}
    return [0.0, *map(means.get, others)]
