"""Encodes the tiles that running prompts have come to, and remembers them for the next question."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ...core.units import MIB
from ..engine.tiles import Embeddings, Tile
from ..tasks.task import SequenceTask

if TYPE_CHECKING:
    from ..engine.projector import Projector

_KEPT_BYTES = 256 * MIB


class Encoder:
    def __init__(self, projector: Projector) -> None:
        self._projector = projector
        self._kept: dict[str, Embeddings] = {}  # the least recently used first
        self._turns = itertools.count(1)

    def next_task(self, tasks: Iterable[SequenceTask]) -> SequenceTask | None:
        """The task whose tile is next. Chats take turns; rows follow in order, so a stopped map has whole ones."""
        waiting = [task for task in tasks if task.slot and task.unencoded]
        return min(waiting, key=lambda task: (task.bulk, task.encoding_turn, task.arrival), default=None)

    def encode_for(self, task: SequenceTask, pause: Callable[[], bool]) -> None:
        mark = task.unencoded
        assert mark
        if not task.bulk:
            task.encoding_turn = next(self._turns)
        tile = task.tiles[mark.position]
        embeddings = self._embeddings(tile, pause)
        if embeddings is not None:
            task.tile = tile.placed(embeddings, mark.position, mark.position - task.lag_at(mark.position))

    def _embeddings(self, tile: Tile, pause: Callable[[], bool]) -> Embeddings | None:
        embeddings = self._kept.pop(tile.digest, None)
        if embeddings is None:
            embeddings = self._projector.encode(tile, pause)
        if embeddings is not None:
            self._kept[tile.digest] = embeddings
        while sum(kept.nbytes for kept in self._kept.values()) > _KEPT_BYTES:
            del self._kept[next(iter(self._kept))]
        return embeddings
