"""Chooses each batch. Pure: it mirrors the KV pool, and says what to do to the real one."""

from __future__ import annotations

import bisect
import itertools
from dataclasses import dataclass, field

# Waiting for another prompt to compute a shared prefix costs a step, so the prefix must be worth one.
_WORTH_SHARING = 16
# FreeMemory for each running answer to go on, without which a paused one would be resumed and paused in turn.
_HEADROOM = 8
# An exact answer must see the same batches however fast the machine is.
_EXACT_CHUNK = 64


@dataclass(eq=False)
class Slot:
    """One of the engine's sequences: a running job's, or an idle cache."""

    id: int
    tokens: list[int] = field(default_factory=list)
    cells: list[int] = field(default_factory=list)  # a copied prefix shares its cells
    job: Job | None = None
    worth: int = 0  # 0 after a map row, 1 after a chat, 2 for a checkpoint
    used_at: int = 0
    earliest: int = 0  # the first position that a sliding window still holds; the loop keeps it current


@dataclass(eq=False)
class Job:
    tokens: list[int]  # the prompt, then the answer so far
    bulk: bool = False  # a map row: it goes after chats, and they may pause it
    exact: bool = False  # it runs alone, on an empty pool
    logits_from: int | None = None  # it wants logits for each position from here, not just the last
    draft: list[int] = field(default_factory=list)  # guesses to verify in the next step
    answering: bool = False
    cached: int | None = None
    slot: Slot | None = None
    following: bool = False  # it is waiting for another job to compute their shared prefix
    fork: int = 0  # stop here for a step, so that the state can be copied
    order: int = 0

    @property
    def pending(self) -> int:
        return len(self.tokens) - (len(self.slot.tokens) if self.slot else 0)


@dataclass(frozen=True)
class Edit:
    """Cut `slot` to `length` tokens, having first made it a copy of `source` if there is one."""

    slot: int
    length: int
    source: int | None = None


@dataclass(frozen=True)
class Chunk:
    job: Job
    slot: int
    start: int
    tokens: list[int]
    outputs: int  # logits are wanted for this many tokens at its end
    drafted: int = 0


@dataclass
class Step:
    reset: bool = False  # empty the whole pool first
    edits: list[Edit] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)


def common_prefix(a: list[int], b: list[int]) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:  # slices compare at C speed
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low


def _rank(job: Job) -> tuple[bool, int]:
    return job.bulk, job.order


