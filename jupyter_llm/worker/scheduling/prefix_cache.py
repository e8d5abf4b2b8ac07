"""What the KV pool holds, and which of it a new prompt can reuse. Pure: it lists the edits that the real pool needs."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.sequences import common_prefix
from ..engine.step import Edit


class Mark(NamedTuple):
    """An image's tile in a prompt. From `position` on, the state depends on it, which the tokens do not show."""

    position: int
    digest: str
    length: int = 0  # of its placeholder tokens
    lag: int = 0  # how many fewer positions than tokens it takes in the engine

    @property
    def end(self) -> int:
        return self.position + self.length


@dataclass(eq=False)
class Key:
    """Everything that a sequence's state depends on."""

    tokens: list[int] = field(default_factory=list)
    marks: frozenset[Mark] = frozenset()

    def shared_length(self, other: Key) -> int:
        """The number of positions for which the two have the same state."""
        length = common_prefix(self.tokens, other.tokens)
        for mark in self.marks ^ other.marks:
            length = min(length, mark.position)
        tile = self.mark_at(length)
        if tile:  # its tokens may all have one position, so the engine cannot cut between them
            return tile.position
        return length

    def mark_at(self, index: int) -> Mark | None:
        return next((mark for mark in self.marks if mark.position <= index < mark.end), None)

    def lag_at(self, index: int) -> int:
        return sum(mark.lag for mark in self.marks if mark.end <= index)


class Retention(enum.IntEnum):
    """The kinds of idle slot, in the order in which they are evicted."""

    ROW = 0
    CHAT = 1
    SNAPSHOT = 2


@dataclass(eq=False)
class Slot(Key):
    """One of the engine's sequence ids, with what it holds: a running sequence, or an idle cache."""

    id: int = 0
    cells: list[int] = field(default_factory=list)  # a copied prefix shares its cells
    in_use: bool = False
    retention: Retention = Retention.ROW
    used_at: int = 0
    earliest: int = 0  # the first position that a sliding window still holds


@dataclass(frozen=True)
class Match:
    source: Slot
    reusable: int  # how much of `source` can be started from
    longest: int  # the longest prefix that any slot shares, whether or not it can be rewound to it


