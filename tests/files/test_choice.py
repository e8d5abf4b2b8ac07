"""Which of several files is the model."""

import json
import os

import pytest

import jupyter_llm as llm
from jupyter_llm.files import names
from jupyter_llm.files.resolve import resolve
from tests.support.helpers import fails, ids
from tests.support.tiny import write_model

HEADS = ["mtp-toy-Q4_K_M.gguf", "MTP/toy-Q8_0-MTP.gguf", "eagle3-toy.gguf", "Q8_0/dflash-toy.gguf", "toy-mtp-F16.gguf"]


@pytest.fixture
def folder(tiny_path, tmp_path):
    def fill(*files):
        for name in files:
            (tmp_path / "toys" / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(tiny_path, tmp_path / "toys" / name)
        return tmp_path / "toys"

    return fill


@pytest.mark.parametrize("model", ["toy-Q8_0.gguf", "toy-MTP-Q8_0.gguf"])
def test_draft_heads_are_neither_chosen_listed_nor_suggested(folder, monkeypatch, model):
    toys = folder(model, *HEADS)
    assert resolve(toys).path.name == model
    assert not resolve(toys).findings
    monkeypatch.setenv("JUPYTER_LLM_MODELS", str(toys))
    assert [found.path.name for found in llm.models() if toys in found.path.parents] == [model]
    with fails("model-path-unopenable") as refusal:
        resolve(toys / "mtp-toy-Q4_K.gguf")
    assert "mtp-" not in refusal.value.finding.fix


@pytest.mark.parametrize("name", ["toy-mtp-q8_0.gguf", "Toy-MTP-GGUF/toy.gguf", "smtp-expert.gguf", "eagle3b.gguf"])
def test_a_model_may_have_such_letters_in_its_name(name):
    assert name in names.models_among([name, "other-Q8_0.gguf"])


def test_a_folder_of_draft_heads_has_no_model(folder):
    with fails("not-a-model", "draft heads"):
        resolve(folder("mtp-toy-Q8_0.gguf"))


def test_a_draft_head_is_known_by_its_header_too(tmp_path):
    drafts = {"llama.nextn_predict_layers": 1}
    assert llm.inspect(write_model(tmp_path / "whole.gguf", layers=2, metadata=drafts)).layers == 2
    for unusual in ({"metadata": drafts, "without": "blk.0."}, {"metadata": {"general.architecture": "eagle3"}}):
        with fails("not-a-model", "draft head"):
            llm.load(write_model(tmp_path / "head.gguf", layers=2, **unusual))


def test_a_folder_s_default_chooses_a_size_and_never_a_model(folder):
    toys = folder("toy-Q8_0.gguf", "toy-Q4_K_M.gguf", "toy-UD-Q4_K_XL.gguf")
    assert (resolve(toys).name, ids(resolve(toys).findings)) == ("toy-Q4_K_M", ["quant-chosen"])
    assert resolve(toys, "q4_k_xl").name == resolve(toys / "toy-UD-Q4_K_XL.gguf", "Q4_K_XL").name == "toy-UD-Q4_K_XL"
    with fails("model-ambiguous"):
        resolve(folder("other-Q5_0.gguf"))


def in_ollama(tmp_path, monkeypatch, host, **unusual):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    write_model(tmp_path / "blobs/sha256-aa", **unusual)
    manifest = tmp_path / "manifests" / host / "library/toy/latest"
    manifest.parent.mkdir(parents=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:aa"}
    manifest.write_text(json.dumps({"layers": [layer]}))


@pytest.mark.parametrize(
    "metadata",
    [{"general.architecture": "gptoss"}, {"llama.block_count": 5}, {"llama.attention.layer_norm_rms_epsilon": None}],
)
def test_a_layout_that_only_ollama_reads_points_to_the_hub(tmp_path, monkeypatch, metadata):
    in_ollama(tmp_path, monkeypatch, "registry.ollama.ai", metadata=metadata)
    with fails("ollama-only-model", "huggingface.co") as refusal:
        llm.load("toy")
    assert "pgrade" not in str(refusal.value)


def test_a_file_with_its_projector_inside_is_listed_as_ollama_s(tmp_path, monkeypatch):
    in_ollama(tmp_path, monkeypatch, "registry.ollama.ai", metadata={"llama.vision.block_count": 1})
    blob = tmp_path / "blobs/sha256-aa"
    blob.write_bytes(blob.read_bytes().replace(b"output.weight", b"v.post.weight"))
    assert [found.finding.id for found in llm.models() if found.name == "toy:latest"] == ["ollama-only-model"]


def test_a_file_that_ollama_pulled_from_the_hub_may_just_be_new(tmp_path, monkeypatch):
    in_ollama(tmp_path, monkeypatch, "hf.co", metadata={"llama.block_count": 5})
    with fails("engine-too-old-for-model"):
        llm.load("hf.co/library/toy")
