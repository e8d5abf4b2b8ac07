"""Guesses the next tokens from earlier text that ends the same way. Pure.

Checking several tokens in one step costs far less than a step for each, so copying runs quickly.
"""

from __future__ import annotations

import itertools

from ..engine.step import IMAGE_TOKEN

_NGRAM = 3  # tokens that must match
_SURE_NGRAM = 6  # a match this long is a copy in progress
# With the token being fed, each of these lengths fills the engine's tiles of four.
_SHORT_DRAFT = 3
_USUAL_DRAFT = 7
_LONG_DRAFT = 15
_MAX_PAUSE = 64
_MISSES_BEFORE_DOUBT = 4  # after which even a sure match waits out the pause


class Drafter:
    def __init__(self) -> None:
        self._position_after: dict[tuple[int, ...], int] = {}
        self._indexed = _NGRAM
        self._misses = 0
        self._pause = 0
        self._draft_length = _USUAL_DRAFT

    def propose(self, tokens: list[int], limit: int) -> list[int]:
        for position in range(self._indexed, len(tokens)):
            self._position_after[tuple(tokens[position - _NGRAM : position])] = position
        self._indexed = max(self._indexed, len(tokens))
        self._pause -= 1
        if (at := self._position_after.get(tuple(tokens[-_NGRAM:]))) is None:
            return []
        sure = at >= _SURE_NGRAM and tokens[at - _SURE_NGRAM : at] == tokens[-_SURE_NGRAM:]
        if self._pause > 0 and not (sure and self._misses < _MISSES_BEFORE_DOUBT):
            return []
        guesses = tokens[at : at + min(limit, self._draft_length if sure else _SHORT_DRAFT)]
        return list(itertools.takewhile(lambda token: token != IMAGE_TOKEN, guesses))

    def learn(self, guessed: int, accepted: int) -> None:
        """Adapt to a draft's result: a wholly right one doubles the next, and each miss doubles the pause."""
        if accepted == guessed:
            self._draft_length = min(_LONG_DRAFT, 2 * guessed + 1)
        elif accepted > _SHORT_DRAFT:
            self._draft_length = _USUAL_DRAFT
        else:
            self._draft_length = _SHORT_DRAFT
        self._misses = 0 if accepted else self._misses + 1
        self._pause = 0 if accepted else min(2**self._misses, _MAX_PAUSE)