class PrefixCache:
    def __init__(self, capacity: int, slots: int, *, rewinds: bool = True, window: int = 0) -> None:
        """`rewinds` is false for recurrent state, which is kept or dropped whole."""
        self.capacity = capacity
        self.rewinds = rewinds
        self.window = window
        self.slots = [Slot(id=number) for number in range(slots)]
        self._reset = False
        self._edits: list[Edit] = []
        self._clock = itertools.count(1)
        self._cells_made = 0
        self._used = 0  # an upper bound, made exact when it matters

    @property
    def needs_snapshots(self) -> bool:
        """Whether a prefix is lost once its sequence has moved past it."""
        return not self.rewinds or self.window > 0

    @property
    def has_idle_content(self) -> bool:
        return any(slot.tokens and not slot.in_use for slot in self.slots)

    def take_edits(self) -> tuple[bool, list[Edit]]:
        """Whether the real pool must be emptied, and what must then be done to it to match this one."""
        taken = self._reset, self._edits
        self._reset = False
        self._edits = []
        return taken

    def find(self, key: Key, limit: int) -> Match:
        """The best slot to start from, reusing at most `limit` tokens."""
        source = self.slots[0]
        best = (0, False)
        longest = 0
        for slot in self.slots:
            length = min(slot.shared_length(key), limit)
            longest = max(longest, length)
            continues_in_place = length == len(slot.tokens) and not slot.in_use
            if self.can_resume_at(slot, length) and (length, continues_in_place) > best:
                source = slot
                best = (length, continues_in_place)
        return Match(source, best[0], longest)

    def note_earliest(self, earliest_of: Callable[[int], int]) -> None:
        """After a step, in which a sliding window may have forgotten the start of any slot."""
        if self.window:
            for slot in self.slots:
                slot.earliest = earliest_of(slot.id)

    def can_resume_at(self, slot: Slot, length: int) -> bool:
        if length == len(slot.tokens):
            return True
        return self.rewinds and slot.earliest <= max(0, length - slot.lag_at(length) - self.window)

    def claim(self, key: Key, match: Match) -> Slot:
        """A slot that holds the matched prefix, in use until it is released."""
        source = match.source
        length = match.reusable
        # Continuing in place is free; but a cache that would lose its end is copied, as it may be wanted again.
        if 0 < length == len(source.tokens) and not source.in_use and source.retention != Retention.SNAPSHOT:
            slot = source
        else:
            slot = _next_to_evict(self.slots)
        if length and slot is not source:
            self._copy(source, slot, length)
        else:
            self.truncate(slot, length)
        if length > len(source.tokens) // 2:
            source.used_at = next(self._clock)
        slot.in_use = True
        slot.marks = key.marks
        return slot

    def vacate(self, cells: int) -> Slot | None:
        """An empty slot, with room for a state from elsewhere. None if the running sequences leave too little."""
        if not self.could_hold(Match(self.slots[0], 0, 0), cells):
            return None
        slot = _next_to_evict(self.slots)
        self.truncate(slot, 0)
        self.make_room(cells)
        slot.marks = frozenset()
        return slot

    def release(self, slot: Slot, retention: Retention) -> None:
        """Make a slot idle. What it holds stays, as a cache."""
        slot.in_use = False
        slot.retention = retention
        slot.used_at = next(self._clock)

    def extend(self, slot: Slot, tokens: list[int]) -> None:
        slot.tokens += tokens
        slot.cells += range(self._cells_made, self._cells_made + len(tokens))
        self._cells_made += len(tokens)
        self._used += len(tokens)

    def truncate(self, slot: Slot, length: int) -> None:
        if length >= len(slot.tokens):
            return
        del slot.tokens[length:], slot.cells[length:]
        if not length:
            slot.earliest = 0
        self._edits.append(Edit(slot.id, length, lag=slot.lag_at(length)))

    def snapshot(self, slot: Slot, *, shared: bool) -> None:
        """Keep a copy of its present state. Only the latest of a prefix that prompts have `shared` outranks chats."""
        if shared:
            for other in self.slots:
                other.retention = min(other.retention, Retention.CHAT)
        copy = _next_to_evict(self.slots)
        if copy.tokens and copy.retention is Retention.SNAPSHOT:
            return
        self._copy(slot, copy, len(slot.tokens))
        self.release(copy, Retention.SNAPSHOT if shared else Retention.CHAT)

    def could_hold(self, match: Match, cells: int) -> bool:
        """Whether this many more cells would fit beside the slots in use and the matched prefix."""
        if self._used + cells <= self.capacity:
            return True
        held = set(match.source.cells[: match.reusable])
        held.update(*(slot.cells for slot in self.slots if slot.in_use))
        return len(held) + cells <= self.capacity

    def make_room(self, cells: int) -> bool:
        """Evict idle slots until this many more cells fit. Returns whether they do."""
        if self._used + cells <= self.capacity:
            return True
        while True:
            self._used = len(set().union(*(slot.cells for slot in self.slots)))
            if self._used + cells <= self.capacity:
                return True
            if not self.has_idle_content:
                return False
            self.truncate(_next_to_evict([slot for slot in self.slots if slot.tokens]), 0)

    def clear(self) -> None:
        for slot in self.slots:
            slot.tokens = []
            slot.cells = []
            slot.earliest = 0
        self._reset = True
        self._edits = []
        self._used = 0

    def _copy(self, source: Slot, slot: Slot, length: int) -> None:
        slot.tokens = source.tokens[:length]
        slot.cells = source.cells[:length]
        slot.marks = source.marks
        slot.earliest = source.earliest
        self._edits.append(Edit(slot.id, length, source.id, source.lag_at(length)))


def _next_to_evict(slots: list[Slot]) -> Slot:
    idle = (slot for slot in slots if not slot.in_use)
    return min(idle, key=lambda slot: (bool(slot.tokens), slot.retention, slot.used_at))
