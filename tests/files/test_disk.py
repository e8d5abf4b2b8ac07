"""Footprints and removal, in caches of the tests' own."""

import json
import os
import shutil

import pytest

import jupyter_llm as llm
from jupyter_llm.core.process import JobOutcome
from jupyter_llm.files.convert import cache
from jupyter_llm.files.hub import receipts
from tests.files.test_hub import LLAMA
from tests.support.helpers import fails


class Caches:
    def __init__(self, root, model):
        self.root, self.hub, self.model = root, root / "hub", model

    def put(self, repo, name, data=None, blob=None, revision="1", ours=True):
        """As the hub library does: a blob, and a link to it in a snapshot."""
        folder = self.hub / f"models--{repo.replace('/', '--')}"
        link, target = folder / "snapshots" / revision / name, folder / "blobs" / (blob or name)
        for path in (link, target):
            path.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data or self.model)
        link.symlink_to(os.path.relpath(target, link.parent))
        (folder / "refs").mkdir(exist_ok=True)
        (folder / "refs/main").write_text(revision)
        if ours:
            receipts.note_fetched(link)
        return link

    def used(self):
        files = [*self.hub.rglob("*"), *cache.root().rglob("*")]
        return sum(
            path.stat().st_size
            for path in files
            if path.is_file() and not path.is_symlink() and path.parent.name != "refs"
        )


