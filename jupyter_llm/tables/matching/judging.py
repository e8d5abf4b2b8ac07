"""Has a chat model or a reranker say whether two texts are the same thing."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Generator

from ...backends.base import Backend
from ...core.findings import LLMError
from ...core.options import CallOptions, MapOptions
from ...results.batch import Batch, Stage
from ...results.embedding import LENIENT, EmbeddingWork
from ...results.store import checkpoint_for
from ..inputs.questions import Questions
from ..inputs.rows import Rows
from ..runs.chat import ChatMap

Texts = list[tuple[str, str]]
_QUESTION = "A: {}\nB: {}\n\nDo A and B refer to exactly the same thing? Answer yes or no."
_LEAST_PROBABILITY = 1e-9
_LEAST_KNOWN = 5  # pairs of each kind, to try a judge on
_LEAST_ACCURACY = 0.8


def rate(judge: Backend, pairs: Texts, named: CallOptions) -> Generator[Stage, None, list[float]]:
    """How sure it is of each pair, as log-odds. A server's model only says yes or no."""
    asking = _by_reranking if judge.ensure_loaded().embeds else _by_chat
    stage, ratings = asking(judge, pairs, named)
    yield stage
    return ratings()


def _by_chat(judge: Backend, pairs: Texts, named: CallOptions) -> tuple[Stage, Callable[[], list[float]]]:
    options = MapOptions(choices=[True, False], describe=False, details=True) | named
    run = ChatMap(Questions(judge, Rows([_QUESTION.format(*pair) for pair in pairs]), options))
    run.report.name = "Judging"

    def ratings() -> list[float]:
        for found in run.report.row_findings:
            if found.first.severity == "error":
                raise LLMError(found.first)
        chances = [each.probabilities or (each.text == "True", each.text == "False") for each in run.answers if each]
        return [math.log(max(yes, _LEAST_PROBABILITY) / max(no, _LEAST_PROBABILITY)) for yes, no in chances]

    return [run.batch], ratings


def _by_reranking(judge: Backend, pairs: Texts, named: CallOptions) -> tuple[Stage, Callable[[], list[float]]]:
    work = EmbeddingWork(
        [right for _, right in pairs], [left for left, _ in pairs], judge.ensure_loaded().context, LENIENT
    )
    return [Batch(judge, work, checkpoint_for(judge, named))], lambda: work.array().ravel().tolist()


def thresholds(of_matches: list[float], of_mismatches: list[float]) -> tuple[float, float] | None:
    """The ratings below which it means no, and above which it means yes. None if it cannot tell the two kinds apart."""
    if min(len(of_matches), len(of_mismatches)) < _LEAST_KNOWN:
        return 0.0, 0.0
    middle = (statistics.median(of_matches) + statistics.median(of_mismatches)) / 2
    right = sum(each > middle for each in of_matches) + sum(each < middle for each in of_mismatches)
    if right < _LEAST_ACCURACY * (len(of_matches) + len(of_mismatches)):
        return None
    return min(middle, statistics.median(of_mismatches) + 1e-6), middle
