"""Tells labels apart by the embeddings of some solved texts. Pure."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

Vectors = npt.NDArray[np.float32]
_RIDGE = 1.0
_SURENESS = 2.5  # the log-odds that an average example gets, which makes a confidence about as high as the accuracy
_ROWS_AT_ONCE = 8192


class Classifier:
    """Ridge regression, in which every label weighs the same. From few examples it is close to the nearest centroid."""

    def __init__(self, vectors: Vectors, labels: Sequence[int], label_count: int) -> None:
        targets = np.eye(label_count)[list(labels)]
        weights = targets @ (len(labels) / label_count / targets.sum(axis=0))
        self._centre = np.average(vectors, axis=0, weights=weights)
        centred = vectors - self._centre
        weighted = centred.T * weights
        spread = weighted @ centred + _RIDGE * np.eye(vectors.shape[1])
        directions = np.linalg.solve(spread, weighted @ targets)
        own_score = np.average((centred @ directions * targets).sum(axis=1), weights=weights)
        self._directions = directions * (_SURENESS + np.log(label_count)) / max(own_score, 1e-6)

    def probabilities(self, vectors: Vectors) -> npt.NDArray[np.float64]:
        parts = np.array_split(vectors, 1 + len(vectors) // _ROWS_AT_ONCE)
        scores = np.concatenate([(part - self._centre) @ self._directions for part in parts])
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        shares: npt.NDArray[np.float64] = odds / odds.sum(axis=1, keepdims=True)
        return shares
