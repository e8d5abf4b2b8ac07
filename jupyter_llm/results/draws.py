"""Numbers the times that one question is sampled, so that each time has its own stored answer.

A cell that runs again gives back the numbers that it took, and so gets the same answers.
"""

from __future__ import annotations

import heapq
import threading
from collections import Counter, defaultdict

from ..core.replay import settings

_lock = threading.RLock()
_issued = Counter[str]()
_returned: defaultdict[str, list[int]] = defaultdict(list)  # heaps


class Draw:
    def __init__(self, question: str) -> None:
        self._question = question
        self._is_taken = True
        running = settings.running_cell()
        with _lock:
            if running:
                _draws_of(*running).add(self)
            if _returned.get(question):
                self.number = heapq.heappop(_returned[question])
            else:
                self.number = _issued[question]
                _issued[question] += 1

    def give_back(self) -> None:
        """If nothing came of it, the next try is the same draw."""
        with _lock:
            if self._is_taken:
                self._is_taken = False
                heapq.heappush(_returned[self._question], self.number)


_by_cell: dict[str, tuple[str, set[Draw]]] = {}  # those of its latest run


def _draws_of(cell: str, run: str) -> set[Draw]:
    latest, draws = _by_cell.get(cell, ("", set()))
    if latest != run:
        for draw in draws:
            draw.give_back()
        _by_cell[cell] = run, set()
    return _by_cell[cell][1]
