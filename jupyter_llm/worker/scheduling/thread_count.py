"""How many threads the engine should use on a shared machine. Pure: the caller supplies the readings.

The threads wait for each other after every operation, so one thread too many costs far more than one too few.
"""

from __future__ import annotations

import math

from ...hardware.occupancy import CpuReading

WINDOW_SECONDS = 0.1  # the system counts idle time in hundredths of a second
_TOLERATED_SHORTFALL = 0.6  # of a core; a client that is showing the answer takes less
_NEARLY_A_CORE = 0.7
_TRIAL_SECONDS = 15.0
_MOSTLY_WORKING = 0.8


class ThreadCount:
    """A count that follows the free cores, and now and then tries for more, which others may have to yield."""

    def __init__(self, most: int, reading: CpuReading) -> None:
        self.threads = most
        self._most = most
        self._reading = reading
        self._rest_seconds = 0.0
        self._trial_at = 0.0
        self._is_on_trial = False

    @property
    def is_reduced(self) -> bool:
        return self.threads < self._most

    def is_due(self, now: float) -> bool:
        return now - self._reading.clock >= WINDOW_SECONDS

    def note_rest(self, seconds: float) -> None:
        self._rest_seconds += seconds

    def observe(self, reading: CpuReading) -> None:
        cores = reading.cores_since(self._reading)
        # What others used while the engine rested says nothing of what they would yield to it.
        was_working = self._rest_seconds < (1 - _MOSTLY_WORKING) * (reading.clock - self._reading.clock)
        tolerated = 1 - _NEARLY_A_CORE if self._is_on_trial else _TOLERATED_SHORTFALL
        affordable = max(1, math.floor(cores + tolerated))
        free = math.floor(cores + 1 - _NEARLY_A_CORE)
        self._reading = reading
        self._rest_seconds = 0.0
        self._is_on_trial = False
        if was_working and affordable < self.threads:
            self.threads = affordable
            self._trial_at = reading.clock + _TRIAL_SECONDS
        elif free > self.threads:
            self.threads = min(self._most, free)
        elif self.is_reduced and reading.clock >= self._trial_at:
            self.threads = min(self._most, self.threads + math.ceil(self.threads / 4))
            self._is_on_trial = True
