"""The turns of the cells of one conversation, of which each cell sees those above it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ..client.conversation.history import History, Turn


@dataclass(frozen=True)
class Place:
    """Where a cell stands."""

    cell: str | None
    order: Sequence[str] = ()  # of the notebook's cells, if its front end gave that
    ever_listed: Collection[str] = ()


@dataclass(frozen=True)
class Division:
    """All the turns, as one cell finds them."""

    cut_off: list[Turn]  # above it, but before a fresh start
    seen: list[Turn]
    own: list[Turn]
    below: list[Turn]
    deleted: list[Turn]  # they are kept, as a deletion can be undone


class Thread:
    def __init__(self, loaded: History | None = None) -> None:
        loaded = loaded or History()
        self._system = loaded.system
        self._turns = list(loaded.turns)
        self._first_runs = dict.fromkeys(turn.cell for turn in self._turns if turn.cell)
        self.latest = Place(None)  # of the cell that was answered last
        self.default_system: str | None = None

    def note_run(self, cell: str | None) -> None:
        if cell:
            self._first_runs.setdefault(cell)

    def divide(self, place: Place) -> Division:
        ranks = {cell: rank for rank, cell in enumerate(place.order or self._first_runs)}
        own_rank = ranks.get(place.cell or "", len(ranks))
        ranked = []
        deleted = []
        rank = -1
        for turn in self._turns:
            if place.order and turn.cell in place.ever_listed and turn.cell not in ranks:
                deleted.append(turn)
                continue
            rank = ranks.get(turn.cell or "", rank)  # one from a file or a console stays after the turn before it
            ranked.append((rank, turn))
        ranked.sort(key=lambda pair: pair[0])
        above = [turn for rank, turn in ranked if rank < own_rank]
        rest = [turn for rank, turn in ranked if rank >= own_rank]
        start = max((number for number, turn in enumerate(above) if turn.starts_afresh), default=0)
        own = [turn for turn in rest if turn.cell == place.cell]
        below = [turn for turn in rest if turn.cell != place.cell]
        return Division(above[:start], above[start:], own, below, deleted)

    def continuing(self, turns: list[Turn]) -> History:
        """A history of those from the last fresh start on."""
        start = max((number for number, turn in enumerate(turns) if turn.starts_afresh), default=0)
        is_afresh = bool(turns) and turns[start].starts_afresh
        return History(None if is_afresh else self._system, turns[start:])

    def keep(self, place: Place, division: Division, earlier: list[Turn], answered: History, *, afresh: bool) -> None:
        """`answered` ends with the new turn. Its others are the last of `earlier`, and may have been marked as sent."""
        *continued, new = answered.turns
        new = replace(new, starts_afresh=afresh)
        above = [*division.cut_off, *earlier[: len(earlier) - len(continued)], *continued]
        if new.starts_afresh:
            above = [turn for turn in above if turn.cell]  # the others can never be seen again
        self._turns = [*above, new, *division.below, *division.deleted]
        self.latest = place
        self.default_system = answered.default_system

    def up_to(self, place: Place) -> History:
        division = self.divide(place)
        history = self.continuing([*division.seen, *division.own])
        history.default_system = self.default_system
        return history

    def undo(self, place: Place) -> None:
        for last in self.up_to(place).turns[-1:]:
            self._turns = [turn for turn in self._turns if turn is not last]
