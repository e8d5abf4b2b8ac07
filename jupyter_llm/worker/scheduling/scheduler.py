"""Chooses each batch: which sequences run, and how many tokens each gets. Pure."""

from __future__ import annotations

import bisect
import itertools

from ..engine.step import Step
from .prefix_cache import Mark, Match, PrefixCache, Retention
from .sequence import Chunk, Sequence

# Waiting for another prompt to compute a shared prefix costs a step, so the prefix must be worth one.
_WORTH_SHARING = 16
# Cells for each running answer to go on with, without which a preempted one would be resumed and preempted in turn.
_HEADROOM = 8
# A prompt advances by at least this, even when the answers alone use up the budget.
_LEAST_PREFILL = 8
# An exact answer must see the same batches however fast the machine is.
_EXACT_CHUNK = 64
# The end of a lone prompt is not left for a step of its own if it is shorter than this.
_SHORT_REMAINDER = 64


class Scheduler:
    def __init__(self, cache: PrefixCache, parallel: int, batch: int, outputs: int) -> None:
        """The cache needs more slots than `parallel`, so that one can stay idle. No sequence may outgrow it."""
        self.cache = cache
        self.parallel = parallel
        self.batch = batch
        self.outputs = outputs
        self.running: list[Sequence] = []
        self.waiting: list[Sequence] = []
        self._arrivals = itertools.count(1)

    def add(self, seq: Sequence) -> None:
        seq.arrival = seq.arrival or next(self._arrivals)
        bisect.insort(self.waiting, seq, key=Sequence.rank)

    def remove(self, seq: Sequence) -> None:
        """Stop scheduling a sequence. What it computed stays as a cache."""
        if seq.slot:
            self.running.remove(seq)
            self.cache.release(seq.slot, Retention.ROW if seq.bulk else Retention.CHAT)
            seq.slot = None
            seq.draft = []
            seq.snapshot_at = 0
        elif seq in self.waiting:
            self.waiting.remove(seq)

    def preempt(self, seq: Sequence) -> None:
        self.remove(seq)
        self.add(seq)

    def rewind(self, seq: Sequence) -> None:
        """Go back to where a sequence's changed tokens part from its slot's, or preempt it if the slot cannot."""
        if not seq.slot:
            return
        length = min(seq.slot.shared_length(seq), seq.reusable_limit)
        if self.cache.can_resume_at(seq.slot, length):
            self.cache.truncate(seq.slot, length)
        else:
            self.preempt(seq)

    def reject(self, seq: Sequence, tokens: int) -> None:
        """Take back the last tokens of a sequence's step, which were wrong guesses or were never computed."""
        if seq.slot:
            self.cache.truncate(seq.slot, seq.computed - tokens)

    def forget(self) -> None:
        """Empty the pool, whose content is unknown or unusable. Everything will be computed again."""
        for seq in list(self.running):
            self.preempt(seq)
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
            chunk.seq.draft = []
        chunks.sort(key=lambda chunk: chunk.slot)  # recurrent models batch neighbours together
        return Step(*self.cache.take_edits(), chunks)

    def _take_snapshots(self) -> None:
        for seq in self.running:
            if seq.slot and seq.snapshot_at and seq.snapshot_at == seq.computed:
                self.cache.snapshot(seq.slot, shared=seq.computed != seq.history_length)
                seq.snapshot_at = 0
            if not seq.snapshot_at and seq.computed < seq.history_length < len(seq.tokens):
                seq.snapshot_at = seq.history_length

    def _shed_load(self) -> None:
        """Free some of a full pool: drop the guesses, or else preempt the youngest sequence."""
        if any(seq.draft for seq in self.running):
            for seq in self.running:
                seq.draft = []
        else:
            self.preempt(max(self.running, key=Sequence.rank))

    def _admit(self) -> None:
        """Start waiting sequences in order, until one must wait for a slot or for memory."""
        for seq in self.waiting[: 2 * self.parallel]:  # some may be following, so look beyond the free slots
            if not self._find_place_for(seq):
                return
            if seq.exact:
                self.forget()
            match = self.cache.find(seq, seq.reusable_limit)
            seq.following = self._follow_a_leader(seq, match)
            if seq.following:
                continue
            while not self._fits(seq, match):
                if not self._preempt_row_for(seq):
                    return
            self._start(seq, match)

    def _find_place_for(self, seq: Sequence) -> bool:
        if self.running and (seq.exact or self.running[0].exact):
            return False
        return len(self.running) < self.parallel or self._preempt_row_for(seq)

    def _preempt_row_for(self, seq: Sequence) -> bool:
        rows = [other for other in self.running if other.bulk]
        if seq.bulk or not rows:
            return False
        self.preempt(max(rows, key=Sequence.rank))
        return True

    def _follow_a_leader(self, seq: Sequence, match: Match) -> bool:
        """Whether a running prompt is about to compute a prefix that this sequence can then copy."""
        least_gain = 1 if seq.following else _WORTH_SHARING
        for leader in self.running:
            if leader.answering or not leader.pending:
                continue
            if leader.bulk and not seq.bulk:  # a chat never waits for a row
                continue
            shared = min(leader.shared_length(seq), seq.reusable_limit)
            if shared <= leader.computed or shared - match.reusable < least_gain:
                continue
            stops_sooner = leader.computed < leader.snapshot_at < shared
            if self.cache.needs_snapshots and not stops_sooner:
                leader.snapshot_at = shared
            return True
        return False

    def _fits(self, seq: Sequence, match: Match) -> bool:
        if not self.running:
            return True
        promised = sum(other.pending + _HEADROOM for other in self.running)
        return self.cache.could_hold(match, len(seq.tokens) - match.reusable + promised)

    def _start(self, seq: Sequence, match: Match) -> None:
        seq.slot = self.cache.claim(seq, match)
        if seq.cached is None:
            seq.cached = match.reusable
        if match.longest - match.reusable >= _WORTH_SHARING:
            seq.snapshot_at = match.longest  # that prefix has come up twice and could not be reused
        elif seq.computed < seq.history_length < len(seq.tokens):
            seq.snapshot_at = seq.history_length
        self.waiting.remove(seq)
        self.running.append(seq)

    def _fill(self, budget: int) -> list[Chunk]:
        """A step's chunks. Decoding goes first; prefills share the rest, chats and short ones first."""
        chunks: list[Chunk] = []
        used = 0
        prefilling = False
        spare_outputs = self.outputs - len(self.running)  # beyond the one that each may need
        for seq in sorted(self.running, key=lambda seq: (not seq.decoding, seq.bulk, seq.pending, seq.arrival)):
            if prefilling and used >= budget:
                break
            allowance = self._allowance(seq, max(budget, len(chunks) + _LEAST_PREFILL) - used)
            chunk = self._next_chunk(seq, allowance, self.batch - used, spare_outputs)
            if chunk:
                chunks.append(chunk)
                used += len(chunk.tokens)
                spare_outputs -= max(0, chunk.outputs - 1)
                prefilling = prefilling or not seq.decoding
        return chunks

    def _allowance(self, seq: Sequence, budget_left: int) -> int:
        """How many of its own tokens a sequence may compute in this step."""
        if seq.exact:
            return _EXACT_CHUNK
        if seq.decoding:
            return seq.pending
        if len(self.running) == 1 and seq.pending - budget_left < min(budget_left, _SHORT_REMAINDER):
            return seq.pending
        return budget_left

    def _next_chunk(self, seq: Sequence, allowance: int, batch_left: int, spare_outputs: int) -> Chunk | None:
        assert seq.slot
        start = seq.computed
        end = min(start + min(seq.pending, allowance, batch_left), self.cache.capacity)
        mark = seq.mark_at(start)
        if mark:
            return _tile_chunk(seq, mark, end)
        for stop in (seq.snapshot_at, seq.saved_at, *(mark.position for mark in seq.marks)):
            if stop > start:
                end = min(end, stop)
        if seq.logits_from is not None:
            end = min(end, max(start, seq.logits_from) + spare_outputs + 1)
        if end <= start:
            return None

        draft: list[int] = []
        outputs = 0
        if seq.logits_from is not None:
            outputs = max(0, end - max(start, seq.logits_from))
        elif end == len(seq.tokens):
            draft = seq.draft[: min(spare_outputs, self.cache.capacity - end, batch_left - (end - start))]
            outputs = 1 + len(draft)
        return Chunk(seq.slot.id, start, seq.tokens[start:end] + draft, outputs, seq, len(draft), lag=seq.lag_at(start))


def _tile_chunk(seq: Sequence, mark: Mark, end: int) -> Chunk | None:
    assert seq.slot
    if seq.unencoded or not seq.tile:
        return None
    if end > mark.end or not seq.tile.causal:  # the engine gives a tile a batch of its own
        end = mark.end
    if end <= seq.computed:
        return None
    return Chunk(seq.slot.id, seq.computed, seq.tokens[seq.computed : end], 0, seq, 0, tile=seq.tile)
