"""Models side by side, such as the quantisations of one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ...core.findings import invalid
from ...core.units import format_size
from ...views.blocks import Block, Note, Table
from ...views.viewable import Listing
from ..model import Model
from ..session import SessionManager, SourceName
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


def _divergences(models: Sequence[Model], text: str) -> list[float | None]:
    import numpy as np

    reference = models[0]
    ids = [token.id for token in reference.tokenize(text)]
    totals = {n: 0.0 for n, model in enumerate(models) if model._pieces == reference._pieces}
    for start in range(0, len(ids), _BLOCK):
        block = {"ids": ids[: start + _BLOCK], "rows": min(_BLOCK, len(ids) - start)}
        expected = reference._distributions(block)[0].astype(float)
        for number in totals.keys() - {0}:
            totals[number] += float((np.exp(expected) * (expected - models[number]._distributions(block)[0])).sum())
    return [max(0.0, totals[n] / len(ids)) if n in totals else None for n in range(len(models))]


def compare(models: Iterable[Model | SourceName], text: str, **options: Any) -> Comparison:
    """Each model's answer to a text, its size and speed, and its perplexity and KL divergence on that text.

    Answers are greedy and up to 64 tokens, unless options say otherwise. Sources are loaded just for this.
    """
    if isinstance(models, str) or not isinstance(models, Iterable) or not (given := list(models)):
        raise invalid("`compare` takes a list of models.", "Pass loaded models, or what `load` takes.")
    session = SessionManager()
    try:
        loaded = [model if isinstance(model, Model) else session.load(model) for model in given]
        found = Comparison()
        for model, divergence in zip(loaded, _divergences(loaded, text), strict=True):
            reply = model.chat(text, **{"temperature": 0, "max_tokens": 64, **options})
            size = sum(size for _, size, _ in model._link.source.identity())
            found.append(
                Compared(model.name, reply.text, size, reply._speed(), model.score(text).perplexity, divergence)
            )
        return found
    finally:
        for name in list(session._latest):
            session._unload(name)
