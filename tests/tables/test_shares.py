import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from IPython.core.formatters import DisplayFormatter

from jupyter_llm.tables.evaluation.scores import Judged, PromptScore
from jupyter_llm.tables.evaluation.shares import estimate_shares
from jupyter_llm.tables.statistics import wilson_interval
from tests.support.helpers import fails
from tests.support.reviews import EXAMPLES, REVIEWS, TEMPLATE

TRIALS = 2000


def simulate(known, shares, skill, table=3000):
    """The first label's coverage and mean width, and the width from the known rows alone.

    The model knows the truth of `skill` of the rows, and guesses the others with a bias.
    """
    random = np.random.default_rng(known)
    labels = [f"label {number}" for number in range(len(shares))]
    guesses = np.full(len(shares), 0.3 / len(shares)) + 0.7 * np.eye(len(shares))[0]
    chances = (np.array(shares)[:, None] * (skill * np.eye(len(shares)) + (1 - skill) * guesses)).ravel()
    pairs = [(truth, answer) for truth in labels for answer in labels]
    results = []
    for _ in range(TRIALS):
        sample = random.multinomial(known, chances)
        whole = (sample + random.multinomial(table - known, chances)).reshape(len(shares), -1)
        rows = [pair for pair, times in zip(pairs, sample, strict=True) for _ in range(times)]
        estimates = estimate_shares(labels, Counter(dict(zip(labels, whole.sum(0).tolist(), strict=True))), rows)
        assert abs(sum(estimate.share for estimate in estimates) - 1) < 1e-9
        _, low, high = estimates[0]
        alone = wilson_interval(int(sample[: len(shares)].sum()), known)
        results.append((low <= whole[0].sum() / table <= high, high - low, alone[1] - alone[0]))
    return np.mean(results, axis=0)


@pytest.mark.parametrize("known", [30, 100, 300])
@pytest.mark.parametrize("shares", [(0.31, 0.69), (0.1, 0.9), (0.5, 0.5), (0.2, 0.5, 0.2, 0.1)])
def test_the_interval_covers_the_truth_and_a_good_model_narrows_it(known, shares):
    coverage, width, alone = simulate(known, shares, skill=0.9)
    assert coverage >= 0.93
    assert width < alone
    coverage, width, alone = simulate(known, shares, skill=0)
    assert coverage >= 0.93
    assert width < 1.15 * alone


def score_of(library, **pairs):
    judged = [Judged(0, "", pair[0], pair[1:] or None, None) for pair, times in pairs.items() for _ in range(times)]
    results = library.DataFrame({"label_mass": [1.0]})
    return PromptScore("p", judged, ["y", "n", "<i>"], results, [], library.__name__)


@pytest.mark.parametrize("library", [pd, pl])
def test_the_figures_are_those_worked_by_hand(library):
    score = score_of(library, yy=20, yn=5, ny=10, nn=15)
    assert score.kappa == pytest.approx(0.4)
    assert list(score.per_label["precision"])[:2] == pytest.approx([20 / 30, 15 / 20])
    assert list(score.per_label["recall"])[:2] == pytest.approx([0.8, 0.6])
    assert list(score.per_label["f1"])[:2] == pytest.approx([40 / 55, 30 / 45])
    assert list(score.per_label["rows"]) == [25, 25, 0]
    assert pd.isna(list(score.per_label["f1"])[2])
    shares = score.shares(library.Series(["y"] * 900 + ["n"] * 100))
    assert type(shares) is library.DataFrame
    assert list(shares["share"]) == pytest.approx([0.625, 0.375, 0])
    html = DisplayFormatter().format(shares)[0]["text/html"]
    assert "62.5%" in html
    assert "random sample" in html
    assert "<i>" not in html
    assert pickle.loads(pickle.dumps(shares)).equals(shares)


def test_failed_rows_count_in_the_total_and_another_column_is_refused():
    score = score_of(pd, yy=10, nn=10, y=20)  # half of the rows failed, and were all `y`
    assert score.shares(["y", "n", None, None] * 100).share["y"] == pytest.approx(0.75)
    for column, phrase in [(["y", "maybe"], "maybe"), ([None], "no labels"), (REVIEWS, "DataFrame"), ("y", "str")]:
        with fails("invalid-argument", phrase):
            score.shares(column)


def test_a_table_whose_truth_is_all_known_gets_its_true_shares(smol):
    score = smol.evaluate(TEMPLATE, REVIEWS, truth="label", examples=EXAMPLES)["prompt"]
    assert score.shares(score.results.answer).share.to_dict() == pytest.approx({"negative": 0.5, "positive": 0.5})
