"""Each text's likeliest partners, by spelling and by meaning. Pure. It holds the scores of one block at a time."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]
CANDIDATES = 5
_SCORES_AT_ONCE = 4_000_000
_WEIGHT_OF_MEANING = 0.2
_IF_CODES_CONFLICT = 0.7
_WITHIN_A_CODE = re.compile(r"(?<=\w)[-./'’](?=\w)")  # KX-TG1034 is also written KXTG1034


class Candidate(NamedTuple):
    number: int  # among the right texts
    score: float
    differs_in_a_code: bool  # the left text has a number or a code that this one lacks


def words_of(text: str) -> list[str]:
    plain = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return re.findall(r"\w+", _WITHIN_A_CODE.sub("", plain.casefold()))


def _trigrams(text: str) -> Counter[str]:
    padded = [f" {word} " for word in words_of(text) or text.split()]
    return Counter(word[start : start + 3] for word in padded for start in range(len(word) - 2))


class Spelling:
    """The cosine between texts' character trigrams, weighted by TF-IDF."""

    def __init__(self, left: list[str], right: list[str]) -> None:
        having = Counter(trigram for text in (*left, *right) for trigram in _trigrams(text))
        self._rarity = {trigram: 1 + math.log((1 + len(left) + len(right)) / (1 + n)) for trigram, n in having.items()}
        self._size = len(right)
        found: dict[str, tuple[list[int], list[float]]] = {}
        for number, text in enumerate(right):
            for trigram, weight in self._weights(text).items():
                numbers, weights = found.setdefault(trigram, ([], []))
                numbers.append(number)
                weights.append(weight)
        self._postings = {
            each: (np.array(numbers), np.array(weights, np.float32)) for each, (numbers, weights) in found.items()
        }

    def _weights(self, text: str) -> dict[str, float]:
        weights = {trigram: (1 + math.log(n)) * self._rarity[trigram] for trigram, n in _trigrams(text).items()}
        length = math.hypot(*weights.values())
        return {trigram: weight / length for trigram, weight in weights.items()}

    def scores(self, text: str) -> Floats:
        scores = np.zeros(self._size, np.float32)
        for trigram, weight in self._weights(text).items():
            if trigram in self._postings:
                numbers, weights = self._postings[trigram]
                np.add.at(scores, numbers, weights * np.float32(weight))
        return scores


def candidates(
    left: list[str], right: list[str], left_vectors: Floats, right_vectors: Floats, *, is_one_column: bool
) -> Iterator[list[Candidate]]:
    """For each left text, the best first. A vector of zeros leaves it to the spelling."""
    spelling = Spelling(left, right)
    block = max(1, _SCORES_AT_ONCE // len(right))
    for start in range(0, len(left), block):
        for number, cosines in enumerate(left_vectors[start : start + block] @ right_vectors.T, start):
            weight = _WEIGHT_OF_MEANING if left_vectors[number].any() else 0
            scores = np.float32(1 - weight) * spelling.scores(left[number]) + np.float32(weight) * cosines
            if is_one_column:
                scores[number] = -np.inf
            found = []
            for _ in range(min(CANDIDATES, len(right) - is_one_column)):
                best = int(scores.argmax())
                found.append(_by_codes(best, float(scores[best]), left[number], right[best]))
                scores[best] = -np.inf
            yield sorted(found, key=lambda candidate: -candidate.score)


def _by_codes(number: int, score: float, left: str, right: str) -> Candidate:
    """One digit is little to spelling or meaning, but it tells two models, years or house numbers apart."""
    left_lacks = _lacks_a_code(left, of=right)
    right_lacks = _lacks_a_code(right, of=left)
    if left_lacks and right_lacks:
        score *= _IF_CODES_CONFLICT
    return Candidate(number, min(1.0, max(0.0, score)), right_lacks)


def _lacks_a_code(text: str, *, of: str) -> bool:
    words = words_of(text)
    codes = [word for word in words_of(of) if any(map(str.isdigit, word)) and word not in words]
    joined = "".join(words)
    return any(not re.search(rf"(?<![0-9]){re.escape(code)}(?![0-9])", joined) for code in codes)
