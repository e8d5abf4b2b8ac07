"""The names were made up for these tests."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.protocol.events import Answer
from jupyter_llm.tables.matching import candidates
from tests.support.helpers import fails, watch_requests

OURS = pd.Series(
    ["Brio Kettle BK-200 black", "Brio Kettle BK-300 black", "Café Lumière lamp", "Garden hose, 20 m", None],
    index=list("abcde"),
)
THEIRS = pd.Series(["cafe lumiere LAMP", "BRIO BK200 kettle (black)", "Oak table"], index=[10, 20, 30])
PLACES = ["Alder", "Birch", "Cedar", "Dover", "Elgin", "Fjord", "Grove", "Heath"]


@pytest.fixture(scope="module")
def embedder(embedder_path):
    return llm.load(embedder_path)


def test_each_row_gets_its_partners_label_or_none(embedder):
    result = embedder.match(OURS, THEIRS)
    assert list(result) == ["match", "score"]
    assert result.index.equals(OURS.index)
    assert result["match"].dropna().to_dict() == {"a": 20, "c": 10}
    assert result.score.dropna().between(0.5, 1).all()
    assert embedder.match(pl.Series(OURS.dropna().tolist()), THEIRS.tolist())["match"].to_list() == [1, None, 0, None]
    assert embedder.match(OURS, [])["match"].isna().all()


def test_many_spellings_share_one_partner(embedder):
    spelt = ["Acme Corp.", "acme corporation", "ACME Corporation Ltd", "Zenith Bakery", "Tea House"]
    assert embedder.match(spelt, ["Zenith Bakery Inc", "Acme Corporation"])["match"].fillna(-1).tolist() == [
        1,
        1,
        1,
        0,
        -1,
    ]


def test_one_column_is_searched_for_duplicates(embedder):
    names = pd.Series(
        ["Oak table", "Brio kettle BK-200", "Oak table", "Brio kettle BK-300", "brio BK200 kettle", "Hose"],
        list("uvwxyz"),
    )
    assert embedder.match(names)["match"].dropna().to_dict() == {"u": "w", "w": "u", "v": "y", "y": "v"}
    assert embedder.match(["Alone"])["match"].isna().all()


def test_a_script_that_the_model_lacks_is_matched_by_spelling(embedder, caplog):
    result = embedder.match(["東京電力株式会社", "大阪瓦斯"], ["北海道銀行", "東京電力(株式会社)"])
    assert result["match"].fillna(-1).tolist() == [1, -1]
    assert "text-unreadable" in caplog.text


def test_a_judge_is_asked_only_about_doubtful_pairs_and_must_prove_itself(
    embedder, tiny, monkeypatch, caplog, tmp_path
):
    left = [*(f"{place} Road School" for place in PLACES), "North Dental Clinic"]
    right = [*(f"{place} Road school" for place in PLACES), "North Animal Clinic and Kennels"]
    assert embedder.match(left, right)["match"].tolist() == list(range(9))
    assert embedder.match(left, right, judge=tiny)["match"].tolist() == list(range(9))
    assert "judge-unused" in caplog.text
    asked = []

    def fairly(request, handler, cancellation):
        first, second = (line[3:].lower() for line in request.prompt.messages[-1].text.splitlines()[:2])
        asked.append(first)
        handler(Answer("stop", str(first == second), probabilities=(0.9, 0.1) if first == second else (0.1, 0.9)))

    monkeypatch.setattr(backend_of(tiny), "open_batch", lambda: fairly)
    options = {"judge": tiny, "checkpoint": tmp_path / "match.jsonl"}
    judged = embedder.match(left, right, **options)
    assert judged["match"].fillna(-1).tolist() == [*range(8), -1]
    asked.clear()
    sent = watch_requests(embedder, monkeypatch)
    assert embedder.match(left, right, **options).equals(judged)
    assert not asked
    assert not sent


def test_a_reranker_can_judge(embedder):
    reranker = llm.load("cross-encoder/ms-marco-MiniLM-L6-v2")
    assert embedder.match(OURS, THEIRS, judge=reranker)["match"].dropna().to_dict() == {"a": 20, "c": 10}


def test_memory_does_not_grow_with_the_product_of_the_sizes(monkeypatch):
    monkeypatch.setattr(candidates, "_SCORES_AT_ONCE", 10_000)
    texts = [f"item {number}" for number in range(1500)]
    vectors = np.ones((len(texts), 4), np.float32)
    tracemalloc.start()
    for _ in candidates.candidates(texts, texts, vectors, vectors, is_one_column=False):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(texts) ** 2 / 2


def test_bad_input_is_refused(embedder, tiny):
    for arguments, phrase in [
        ((OURS.to_frame(), THEIRS), "one column"),
        ((OURS, pd.Series(["a", "b"], [1, 1])), "repeated"),
        (([1], ["a"]), "not text"),
    ]:
        with fails("invalid-argument", phrase):
            embedder.match(*arguments)
    with fails("unsupported", "not an embedding model"):
        tiny.match(OURS, THEIRS)
