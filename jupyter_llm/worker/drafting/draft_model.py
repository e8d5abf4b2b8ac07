"""A smaller model that follows the answers in a cache of its own, and writes a little ahead of them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from ...core.findings import LLMError
from ...protocol.record import Layout
from ..decoding.guesser import Guesser
from ..engine.model import Engine, PoolError, max_outputs
from ..scheduling.prefix_cache import PrefixCache
from ..scheduling.scheduler import Scheduler
from ..scheduling.sequence import Sequence
from ..tasks.task import SequenceTask


class DraftModel:
    def __init__(self, engine: Engine, layout: Layout) -> None:
        self.engine = engine
        self._cache = PrefixCache(layout.ctx, layout.parallel + 1, window=engine.window)
        self._scheduler = Scheduler(self._cache, layout.parallel, engine.batch_size, max_outputs(layout.parallel))
        self._followers: dict[SequenceTask, Sequence] = {}

    def shrink(self, ctx: int) -> None:
        self._scheduler.forget()
        self._cache.capacity = ctx

    def follow(self, tasks: Collection[SequenceTask]) -> int:
        """Take up these answers as they now stand, and no others. Returns how many tokens it has yet to read."""
        for task in self._followers.keys() - set(tasks):
            self._scheduler.remove(self._followers.pop(task))
        unread = 0
        for task in tasks:
            if task not in self._followers:
                self._followers[task] = Sequence()
                self._scheduler.add(self._followers[task])
            follower = self._followers[task]
            follower.tokens = self._readable(task.tokens)
            self._scheduler.rewind(follower)
            if follower.slot:
                unread += follower.pending
            else:
                unread += len(follower.tokens) - self._cache.find(follower, follower.reusable_limit).reusable
        return unread

    def _readable(self, tokens: list[int]) -> list[int]:
        """Its vocabulary may have less padding than the model's."""
        size = self.engine.vocabulary_size
        return tokens.copy() if max(tokens) < size else [token if token < size else 0 for token in tokens]

    def step(self, guessers: dict[SequenceTask, Guesser]) -> dict[SequenceTask, tuple[list[int], float]]:
        """Read on. For each answer that it has caught up with: the next tokens, and its confidence in the first."""
        step = self._scheduler.plan(self.engine.batch_size)
        try:
            rows = self.engine.run(step)
        except PoolError:
            self._scheduler.forget()
            return {}
        self._cache.note_earliest(self.engine.earliest)
        last_rows = {chunk.seq: its_rows[-1] for chunk, its_rows in zip(step.chunks, rows, strict=True) if its_rows}
        written = {}
        for task, guesser in guessers.items():
            follower = self._followers[task]
            if follower not in last_rows:
                continue
            follower.answering = True
            tokens: list[int] = []
            confidence = 0.0
            with contextlib.suppress(LLMError):  # a draft whose numbers overflow must not fail an answer
                tokens, confidence = guesser.pick(self.engine.logits(last_rows[follower]))
            follower.tokens += self._readable(tokens) if tokens else []
            written[task] = tokens, confidence
        return written
