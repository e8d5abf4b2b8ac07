"""Search by words: BM25, and whether a passage has an identifier or a name to the letter."""

from __future__ import annotations

import re
import unicodedata

import bm25s
import numpy as np
import numpy.typing as npt

Scores = npt.NDArray[np.float32]
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # which `\w` leaves out
_WORD = re.compile(f"(?:[^\\W_{_UNSPACED}]|[{_MARKS}])+")
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_PAIR = re.compile(f"(?=([{_UNSPACED}]{{2}}))")
_JOINED = re.compile(r"[a-z0-9_]+(?:[-./:@][a-z0-9_]+)*")
_LIKE_AN_IDENTIFIER = re.compile(r"[a-z].*[0-9]|[0-9].*[a-z].*[0-9]|[0-9][-./:][0-9]|[0-9]{5}|[_@]|[a-z]{2}\.[a-z]{2}")
_LONGEST_NAME = 4  # words. A query of no more may be a name
_CHECKED = 200  # of the best passages, for an exact match


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _identifiers(folded: str) -> list[str]:
    return [word for word in _JOINED.findall(folded) if not word.isalpha() and _LIKE_AN_IDENTIFIER.search(word[:100])]


def terms(text: str) -> list[str]:
    """Words, and an identifier both whole and in parts. A script without spaces gives characters and their pairs."""
    folded = _folded(text)
    whole = [word for word in _identifiers(folded) if not word.isalnum()]
    if folded.isascii():
        return _WORD.findall(folded) + whole
    return _WORD.findall(folded) + whole + _CHARACTER.findall(folded) + _PAIR.findall(folded)


class Keywords:
    def __init__(self, texts: list[str]) -> None:
        self._texts = texts
        self._numbers = {"": 0}  # bm25s needs at least one term
        corpus = [[self._numbers.setdefault(term, len(self._numbers)) for term in terms(text)] or [0] for text in texts]
        self._bm25 = bm25s.BM25()
        self._bm25.index((corpus, self._numbers), show_progress=False)
        self._holders = np.diff(self._bm25.scores["indptr"])  # how many passages have each term

    def scores(self, query: str) -> Scores:
        """About how much of the query each passage has: 0 for none of its words, and 1 for all of them once.

        Rare words count for more. One that no passage has counts most, as the query is then in other words.
        """
        numbers = [self._numbers.get(term) for term in terms(query)]
        known = [number for number in numbers if number is not None]
        if not known:
            return np.zeros(len(self._texts), np.float32)
        holders = np.array([0 if number is None else self._holders[number] for number in numbers])
        rarity = np.log1p((len(self._texts) - holders + 0.5) / (holders + 0.5))
        scores: Scores = self._bm25.get_scores(known)
        scores *= (1 + self._bm25.k1) / rarity.sum()
        return scores

    def exact(self, query: str, scores: Scores) -> Scores:
        """The share of the query's identifiers that each passage has to the letter. A short query is one itself."""
        folded = _folded(query).strip(" \n\"'“”?")
        wanted = set(_identifiers(folded))
        if len(_WORD.findall(folded)) + len(_CHARACTER.findall(folded)) / 2 <= _LONGEST_NAME:
            wanted.add(folded)
        shares = np.zeros_like(scores)
        patterns = [_alone(text) for text in wanted if text]
        for number in best(scores, _CHECKED) if patterns else ():
            text = _folded(self._texts[number])
            shares[number] = sum(bool(pattern.search(text)) for pattern in patterns) / len(patterns)
        return shares * (scores > 0)


def _alone(text: str) -> re.Pattern[str]:
    """It matches that text, unless as a part of a longer word or identifier."""
    words = r"\s+".join(map(re.escape, text.split()))
    return re.compile(rf"(?<![a-z0-9_]){words}(?![a-z0-9_]|[-.][0-9])")


def best(scores: Scores, wanted: int) -> list[int]:
    """The numbers of the highest, in order."""
    wanted = min(wanted, len(scores))
    chosen = np.sort(np.argpartition(-scores, wanted - 1)[:wanted])
    ranked: list[int] = chosen[np.argsort(-scores[chosen], kind="stable")].tolist()
    return ranked
