"""Requests that look inside the model rather than ask it for an answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from ...core.findings import error
from ...protocol.events import Predicted, Result, Scored, TokenInfo
from ..chat.prompts import BuiltPrompt
from ..engine.model import Engine, Logits
from ..engine.sampler import LEAST_LOGPROB, log_softmax
from ..engine.step import IMAGE_TOKEN
from ..engine.tiles import Tile
from ..engine.vocab import Vocab
from ..scheduling.scheduler import Scheduler
from ..scheduling.sequence import Chunk
from .task import SequenceTask, Ticket

_SCORE_ALTERNATIVES = 3
_MAX_POSITIONS = 16


def packed(values: Iterable[Logits]) -> bytes:
    return b"".join(np.asarray(row, "<f4").tobytes() for row in values)


def describe(vocab: Vocab, token: int) -> TokenInfo:
    if token == IMAGE_TOKEN:
        return TokenInfo(token, "▦".encode(), control=True)
    return TokenInfo(token, vocab.piece(token), token in vocab.control)


def rate(vocab: Vocab, logprobs: Logits, token: int, alternatives: int) -> TokenInfo:
    """A token with its log-probability, and the likeliest tokens in its place."""

    def rated(token: int, others: tuple[TokenInfo, ...] = ()) -> TokenInfo:
        logprob = max(float(logprobs[token]), LEAST_LOGPROB)
        return TokenInfo(token, vocab.piece(token), token in vocab.control, logprob, others)

    if not alternatives:
        return rated(token)
    likeliest = np.argpartition(logprobs, -alternatives)[-alternatives:].tolist()
    likeliest.sort(key=lambda other: -logprobs[other])
    return rated(token, tuple(map(rated, likeliest)))


class _EveryPosition(SequenceTask):
    """Takes the logits of each position as they come, so memory never grows with context times vocabulary."""

    def __init__(
        self, ticket: Ticket, tokens: list[int], tiles: Mapping[int, Tile], first: int, engine: Engine
    ) -> None:
        super().__init__(ticket, tokens, tiles)
        if any(mark.end > first for mark in self.marks):
            raise error("unsupported", "The tokens of an image cannot be scored.", fix="Leave out the image.")
        self.logits_from = first
        self._engine = engine

    def advance(self, chunk: Chunk, rows: range, scheduler: Scheduler) -> None:
        end = chunk.start + len(chunk.tokens)
        self.logits_from = end  # where to resume, if it is preempted
        for position, row in enumerate(rows, end - len(rows)):
            self.observe(position, log_softmax(self._engine.logits(row)))
        if end == len(self.tokens):
            self.finish(self.result())

    def observe(self, position: int, logprobs: Logits) -> None:
        raise NotImplementedError

    def result(self) -> Result:
        raise NotImplementedError


class Scoring(_EveryPosition):
    def __init__(self, ticket: Ticket, prompt: BuiltPrompt, engine: Engine, vocab: Vocab) -> None:
        tokens = prompt.tokens
        super().__init__(ticket, tokens[:-1], prompt.tiles, 0, engine)
        self._next_tokens = tokens[1:]
        self._vocab = vocab
        self._rated = [describe(vocab, tokens[0])]  # nothing predicts the first

    def observe(self, position: int, logprobs: Logits) -> None:
        self._rated.append(rate(self._vocab, logprobs, self._next_tokens[position], _SCORE_ALTERNATIVES))

    def result(self) -> Scored:
        return Scored(self._rated)


class Prediction(_EveryPosition):
    """The whole next-token distribution after each of the last few tokens."""

    def __init__(self, ticket: Ticket, prompt: BuiltPrompt, positions: int, engine: Engine, vocabulary_id: str) -> None:
        first = max(0, len(prompt.tokens) - min(positions, _MAX_POSITIONS))
        super().__init__(ticket, prompt.tokens, prompt.tiles, first, engine)
        self._distributions: list[Logits] = []
        self._vocabulary_id = vocabulary_id

    def observe(self, position: int, logprobs: Logits) -> None:
        self._distributions.append(logprobs)

    def result(self) -> Predicted:
        return Predicted(packed(self._distributions), self.tokens, self._vocabulary_id)
