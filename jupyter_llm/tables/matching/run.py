"""Runs a match: embeds both columns, finds candidates, has the doubtful ones judged, and pairs the rows."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...backends.base import Backend, Handle, backend_of
from ...core import activity
from ...core.causes.running import USE_A_MULTILINGUAL_MODEL
from ...core.findings import Finding, finding, invalid
from ...core.frames import frame_library, installed_library, is_dask, is_frame, is_missing
from ...core.options import CallOptions
from ...core.units import count
from ...results.batch import Batch, Stage, run_stages
from ...results.embedding import LENIENT, STRICT, EmbeddingWork, texts_of
from ...results.store import checkpoint_for
from ..outputs.columns import make_column, make_frame
from ..outputs.results import with_findings
from . import judging
from .candidates import Candidate, Floats, candidates
from .pairing import Pair, pair_up, sort_by_doubt

_TRIED = 20  # sure pairs, to learn what the judge's ratings mean
_REPORTED_EVERY = 200


class _Column:
    """Its different texts, and the rows that have each."""

    def __init__(self, given: Any, name: str) -> None:
        if isinstance(given, str | Mapping) or is_frame(given) or is_dask(given) or not isinstance(given, Iterable):
            raise invalid(
                f"`{name}` must be a Series or a list, not {type(given).__name__}.", 'Give one column, as `df["name"]`.'
            )
        values = ["" if is_missing(value) else value for value in given]
        self.size = len(values)
        self.index: Any = getattr(given, "index", None) if frame_library(given) == "pandas" else None
        rows: dict[str, list[int]] = {}
        for row, text in enumerate(texts_of(values)):
            if text.strip():
                rows.setdefault(text.strip(), []).append(row)
        self.texts = list(rows)
        self.rows = list(rows.values())


class Matching:
    def __init__(self, backend: Backend, left: Any, right: Any, judge: Any, named: CallOptions) -> None:
        if not isinstance(judge, Handle | None):
            raise invalid(f"`judge` takes a loaded model, not {type(judge).__name__}.", "Give what `llm.load` returns.")
        self._backend = backend
        self._judge = judge
        self._named = named
        self._library = frame_library(left) or frame_library(right) or installed_library()
        self._left = _Column(left, "left")
        self._right = self._left if right is None else _Column(right, "right")
        self._is_one_column = right is None
        if self._right.index is not None and not self._right.index.is_unique:
            summary = "An index label is repeated, so `match` could not say which row it means."
            raise invalid(summary, "Use `reset_index(drop=True)` first.")
        self._candidates: list[list[Candidate]] = []
        self._verdicts: dict[Pair, bool] = {}
        self.findings: list[Finding] = []

    def run(self) -> Any:
        if self._left.texts and self._right.texts:
            run_stages(self._stages())
        return self._frame(pair_up(self._candidates, self._verdicts, is_one_column=self._is_one_column))

    def _stages(self) -> Iterator[Stage]:
        backend = self._backend
        left = self._left.texts
        right = self._right.texts
        tolerance = STRICT if backend.info.is_remote else LENIENT  # the spelling of every text is compared whole
        work = EmbeddingWork(
            left if self._is_one_column else left + right, None, backend.ensure_loaded().context, tolerance
        )
        yield [Batch(backend, work, checkpoint_for(backend, self._named))]
        vectors = self._readable(work)
        for found in candidates(
            left, right, vectors[: len(left)], vectors[-len(right) :], is_one_column=self._is_one_column
        ):
            if len(self._candidates) % _REPORTED_EVERY == 0:
                activity.report(f"Comparing {count(len(left), 'text')}", len(self._candidates) / len(left))
            self._candidates.append(found)
        if self._judge:
            yield from self._judging(backend_of(self._judge))

    def _readable(self, work: EmbeddingWork) -> Floats:
        vectors = work.array()
        unreadable = np.array([vector.unreadable for vector in work.vectors])
        vectors[unreadable] = 0
        if unreadable.any():
            summary = f"The model cannot read {count(int(unreadable.sum()), 'text')}, which only spelling could match."
            self.findings.append(finding("text-unreadable", summary, fix=USE_A_MULTILINGUAL_MODEL, severity="warning"))
        return vectors

    def _judging(self, judge: Backend) -> Iterator[Stage]:
        sure, doubtful = sort_by_doubt(self._candidates, is_one_column=self._is_one_column)
        if not doubtful:
            return
        matches = random.Random(0).sample(sure, min(_TRIED, len(sure)))
        mismatches = [
            (left, found[-1].number) for left, right in matches if (found := self._candidates[left])[-1].number != right
        ]
        ratings = yield from judging.rate(judge, self._texts(matches + mismatches), self._named)
        thresholds = judging.thresholds(ratings[: len(matches)], ratings[len(matches) :])
        if not thresholds:
            self.findings.append(finding("judge-unused"))
            return
        no, yes = thresholds
        ratings = yield from judging.rate(judge, self._texts(doubtful), self._named)
        self._verdicts = {
            pair: rating > yes for pair, rating in zip(doubtful, ratings, strict=True) if not no < rating <= yes
        }

    def _texts(self, pairs: list[Pair]) -> judging.Texts:
        return [(self._left.texts[left], self._right.texts[right]) for left, right in pairs]

    def _frame(self, partners: dict[int, Candidate]) -> Any:
        matched: list[int | None] = [None] * self._left.size
        scores: list[float | None] = [None] * self._left.size
        for number, rows in enumerate(self._left.rows):
            for row in rows:
                if self._is_one_column and len(rows) > 1:
                    matched[row] = rows[1] if row == rows[0] else rows[0]
                    scores[row] = 1.0
                elif number in partners:
                    matched[row] = self._right.rows[partners[number].number][0]
                    scores[row] = partners[number].score
        labels: Any = range(self._right.size) if self._right.index is None else self._right.index.tolist()
        match = make_column(self._library, "match", [None if row is None else labels[row] for row in matched], {int})
        frame = make_frame(
            self._library, {"match": match, "score": make_column(self._library, "score", scores, {float})}
        )
        if self._left.index is not None:
            frame.index = self._left.index
        return with_findings(frame, self.findings)
