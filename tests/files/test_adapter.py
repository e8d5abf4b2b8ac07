"""LoRA adapters, against the same weights merged."""

import pickle
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jupyter_llm as llm
from jupyter_llm.core.options import LoadOptions
from jupyter_llm.files.resolve import resolve
from tests.support.checkpoints import edit, write_adapter, write_checkpoint
from tests.support.gateway import gateway, post
from tests.support.helpers import fails, ids
from tests.support.tiny import write_model

TEXT = "The quick brown fox jumps over the lazy dog, and then it sleeps."
GREEDY = {"temperature": 0, "max_tokens": 8}


@pytest.fixture(scope="module")
def base(smol_path, tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("lora") / "base", heads=4, kv_heads=2, scale=0.3)


@pytest.fixture(scope="module")
def adapter(base):
    write_adapter(base.with_name("pirate"), base)
    return base.with_name("pirate")


def scores(model):
    return np.array([token.logprob for token in model.score(TEXT)[1:]])


@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({}, lambda name: 2),
        ({"use_rslora": True, "alpha_pattern": {"k_proj": 3}}, lambda name: 1.5 if "k_proj" in name else 4),
    ],
)
def test_it_equals_the_merged_weights(base, tmp_path, settings, scale):
    factors = write_adapter(tmp_path / "adapter", base, **settings)
    merged = shutil.copytree(base, tmp_path / "merged")
    weights = load_file(merged / "model.safetensors")
    for name, (a, b) in factors.items():
        weights[name] = weights[name] + scale(name) * b @ a
    save_file(weights, merged / "model.safetensors")
    expected = scores(llm.load(merged, gpu="cpu"))
    assert scores(llm.load(base, gpu="cpu", adapter=tmp_path / "adapter")) == pytest.approx(expected, abs=0.03)
    assert abs(scores(llm.load(base, gpu="cpu")) - expected).max() > 1


def test_it_has_a_worker_a_name_and_stored_answers_of_its_own(base, adapter, tmp_path):
    cached = {"gpu": "cpu", "prompt_cache": "64MiB"}
    plain, tuned = llm.load(base, **cached), llm.load(base, adapter=adapter, **cached)
    assert plain.pid != tuned.pid == llm.load(base, adapter=str(adapter / "adapter_config.json")).pid
    assert tuned.name == f"{plain.name}+pirate"
    assert pickle.loads(pickle.dumps(tuned)).pid == tuned.pid
    prompt, store = TEXT * 50, tmp_path / "answers.jsonl"
    first = plain.chat(prompt, checkpoint=store, **GREEDY).text
    rows = plain.map([TEXT], checkpoint=store, **GREEDY)
    plain.unload()  # by which time its prompt is on disk
    second = tuned.chat(prompt, checkpoint=store, **GREEDY)
    assert second.text != first
    assert second.usage.cached_tokens < 50
    assert "answer-replayed" not in ids(second.findings)
    assert tuned.map([TEXT], checkpoint=store, **GREEDY) != rows
    with gateway() as server:
        served = post(server, "/v1/completions", {"model": tuned.name, "prompt": TEXT, **GREEDY})
    assert served.body["choices"][0]["text"] == tuned.complete(TEXT, **GREEDY).text


def test_training_on_gives_a_new_worker_and_a_lost_file_is_an_error(base, tmp_path):
    folder = tmp_path / "run"
    write_adapter(folder, base, seed=1)
    before = scores(llm.load(base, adapter=folder))
    write_adapter(folder, base, seed=2)
    model = llm.load(base, adapter=folder)
    assert abs(scores(model) - before).max() > 1
    model.unload()
    llm.load(base)  # which must not stand in for it
    resolve(base, options=LoadOptions(adapter=str(folder))).adapter.unlink()
    with fails("model-path-unopenable"):
        scores(model)


def test_a_gguf_and_a_modelfile(base, adapter, tmp_path):
    expected = scores(llm.load(base, adapter=adapter))
    file = shutil.copy(resolve(base, options=LoadOptions(adapter=str(adapter))).adapter, tmp_path / "lora ü.gguf")
    plan, model = llm.plan(base, adapter=file, gpu="cpu"), llm.load(base, adapter=file, gpu="cpu")
    assert scores(model) == pytest.approx(expected, abs=1e-3)
    assert model.placement.devices[0].weights == pytest.approx(plan.devices[0].weights, abs=20_000)
    for named in ("./lora ü.gguf", adapter):
        (tmp_path / "Modelfile").write_text(f"FROM {base}\nADAPTER {named}\n", encoding="utf-8")
        model = llm.load(tmp_path / "Modelfile")
        assert scores(model) == pytest.approx(expected, abs=1e-3)
        assert "modelfile-ignored" not in ids(model.findings)
    assert abs(scores(llm.load(tmp_path / "Modelfile", adapter="none")) - expected).max() > 1
    for given in (file, adapter):
        with fails("not-a-model", "--adapter"):
            llm.load(given)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, "leave the base weights alone"),
        ({"init_lora_weights": "lora_ga"}, "`lora_ga`"),
        ({"init_lora_weights": "not_yet_invented"}, "`not_yet_invented`"),
    ],
)
def test_what_is_more_than_a_lora_is_refused(base, adapter, tmp_path, settings, phrase):
    folder = shutil.copytree(adapter, tmp_path / "other")
    edit(folder / "adapter_config.json", **settings)
    with fails("adapter-unusable", phrase):
        llm.load(base, adapter=folder)


def test_an_adapter_of_another_model_is_refused(base, adapter, tiny_path, tmp_path):
    file = resolve(base, options=LoadOptions(adapter=str(adapter))).adapter
    window = write_model(tmp_path / "window.gguf", "window")
    for model, given, phrase in (
        (tiny_path, file, "the model's is"),
        (window, file, "architecture llama"),
        (window, adapter, "convert_lora_to_gguf"),
        (base, tiny_path, "not a LoRA"),
    ):
        with fails("adapter-unusable", phrase):
            llm.load(model, adapter=given)
    with fails("model-path-unopenable", "absent.gguf"):
        llm.load(base, adapter=tmp_path / "absent.gguf")

    folder = shutil.copytree(adapter, tmp_path / "with-norm")
    weights = load_file(folder / "adapter_model.safetensors") | {
        "base_model.model.model.norm.weight": np.ones(32, "f4")
    }
    save_file(weights, folder / "adapter_model.safetensors")
    with fails("adapter-unusable", "model.norm.weight"):
        llm.load(base, adapter=folder)
