"""The worker's one engine loop: choose a batch, run it, apply the results."""

from __future__ import annotations

import contextlib
import queue
import time
from collections import deque
from typing import cast

from ...core.findings import as_finding, finding
from ..engine.model import AbortedError, Engine, PoolError, max_outputs
from ..engine.step import Step
from ..tasks.task import Task
from .job import Chunk
from .prefix_cache import PrefixCache
from .scheduler import Scheduler

STEP_SECONDS = 0.25
# The CPU's attention is several times faster on this many tokens than on one fewer.
_TILE = 64
_WATCHED_TILE_SECONDS, _UNWATCHED_TILE_SECONDS = 0.6, 4.0
# Each message wakes threads here and in the client, and on a small machine those stall the engine's.
FLUSH_SECONDS = 0.1
_RATE_SECONDS = 3.0
# With more answers running, a batch is already wide enough that a wrong guess costs what a right one saves.
_DRAFTING_TASKS = 2


class Loop:
    def __init__(self, engine: Engine, ctx: int, parallel: int) -> None:
        self._engine, self._parallel = engine, parallel
        self._cache = PrefixCache(ctx, parallel + 1, rewinds=engine.rewinds, window=engine.window)
        self.scheduler = Scheduler(self._cache, parallel, engine.batch_size, max_outputs(parallel))
        self._inbox: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._tasks: list[Task] = []
        self._pace = 128.0  # tokens a second, in steps large enough to tell
        self._flushed_at = 0.0
        self._recent: deque[tuple[float, int]] = deque(maxlen=64)
        self._stopped = False
        self.busy_since: float | None = None
        self.generated = 0

    def submit(self, task: Task) -> None:
        self._inbox.put(task)

    def stop(self) -> None:
        self._inbox.put(None)

    def tokens_per_second(self) -> float:
        now = time.monotonic()
        then, before = next((mark for mark in list(self._recent) if now - mark[0] < _RATE_SECONDS), (now, 0))
        return (self.generated - before) / (now - then) if now - then > 0.1 else 0.0

    def run(self) -> None:
        while not self._stopped:
            self._collect()
            self.step()

    def _collect(self) -> None:
        with contextlib.suppress(queue.Empty):
            while task := self._inbox.get(block=not self._tasks):
                self._tasks.append(task)
                if task.scheduled:
                    self.scheduler.add(task)
            self._stopped = True

    def step(self) -> None:
        for task in self._tasks:
            if task.ticket.cancelled and not task.done:
                task.cancel()
        self._retire()
        if not self._tasks:
            return None
        if not self._tasks[0].scheduled:  # an embedding model has no other kind
            return self._take_turn()
        if len(self._tasks) <= _DRAFTING_TASKS and self._cache.rewinds:
            for task in self._tasks:
                task.propose(16 // len(self._tasks) - 1)
        # Whole batches read a prompt fastest, so one that is alone gets them, if a step can be abandoned.
        first, budget = self._tasks[0], self._budget()
        hurried = len(self._tasks) == 1 and self._engine.can_abort and not first.exact and first.pending > budget
        step = self.scheduler.plan(self._engine.batch_size if hurried else budget)
        self.busy_since = started = time.monotonic()
        try:
            rows = self._engine.run(
                step, (lambda: first.ticket.cancelled or not self._inbox.empty()) if hurried else None
            )
        except AbortedError:
            return self.scheduler.reject(first, len(step.chunks[0].tokens))
        except PoolError:
            return self._recover(step)
        finally:
            self.busy_since = None
        now = time.monotonic()
        if (tokens := sum(len(chunk.tokens) for chunk in step.chunks)) >= min(budget // 2, _TILE):
            self._pace = min(tokens / max(now - started, 1e-4), 4 * self._pace)
        if self._engine.window:
            for slot in self._cache.slots:
                slot.earliest = self._engine.earliest(slot.id)
        for chunk, wanted in zip(step.chunks, rows, strict=True):
            if wanted:
                task = cast(Task, chunk.job)
                before = task.generated
                task.steps += 1
                try:
                    task.advance(chunk, wanted, self.scheduler)
                except Exception as problem:  # one request's trouble is not the others'
                    task.done = True
                    task.ticket.fail(as_finding(problem))
                self.generated += task.generated - before
        self._retire()
        if now - self._flushed_at >= FLUSH_SECONDS:
            self._flushed_at = now
            self._recent.append((now, self.generated))
            for task in self._tasks:
                task.flush()
        return None

    def _take_turn(self) -> None:
        self._tasks.append(task := self._tasks.pop(0))
        self.busy_since = time.monotonic()
        task.work()
        self.busy_since = None
        self._retire()

    def _retire(self) -> None:
        if finished := [task for task in self._tasks if task.done]:
            self._tasks = [task for task in self._tasks if not task.done]
            for task in finished:
                self.scheduler.remove(task)
            if not self._tasks:
                self.scheduler.parallel = self._parallel  # `_recover` may have lowered it

    def _budget(self) -> int:
        """Tokens for a step of about STEP_SECONDS, in whole tiles where the wait for one is bearable."""
        fitting = int(self._pace * STEP_SECONDS)
        watched = any(job.answering and not job.bulk for job in self.scheduler.running)
        if _TILE / self._pace > (_WATCHED_TILE_SECONDS if watched else _UNWATCHED_TILE_SECONDS):
            return max(8, fitting)
        return min(max(_TILE, fitting - fitting % _TILE), self._engine.batch_size)

    def _recover(self, step: Step[Chunk]) -> None:
        """A sliding window's own cache can fill before the pool does. Start over, with fewer at once."""
        scheduler = self.scheduler
        if self._cache.rewinds != self._engine.rewinds:
            self._cache.rewinds = self._engine.rewinds
        elif self._cache.has_idle_content:
            pass  # without the idle caches it may fit
        elif len(scheduler.running) > 1:
            scheduler.parallel = len(scheduler.running) - 1
        else:
            task = cast(Task, step.chunks[0].job)
            task.done = True
            task.ticket.fail(finding("context-overflow", "The engine found no room in its cache for this request."))
        scheduler.forget()
