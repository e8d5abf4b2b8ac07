"""Requests that look inside the model rather than ask it for an answer."""

from __future__ import annotations

import base64
from collections.abc import Iterable

import numpy as np

from ...protocol.framing import Message
from ..engine.model import Engine, Logits
from ..engine.vocab import Vocab
from ..scheduling.job import Chunk
from ..scheduling.scheduler import Scheduler
from .task import Task, Ticket


def packed(values: Iterable[Logits]) -> str:
    return base64.b64encode(b"".join(np.asarray(row, "<f4").tobytes() for row in values)).decode()


def log_softmax(logits: Logits) -> Logits:
    shifted: Logits = logits - logits.max()
    return shifted - np.float32(np.log(np.exp(shifted).sum(dtype=np.float64)))


def describe(vocab: Vocab, token: int) -> Message:
    return {"id": token, "bytes": vocab.piece(token).hex(), "control": token in vocab.control}


def rate(vocab: Vocab, logprobs: Logits, token: int, alternatives: int) -> Message:
    """A token with its log-probability, and the likeliest tokens in its place."""
    best = np.argpartition(logprobs, -alternatives)[-alternatives:].tolist() if alternatives else []
    rated = [{**describe(vocab, n), "logprob": max(float(logprobs[n]), -9999.0)} for n in (token, *best)]
    return {**rated[0], "alternatives": sorted(rated[1:], key=lambda other: -other["logprob"])}


class _EveryPosition(Task):
    """Takes the logits of each position as they come, so memory never grows with context times vocabulary."""

    def __init__(self, ticket: Ticket, tokens: list[int], first: int, engine: Engine) -> None:
        super().__init__(ticket, tokens)
        self.logits_from, self._engine = first, engine

    def advance(self, chunk: Chunk, rows: range, scheduler: Scheduler) -> None:
        self.logits_from = end = chunk.start + len(chunk.tokens)  # where to resume, if it is paused
        for position, row in enumerate(rows, end - len(rows)):
            self.observe(position, log_softmax(self._engine.logits(row)))
        if end == len(self.tokens):
            self.finish(self.result())

    def observe(self, position: int, logprobs: Logits) -> None:
        raise NotImplementedError

    def result(self) -> Message:
        raise NotImplementedError


class Scoring(_EveryPosition):
    def __init__(self, ticket: Ticket, tokens: list[int], engine: Engine, vocab: Vocab) -> None:
        super().__init__(ticket, tokens[:-1], 0, engine)
        self._following, self._vocab = tokens[1:], vocab
        self._rated = [describe(vocab, tokens[0])]  # nothing predicts the first

    def observe(self, position: int, logprobs: Logits) -> None:
        self._rated.append(rate(self._vocab, logprobs, self._following[position], 3))

    def result(self) -> Message:
        return {"tokens": self._rated}


class Distributions(_EveryPosition):
    """The whole next-token distribution after each of the last few tokens."""

    MAX_ROWS = 16

    def __init__(self, ticket: Ticket, tokens: list[int], rows: int, engine: Engine) -> None:
        super().__init__(ticket, tokens, max(0, len(tokens) - min(rows, self.MAX_ROWS)), engine)
        self._rows: list[Logits] = []

    def observe(self, position: int, logprobs: Logits) -> None:
        self._rows.append(logprobs)

    def result(self) -> Message:
        return {"logprobs": packed(self._rows), "ids": self.tokens}
