"""A request as the scheduler sees it, and its share of a step."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..engine.step import EncodedTile, TokenRun
from .prefix_cache import Key, Mark, Slot

# An answer with no more than this to compute (its last token, and any that a grammar forced) counts as decoding.
_DECODING_TOKENS = 16


@dataclass(eq=False)
class Sequence(Key):
    """A sequence of tokens to compute: the prompt, then the answer so far."""

    bulk: bool = False  # a map row: it goes after chats, and they may preempt it
    exact: bool = False  # it runs alone, on an empty pool
    logits_from: int | None = None  # it wants logits for each position from here, not just the last
    draft: list[int] = field(default_factory=list)  # guesses to verify in the next step
    answering: bool = False
    cached: int | None = None  # how much of its prompt was reused; None until it first runs
    slot: Slot | None = None
    following: bool = False  # it is waiting for another sequence to compute their shared prefix
    snapshot_at: int = 0  # stop at this position for a step, so that the state can be snapshotted
    history_length: int = 0  # a later turn will share this much, though perhaps no more
    saved_at: int = 0  # stop at this position for a step, so that the state can be saved to disk
    tile: EncodedTile | None = None  # the latest that was encoded for it
    arrival: int = 0

    @property
    def computed(self) -> int:
        return len(self.slot.tokens) if self.slot else 0

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def decoding(self) -> bool:
        """Whether it is writing its answer, rather than prefilling."""
        return self.answering and self.pending <= _DECODING_TOKENS

    @property
    def unencoded(self) -> Mark | None:
        """The tile that it has come to, if it must wait for that to be encoded."""
        mark = self.mark_at(self.computed)
        if mark and not (self.tile and self.tile.start == mark.position):
            return mark
        return None

    @property
    def reusable_limit(self) -> int:
        """How many tokens may come from a cache, which gives no logits."""
        last = len(self.tokens) - 1
        return last if self.logits_from is None else min(self.logits_from, last)

    def rank(self) -> tuple[bool, int]:
        """Its priority: the lowest goes first."""
        return self.bulk, self.arrival


@dataclass(frozen=True)
class Chunk(TokenRun):
    seq: Sequence
    drafted: int  # how many of its tokens, at the end, are guesses
