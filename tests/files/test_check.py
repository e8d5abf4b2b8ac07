import os
import shutil

import pytest

import jupyter_llm as llm
from jupyter_llm.files import names
from notebooks.staging import split
from tests.support.helpers import fails, ids
from tests.support.tiny import write_model


@pytest.mark.parametrize(
    ("content", "cause", "phrase"),
    [
        (b"", "not-a-gguf", "empty"),
        (b"\n<!DOCTYPE html><p>", "not-a-gguf", "HTML"),
        (b"\x10" + bytes(7) + b'{"w": {}}', "not-a-gguf", "safetensors"),
        (b"tjgg\3\0\0\0", "not-a-gguf", "GGML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "lfs-pointer", "git lfs pull"),
        (b"GGUF\3\0\0\0\1", "truncated-file", "header"),
        (b"GGUF\4" + bytes(40), "engine-too-old-for-model", "version 4"),
    ],
)
def test_foreign_files_are_named(tmp_path, content, cause, phrase):
    (tmp_path / "m.gguf").write_bytes(content)
    with fails(cause, phrase):
        llm.load(tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"metadata": {"llama.block_count": 0}}, "invalid-metadata"),
        ({"metadata": {"llama.block_count": 2**31}}, "invalid-metadata"),
        ({"metadata": {"llama.attention.head_count": 0}}, "invalid-metadata"),
        ({"metadata": {"llama.embedding_length": None}}, "invalid-metadata"),
        ({"metadata": {"general.type": "adapter"}}, "not-a-model"),
        ({"metadata": {"general.architecture": "clip"}}, "not-a-model"),
        (
            {
                "metadata": {
                    "general.architecture": "new",
                    "new.block_count": 6,
                    "new.embedding_length": 8,
                    "new.attention.head_count": 1,
                }
            },
            "engine-too-old-for-model",
        ),
        ({"without": "blk.0."}, "missing-tensors"),
        ({"without": "blk.2.ffn_up"}, "missing-tensors"),
    ],
)
def test_a_load_and_the_doctor_find_the_same(tmp_path, flaw, cause):
    path = write_model(tmp_path / "m.gguf", **flaw)
    with fails(cause) as caught:
        llm.load(path)
    assert llm.doctor(path).findings[0] == caught.value.finding


def test_a_cut_download(tiny_path, tmp_path):
    (tmp_path / "m.gguf").write_bytes(tiny_path.read_bytes()[:-100])
    with fails("truncated-file", "bytes"):
        llm.load(tmp_path / "m.gguf")


def test_paths_that_cannot_be_opened(tiny_path, tmp_path):
    (tmp_path / "link.gguf").symlink_to("deleted.gguf")
    with fails("model-path-unopenable", "deleted.gguf"):
        llm.load(tmp_path / "link.gguf")
    with fails("model-path-unopenable", str(tiny_path)):
        llm.load(tiny_path.with_name("tinny.gguf"))
    os.mkfifo(tmp_path / "pipe")
    with fails("model-path-unopenable", "regular"):
        llm.load(tmp_path / "pipe")


def test_splits(tiny_path, tmp_path):
    folder = tmp_path / "Mes modèles 模型"
    parts = split(tiny_path, folder)
    models = [llm.load(source) for source in (parts[2], folder, parts[0])]
    assert {(model.pid, model.path, model.name) for model in models} == {(models[0].pid, parts[0], "model")}
    assert models[0].chat("a", max_tokens=2).usage.completion_tokens == 2

    (tmp_path / "joined.gguf").write_bytes(b"".join(part.read_bytes() for part in parts))
    with fails("split-parts-concatenated"):
        llm.load(tmp_path / "joined.gguf")
    with fails("split-part-missing", "part 2 of 3"):
        llm.load(shutil.move(parts[1], tmp_path / "renamed.gguf"))
    with fails("split-part-missing", parts[1].name):
        llm.load(folder)


@pytest.mark.parametrize(
    "unusual",
    [
        {"tied": True},
        {"kind": "recurrent"},
        {"metadata": {"llama.attention.head_count": [4] * 6, "llama.attention.head_count_kv": [2] * 6}},
        {"metadata": {"llama.attention.causal": False}, "template": None},
    ],
)
def test_good_models_are_not_refused(tmp_path, unusual):
    info = llm.inspect(write_model(tmp_path / "m.GGUF", **unusual))
    assert (info.layers, info.context, info.quant, ids(info.findings)) == (6, 8192, "F32", [])
    assert "blk.*.attn_norm.weight" in str(info)


@pytest.mark.parametrize(
    ("name", "quant"),
    [
        ("Qwen3-8B-Q4_K_M.gguf", "Q4_K_M"),
        ("a.fp16.gguf", "F16"),
        ("IQ2_XS/m-00001-of-00002.gguf", "IQ2_XS"),
        ("m-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"),
        ("seq2seq.gguf", ""),
    ],
)
def test_quantisations_in_names(name, quant):
    assert names.quant_in(name) == quant
