"""Finds the few tokens that top-k could keep, without sorting or copying a whole vocabulary. Pure."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

Tokens = npt.NDArray[np.intp]
Mask = npt.NDArray[np.uint8]  # one bit for each token, the lowest first
_Values = npt.NDArray[np.float32]

_ROWS = 32
_SPARSE_WORDS = 512  # a mask with no more non-zero words of 32 bits is listed outright


def likeliest(logits: _Values, count: int) -> Tokens:
    """All the tokens above some threshold, and at least `count` of them."""
    if len(logits) < 2 * _ROWS * count:
        return np.arange(len(logits))
    # Laid out as a table, `count` columns reach the threshold, and only those need a second look.
    width = len(logits) // _ROWS
    peaks = np.maximum.reduce(logits[: _ROWS * width].reshape(_ROWS, width))
    ranked = peaks.copy()
    ranked.partition(-count)
    threshold = ranked[-count]
    tokens: Tokens = (np.arange(0, _ROWS * width, width)[:, None] + (peaks >= threshold).nonzero()[0]).ravel()
    if len(logits) % _ROWS:
        tokens = np.append(tokens, np.arange(_ROWS * width, len(logits)))
    return tokens.compress(logits.take(tokens) >= threshold)


def likeliest_allowed(logits: _Values, count: int, mask: Mask) -> Tokens:
    """The allowed tokens above some threshold: at least `count` of them, or all that there are."""
    words = mask.view(np.uint32)
    if np.count_nonzero(words) <= _SPARSE_WORDS:
        filled = words.nonzero()[0]
        word, bit = np.divmod(np.unpackbits(words[filled].view(np.uint8), bitorder="little").nonzero()[0], 32)
        tokens: Tokens = filled[word] * 32 + bit
        return tokens[tokens < len(logits)]
    tokens = allowed(likeliest(logits, 2 * count), mask)
    if len(tokens) >= count or 2 * count >= len(logits):  # as inside a string, where nearly every token will do
        return tokens
    return allowed(likeliest(masked(logits, mask), count), mask)


def allowed(tokens: Tokens, mask: Mask) -> Tokens:
    kept: Tokens = tokens[(mask[tokens >> 3] >> (tokens & 7)) & 1 == 1]
    return kept


def masked(logits: _Values, mask: Mask) -> _Values:
    return np.where(np.unpackbits(mask, count=len(logits), bitorder="little").view(bool), logits, np.float32(-np.inf))
