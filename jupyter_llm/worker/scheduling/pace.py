"""How fast the engine is going. Pure: the caller supplies the time."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

STEP_SECONDS = 0.25
# The CPU's attention is several times faster on this many tokens than on one fewer.
_ATTENTION_BLOCK = 64
# The longest wait that a whole block is worth, with and without an answer streaming to someone.
_STREAMING_BLOCK_SECONDS = 0.6
_QUIET_BLOCK_SECONDS = 4.0
_LEAST_BUDGET = 8
_FIRST_TOKENS_PER_SECOND = 128.0
_GREATEST_SPEED_UP = 4  # from one step to the next, so that one odd timing cannot make a long step
_TOKEN_RATE_SECONDS = 3.0
_ROW_RATE_SECONDS = 60.0  # a row may take many seconds, and several end together
_PAUSE_SECONDS = 2.0  # work after a longer pause is measured by itself


class Pace:
    """Sizes each step to last about STEP_SECONDS."""

    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._tokens_per_second = _FIRST_TOKENS_PER_SECOND

    def budget(self, *, streaming: bool) -> int:
        fitting = int(self._tokens_per_second * STEP_SECONDS)
        bearable = _STREAMING_BLOCK_SECONDS if streaming else _QUIET_BLOCK_SECONDS
        if _ATTENTION_BLOCK / self._tokens_per_second > bearable:
            return max(_LEAST_BUDGET, fitting)
        whole_blocks = max(_ATTENTION_BLOCK, fitting - fitting % _ATTENTION_BLOCK)
        return min(whole_blocks, self._batch)

    def observe(self, tokens: int, seconds: float, budget: int) -> None:
        if tokens >= min(budget // 2, _ATTENTION_BLOCK):  # a small step says little about a large one
            self._tokens_per_second = min(tokens / max(seconds, 1e-4), _GREATEST_SPEED_UP * self._tokens_per_second)


@dataclass(frozen=True)
class StepCounts:
    """What one step did."""

    read: int = 0  # tokens of prompts, without those that were cached
    written: int = 0
    rows: int | None = None  # of maps, that it finished; None if it worked on none


class _Rate:
    """An amount a second, over whole steps, so that it does not fall to nothing during a long one."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._steps: deque[tuple[float, float, int]] = deque()
        self._total = 0
        self.per_second = 0.0  # another thread reads this

    def add(self, started: float, ended: float, amount: int) -> None:
        self._steps.append((started, ended, amount))
        self._total += amount
        while self._steps[0][1] < ended - self._seconds:
            self._total -= self._steps.popleft()[2]
        self.per_second = self._total / max(ended - self._steps[0][0], 1e-4)

    def clear(self) -> None:
        self._steps.clear()
        self._total = 0
        self.per_second = 0.0


class Throughput:
    """The recent speed of the work in progress."""

    def __init__(self) -> None:
        self.read = _Rate(_TOKEN_RATE_SECONDS)
        self.written = _Rate(_TOKEN_RATE_SECONDS)
        self.rows = _Rate(_ROW_RATE_SECONDS)
        self._started = self._ended = 0.0

    def start_step(self, now: float) -> None:
        self._started = now
        if now - self._ended > _PAUSE_SECONDS:
            for rate in (self.read, self.written, self.rows):
                rate.clear()

    def end_step(self, now: float, counts: StepCounts) -> None:
        self._ended = now
        self.read.add(self._started, now, counts.read)
        self.written.add(self._started, now, counts.written)
        if counts.rows is None:
            self.rows.clear()
        else:
            self.rows.add(self._started, now, counts.rows)
