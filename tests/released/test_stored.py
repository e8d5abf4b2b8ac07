"""What a release stored still opens, whole, and is not computed again."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import jupyter_llm as llm
from jupyter_llm.protocol.requests import Embed, Generate
from jupyter_llm.results import released
from jupyter_llm.results.released import sampled_fingerprint as fingerprint
from tests.released import cases, content_cases
from tests.support.helpers import fails, watch_requests
from tests.support.kernel import Kernel
from tests.support.tiny import write_model

FIRST, SECOND = Path(__file__).with_name("65eb06b"), Path(__file__).with_name("bc5de8e")
ANSWERS = json.loads((SECOND / "answers.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return content_cases.load_models(tmp_path_factory.mktemp("released"))


@pytest.fixture
def pickled():
    return pickle.loads((SECOND / "pickles-1.pickle").read_bytes())


@pytest.mark.parametrize("file", [FIRST / "history-1.json", SECOND / "history-2.json"], ids=lambda file: file.stem)
def test_a_history_opens_whole_and_saves_the_same(file, models, tmp_path):
    saved = json.loads(file.read_text(encoding="utf-8"))
    kernel = Kernel()
    try:
        kernel.ok(f"%llm_history --load '{file}' --out messages")
        assert kernel.value("messages") == saved["messages"]
        kernel.ok(f"%llm_history --save '{tmp_path}/again.json'\n%llm_load '{models['seer'].path}'")
        assert json.loads((tmp_path / "again.json").read_text(encoding="utf-8")) == saved
        assert "replaced" in kernel.ok("%%chat --max-tokens 1\nagain", cell_id=saved["cells"][1]).shown()
    finally:
        kernel.close()


def test_rows_chats_and_vectors_are_found_by_the_model_s_content(models, tmp_path, monkeypatch):
    checkpoint = Path(shutil.copy(SECOND / "checkpoint-1.jsonl", tmp_path))
    watched = [watch_requests(model, monkeypatch) for model in models.values()]
    answers = content_cases.ask_all(models, (SECOND / "picture.png").read_bytes(), checkpoint)
    assert answers == {name: ANSWERS[name] for name in models}
    assert [request for seen in watched for request in seen if isinstance(request, Generate | Embed)] == []
    assert checkpoint.read_bytes().startswith((SECOND / "checkpoint-1.jsonl").read_bytes())


def test_imported_results_replay_without_the_models(models, tmp_path, monkeypatch):
    checkpoint = Path(shutil.copy(SECOND / "checkpoint-1.jsonl", tmp_path))
    picture = (SECOND / "picture.png").read_bytes()
    expected = content_cases.ask_all(models, picture, checkpoint)
    monkeypatch.setenv("JUPYTER_LLM_REPLAY_ONLY", "1")
    sources = {name: model.path for name, model in models.items()}
    sources["modelfile"] = sources["file"].with_name("Modelfile")
    absent = {name: llm.load(source) for name, source in sources.items()}
    assert content_cases.ask_all(absent, picture, shutil.copy(checkpoint, tmp_path / "handed-out.jsonl")) == expected


def test_only_the_first_model_to_import_a_line_gets_it(models, tmp_path, monkeypatch):
    checkpoint = Path(shutil.copy(SECOND / "checkpoint-1.jsonl", tmp_path))
    options = cases.MAPS["text"] | {"checkpoint": checkpoint}
    models["file"].map(cases.PROMPTS, **options)
    monkeypatch.setattr(released, "sampled_fingerprint", lambda *_: ANSWERS["fingerprints"]["tiny"])
    edited = llm.load(write_model(tmp_path / "edited.gguf", seed=1))
    seen = watch_requests(edited, monkeypatch)
    edited.map(cases.PROMPTS, **options)
    assert len(seen) == 2


@pytest.mark.parametrize(
    "name", ["tables.outputs.results.Results", "retrieval.hits.Hits", "tools.ToolCall", "microscope.tokens.Token"]
)
def test_a_pickled_result_finds_its_class(name):
    module, _, kind = name.rpartition(".")
    assert pickle.loads(f"cjupyter_llm.client.{module}\n{kind}\n.".encode()).__name__ == kind


@pytest.mark.parametrize("kind", ["remote", "servers"])
def test_a_remote_model_s_answers_are_found_without_its_server(kind, pickled, tmp_path):
    checkpoint = Path(shutil.copy(SECOND / "checkpoint-1.jsonl", tmp_path))
    assert content_cases.ask_remotely(pickled[kind], checkpoint) == ANSWERS["remote"]


def test_an_index_opens_and_no_passage_is_embedded_again(models, tmp_path, monkeypatch):
    path = Path(shutil.copy(SECOND / "index-1.index", tmp_path))
    seen = watch_requests(models["embedder"], monkeypatch)
    index = models["embedder"].index(content_cases.TEXTS, path=path)
    embedded = {text for request in seen if isinstance(request, Embed) for text in request.texts}
    assert not embedded & set(content_cases.TEXTS.values())
    hits = index.search(content_cases.TEXTS["cat"])
    assert [[hit.text, hit.source, hit.place] for hit in hits] == ANSWERS["search"]


def test_fingerprints_are_the_same(models, tmp_path):
    tiny, large = models["file"].path, content_cases.write_large_model(tmp_path / "large.gguf")
    found = {"tiny": fingerprint(tiny), "large": fingerprint(large), "with an adapter": fingerprint(large, tiny)}
    large.unlink()
    assert found == ANSWERS["fingerprints"]


def test_pickled_replies_and_conversations_are_whole(pickled):
    expected = ANSWERS["pickles"]
    assert {name: content_cases.summary(pickled[name]) for name in expected["replies"]} == expected["replies"]
    assert [token.logprob for token in pickled["logprobs"].logprobs] == expected["logprobs"]
    assert list(pickled["labelled"].probabilities.values()) == expected["probabilities"]
    assert [call.result for call in pickled["called"].tool_calls] == expected["calls"]
    assert isinstance(pickled["typed"].data, cases.Flag)
    assert pickled["conversation"].messages == expected["messages"]
    with fails("context-overflow"):
        _ = pickled["failed"].text


def test_a_pickled_model_loads_with_its_options(models, pickled, monkeypatch, alone):
    monkeypatch.setenv("JUPYTER_LLM_MODELS", str(models["file"].path.parent))
    assert pickled["model"].chat("a", regex="b").text == "b"
    assert pickled["model"].name == "tutor"
    assert pickled["model"].placement.ctx == 512


def test_rows_are_found_by_the_model_s_path_size_and_time(tmp_path, alone):
    checkpoint = Path(shutil.copy(FIRST / "checkpoint-1.jsonl", tmp_path))
    other_weights = write_model(tmp_path / "tiny.gguf", seed=1)  # so a row that was computed again would differ
    answers = cases.run_maps(other_weights, tmp_path, checkpoint)
    assert answers == json.loads((FIRST / "checkpoint-1-answers.json").read_text())
    assert checkpoint.read_bytes().startswith((FIRST / "checkpoint-1.jsonl").read_bytes())


def test_a_row_that_was_cut_is_a_warning_now(models, tmp_path):
    checkpoint = shutil.copy(SECOND / "checkpoint-1.jsonl", tmp_path)
    (found,) = models["file"].map(cases.PROMPTS, checkpoint=checkpoint, **cases.MAPS["text"]).findings
    assert (found.id, found.severity) == ("max-tokens-reached", "warning")
