"""The next-token distribution over the whole vocabulary, before and after the samplers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import numpy.typing as npt

from ..backends.base import Backend
from ..core.options import CallOptions
from ..core.units import count
from ..protocol.events import Predicted, Vocabulary
from ..protocol.requests import ListVocabulary, Predict, Prompt
from ..results.stream import call
from ..views.blocks import Block, Note, Title
from ..views.pictures import Chart
from ..views.viewable import Viewable
from .tokens import Token, as_row, data_frame, visible

_SHOWN = 10
_PROMPT_SHOWN = 40  # characters of its end
_RULED_OUT = "✕"
_REMEMBERED_VOCABULARIES = 4
_vocabularies: dict[str, list[bytes]] = {}


@dataclass(frozen=True)
class Distributions:
    """Log-probabilities over a vocabulary, after each of the last few tokens of a prompt."""

    logprobs: npt.NDArray[np.float32]
    pieces: list[bytes]
    prompt_ids: list[int]
    model: str

    @property
    def prompt(self) -> str:
        return b"".join(self.pieces[token] for token in self.prompt_ids).decode(errors="replace")


def predict(backend: Backend, prompt: Prompt, positions: int = 1) -> Distributions:
    """A model's file can be replaced between two calls, so each result says which vocabulary is its own."""
    while True:
        result = call(backend.submit, Predict(prompt, positions), Predicted)
        pieces = _vocabularies.get(result.vocabulary)
        if pieces is None:
            vocabulary = call(backend.submit, ListVocabulary(), Vocabulary)
            if vocabulary.id != result.vocabulary:
                continue
            pieces = _vocabularies[vocabulary.id] = vocabulary.pieces
            for old in list(_vocabularies)[:-_REMEMBERED_VOCABULARIES]:
                _vocabularies.pop(old, None)
        logprobs = np.frombuffer(result.logprobs, "<f4").reshape(positions, -1)
        return Distributions(logprobs, pieces, result.ids, backend.info.name)


def after_samplers(logprobs: npt.NDArray[np.float64], options: CallOptions) -> npt.NDArray[np.float64]:
    """The chance of each token, likeliest first, in the engine's order: top-k, top-p, min-p, then temperature."""
    kept = np.exp(logprobs[: options.top_k or None])
    if options.top_p is not None and options.top_p < 1:
        kept = kept[: np.searchsorted(np.cumsum(kept) / kept.sum(), options.top_p) + 1]
    survivors = int((kept >= kept[0] * (options.min_p or 0)).sum())
    if options.temperature == 0:
        survivors = 1
    chances = np.zeros(len(logprobs))
    chances[:survivors] = np.exp((logprobs[:survivors] - logprobs[0]) / (options.temperature or 1))
    return chances / float(chances.sum())


@dataclass(frozen=True)
class Candidate(Token):
    """`probability` is the model's own; `chance` is what the samplers leave of it."""

    chance: float = 0


class NextTokens(Viewable, Sequence[Candidate]):
    """Every token of the vocabulary, likeliest first."""

    def __init__(self, predicted: Distributions, options: CallOptions) -> None:
        self._predicted = predicted
        self._options = options.named()
        self._raw = predicted.logprobs[-1]
        self._order = np.argsort(-self._raw, kind="stable")
        self._chances = after_samplers(self._raw[self._order].astype(float), options)

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, rank: int) -> Candidate: ...
    @overload
    def __getitem__(self, rank: slice) -> list[Candidate]: ...
    def __getitem__(self, rank: int | slice) -> Candidate | list[Candidate]:
        if isinstance(rank, slice):
            return [self[n] for n in range(len(self))[rank]]
        token = int(self._order[rank])
        piece = self._predicted.pieces[token]
        return Candidate(
            token,
            piece.decode(errors="replace"),
            piece,
            logprob=float(self._raw[token]),
            chance=float(self._chances[rank]),
        )

    def to_frame(self) -> Any:
        return data_frame(as_row(candidate) | {"chance": candidate.chance} for candidate in self)

    def _blocks(self) -> Iterable[Block]:
        settings = ", ".join(f"{name}={value:g}" for name, value in self._options.items())
        series = ["model", "sampled"] if settings else ["model"]
        rows = [(visible(c), c.probability or 0, c.chance) for c in self[:_SHOWN]]
        others = f"{len(self) - len(rows):,} others"
        rows.append((others, max(0, 1 - sum(row[1] for row in rows)), float(self._chances[_SHOWN:].sum())))
        bars = []
        for label, probability, chance in rows:
            if not chance:
                label = f"{_RULED_OUT} {label}"
            bars.append((label, [round(probability, 6), round(chance, 6)][: len(series)]))
        detail = " · ".join(filter(None, [self._predicted.model, settings]))
        yield Title(f"Next token after “{_ending(self._predicted.prompt)}”", detail)
        yield Chart(series, bars)
        if settings:
            note = f"{count(int((self._chances > 0).sum()), 'token')} can still be chosen."
            if not all(chance for _, _, chance in rows):
                note += f" {_RULED_OUT} marks those that are ruled out."
            yield Note(note)


def draw(next_tokens: NextTokens, generator: np.random.Generator) -> Candidate:
    """One token at random, each with its `chance`."""
    chances = next_tokens._chances  # noqa: SLF001
    return next_tokens[int(generator.choice(len(chances), p=chances))]


def _ending(prompt: str) -> str:
    text = prompt.replace("\n", "↵")
    if len(text) > _PROMPT_SHOWN:
        return "…" + text[-_PROMPT_SHOWN:]
    return text
