"""Finds the few tokens that top-k could keep, without sorting or copying a whole vocabulary. Pure."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

Tokens = npt.NDArray[np.intp]
Mask = npt.NDArray[np.uint8]  # one bit for each token, the lowest first
_Values = npt.NDArray[np.float32]

_COLUMNS = 2048
MOST_NARROWED = _COLUMNS // 4
_SPARSE_WORDS = 512  # a mask with no more non-zero words of 32 bits is listed outright


def likeliest(logits: _Values, count: int) -> Tokens:
    """All the tokens above some threshold, and at least `count` of them."""
    whole = len(logits) - len(logits) % _COLUMNS
    if not whole:
        return np.arange(len(logits))
    # Laid out as a table, `count` columns reach the threshold, and only those need a second look.
    table = logits[:whole].reshape(-1, _COLUMNS)
    peaks = np.maximum.reduce(table)
    threshold = np.partition(peaks, -count)[-count]
    columns = (peaks >= threshold).nonzero()[0]
    rows, places = np.divmod((table.take(columns, axis=1) >= threshold).ravel().nonzero()[0], len(columns))
    rest = (logits[whole:] >= threshold).nonzero()[0]
    return np.concatenate([rows * _COLUMNS + columns[places], whole + rest])


def likeliest_allowed(logits: _Values, count: int, mask: Mask) -> Tokens:
    """The allowed tokens above some threshold: at least `count` of them, or all that there are."""
    words = mask.view(np.uint32)
    if np.count_nonzero(words) <= _SPARSE_WORDS:
        filled = words.nonzero()[0]
        word, bit = np.divmod(np.unpackbits(words[filled].view(np.uint8), bitorder="little").nonzero()[0], 32)
        tokens: Tokens = filled[word] * 32 + bit
        return tokens[tokens < len(logits)]
    tokens = allowed(likeliest(logits, 2 * count), mask)
    if len(tokens) >= count:  # as inside a string, where nearly every token will do
        return tokens
    return allowed(likeliest(masked(logits, mask), count), mask)


def allowed(tokens: Tokens, mask: Mask) -> Tokens:
    kept: Tokens = tokens[(mask[tokens >> 3] >> (tokens & 7)) & 1 == 1]
    return kept


def masked(logits: _Values, mask: Mask) -> _Values:
    return np.where(np.unpackbits(mask, count=len(logits), bitorder="little").view(bool), logits, np.float32(-np.inf))
