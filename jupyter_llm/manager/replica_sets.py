"""Which running workers are copies behind one model.

A worker may be started alone and become a replica later, so its record cannot say. Instead, an empty marker file
beside the record names each set that it belongs to.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.findings import writing
from .registry import Worker
from .reuse import Wanted

_MARKER_PREFIX = "replica-"


@dataclass(frozen=True)
class Membership:
    """One copy's place in a set."""

    set_id: str
    other_cards: Sequence[list[str]]  # of each other copy, as `gpu` names them

    def is_sibling(self, worker: Worker, wanted: Wanted) -> bool:
        record = worker.record
        return wanted.is_model_of(record) and any(wanted.is_on_cards(record, cards) for cards in self.other_cards)

    def mark(self, worker: Worker) -> None:
        with writing(worker.files.folder):
            self._path(worker).touch(0o600)

    def unmark(self, worker: Worker) -> None:
        with contextlib.suppress(OSError):
            self._path(worker).unlink()

    def _path(self, worker: Worker) -> Path:
        return worker.files.path(_MARKER_PREFIX + self.set_id)


def grouped(workers: Sequence[Worker]) -> list[list[Worker]]:
    """The workers of each model, in the order of their cards. Sets that share a worker count as one."""
    sets = {worker: _sets_of(worker) for worker in workers}
    groups: list[list[Worker]] = []
    for worker in workers:
        linked = [group for group in groups if any(sets[worker] & sets[other] for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(other for group in linked for other in group), worker])
    return [sorted(group, key=_card_numbers) for group in groups]


def _sets_of(worker: Worker) -> set[str]:
    return {path.suffix for path in worker.files.folder.glob(f"{worker.files.id}.{_MARKER_PREFIX}*")}


def _card_numbers(worker: Worker) -> list[int]:
    return [card.index or 0 for card in worker.record.layout.cards]
