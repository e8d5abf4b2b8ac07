"""The worker's one engine loop: choose a batch, run it, apply the results."""

from __future__ import annotations

import contextlib
import functools
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from ...core.findings import LLMError, as_finding, finding
from ...hardware.occupancy import read_cpu
from ...protocol.events import Failed, Refused
from ...protocol.record import Record
from ..drafting.draft_model import DraftModel
from ..drafting.drafter import Drafter
from ..engine.model import AbortedError, Engine, PoolError, max_outputs
from ..engine.step import Step
from ..tasks.embedding import Embedding
from ..tasks.task import SequenceTask, Task
from .encoder import Encoder
from .pace import Pace, StepCounts, Throughput
from .prefix_cache import PrefixCache
from .prompt_cache import PromptCache
from .scheduler import Scheduler
from .sequence import Chunk
from .thread_count import WINDOW_SECONDS, ThreadCount

# Each message wakes threads here and in the client, and on a small machine those stall the engine's.
FLUSH_SECONDS = 0.1
_ENCODING_SECONDS = 0.1  # at a stretch, before the loop has its turn
_Arrival = SequenceTask | Embedding | Callable[[], None] | None


class Loop:
    def __init__(
        self,
        engine: Engine,
        record: Record,
        state_key: Callable[[], str],
        encoder: Encoder | None,
        draft: Engine | None,
    ) -> None:
        ctx = record.layout.ctx
        parallel = record.layout.parallel
        self._engine = engine
        self._parallel = parallel
        self._encoder = encoder
        self._cache = PrefixCache(ctx, parallel + 1, rewinds=engine.rewinds, window=engine.window)
        self._scheduler = Scheduler(self._cache, parallel, engine.batch_size, max_outputs(parallel))
        self._engines = [engine, draft] if draft else [engine]
        draft_model = DraftModel(draft, record.layout) if draft else None
        self._drafter = Drafter(draft_model, self._engines[-1].weights_size / engine.weights_size)
        self.prompt_cache = PromptCache(engine, self._cache, state_key)
        # On the CPU no core is free during a step.
        self._look_ahead_thread = ThreadPoolExecutor(1) if engine.device_names else None
        self._inbox: queue.SimpleQueue[_Arrival] = queue.SimpleQueue()
        self._sequences: list[SequenceTask] = []
        self._embeddings: list[Embedding] = []
        self._pace = Pace(engine.batch_size)
        self._threads = None if record.named.threads else ThreadCount(record.threads, read_cpu())
        self._flushed_at = self._encoding_since = 0.0
        self._stopped = False
        self.throughput = Throughput()
        self.busy_since: float | None = None

    @property
    def running(self) -> int:
        return len(self._scheduler.running) + len(self._embeddings)

    def submit(self, task: SequenceTask | Embedding) -> None:
        self._inbox.put(task)

    def call(self, action: Callable[[], None]) -> None:
        """Run an action on the loop's thread, between two steps."""
        self._inbox.put(action)

    def shrink(self, ctx: int) -> bool:
        """Get ready for a new and smaller pool, unless that would cramp or change an answer in progress."""
        if any(task.exact or len(task.tokens) > ctx // 2 for task in self._sequences):
            return False
        self._scheduler.forget()
        self._cache.capacity = ctx
        if self._drafter.model:
            self._drafter.model.shrink(ctx)
        return True

    def stop(self) -> None:
        self._inbox.put(None)

    def run(self) -> None:
        while not self._stopped:
            self._advance()
            if self._encoder:
                self._encode(self._encoder)

    def _advance(self) -> None:
        self._collect()
        self._apply_cancellations()
        self._retire()
        self._adapt_threads()
        if self._embeddings:
            self._embed()
        if self._sequences:
            self._step()
        self._retire()

    def _encode(self, encoder: Encoder) -> None:
        """Encode one tile, if a prompt is waiting for one."""
        task = encoder.next_task(self._sequences)
        if not task:
            return
        self._encoding_since = time.monotonic()
        try:
            encoder.encode_for(task, functools.partial(self._pause_encoding, task))
        except LLMError as problem:
            task.finish(Failed(problem.finding))

    def _pause_encoding(self, task: SequenceTask) -> bool:
        """Run the loop from inside the encoder, for half of the time. Returns whether the tile is still wanted.

        A thread of its own would not do: two sets of the engine's threads on the same cores stall each other.
        """
        paused_at = time.monotonic()
        if paused_at - self._encoding_since < _ENCODING_SECONDS:
            return True
        until = paused_at + (paused_at - self._encoding_since)
        while not (task.done or self._stopped):
            self._advance()
            if time.monotonic() > until or all(seq.unencoded for seq in self._scheduler.running):
                break
        self._encoding_since = time.monotonic()
        return not (task.done or self._stopped)

    def _adapt_threads(self) -> None:
        if self._threads and self._threads.is_due(time.monotonic()):
            self._threads.observe(read_cpu())
            for engine in self._engines:
                engine.use_threads(self._threads.threads)

    def _await_inbox(self) -> _Arrival:
        """The next arrival. Meanwhile, an engine with too few threads keeps looking out for free cores."""
        if not self._threads:
            return self._inbox.get()
        while True:
            since = time.monotonic()
            try:
                return self._inbox.get(timeout=2 * WINDOW_SECONDS if self._threads.is_reduced else None)
            except queue.Empty:
                continue
            finally:
                self._threads.note_rest(time.monotonic() - since)
                self._adapt_threads()

    def _collect(self) -> None:
        while not (self._sequences or self._embeddings) or not self._inbox.empty():
            task = self._await_inbox()
            if task is None:
                self._stopped = True
                return
            if isinstance(task, Embedding):
                self._embeddings.append(task)
            elif isinstance(task, SequenceTask):
                self._add(task)
            else:
                task()

    def _add(self, task: SequenceTask) -> None:
        if len(task.tokens) > self._cache.capacity:  # the pool shrank while this was being prepared
            summary = f"The prompt has {len(task.tokens):,} tokens, and the context now holds {self._cache.capacity:,}."
            task.finish(Failed(finding("context-overflow", summary)))
            return
        if not any(seq.exact for seq in self._scheduler.running):  # which has the pool to itself
            self._between_steps(self.prompt_cache.restore, task)
        self._sequences.append(task)
        self._scheduler.add(task)

    def _between_steps(self, action: Callable[[SequenceTask], None], task: SequenceTask) -> None:
        """Run an action of the prompt cache. It applies the pool's pending edits, which can fail as in a step."""
        try:
            action(task)
        except PoolError:
            self._cache.rewinds = self._engine.rewinds
            self._scheduler.forget()

    def _apply_cancellations(self) -> None:
        for task in (*self._sequences, *self._embeddings):
            if task.ticket.cancelled:
                with _isolated(task):
                    task.cancel()
            elif task.ticket.withdrawn and isinstance(task, SequenceTask) and task.cached is None:
                task.finish(Refused())

    def _retire(self) -> None:
        for task in self._sequences:
            if task.done:
                self._between_steps(self.prompt_cache.save, task)
                self._scheduler.remove(task)
        self._sequences = [task for task in self._sequences if not task.done]
        self._embeddings = [task for task in self._embeddings if not task.done]
        if not self._sequences:
            self._scheduler.parallel = self._parallel  # `_recover` may have lowered it

    def _embed(self) -> None:
        task = self._embeddings.pop(0)
        self._embeddings.append(task)  # they take turns
        self.busy_since = time.monotonic()
        self.throughput.start_step(self.busy_since)
        with _isolated(task):
            tokens = task.embed_next_batch()
            self.throughput.end_step(time.monotonic(), StepCounts(read=tokens))
        self.busy_since = None

    def _step(self) -> None:
        if self._cache.rewinds:
            self._drafter.propose([task for task in self._sequences if task.slot])
        streaming = any(seq.answering and not seq.bulk for seq in self._scheduler.running)
        budget = self._pace.budget(streaming=streaming)
        lone_prompt = self._lone_prompt(budget)
        step = self._scheduler.plan(self._engine.batch_size if lone_prompt else budget)
        self.busy_since = started = time.monotonic()
        self.throughput.start_step(started)
        try:
            rows = self._compute(step, lone_prompt)
        except AbortedError:
            self._scheduler.reject(step.chunks[0].seq, len(step.chunks[0].tokens))
            return
        except PoolError:
            self._recover(step)
            return
        finally:
            self.busy_since = None
        seconds = time.monotonic() - started
        self._pace.observe(sum(len(chunk.tokens) for chunk in step.chunks), seconds, budget)
        for chunk in step.chunks:
            if not chunk.seq.answering:
                _task_of(chunk).prefill_seconds += seconds
        counts = self._apply(step, rows)
        self._drafter.learn(step, seconds)
        self.throughput.end_step(time.monotonic(), counts)
        for chunk in step.chunks:
            if chunk.seq.saved_at == chunk.start + len(chunk.tokens):
                self._between_steps(self.prompt_cache.save, _task_of(chunk))
        self._flush_if_due()

    def _lone_prompt(self, budget: int) -> SequenceTask | None:
        """The task that may prefill in whole batches, which is fastest: one that is alone, and can be aborted."""
        task = self._sequences[0]
        if task.exact or task.tiles:  # their batches may not change, or be taken back part-way through a tile
            return None
        if len(self._sequences) == 1 and self._engine.can_abort and task.pending > budget:
            return task
        return None

    def _compute(self, step: Step[Chunk], lone_prompt: SequenceTask | None) -> list[range]:
        if lone_prompt:
            return self._engine.run(step, give_up=lambda: lone_prompt.ticket.cancelled or not self._inbox.empty())
        if not self._look_ahead_thread:
            return self._engine.run(step)
        ahead = [_task_of(chunk) for chunk in step.chunks if chunk.outputs and _task_of(chunk).can_look_ahead]
        if not ahead:
            return self._engine.run(step)
        looking = self._look_ahead_thread.submit(_look_ahead, ahead)
        try:
            return self._engine.run(step)
        finally:
            looking.result()

    def _apply(self, step: Step[Chunk], rows: list[range]) -> StepCounts:
        self._cache.note_earliest(self._engine.earliest)
        read = sum(len(chunk.tokens) for chunk in step.chunks if not chunk.seq.answering)
        written = 0
        for chunk, logit_rows in zip(step.chunks, rows, strict=True):
            if not logit_rows:
                continue
            task = _task_of(chunk)
            before = task.generated
            with _isolated(task):
                task.advance(chunk, logit_rows, self._scheduler)
            written += task.generated - before
        map_rows = [task for task in self._sequences if task.bulk and task.slot]
        finished = sum(task.done for task in map_rows) if map_rows else None
        return StepCounts(read, written, finished)

    def _flush_if_due(self) -> None:
        now = time.monotonic()
        if now - self._flushed_at < FLUSH_SECONDS:
            return
        self._flushed_at = now
        for task in self._sequences:
            if not task.done:
                task.flush()

    def _recover(self, step: Step[Chunk]) -> None:
        """Start over with fewer at once, as a sliding window's own cache can fill before the pool does."""
        scheduler = self._scheduler
        if self._cache.rewinds != self._engine.rewinds:
            self._cache.rewinds = self._engine.rewinds
        elif self._cache.has_idle_content:
            pass  # without the idle caches it may fit
        elif len(scheduler.running) > 1:
            scheduler.parallel = len(scheduler.running) - 1
        elif step.chunks:
            no_room = finding("context-overflow", "The engine found no room in its cache for this request.")
            _task_of(step.chunks[0]).finish(Failed(no_room))
        scheduler.forget()


def _look_ahead(tasks: list[SequenceTask]) -> None:
    for task in tasks:
        task.look_ahead()


def _task_of(chunk: Chunk) -> SequenceTask:
    assert isinstance(chunk.seq, SequenceTask)
    return chunk.seq


@contextlib.contextmanager
def _isolated(task: Task) -> Iterator[None]:
    """Fail only this task if the block raises."""
    try:
        yield
    except Exception as problem:
        task.finish(Failed(as_finding(problem)))
