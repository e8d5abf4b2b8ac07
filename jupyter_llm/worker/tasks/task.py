"""A request as the loop sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.findings import Finding
from ...protocol.events import Cancelled, Outcome, Refused, Text
from ..engine.tiles import Tile
from ..scheduling.prefix_cache import Mark
from ..scheduling.prompt_files import SavedState
from ..scheduling.scheduler import Scheduler
from ..scheduling.sequence import Chunk, Sequence

if TYPE_CHECKING:  # a worker listens before it imports the engine
    from ..decoding.guesser import Guesser


@dataclass(eq=False)
class Ticket:
    """A request from arrival to its last event. Any thread may set the flags."""

    send: Callable[[Text], None]
    close: Callable[[Outcome | Refused], None]
    bulk: bool = False
    prompt_cache: int = 0  # bytes on disk that its caller allows for long prompts
    cancelled: bool = False
    withdrawn: bool = False  # hand it back, unless it has started


class Task:
    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket
        self.done = False

    def cancel(self) -> None:
        self.finish(Cancelled())

    def finish(self, outcome: Outcome | Refused) -> None:
        self.done = True
        self.ticket.close(outcome)


class SequenceTask(Task, Sequence):
    """A sequence for the scheduler that knows what to do with its logits."""

    def __init__(self, ticket: Ticket, tokens: list[int], tiles: Mapping[int, Tile], *, exact: bool = False) -> None:
        """`tiles` are by the index of their first token."""
        Task.__init__(self, ticket)
        marks = (Mark(start, tile.digest, tile.length, tile.length - tile.positions) for start, tile in tiles.items())
        Sequence.__init__(self, tokens, frozenset(marks), bulk=ticket.bulk, exact=exact)
        self.tiles = tiles
        self.encoding_turn = 0
        self.saved: SavedState | None = None  # read from disk, and not yet in the engine
        self.prefill_seconds = 0.0
        self.findings: list[Finding] = []  # from the loop, for its result

    @property
    def generated(self) -> int:
        return 0

    def advance(self, chunk: Chunk, rows: range, scheduler: Scheduler) -> None:
        """Use the logits in `rows`, and either add tokens or finish."""
        raise NotImplementedError

    @property
    def room_for_guesses(self) -> int:
        """How many it could use in its next step."""
        return 0

    def guesser(self) -> Guesser:
        raise NotImplementedError

    @property
    def can_look_ahead(self) -> bool:
        return False

    def look_ahead(self) -> None:
        """Prepare for its next token, on another thread, while a card computes the logits."""

    def flush(self) -> None:
        """Send what has been held back."""
