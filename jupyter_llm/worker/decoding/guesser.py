"""Picks tokens from a draft model's logits, ahead of an answer and without changing it."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from ..engine.model import Logits

_NEGLIGIBLE = 8  # a logit this far below the best adds nothing to the sum


class Guesser:
    def __init__(self, size: int, endings: Container[int], matcher: Any = None) -> None:
        """`size` is that of the model's vocabulary, and `matcher` a copy of the answer's place in its grammar."""
        self._size = size
        self._endings = endings
        self._matcher = matcher

    def pick(self, logits: Logits) -> tuple[list[int], float]:
        """The likeliest token and those that it forces, with its probability. No tokens if the answer would end."""
        logits = logits[: self._size]
        if self._matcher:
            if self._matcher.is_stopped():
                return [], 0
            mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            logits = np.where(np.unpackbits(mask, count=len(logits), bitorder="little"), logits, -np.inf)
        token = int(logits.argmax())
        best = logits[token]
        if token in self._endings or not np.isfinite(best):
            return [], 0
        confidence = 1 / float(np.exp(logits[logits >= best - _NEGLIGIBLE] - best).sum())
        if not self._matcher:
            return [token], confidence
        self._matcher.consume_token(token)
        forced = [] if self._matcher.is_stopped() else self._matcher.compute_ff_tokens()
        self._matcher.consume_tokens(forced)
        return [token, *forced], confidence