class Scheduler:
    def __init__(
        self, ctx: int, parallel: int, batch: int, outputs: int, rewinds: bool = True, window: int = 0
    ) -> None:
        """`rewinds` is false for recurrent state, which is kept or dropped whole. No job may exceed `ctx`."""
        self.ctx, self.parallel, self.batch, self.outputs = ctx, parallel, batch, outputs
        self.rewinds, self.window = rewinds, window
        self.slots = [Slot(number) for number in range(parallel + 1)]  # the spare lets a cache outlive a full house
        self.running: list[Job] = []
        self.waiting: list[Job] = []
        self._step = Step()
        self._ticks = itertools.count(1)
        self._cells_made = 0
        self._used = 0  # an upper bound, made exact when it matters

    def add(self, job: Job) -> None:
        job.order = job.order or next(self._ticks)
        bisect.insort(self.waiting, job, key=_rank)

    def remove(self, job: Job) -> None:
        """The job is over; what it computed stays as a cache."""
        if slot := job.slot:
            self.running.remove(job)
            slot.job, slot.worth, slot.used_at = None, int(not job.bulk), next(self._ticks)
            job.slot, job.draft, job.fork = None, [], 0
        elif job in self.waiting:
            self.waiting.remove(job)

    def requeue(self, job: Job) -> None:
        """Pause it, or let it start over after its tokens have changed."""
        self.remove(job)
        self.add(job)

    def reject(self, job: Job, tokens: int) -> None:
        """The last tokens of its step were wrong guesses, or were never computed."""
        if tokens and job.slot:
            self._cut(job.slot, len(job.slot.tokens) - tokens)

    def forget(self) -> None:
        """The pool's content is unknown or unusable: everything will be computed again."""
        for job in list(self.running):
            self.requeue(job)
        for slot in self.slots:
            slot.tokens, slot.cells, slot.earliest = [], [], 0
        self._step, self._used = Step(reset=True), 0

    def plan(self, budget: int) -> Step:
        """The next step. Its chunks count as computed from now on."""
        self._keep_checkpoints()
        self._admit()
        while True:
            chunks = self._fill(budget)
            if self._make_room(sum(len(chunk.tokens) for chunk in chunks)):
                break
            if any(job.draft for job in self.running):
                for job in self.running:
                    job.draft = []
            else:
                self.requeue(max(self.running, key=_rank))
        for chunk in chunks:
            slot, size = self.slots[chunk.slot], len(chunk.tokens)
            slot.tokens += chunk.tokens
            slot.cells += range(self._cells_made, self._cells_made + size)
            self._cells_made += size
            self._used += size
            chunk.job.draft = []
        step, self._step = self._step, Step()
        step.chunks = sorted(chunks, key=lambda chunk: chunk.slot)  # recurrent models batch neighbours together
        return step

    def _fill(self, budget: int) -> list[Chunk]:
        """Running answers get their tokens; prompts share the rest, chats and short ones first."""
        chunks, used = list[Chunk](), 0
        outputs_left = self.outputs - len(self.running)  # beyond the one that each may need
        for job in sorted(self.running, key=lambda j: (not self._streams(j), j.bulk, j.pending, j.order)):
            assert job.slot
            start, streams = len(job.slot.tokens), self._streams(job)
            room = _EXACT_CHUNK if job.exact else self.batch if streams else max(budget, len(chunks) + 8) - used
            if len(self.running) == 1 and not job.exact and job.pending < room + min(room, _EXACT_CHUNK):
                room = job.pending  # a short remainder would be slow in a step of its own
            end = min(
                len(job.tokens),
                start + min(room, self.batch - used),
                job.fork if job.fork > start else self.ctx,
            )
            if job.logits_from is not None:
                end = min(end, max(start, job.logits_from) + outputs_left + 1)
            if end <= start or (used >= budget and not streams and any(not self._streams(c.job) for c in chunks)):
                continue
            last = end == len(job.tokens)
            draft = job.draft[: min(outputs_left, self.ctx - end, self.batch - used - (end - start))] if last else []
            outputs = last + len(draft) if job.logits_from is None else max(0, end - max(start, job.logits_from))
            chunks.append(Chunk(job, job.slot.id, start, job.tokens[start:end] + draft, outputs, len(draft)))
            used += end - start + len(draft)
            outputs_left -= max(0, outputs - 1)
        return chunks

    @staticmethod
    def _streams(job: Job) -> bool:
        return job.answering and job.pending <= 16

    def _admit(self) -> None:
        for job in self.waiting[: 2 * self.parallel]:
            if any(other.exact for other in self.running) or (job.exact and self.running):
                return
            if len(self.running) >= self.parallel and not self._pause_row_for(job):
                return
            if job.exact:
                self.forget()
            source, reusable, alike = self._best_source(job)
            job.following = self._follows_a_leader(job, reusable)
            if job.following:
                continue
            while not self._fits(job, source, reusable):
                if not self._pause_row_for(job):
                    return
            self._start(job, source, reusable)
            if alike - reusable >= _WORTH_SHARING:
                job.fork = alike  # that prefix has come up twice and could not be reused

    def _pause_row_for(self, job: Job) -> bool:
        rows = [other for other in self.running if other.bulk and not job.bulk]
        if rows:
            self.requeue(max(rows, key=_rank))
        return bool(rows)

    def _reusable_limit(self, job: Job) -> int:
        # At least one token must run, to produce logits.
        return len(job.tokens) - 1 if job.logits_from is None else min(job.logits_from, len(job.tokens) - 1)

    def _best_source(self, job: Job) -> tuple[Slot, int, int]:
        """The slot to start from, how much of it can be used, and the longest prefix that any slot shares."""
        best, best_key, longest = self.slots[0], (0, False), 0
        for slot in self.slots:
            length = min(common_prefix(slot.tokens, job.tokens), self._reusable_limit(job))
            longest = max(longest, length)
            whole = length == len(slot.tokens)
            intact = whole or (self.rewinds and slot.earliest <= max(0, length - self.window))
            if intact and (key := (length, whole and not slot.job)) > best_key:
                best, best_key = slot, key
        return best, best_key[0], longest

    def _follows_a_leader(self, job: Job, reusable: int) -> bool:
        """Whether a running prompt is about to compute a prefix that this job can then copy."""
        for leader in self.running:
            if leader.answering or (done := len(leader.tokens) - leader.pending) == len(leader.tokens):
                continue
            shared = min(common_prefix(leader.tokens, job.tokens), self._reusable_limit(job))
            worthwhile = shared - reusable >= (1 if job.following else _WORTH_SHARING)
            if shared > done and worthwhile and (job.bulk or not leader.bulk):
                if not self.rewinds or self.window:
                    leader.fork = min(leader.fork, shared) if leader.fork > done else shared
                return True
        return False

    def _fits(self, job: Job, source: Slot, reusable: int) -> bool:
        if not self.running:
            return True
        wanted = len(job.tokens) - reusable + sum(other.pending + _HEADROOM for other in self.running)
        if self._used + wanted <= self.ctx:
            return True
        held = set(source.cells[:reusable]).union(*(slot.cells for slot in self.slots if slot.job))
        return len(held) + wanted <= self.ctx

    def _start(self, job: Job, source: Slot, reusable: int) -> None:
        # Carrying on in place is free; but a cache that would lose its end is copied, as it may be wanted again.
        carries_on = not source.job and source.worth < 2 and 0 < reusable == len(source.tokens)
        slot = source if carries_on else self._least_needed()
        self._cut(slot, reusable, source if slot is not source and reusable else None)
        source.used_at = next(self._ticks) if reusable > len(source.tokens) // 2 else source.used_at
        slot.job, job.slot = job, slot
        job.cached = reusable if job.cached is None else job.cached
        self.waiting.remove(job)
        self.running.append(job)

    def _keep_checkpoints(self) -> None:
        """A state that cannot be rewound is copied aside at the point where prompts part ways."""
        for job in self.running:
            if job.slot and job.fork and job.fork == len(job.slot.tokens):
                for slot in self.slots:
                    slot.worth = min(slot.worth, 1)
                checkpoint = self._least_needed()
                self._cut(checkpoint, job.fork, job.slot)
                checkpoint.worth, checkpoint.used_at, job.fork = 2, next(self._ticks), 0

    def _least_needed(self, *, filled: bool = False) -> Slot:
        idle = [slot for slot in self.slots if not slot.job and (slot.tokens or not filled)]
        return min(idle, key=lambda slot: (bool(slot.tokens), slot.worth, slot.used_at))

    def _cut(self, slot: Slot, length: int, source: Slot | None = None) -> None:
        if source or length < len(slot.tokens):
            origin = source or slot
            slot.tokens, slot.cells = origin.tokens[:length], origin.cells[:length]
            slot.earliest = origin.earliest if length else 0
            self._step.edits.append(Edit(slot.id, length, source.id if source else None))

    def _make_room(self, cells: int) -> bool:
        """Drops idle caches until this many more cells fit."""
        while self._used + cells > self.ctx:
            self._used = len(set().union(*(slot.cells for slot in self.slots)))
            if self._used + cells <= self.ctx:
                break
            if not any(slot.tokens and not slot.job for slot in self.slots):
                return False
            self._cut(self._least_needed(filled=True), 0)
        return True
