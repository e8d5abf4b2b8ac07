"""Finding a model's projector, and what happens when it is the wrong one."""

import json
import pickle

import pytest

import jupyter_llm as llm
from jupyter_llm.files import names
from jupyter_llm.files.resolve import resolve
from tests.support.gateway import write_ollama_store
from tests.support.helpers import fails, ids
from tests.support.seeing import noise, write_projector, write_seeing_model
from tests.support.tiny import write_model


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["a-4b-Q4_K_M.gguf", "a-4b-Q8_0.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf"], "mmproj-F16.gguf"),
        (["ggml-model-q4_k.gguf", "mmproj-model-f16.gguf"], "mmproj-model-f16.gguf"),
        (["a-4b-Q8_0.gguf", "b-4b-Q8_0.gguf", "mmproj-F16.gguf"], None),
        (["a-4b-Q8_0.gguf", "mmproj-b-4b-F16.gguf"], None),
        (["a-4b-Q8_0.gguf", "mmproj-a-4-F16.gguf"], None),
        (
            ["A2.5-VL-3B-Q8_0.gguf", "mmproj-a2.5-vl-3b-f16.gguf", "mmproj-A2-VL-3B-f16.gguf"],
            "mmproj-a2.5-vl-3b-f16.gguf",
        ),
        (["a-it.Q8_0.gguf", "b.gguf", "a.mmproj-f16.gguf", "a-it.mmproj-Q8_0.gguf"], "a-it.mmproj-Q8_0.gguf"),
        (["a-Q8_0-00001-of-00002.gguf", "b.gguf", "a-MMPROJ-F32.GGUF"], "a-MMPROJ-F32.GGUF"),
    ],
)
def test_which_projector_belongs_to_the_first_file(files, expected):
    assert next(iter(names.projectors_for(files[0], files)), None) == expected


def test_a_repository_vouches_for_its_projector():
    files = ["a-Q8_0.gguf", "a-qat-Q4_0.gguf", "mmproj-F16.gguf", "mmproj-b-F16.gguf"]
    assert names.projectors_for(files[0], files, published_together=True) == ["mmproj-F16.gguf"]
    assert names.projectors_for(files[0], files[::3], published_together=True) == ["mmproj-b-F16.gguf"]


def sees(model):
    return model.placement.projector == "CPU" and model.chat("a", images=noise(0), max_tokens=2).text is not None


def test_it_is_planned_and_measured_and_can_be_left_out(tmp_path, alone):
    path = write_seeing_model(tmp_path, width=256, layers=4, side=256, edge=1024)
    size = next(tmp_path.glob("mmproj*")).stat().st_size
    blind = llm.load(path, gpu="cpu", projector=False)
    without, blind_pid = blind.placement.devices[0], blind.pid
    assert blind.placement.projector is None
    plan, model = llm.plan(path, gpu="cpu"), llm.load(path, gpu="cpu")
    (planned,), (measured,) = plan.devices, model.placement.devices
    assert sees(model)
    assert model.pid != blind_pid
    assert plan.projector == "CPU"
    assert measured.weights - without.weights == pytest.approx(size, rel=0.01)
    assert measured.compute > without.compute
    assert planned.total == pytest.approx(measured.total, rel=0.02)
    assert "images-reduced" in ids(model.findings)
    assert pickle.loads(pickle.dumps(model)).pid == model.pid

    def tokens(model):
        return len(model.tokenize([{"role": "user", "content": "a", "images": [noise(0)]}]))

    reduced, finer = tokens(model), llm.load(path, gpu="cpu", image_tokens=4096)
    assert tokens(finer) > 3 * reduced
    assert "images-reduced" not in ids(finer.findings)


def test_it_can_be_named_or_come_from_a_modelfile_or_ollama(tmp_path, monkeypatch):
    path = write_seeing_model(tmp_path / "models")
    projector = next(path.parent.glob("mmproj*")).rename(tmp_path / "eyes.bin")
    assert resolve(path).projector is None
    assert sees(llm.load(path, gpu="cpu", projector=projector))

    (tmp_path / "Modelfile").write_text("FROM ./eyes.bin\nFROM models/seer.gguf\n")
    source = resolve(tmp_path / "Modelfile")
    assert (source.path, source.projector, source.findings) == (path, projector, [])

    store = write_ollama_store(tmp_path / "store", "llava", path)
    manifest = next(store.rglob("latest"))
    layers = json.loads(manifest.read_text())["layers"]
    layers.append({"mediaType": "application/vnd.ollama.image.projector", "digest": "sha256:3"})
    manifest.write_text(json.dumps({"layers": layers}))
    projector.rename(store / "blobs/sha256-3")
    monkeypatch.setenv("OLLAMA_MODELS", str(store))
    assert sees(llm.load("llava", gpu="cpu"))


def cut(path):
    path.write_bytes(path.read_bytes()[:-999])


@pytest.mark.parametrize(
    ("spoil", "cause", "phrase"),
    [
        (lambda path: write_projector(path, out=64), "projector-unusable", "another model"),
        (lambda path: write_model(path.with_name("seer.gguf")), "projector-unusable", "other tokens"),
        (lambda path: write_projector(path, "of-next-year"), "projector-unusable", "of-next-year"),
        (write_model, "projector-unusable", "not a projector"),
        (cut, "truncated-file", "mmproj"),
    ],
)
def test_a_bad_one_is_an_error_if_named_and_otherwise_a_warning(tmp_path, spoil, cause, phrase):
    path = write_seeing_model(tmp_path)
    projector = next(tmp_path.glob("mmproj*"))
    spoil(projector)
    model = llm.load(path, gpu="cpu")
    (warning,) = [found for found in model.findings if found.id == cause]
    assert warning.severity == "warning"
    assert "cannot see" in warning.summary
    assert model.chat("a", max_tokens=2).usage
    assert llm.load(path, gpu="cpu").pid == model.pid
    with fails(cause, phrase):
        llm.load(path, gpu="cpu", projector=projector)
    model.unload()
