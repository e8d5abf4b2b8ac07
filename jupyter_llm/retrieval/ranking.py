"""Ranks passages by their words, by their meaning, or by both. Pure."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from .hits import Hit, Hits
from .index_file import Passage
from .keywords import Keywords, Scores, best

Vectors = npt.NDArray[np.float32]
_WEIGHT_OF_WORDS = 2


class Ranking:
    def __init__(self, passages: list[Passage], vectors: Vectors, unreadable: list[int]) -> None:
        """The vectors of the `unreadable` passages mean nothing, so only words find those."""
        self.passages = passages
        self._vectors = vectors
        self._unreadable = unreadable
        self._keywords = Keywords([passage.text for passage in passages])

    def by_meaning(self, vector: Vectors, wanted: int) -> Hits:
        cosines = self._vectors @ vector
        cosines[self._unreadable] = -np.inf
        return self._hits(cosines, cosines, wanted, above=-np.inf)

    def by_words(self, query: str, wanted: int) -> Hits:
        scores = self._keywords.scores(query)
        scores /= scores.max() or 1
        return self._hits(_with_exact_first(scores, self._keywords.exact(query, scores)), scores, wanted, above=0)

    def by_both(self, query: str, vector: Vectors, wanted: int) -> Hits:
        """A hit's score is still its cosine, which unlike a rank can say that nothing fits."""
        words = self._keywords.scores(query)
        cosines = self._vectors @ vector
        # Models differ in their range of cosines, so it is stretched to that of the words.
        meaning = (cosines - cosines.min()) / max(np.ptp(cosines), 1e-6)
        meaning[self._unreadable] = words[self._unreadable].clip(max=1)
        scores = _WEIGHT_OF_WORDS * words + meaning
        return self._hits(_with_exact_first(scores, self._keywords.exact(query, words)), cosines, wanted, above=-np.inf)

    def _hits(self, order: Scores, scores: Scores, wanted: int, *, above: float) -> Hits:
        found = [(self.passages[number], scores[number]) for number in best(order, wanted) if order[number] > above]
        return Hits(Hit(each.text, each.source, each.place, float(score)) for each, score in found)


def _with_exact_first(scores: Scores, exact: Scores) -> Scores:
    return np.where(exact > 0, scores.max() + exact * scores, scores)
