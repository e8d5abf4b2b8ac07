"""Guesses the next tokens from earlier text that ends the same way. Pure."""

from __future__ import annotations

import itertools

from ..engine.step import IMAGE_TOKEN

_NGRAM = 3  # tokens that must match
_SURE_NGRAM = 6  # a match this long is a copy in progress


class Copier:
    """For one answer."""

    def __init__(self) -> None:
        self._position_after: dict[tuple[int, ...], int] = {}
        self._indexed = _NGRAM

    def propose(self, tokens: list[int], limit: int) -> tuple[list[int], bool]:
        """The guesses, and whether a copy is in progress."""
        for position in range(self._indexed, len(tokens)):
            self._position_after[tuple(tokens[position - _NGRAM : position])] = position
        self._indexed = max(self._indexed, len(tokens))
        at = self._position_after.get(tuple(tokens[-_NGRAM:]))
        if at is None:
            return [], False
        is_copying = at >= _SURE_NGRAM and tokens[at - _SURE_NGRAM : at] == tokens[-_SURE_NGRAM:]
        return list(itertools.takewhile(lambda token: token != IMAGE_TOKEN, tokens[at : at + limit])), is_copying
