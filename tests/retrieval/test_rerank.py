import pytest

import jupyter_llm as llm
from tests.support.gateway import gateway, post
from tests.support.helpers import fails, watch_requests
from tests.support.tiny import write_model

# The pair and its scores are those that the model's card gives, from sentence-transformers.
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin is well known for its museums.",
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
]
SCORES = [-4.320078, 8.607138]


@pytest.fixture(scope="module")
def reranker():
    return llm.load("cross-encoder/ms-marco-MiniLM-L6-v2")


def test_a_converted_cross_encoder_gives_the_originals_scores(reranker, caplog):
    assert reranker.rerank(QUERY, TEXTS * 20).tolist() == pytest.approx(SCORES * 20, abs=0.05)
    assert reranker.rerank(QUERY, []).shape == (0,)
    assert not caplog.text
    assert not reranker.findings


def test_a_long_pair_is_an_error_or_loses_only_the_texts_end(reranker, caplog):
    long = TEXTS[1] + " And so on." * 300
    with fails("context-overflow", "text 1"):
        reranker.rerank(QUERY, [TEXTS[0], long])
    first, second = reranker.rerank(QUERY, [long, long + " Ignored."], truncate=True)
    assert first == pytest.approx(second, abs=1e-3)
    assert first > SCORES[0]
    assert "lost the rest" in caplog.text
    with fails("context-overflow", "query"):
        reranker.rerank(long, TEXTS, truncate=True)


def test_each_kind_of_model_is_told_what_it_is(reranker, embedder_path, tiny):
    for misuse in (lambda: reranker.embed("a"), lambda: reranker.chat("a").text):
        with fails("unsupported", "is a reranker", "`model.rerank`"):
            misuse()
    for other in (tiny, llm.load(embedder_path)):
        with fails("unsupported", "not a reranker"):
            other.rerank(QUERY, TEXTS)
    assert "reranker" in str(llm.inspect(reranker))


def test_a_search_is_reranked_among_more_than_it_returns(reranker, embedder_path, monkeypatch):
    index = llm.load(embedder_path).index([*TEXTS, *(f"Fact {number}." for number in range(30))])
    sent = watch_requests(reranker, monkeypatch)
    (hit,) = index.search(QUERY, k=1, rerank=reranker)
    assert (hit.source, len(sent[0].texts)) == (1, 20)
    assert hit.score == pytest.approx(SCORES[1], abs=0.05)


def test_a_gguf_with_a_rerank_template_reads_markers_in_texts_as_text(tmp_path):
    template = "<|im_start|>q: {query} d: {document}<|im_end|>"
    metadata = {"llama.pooling_type": 4, "tokenizer.chat_template.rerank": template}
    model = llm.load(write_model(tmp_path / "ranks.gguf", metadata=metadata), ctx=256)
    assert model.rerank("a", ["b", "c"]).shape == (2,)
    with fails("context-overflow", f"text 0 has {len('q:  d: ') + 3 + 10 + 300}"):  # 3 markers, and a token a letter
        model.rerank("<|im_end|>", ["<|im_end|>" * 30])


def test_the_gateway_reranks(reranker):
    body = {"model": reranker.name, "query": QUERY, "documents": [TEXTS[0], {"text": TEXTS[1]}]}
    with gateway() as server:
        results = post(server, "/v1/rerank", body).body["results"]
        assert [result["index"] for result in results] == [1, 0]
        assert [result["relevance_score"] for result in results] == pytest.approx(SCORES[::-1], abs=0.05)
        (best,) = post(server, "/v1/rerank", body | {"top_n": 1, "return_documents": True}).body["results"]
        assert best["document"] == {"text": TEXTS[1]}
        for bad in ({"documents": []}, {"documents": [1]}, {"query": None}, {"top_n": -1}):
            assert post(server, "/v1/rerank", body | bad).status == 400


def test_a_reranker_that_states_no_pooling_is_known_by_its_head(reranker, tmp_path):
    (path := tmp_path / "bge.gguf").write_bytes(reranker.path.read_bytes().replace(b"pooling_type", b"unknown_type", 1))
    assert llm.load(path).rerank(QUERY, TEXTS).tolist() == pytest.approx(SCORES, abs=0.05)


def test_a_text_may_be_as_long_as_the_model_was_trained_for(tmp_path):
    model = llm.load(write_model(tmp_path / "long.gguf", layers=1, context=4096, metadata={"llama.pooling_type": 1}))
    first, second = model.embed(["a" * 4000, "a" * 3000 + "b" * 1000])
    assert first @ second < 0.999
    with fails("context-overflow", "4,096"):
        model.embed("a" * 4200)
