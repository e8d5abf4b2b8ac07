"""Words and meaning together, in several scripts."""

import shutil

import numpy as np
import openpyxl
import pytest
import tokenizers
from huggingface_hub import hf_hub_download

import jupyter_llm as llm
from jupyter_llm.files.prefixes import Prefixes, prefixes_of
from jupyter_llm.protocol.requests import Embed
from tests.support.helpers import fails, ids, watch_requests

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
UNUSUAL = ["한국어 문장", "हिन्दी में", "naïve ﬁancée", "x" * 150, "a\u200bb 🙂 ＡＢＣ", "  two  spaces\n", "今天天气很好"]


@pytest.fixture(scope="module")
def embedder(embedder_path):
    return llm.load(embedder_path)


@pytest.fixture(scope="module")
def multilingual():
    return llm.load(MULTILINGUAL)


@pytest.mark.parametrize("mode", ["hybrid", "keyword"])
def test_an_exact_identifier_or_name_comes_first(embedder, mode):
    wanted = ["INV-2024-0017", "ERR_CONN_17", "0x80070057", "v1.2.3", "Rowan Alder"]
    near = ["INV-2024-00171", "INV-2017-0024", "ERR_CONN_170", "0x80070005", "v1.2.30", "v3.2.1", "Alder Rowan"]
    texts = [f"After lunch on a rainy day the team went through many things, and {each} was one." for each in wanted]
    index = embedder.index([*texts, *(f"{each}: what it means" for each in near)])
    for number, each in enumerate(wanted):
        assert index.search(each, mode=mode)[0].source == number
    assert index.search("Tell me what ERR_CONN_17 means", mode=mode)[0].source == 1


def test_each_mode_finds_its_own(embedder):
    index = embedder.index(["A kitten naps.", "Rates rose.", "!"])
    assert index.search("young cat", mode="keyword") == []
    for mode in ("hybrid", "meaning"):
        best = index.search("young cat", mode=mode)[0]
        assert best.score == pytest.approx(embedder.embed("young cat") @ embedder.embed("A kitten naps."), abs=0.01)
    with fails("invalid-argument", "keyword"):
        index.search("a", mode="bm25")


def test_chinese_and_japanese_are_found_by_words_and_across_languages(multilingual):
    index = multilingual.index(["小猫在沙发上睡觉。", "央行提高了利率。", "東京タワーは高いです。"])
    assert index.search("利率是多少", mode="keyword")[0].source == 1
    assert index.search("タワーの高さ", mode="keyword")[0].source == 2
    assert index.search("Wo schläft die Katze?")[0].source == 0


def test_text_is_split_as_the_models_own_tokenizer_does(embedder, multilingual):
    for model, repo in [(embedder, "sentence-transformers/all-MiniLM-L6-v2"), (multilingual, MULTILINGUAL)]:
        original = tokenizers.Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
        original.padding = None
        for text in UNUSUAL:
            assert [token.id for token in model.tokenize(text)] == list(original.compile().encode(text).ids)


def test_a_script_that_the_model_cannot_read_is_an_error_that_names_one_which_can(embedder, multilingual, tmp_path):
    for text in ("今天天气很好", "我是中国人", "Привет, как дела?", "👍"):
        embedder.embed(text, allow_unknown=True, checkpoint=tmp_path / "vectors.jsonl")
        with fails("text-unreadable", "text 1", MULTILINGUAL, "allow_unknown"):
            embedder.embed(["fine", text], checkpoint=tmp_path / "vectors.jsonl")
        assert np.isfinite(multilingual.embed(text)).all()
    assert len(embedder.embed(["A café in 東京, at dusk 🙂", "Größe", "", "1 + 2"])) == 4
    with fails("text-unreadable", MULTILINGUAL):
        embedder.index(["今天天气很好", "央行提高了利率"])


def test_a_few_unreadable_passages_are_still_found_by_their_words(embedder):
    index = embedder.index(["A kitten naps.", "Rates rose.", "央行提高了利率"])
    assert ids(index.findings) == ["text-unreadable"]
    assert index.search("利率")[0].source == 2
    assert len(index.search("cat", mode="meaning")) == 2
    with fails("text-unreadable"):
        index.search("小猫睡觉")


@pytest.mark.parametrize(
    ("name", "query", "passage"),
    [
        ("multilingual-e5-large-Q8_0.gguf", "query: ", "passage: "),
        ("nomic-embed-text-v1.5.f16.gguf", "search_query: ", "search_document: "),
        ("bge-small-en-v1.5.gguf", "Represent this sentence for searching relevant passages: ", ""),
        ("bge-m3.gguf", "", ""),
        ("all-MiniLM-L6-v2-F16.gguf", "", ""),
    ],
)
def test_a_familys_prefixes(name, query, passage):
    assert prefixes_of({}, name) == Prefixes(query, passage)


def test_prefixes_are_applied_once_and_replay_with_the_index(embedder_path, tmp_path, monkeypatch):
    file = shutil.copy(embedder_path, tmp_path / "e5-small.gguf")
    model = llm.load(file)
    sent = watch_requests(model, monkeypatch)
    index = model.index(["A kitten naps."], path=tmp_path / "i")
    hits = index.search("cat")
    assert hits[0].text == "A kitten naps."
    assert index.search("query: cat") == hits
    assert [request.texts for request in sent if isinstance(request, Embed)] == [
        ["passage: A kitten naps."],
        ["query: cat"],
    ]
    monkeypatch.setenv("JUPYTER_LLM_REPLAY_ONLY", "1")
    assert llm.load(file).index(["A kitten naps."], path=tmp_path / "i").search("cat") == hits


def test_each_passage_of_a_sheet_has_its_header(embedder, tmp_path):
    book = openpyxl.Workbook()
    for row in [["Order", "City"], *([f"A-{number}x", "Leeds"] for number in range(100))]:
        book.active.append(row)
    book.save(tmp_path / "orders.xlsx")
    (hit,) = embedder.index(tmp_path).search("A-93x", k=1)
    assert hit.place == "sheet Sheet"
    assert hit.text.startswith("| Order | City |")
    assert "| A-93x | Leeds |" in hit.text
