"""Chooses each batch: which jobs run, and how many tokens each gets. Pure."""

from __future__ import annotations

import bisect
import itertools

from ..engine.step import Step
from .job import Chunk, Job
from .prefix_cache import Mark, Match, PrefixCache, Retention

# Waiting for another prompt to compute a shared prefix costs a step, so the prefix must be worth one.
_WORTH_SHARING = 16
# Cells for each running answer to go on with, without which a paused one would be resumed and paused in turn.
_HEADROOM = 8
# A prompt advances by at least this, even when the answers alone use up the budget.
_LEAST_PREFILL = 8
# An exact answer must see the same batches however fast the machine is.
_EXACT_CHUNK = 64
# The end of a lone prompt is not left for a step of its own if it is shorter than this.
_SHORT_REMAINDER = 64


class Scheduler:
    def __init__(self, cache: PrefixCache, parallel: int, batch: int, outputs: int) -> None:
        """The cache needs more slots than `parallel`, so that one can outlive a full house. No job may outgrow it."""
        self.cache = cache
        self.parallel = parallel
        self.batch = batch
        self.outputs = outputs
        self.running: list[Job] = []
        self.waiting: list[Job] = []
        self._arrivals = itertools.count(1)

    def add(self, job: Job) -> None:
        job.arrival = job.arrival or next(self._arrivals)
        bisect.insort(self.waiting, job, key=Job.rank)

    def remove(self, job: Job) -> None:
        """The job is over; what it computed stays as a cache."""
        if job.slot:
            self.running.remove(job)
            self.cache.release(job.slot, Retention.ROW if job.bulk else Retention.CHAT)
            job.slot = None
            job.draft = []
            job.snapshot_at = 0
        elif job in self.waiting:
            self.waiting.remove(job)

    def requeue(self, job: Job) -> None:
        """Pause it."""
        self.remove(job)
        self.add(job)

    def rewind(self, job: Job) -> None:
        """Its last tokens have changed. It keeps its slot if that can go back to where they part."""
        if not job.slot:
            return
        length = min(job.slot.shared_length(job), job.reusable_limit)
        if self.cache.can_resume_at(job.slot, length):
            self.cache.truncate(job.slot, length)
        else:
            self.requeue(job)

    def reject(self, job: Job, tokens: int) -> None:
        """The last tokens of its step were wrong guesses, or were never computed."""
        if job.slot:
            self.cache.truncate(job.slot, job.computed - tokens)

    def forget(self) -> None:
        """The pool's content is unknown or unusable: everything will be computed again."""
        for job in list(self.running):
            self.requeue(job)
        self.cache.clear()

    def plan(self, budget: int) -> Step[Chunk]:
        """The next step, of about `budget` tokens. Its chunks count as computed from now on."""
        self._take_snapshots()
        self._admit()
        chunks = self._fill(budget)
        while not self.cache.make_room(sum(len(chunk.tokens) for chunk in chunks)):
            self._shed_load()
            chunks = self._fill(budget)
        for chunk in chunks:
            self.cache.extend(self.cache.slots[chunk.slot], chunk.tokens)
            chunk.job.draft = []
        chunks.sort(key=lambda chunk: chunk.slot)  # recurrent models batch neighbours together
        reset, edits = self.cache.take_edits()
        return Step(reset, edits, chunks)

    def _take_snapshots(self) -> None:
        for job in self.running:
            if job.slot and job.snapshot_at and job.snapshot_at == job.computed:
                self.cache.snapshot(job.slot, shared=job.computed != job.history_length)
                job.snapshot_at = 0
            if not job.snapshot_at and job.computed < job.history_length < len(job.tokens):
                job.snapshot_at = job.history_length

    def _shed_load(self) -> None:
        """The pool is full. Guesses go first, then the youngest job is paused."""
        if any(job.draft for job in self.running):
            for job in self.running:
                job.draft = []
        else:
            self.requeue(max(self.running, key=Job.rank))

    def _admit(self) -> None:
        """Start waiting jobs in order, until one must wait for a slot or for memory."""
        for job in self.waiting[: 2 * self.parallel]:  # some may be following, so look beyond the free slots
            if not self._find_place_for(job):
                return
            if job.exact:
                self.forget()
            match = self.cache.find(job, job.reusable_limit)
            job.following = self._follow_a_leader(job, match)
            if job.following:
                continue
            while not self._fits(job, match):
                if not self._pause_row_for(job):
                    return
            self._start(job, match)

    def _find_place_for(self, job: Job) -> bool:
        if self.running and (job.exact or self.running[0].exact):
            return False
        return len(self.running) < self.parallel or self._pause_row_for(job)

    def _pause_row_for(self, job: Job) -> bool:
        rows = [other for other in self.running if other.bulk]
        if job.bulk or not rows:
            return False
        self.requeue(max(rows, key=Job.rank))
        return True

    def _follow_a_leader(self, job: Job, match: Match) -> bool:
        """Whether a running prompt is about to compute a prefix that this job can then copy."""
        least_gain = 1 if job.following else _WORTH_SHARING
        for leader in self.running:
            if leader.answering or not leader.pending:
                continue
            if leader.bulk and not job.bulk:  # a chat never waits for a row
                continue
            shared = min(leader.shared_length(job), job.reusable_limit)
            if shared <= leader.computed or shared - match.reusable < least_gain:
                continue
            stops_sooner = leader.computed < leader.snapshot_at < shared
            if self.cache.needs_snapshots and not stops_sooner:
                leader.snapshot_at = shared
            return True
        return False

    def _fits(self, job: Job, match: Match) -> bool:
        if not self.running:
            return True
        promised = sum(other.pending + _HEADROOM for other in self.running)
        return self.cache.could_hold(match, len(job.tokens) - match.reusable + promised)

    def _start(self, job: Job, match: Match) -> None:
        job.slot = self.cache.claim(job, match)
        if job.cached is None:
            job.cached = match.reusable
        if match.longest - match.reusable >= _WORTH_SHARING:
            job.snapshot_at = match.longest  # that prefix has come up twice and could not be reused
        elif job.computed < job.history_length < len(job.tokens):
            job.snapshot_at = job.history_length
        self.waiting.remove(job)
        self.running.append(job)

    def _fill(self, budget: int) -> list[Chunk]:
        """Running answers get their tokens; prompts share the rest, chats and short ones first."""
        chunks: list[Chunk] = []
        used = 0
        prefilling = False
        spare_outputs = self.outputs - len(self.running)  # beyond the one that each may need
        for job in sorted(self.running, key=lambda job: (not job.decoding, job.bulk, job.pending, job.arrival)):
            if prefilling and used >= budget:
                break
            allowance = self._allowance(job, max(budget, len(chunks) + _LEAST_PREFILL) - used)
            chunk = self._next_chunk(job, allowance, self.batch - used, spare_outputs)
            if chunk:
                chunks.append(chunk)
                used += len(chunk.tokens)
                spare_outputs -= max(0, chunk.outputs - 1)
                prefilling = prefilling or not job.decoding
        return chunks

    def _allowance(self, job: Job, budget_left: int) -> int:
        """How many of its own tokens a job may compute in this step."""
        if job.exact:
            return _EXACT_CHUNK
        if job.decoding:
            return job.pending
        if len(self.running) == 1 and job.pending - budget_left < min(budget_left, _SHORT_REMAINDER):
            return job.pending
        return budget_left

    def _next_chunk(self, job: Job, allowance: int, batch_left: int, spare_outputs: int) -> Chunk | None:
        assert job.slot
        start = job.computed
        end = start + min(job.pending, allowance, batch_left)
        end = min(end, self.cache.capacity)
        mark = job.mark_at(start)
        if mark:
            return _tile_chunk(job, mark, end)
        for stop in (job.snapshot_at, job.saved_at, *(mark.position for mark in job.marks)):
            if stop > start:
                end = min(end, stop)
        if job.logits_from is not None:
            end = min(end, max(start, job.logits_from) + spare_outputs + 1)
        if end <= start:
            return None

        draft: list[int] = []
        outputs = 0
        if job.logits_from is not None:
            outputs = max(0, end - max(start, job.logits_from))
        elif end == len(job.tokens):
            draft = job.draft[: min(spare_outputs, self.cache.capacity - end, batch_left - (end - start))]
            outputs = 1 + len(draft)
        return Chunk(job.slot.id, start, job.tokens[start:end] + draft, outputs, job, len(draft), lag=job.lag_at(start))


def _tile_chunk(job: Job, mark: Mark, end: int) -> Chunk | None:
    assert job.slot
    if job.unencoded or not job.tile:
        return None
    if end > mark.end or not job.tile.causal:  # the engine gives a tile a batch of its own
        end = mark.end
    if end <= job.computed:
        return None
    return Chunk(job.slot.id, job.computed, job.tokens[job.computed : end], 0, job, 0, tile=job.tile)
