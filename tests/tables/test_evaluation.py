from typing import Literal

import pandas as pd
import polars as pl
import pytest

from jupyter_llm.backends.base import backend_of
from jupyter_llm.core.options import MapOptions
from jupyter_llm.tables.evaluation.run import EvaluationRun
from jupyter_llm.tables.statistics import sign_test, wilson_interval
from tests.support.helpers import fails, ids, reporting_to, watch_requests
from tests.support.reviews import EXAMPLES, REVIEWS, TEMPLATE


def test_the_statistics_give_the_textbook_values():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe 1998
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert (sign_test(0, 0), sign_test(5, 5), sign_test(9, 1)) == (1, 1, 22 / 1024)
    assert sign_test(3000, 2000) < 1e-40


def test_prompts_are_scored_by_their_own_results(smol):
    scores = smol.evaluate({"asked": TEMPLATE, "bare": "{{text}}"}, REVIEWS, truth="label", examples=EXAMPLES)
    assert list(scores) == scores.summary.prompt.tolist() == ["asked", "bare"]
    for score in scores.values():
        right = score.results.answer == REVIEWS.label
        assert score.accuracy == right.mean()
        assert score.interval[0] < score.accuracy <= score.interval[1]
        counted = pd.crosstab(REVIEWS.label, score.results.answer).reindex_like(score.confusion).fillna(0)
        assert (score.confusion == counted).all(axis=None)
        assert set(score.mistakes.row) == set(REVIEWS.index[~right])
        assert score.mistakes.confidence.is_monotonic_decreasing
    assert "McNemar" in str(scores)
    assert "would score 50.0%" in str(scores)


@pytest.mark.parametrize("library", [pd, pl])
def test_rows_that_cannot_be_judged_are_left_out_and_failures_are_wrong(tiny, library):
    texts = ["<img src=x>", "<img src=y>", "seen", "unlabelled", "x" * 9000, None]
    frame = library.DataFrame({"text": texts, "truth": [1.0, 0.0, 1.0, None, 0.0, 1.0]})
    scores = tiny.evaluate({"<i>": "{{text}}"}, frame, truth="truth", examples=[("seen", 1)], choices=[0, 1])
    score = scores["<i>"]
    assert score.rows == 4
    assert score.accuracy <= 0.5
    assert ids(scores.findings) == ["rows-left-out"] * 2
    assert list(score.confusion["(no answer)"]) == [1, 1]
    assert isinstance(score.mistakes, library.DataFrame)
    assert "<img" not in scores._repr_html_()
    assert "<i>" not in scores._repr_html_()


def test_mistakes_in_the_call_cost_no_work(tiny, monkeypatch):
    sent = watch_requests(tiny, monkeypatch)
    for prompts, options, phrase in [
        ({"a": TEMPLATE}, {"truth": "lable"}, "`label`"),
        ({"a": TEMPLATE, "b": "{{txet}}"}, {}, "`text`"),
        ({"a": "{{text}} {{LABEL}}"}, {}, "shows the model the truth"),
        ({"a": TEMPLATE}, {"choices": ["good", "bad"]}, "not a choice"),
        ({"a": TEMPLATE}, {"schema": {"a": "int", "b": "int"}}, "a, b"),
        ([TEMPLATE], {}, "by name"),
    ]:
        with fails("invalid-argument", phrase):
            tiny.evaluate(prompts, REVIEWS, **{"truth": "label", **options})
    assert not sent


@pytest.mark.parametrize("library", [pd, pl])
def test_any_typed_answer_can_be_judged(tiny, library):
    def accuracy(truths, **options):
        frame = library.DataFrame({"text": ["a", "b"], "tags": truths})
        return tiny.evaluate("{{text}}", frame, truth="tags", **options)["prompt"].accuracy

    assert accuracy(["YES ", "no"], regex="yes") == 0.5
    both = {"type": "object", "properties": {"n": {"const": 1}, "tags": {"const": 2}}, "required": ["n", "tags"]}
    assert accuracy([2.0, 2.0], schema=both) == 1
    topics = set[Literal["x", "y", "z"]]
    given = [sorted(tags, reverse=True) for tags in tiny.map(["a", "b"], schema=topics, exact=True)]
    assert accuracy([given[0], ["other"]], schema=topics, exact=True) == 0.5


@pytest.mark.parametrize("library", [pd, pl])
def test_a_value_invented_for_an_optional_field_is_wrong(tiny, library):
    def judged(value, truths):
        field = {"type": ["string", "null"], "enum": [value]}  # which leaves the model no choice
        schema = {"type": "object", "properties": {"city": field}, "required": ["city"]}
        frame = library.DataFrame({"text": list("abcdefgh"), "city": truths})
        return tiny.evaluate("{{text}}", frame, truth="city", schema=schema)["prompt"]

    assert judged(None, [None] * 6 + ["Oslo"] * 2).accuracy == 0.75
    score = judged("Oslo", [None] * 8)
    assert score.rows == 8
    assert len(score.mistakes) == 8


@pytest.mark.parametrize("truths", [[1.0, 0.0, None], ["Yes", "no", None], [True, False, None]])
@pytest.mark.parametrize("options", [{"choices": [True, False]}, {"schema": {"truth": "bool"}}, {"schema": bool}])
def test_a_boolean_truth_is_read_however_it_was_saved(tiny, truths, options):
    frame = pd.DataFrame({"text": ["a", "a", "b"], "truth": truths})
    score = tiny.evaluate("{{text}}", frame, truth="truth", **options)["prompt"]
    assert (score.rows, score.accuracy) == (2, 0.5)


@pytest.mark.parametrize("options", [{}, {"examples": EXAMPLES}])
def test_a_stop_in_a_later_prompt_costs_no_finished_row(tiny, monkeypatch, options):
    prompts, sent = {"first": "1 {{text}}", "second": "2 {{text}}"}, watch_requests(tiny, monkeypatch)

    def stop_in_the_second(stage, fraction):
        if stage.startswith("second"):
            raise KeyboardInterrupt

    stopped = EvaluationRun(backend_of(tiny), prompts, REVIEWS, "label", MapOptions(**options), None)
    with pytest.raises(KeyboardInterrupt):
        reporting_to(stop_in_the_second, stopped.run)
    finished = sum(answer is not None for run in stopped.maps.values() for answer in run.answers)
    sent.clear()
    tiny.evaluate(prompts, REVIEWS, truth="label", **options)
    assert finished >= len(REVIEWS)
    assert len(sent) == 2 * len(REVIEWS) - finished
