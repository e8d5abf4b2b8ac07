import json
import math
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import jupyter_llm as llm
from jupyter_llm.protocol import framing
from tests.support.helpers import REPO, fails
from tests.support.tiny import TOKENS, write_model

CASES = json.loads(Path(__file__).with_name("reference.json").read_text())["cases"]
# Against transformers in float32. F16 rounds the weights' products and the KV cache.
LOGPROB_TOLERANCE = 0.05


@pytest.fixture(scope="module")
def embedder(embedder_path):
    return llm.load(embedder_path, gpu="cpu")


def test_numbers_match_transformers(smol_path):
    model = llm.load(REPO, gpu="cpu", ctx=256)
    for case in CASES:
        assert [token.id for token in model.tokenize(case["text"])] == case["ids"]
        assert [token.id for token in model.tokenize([{"role": "user", "content": case["text"]}])] == case["chat_ids"]
        first, *rest = (score := model.score(case["text"])).tokens
        assert first.logprob is None
        assert [t.logprob for t in rest] == pytest.approx(case["logprobs"], abs=LOGPROB_TOLERANCE)
        assert score.perplexity == pytest.approx(math.exp(-np.mean(case["logprobs"])), rel=0.01)
        assert model.next_tokens(case["text"])[0].id == case["next"]


def test_embeddings_match_sentence_transformers(embedder):
    vectors = embedder.embed([case["text"] for case in CASES] * 20)  # more than one batch
    for vector, case in zip(vectors, CASES * 20, strict=True):
        assert vector @ case["embedding"] / np.linalg.norm(case["embedding"]) > 0.999
    assert embedder.embed("").shape == (384,)
    assert embedder.findings == []


def test_long_texts_are_reported(embedder, caplog):
    with fails("context-overflow", "text 1 has 602", "512"):
        embedder.embed(["a", "word " * 600])
    assert embedder.embed(["word " * 600], truncate=True).shape == (1, 384)
    assert "lost the rest" in caplog.text


def test_each_kind_of_model_refuses_the_other_s_work(embedder, tiny):
    with fails("unsupported", "model.embed"):
        list(embedder.chat("a"))
    with fails("unsupported", "not an embedding model"):
        tiny.embed(["a"])


@pytest.mark.parametrize("kind", ["plain", "window", "recurrent"])
def test_scores_logprobs_and_distributions_agree(tmp_path, kind):
    model = llm.load(write_model(tmp_path / "m.gguf", kind), threads=1)
    start = "abc" * 50  # longer than one step's outputs
    reply = model.complete(start, regex="[a-z]{5}", logprobs=2, seed=1)
    scored = model.score(start + reply.text).tokens[-5:]
    following = model.next_tokens(start)
    assert sum(token.probability for token in following) == pytest.approx(1, abs=1e-4)
    assert [t.id for t in reply.logprobs[0].alternatives] == [t.id for t in following[:2]]
    by_id = {token.id: token.logprob for token in following}
    assert reply.logprobs[0].logprob == pytest.approx(by_id[reply.logprobs[0].id], abs=0.02)
    assert scored[0].logprob == pytest.approx(by_id[scored[0].id], abs=0.02)


def test_the_chart_shows_what_the_engine_s_samplers_do(tiny):
    shape = {"temperature": 1.5, "top_k": 8, "top_p": 0.9, "min_p": 0.1}
    chances = {token.id: token.chance for token in tiny.next_tokens("abc", **shape) if token.chance}
    replies = [tiny.complete("abc", max_tokens=1, logprobs=0, seed=seed, **shape) for seed in range(400)]
    drawn = Counter(reply.logprobs[0].id for reply in replies)
    assert {token: times / 400 for token, times in drawn.items()} == pytest.approx(chances, abs=0.08)


def test_pictures_are_escaped_and_convert_to_frames(tiny):
    for result in (tiny.tokenize("<b> é\n"), tiny.score("<b> é\n"), tiny.next_tokens("<b>", top_k=3)):
        assert "<b>b" not in result._repr_html_()
        assert list(result.to_frame().id) == [token.id for token in result]
    assert "\\xc3|\\xa9|↵" in str(tiny.tokenize("é\n"))


def test_compare(tiny, tiny_path, tmp_path, smol):
    other = write_model(tmp_path / "other.gguf", seed=1)
    same, again, different, foreign = llm.compare([tiny, tiny_path, other, smol], "abc" * 9, max_tokens=3)
    assert same.kl == 0
    assert again.kl < 1e-4 < 0.1 < different.kl
    assert foreign.kl is None
    assert same.perplexity == pytest.approx(tiny.score("abc" * 9).perplexity, rel=0.01)
    assert same.size == tiny_path.stat().st_size
    assert "other" not in [status.name for status in llm.ps()]


def test_a_huge_text_is_tokenized_without_disturbing_a_chat(tiny):
    reply = tiny.chat("a", max_tokens=2000)
    tokens = tiny.tokenize("abc def " * 250_000)
    assert len(tokens) == 2_000_001
    assert [token.text for token in tokens[-3:]] == ["e", "f", " "]
    assert reply.usage.completion_tokens == 2000


def test_many_long_documents_are_embedded(embedder_path, tmp_path, caplog):
    embedder = llm.load(shutil.copy(embedder_path, tmp_path), ctx=32)  # short, to be quick
    documents = [f"Chapter {number}. " + "The sea is wide. " * 16_000 for number in range(256)]
    assert sum(map(len, documents)) > framing.MAX_REQUEST
    vectors = embedder.embed(documents, truncate=True)
    assert vectors[255] == pytest.approx(embedder.embed(documents[255][:500], truncate=True), abs=1e-3)
    assert "256 texts had more" in caplog.records[0].message
    assert len(caplog.records) == 2


def test_the_vocabulary_follows_a_replaced_file(tmp_path, smol_path):
    model = llm.load(path := write_model(tmp_path / "m.gguf"), ctx=256)
    assert len(model.next_tokens("a")) == len(TOKENS)
    model.unload()
    shutil.copy(smol_path, path)
    assert model.next_tokens("The United States of")[0].text == " America"
