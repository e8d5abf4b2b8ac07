"""The next-token distribution over the whole vocabulary, before and after the samplers."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import numpy.typing as npt

from ...core import options as declared
from ...core.options import Options
from ...core.units import count
from ...views.blocks import Block, Note, Title
from ...views.pictures import Chart
from ...views.viewable import Viewable
from .tokens import Token, data_frame

SHAPING = {name: declared.SAMPLING[name] for name in ("temperature", "top_k", "top_p", "min_p")}
_SHOWN = 10


def unpacked(text: str, rows: int) -> npt.NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(rows, -1)


def after_samplers(logprobs: npt.NDArray[np.float64], options: Options) -> npt.NDArray[np.float64]:
    """The chance of each token, likeliest first, in the engine's order: top-k, top-p, min-p, then temperature."""
    kept = np.exp(logprobs[: options.get("top_k") or None])
    if options.get("top_p", 1) < 1:
        kept = kept[: np.searchsorted(np.cumsum(kept) / kept.sum(), options["top_p"]) + 1]
    survivors = int((kept >= kept[0] * options.get("min_p", 0)).sum()) if options.get("temperature", 1) else 1
    chances = np.zeros(len(logprobs))
    chances[:survivors] = np.exp((logprobs[:survivors] - logprobs[0]) / (options.get("temperature", 1) or 1))
    return chances / float(chances.sum())


@dataclass(frozen=True)
class Candidate(Token):
    """`probability` is the model's own; `chance` is what the samplers leave of it."""

    chance: float = 0

    def _row(self) -> dict[str, Any]:
        return {**super()._row(), "chance": self.chance}


class NextTokens(Viewable, Sequence[Candidate]):
    """Every token of the vocabulary, likeliest first."""

    def __init__(
        self, logprobs: npt.NDArray[np.float32], pieces: Sequence[bytes], options: Options, ids: list[int]
    ) -> None:
        self._raw, self._pieces, self._options, self._ids = logprobs, pieces, options, ids
        self._order = np.argsort(-logprobs, kind="stable")
        self._chances = after_samplers(logprobs[self._order].astype(float), options)

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, rank: int) -> Candidate: ...
    @overload
    def __getitem__(self, rank: slice) -> list[Candidate]: ...
    def __getitem__(self, rank: int | slice) -> Candidate | list[Candidate]:
        if isinstance(rank, slice):
            return [self[n] for n in range(len(self))[rank]]
        piece = self._pieces[token := int(self._order[rank])]
        return Candidate(
            token,
            piece.decode(errors="replace"),
            piece,
            logprob=float(self._raw[token]),
            chance=float(self._chances[rank]),
        )

    def to_frame(self) -> Any:
        return data_frame(candidate._row() for candidate in self)

    def _blocks(self) -> Iterable[Block]:
        settings = ", ".join(f"{name}={value:g}" for name, value in self._options.items())
        series = ["model", "sampled"] if settings else ["model"]
        rows = [(c._visible(), [c.probability or 0, c.chance]) for c in self[:_SHOWN]]
        rows.append(
            (f"{len(self) - len(rows):,} others", [max(0, 1 - sum(values[n] for _, values in rows)) for n in (0, 1)])
        )
        yield Title("Next token", settings)
        yield Chart(series, [(label, [round(value, 6) for value in values[: len(series)]]) for label, values in rows])
        if settings:
            yield Note(f"{count(int((self._chances > 0).sum()), 'token')} can still be chosen.")
