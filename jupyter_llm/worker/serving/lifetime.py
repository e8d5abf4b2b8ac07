"""When a worker retires. Pure: the caller supplies the time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...core.options import DEFAULT_KEEP_ALIVE

ORPHAN_SECONDS = 120.0  # long enough for a kernel to restart
_GRACE_SECONDS = 2.0  # so that even with keep_alive=0, a load lives to see its first request


@dataclass
class Lifetime:
    used_at: float
    keep_alive: float | None = None  # as last named by a caller
    vanished_at: float = -math.inf  # when the last holder left without a word

    def expiry(self, holders: int) -> tuple[float, str]:
        """When an idle worker exits, and why."""
        idle = self.used_at + max(_GRACE_SECONDS, DEFAULT_KEEP_ALIVE if self.keep_alive is None else self.keep_alive)
        orphaned = max(self.vanished_at, self.used_at) + ORPHAN_SECONDS
        if not holders and self.keep_alive is None and orphaned < idle:
            return orphaned, "nobody held it"
        return idle, "it was idle for its keep_alive"