@pytest.fixture
def caches(tmp_path, tiny_path, monkeypatch, alone):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("JUPYTER_LLM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.chdir(tmp_path)
    return Caches(tmp_path, tiny_path.read_bytes())


@pytest.fixture
def checkpoint(caches, tiny_path, monkeypatch):
    """`O/Toy` is in the hub's cache, and any conversion of it gives the tiny model."""

    def make(job, arguments, tick):
        shutil.copyfile(tiny_path, arguments["target"])
        return JobOutcome(True, None, "")

    monkeypatch.setattr(cache, "run_job", make)
    caches.put("O/Toy", "config.json", json.dumps(LLAMA).encode())
    for name in ("tokenizer.json", "tokenizer_config.json"):
        caches.put("O/Toy", name, b"{}")
    return caches.put("O/Toy", "model.safetensors", bytes(5_000_000))


def listed():
    return {model.name: model for model in llm.models()}


def test_the_whole_footprint_is_shown_and_freed(caches, checkpoint):
    pulled = llm.pull("O/Toy", quant="Q8_0")
    used, model = caches.used(), listed()["Toy-Q8_0"]
    assert pulled.disk == model.disk == used
    assert list(model.extras) == ["intermediate F16", "source weights"]
    assert "4.8 MiB source weights" in str(llm.models())
    assert "12 MiB in all" in str(llm.models())
    removal = llm.remove("o/toy")
    assert (removal.freed, removal.kept, caches.used()) == (used, (), 0)
    assert "source weights" in str(removal)


def test_shared_files_go_with_the_last_conversion(caches, checkpoint):
    first, second = llm.pull("O/Toy:Q8_0"), llm.pull("O/Toy:Q4_0")
    with fails("model-ambiguous", "O/Toy:Q4_0", "O/Toy:Q8_0"):
        llm.remove("O/Toy")
    removal = llm.remove(first.name)
    assert removal.freed == first.size
    assert "for Toy-Q4_0" in str(removal)
    assert checkpoint.exists()
    assert llm.remove(second.path).freed == second.disk
    assert not caches.used()


@pytest.mark.parametrize("order", [("F16", "Q8_0"), ("Q8_0", "F16")])
def test_an_f16_that_was_asked_for_is_no_intermediate(caches, checkpoint, order):
    for quant in order:
        llm.pull("O/Toy", quant=quant)
    llm.remove("O/Toy:Q8_0")
    assert "Toy-F16" in listed()
    assert checkpoint.exists()


def test_another_library_s_files_stay(caches, checkpoint):
    other = caches.put("O/Toy", "model.onnx", b"theirs")
    llm.remove(llm.pull("O/Toy:Q8_0").name)
    assert other.read_bytes() == b"theirs"
    assert caches.used() == 6


def test_source_weights_that_we_did_not_fetch_stay(caches, checkpoint):
    checkpoint.unlink()
    weights = caches.put("O/Toy", "model.safetensors", b"the only copy", blob="tuned", ours=False)
    removal = llm.remove(llm.pull("O/Toy:Q8_0").name)
    assert "source weights" in removal.kept[0]
    with fails("model-not-removable", "hf cache rm model/O/Toy"):
        llm.remove("O/Toy")
    assert weights.read_bytes() == b"the only copy"


def test_a_gguf_or_a_revision_that_we_did_not_fetch_stays(caches):
    theirs = caches.put("o/r", "m.gguf", blob="old", revision="1", ours=False)
    with fails("model-not-removable"):
        llm.remove("o/r")
    ours = caches.put("o/r", "m.gguf", blob="new", revision="2")
    assert llm.remove(ours).freed == len(caches.model)
    assert theirs.exists()


def test_a_conversion_goes_and_the_user_s_checkpoint_stays(caches, checkpoint):
    mine = shutil.copytree(checkpoint.parent, caches.root / "mine")
    pulled = llm.pull(mine, quant="Q8_0")
    with fails("model-not-removable"):
        llm.remove(mine)
    assert llm.remove(pulled.name).freed == 2 * pulled.size
    assert len(list(mine.iterdir())) == 4


def test_a_loaded_model_stays(caches):
    path = caches.put("o/r", "m-Q8_0.gguf")
    model = llm.load(path.resolve(), name="busy")
    with fails("model-in-use", "jupyter llm stop busy"):
        llm.remove("o/r:Q8_0")
    model.unload()
    assert llm.remove("o/r:Q8_0").freed == len(caches.model)
    assert not list(caches.hub.iterdir())


def test_what_is_in_no_cache_stays(caches):
    (caches.root / "mine.gguf").write_bytes(caches.model)
    for name in ("mine", "mine.gguf", caches.root, caches.put("o/r", "m.gguf").parent):
        with fails("model-not-removable"):
            llm.remove(name)
    outward = caches.hub / "models--o--r/snapshots/1/out-Q4_0.gguf"
    (caches.root / ".hidden").write_bytes(caches.model)
    outward.symlink_to(caches.root / ".hidden")
    receipts.note_fetched(outward)
    assert llm.remove("o/r:Q4_0").freed == 0
    assert (caches.root / "mine.gguf").exists()
    assert (caches.root / ".hidden").exists()


def test_ollama_s_models_are_ollama_s_to_remove(caches):
    manifest = caches.root / "ollama/manifests/registry.ollama.ai/library/toy/latest"
    manifest.parent.mkdir(parents=True)
    manifest.write_text("{")
    with fails("model-not-removable", "ollama rm toy:latest"):
        llm.remove("toy")


def test_a_model_that_another_links_to_stays(caches):
    (caches.root / "course.gguf").symlink_to(caches.put("o/r", "m.gguf"))
    with fails("model-in-use", "course"):
        llm.remove("o/r")


def test_a_blob_goes_with_its_last_link(caches):
    caches.put("o/r", "m-Q8_0.gguf", blob="same", revision="old")
    caches.put("o/r", "m-Q8_0.gguf", blob="same")
    other = caches.put("o/r", "m-Q4_0.gguf", blob="same")
    removal = llm.remove("o/r:Q8_0")
    assert removal.freed == 0
    assert "share" in removal.kept[0]
    assert list(listed()) == ["o/r:Q4_0"]
    assert other.exists()
    assert llm.remove("o/r").freed == len(caches.model)


def test_a_blob_that_repositories_share_goes_with_the_last(caches):
    shared = caches.hub / "blobs/ab" / ("ab" * 32)
    shared.parent.mkdir(parents=True)
    for repo in ("o/a", "o/b"):
        blob = caches.put(repo, "m.gguf").resolve()
        blob.replace(shared)
        blob.symlink_to(os.path.relpath(shared, blob.parent))
    assert [llm.remove(repo).freed for repo in ("o/a", "o/b")] == [0, len(caches.model)]
    assert not caches.used()


def test_older_revisions_count_and_go(caches):
    for revision in "12":
        caches.put("o/r", "m.gguf", blob=revision, revision=revision)
    assert listed()["o/r:m"].disk == 2 * len(caches.model) == llm.remove("o/r:m").freed


def test_an_unfinished_download_can_be_removed(caches):
    partial = caches.hub / "models--o--r/blobs/abc.resumable"
    partial.parent.mkdir(parents=True)
    partial.write_bytes(bytes(1000))
    with fails("model-path-unopenable", "%llm_remove o/r"):
        llm.remove("o/r:Q8_0")
    assert llm.remove("o/r").freed == 1000


def test_a_mistaken_name_removes_nothing(caches):
    caches.put("o/r", "m-Q8_0.gguf")
    with fails("model-path-unopenable", "`o/r:Q8_0`"):
        llm.remove("o/r:Q8")
    for name in ("", None):
        with fails("invalid-argument"):
            llm.remove(name)
    assert caches.used() == len(caches.model)
