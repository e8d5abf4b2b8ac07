"""How fast the engine is going. Pure: the caller supplies the time."""

from __future__ import annotations

from collections import deque

STEP_SECONDS = 0.25
# The CPU's attention is several times faster on this many tokens than on one fewer.
_TILE = 64
# The longest wait that a whole tile is worth, with and without an answer streaming to someone.
_STREAMING_TILE_SECONDS, _QUIET_TILE_SECONDS = 0.6, 4.0
_LEAST_BUDGET = 8
_GREATEST_SPEED_UP = 4  # from one step to the next, so that one odd timing cannot make a long step
_RATE_SECONDS = 3.0


class Pace:
    """Sizes each step to last about STEP_SECONDS."""

    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._tokens_per_second = 128.0

    def budget(self, *, streaming: bool) -> int:
        fitting = int(self._tokens_per_second * STEP_SECONDS)
        bearable = _STREAMING_TILE_SECONDS if streaming else _QUIET_TILE_SECONDS
        if _TILE / self._tokens_per_second > bearable:
            return max(_LEAST_BUDGET, fitting)
        whole_tiles = max(_TILE, fitting - fitting % _TILE)
        return min(whole_tiles, self._batch)

    def observe(self, tokens: int, seconds: float, budget: int) -> None:
        if tokens >= min(budget // 2, _TILE):  # a small step says little about a large one
            self._tokens_per_second = min(tokens / max(seconds, 1e-4), _GREATEST_SPEED_UP * self._tokens_per_second)


class Throughput:
    """The tokens written in the last few seconds."""

    def __init__(self) -> None:
        self.tokens = 0
        self._samples: deque[tuple[float, int]] = deque(maxlen=64)

    def sample(self, now: float) -> None:
        self._samples.append((now, self.tokens))

    def per_second(self, now: float) -> float:
        for then, tokens in list(self._samples):  # a copy, as another thread asks
            if 0.1 < now - then < _RATE_SECONDS:
                return (self.tokens - tokens) / (now - then)
        return 0.0
