import re
import shutil

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.core.options import IndexOptions
from jupyter_llm.prompts.splitting import split
from jupyter_llm.protocol.requests import Embed
from jupyter_llm.results import embedding
from jupyter_llm.retrieval import index as indexing
from tests.support.helpers import fails, ids, reporting_to, watch_requests
from tests.support.pdf import write_pdf

PETS = "Kittens sleep for most of the day.\n\nA puppy needs a walk every morning and every evening."


@pytest.fixture(scope="module")
def embedder(embedder_path):
    return llm.load(embedder_path)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "notes é" / "money").mkdir(parents=True)
    (folder.parent / "pets.md").write_bytes(PETS.replace("\n", "\r\n").encode("utf-16"))
    (folder.parent / ".secret").write_text("A puppy")
    (folder.parent / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1")
    write_pdf(folder / "bank.pdf", "Welcome", "Interest rates rose in March")
    return folder.parent


@pytest.fixture
def embedded(embedder, monkeypatch):
    """The passages embedded since it was last called."""
    sent = watch_requests(embedder, monkeypatch)

    def take():
        texts = [text for request in sent if isinstance(request, Embed) for text in request.texts]
        sent.clear()
        return texts

    return take


def uneven_count(texts):
    """With a frame, and not additive: a full stop costs more once something follows it."""
    return [2 + len(re.findall(r"\w{1,3}|[^\w\s]", text)) + len(re.findall(r"\.\s+\w", text)) for text in texts]


@given(st.text("abc .\n。", max_size=300), st.integers(8, 30), st.integers(0, 5))
def test_passages_fit_and_lose_nothing(text, tokens, overlap):
    spans = split(text, uneven_count, tokens, overlap)
    passages = [text[start:end] for start, end in spans]
    assert all(size <= tokens for size in uneven_count(passages))
    assert all(map(str.strip, passages))
    covered = [position for start, end in spans for position in range(start, end)]
    assert set(covered) >= {position for position, letter in enumerate(text) if not letter.isspace()}
    assert overlap or covered == sorted(set(covered))


def test_a_text_is_cut_at_its_own_boundaries_by_the_models_tokens(embedder, smol):
    sentences = [f"Sentence number {number} is here." for number in range(30)]
    for model in (embedder, smol):
        passages = model.split(" ".join(sentences), tokens=40)
        assert " ".join(passages) == " ".join(sentences)
        assert all(passage.endswith("here.") for passage in passages)
        assert 25 < max(len(model.tokenize(passage)) for passage in passages) <= 40
    assert embedder.split(PETS, tokens=16) == PETS.split("\n\n")
    assert embedder.split(" \n") == []
    first, second, *_ = embedder.split(" ".join(sentences), tokens=40, overlap=8)
    assert first.endswith(second.partition(". ")[0] + ".")
    with fails("invalid-argument", "overlap"):
        embedder.split(PETS, tokens=10, overlap=10)


def test_hits_have_their_source_and_place(embedder, folder):
    index = embedder.index(str(folder), tokens=16)
    assert len(index) == 4
    assert ids(index.findings) == ["files-skipped"]
    assert "photo.png" in index.findings[0].evidence
    hits = index.search("walking the dog", k=10, mode="meaning")
    assert (hits[0].source, hits[0].place) == (str(folder / "pets.md"), "line 3")
    assert len(hits) == 4
    expected = embedder.embed([hit.text for hit in hits]) @ embedder.embed("walking the dog")
    assert [hit.score for hit in hits] == pytest.approx(sorted(expected, reverse=True), abs=0.01)
    (hit,) = hits = index.search("the cost of borrowing", k=1)
    assert hit.place == "page 2"
    assert str(hits) == f"[1] {hit.source}, page 2\nInterest rates rose in March"


def test_texts_are_known_by_number_name_or_label(embedder):
    texts = ["tests", "A kitten naps."]
    for given_as, source in [(texts, 1), (dict(zip("pq", texts, strict=True)), "q"), (pd.Series(texts, [7, 9]), 9)]:
        assert embedder.index(given_as).search("cat")[0].source == source
    assert "<b>" not in embedder.index({"<b>": "<b>"}).search("b")._repr_html_()
    for given_as, phrase in [(["notse.md"], "Cannot read"), ("no folder", "Cannot read"), ([], "no text"), (3, "int")]:
        with fails("invalid-argument", phrase):
            embedder.index(given_as)


def test_a_second_run_embeds_only_what_changed(embedder, folder, embedded):
    def run():
        return embedder.index(folder, path=folder / "notes.index", tokens=16)

    first = run().search("dog")
    embedded()
    again = run()
    assert embedded() == []
    assert again.search("dog") == first
    assert "notes.index" not in str(again)
    embedded()
    (folder / "pets.md").write_text(f"Goldfish are quiet and need clean water always.\n\n{PETS}")
    (folder / "money" / "bank.pdf").unlink()
    changed = run()
    assert embedded() == ["Goldfish are quiet and need clean water always."]
    assert len(changed) == 3
    assert changed.search("dog")[0].place == "line 5"
    assert "Interest rates" not in (folder / "notes.index").read_text()


def test_a_stopped_index_continues(embedder, tmp_path, embedded, monkeypatch):
    def stop_half_way(stage, fraction):
        if stage.startswith("Embedding") and fraction:
            raise KeyboardInterrupt

    monkeypatch.setattr(embedding, "_TEXTS_AT_ONCE", 2)
    with pytest.raises(KeyboardInterrupt):
        reporting_to(
            stop_half_way,
            indexing.build_index,
            backend_of(embedder),
            "e",
            list("pqrs"),
            IndexOptions(path=tmp_path / "i"),
        )
    left_by_a_kill = shutil.copy(tmp_path / "i", tmp_path / "copy")
    assert embedded() == ["p", "q"]
    assert len(embedder.index(list("pqrs"), path=left_by_a_kill)) == 4
    assert embedded() == ["r", "s"]


def test_a_file_that_is_not_this_models_index_is_left_alone(embedder, smol, tmp_path):
    embedder.index(["p"], path=(path := tmp_path / "i"))
    saved = path.read_bytes()
    with fails("invalid-argument", "another model", embedder.name):
        llm.load("sentence-transformers/all-MiniLM-L6-v2", quant="Q8_0").index(["p"], path=path)
    later = saved.replace(b'"version": 2', b'"version": 3')
    damaged = saved.replace(b'"passages"', b'"pastures"')
    for data, phrase in [(b"a,b\n", "left alone"), (damaged, "damaged"), (later, "Upgrade")]:
        path.write_bytes(data)
        with fails("invalid-argument", phrase):
            embedder.index(["p"], path=path)
        assert path.read_bytes() == data
    with fails("unsupported", "not an embedding model"):
        smol.index(["p"])


def test_a_file_that_holds_another_collection_is_replaced_only_on_request(embedder, folder, tmp_path):
    path = tmp_path / "i"
    embedder.index(folder, path=path, tokens=16)
    saved = path.read_bytes()
    for other in (["p", "q"], {"a": "p"}, folder / "money"):
        with fails("invalid-argument", "another collection", "refresh=True"):
            embedder.index(other, path=path, tokens=16)
    assert path.read_bytes() == saved
    assert len(embedder.index(folder.rename(tmp_path / "moved"), path=path, tokens=16)) == 4
    assert len(embedder.index(["p", "q"], path=path, refresh=True)) == 2
    assert len(embedder.index(["p", "q", "r"], path=path)) == 3
    assert "Kittens" not in path.read_text()
