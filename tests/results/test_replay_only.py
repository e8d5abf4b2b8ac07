"""A notebook and its checkpoint, handed to someone who has neither the model nor the engine."""

import os
import pickle
import shutil

import nbclient
import nbformat
import pandas as pd
import pytest

import jupyter_llm as llm
from tests.support.gateway import gateway
from tests.support.helpers import fails, ids
from tests.support.kernel import Kernel
from tests.support.tiny import write_model

CELLS = [
    "%load_ext jupyter_llm\n%config LLMMagics.checkpoint = 'answers.jsonl'",
    "%llm_load models/Modelfile --out model\n%llm_load models/embedder.gguf --out embedder",
    "%%chat --max-tokens 5 --out cut\nOne",
    "%%chat --choices yes,no --out label\nAfter {{cut}}",
    "import pandas, jupyter_llm as llm\n"
    "table = pandas.DataFrame({'text': ['a', 'b', 'x ' * 9000], 'label': ['p', 'q', 'p']})",
    "%%llm_map table --out rows --regex [a-z]{6} --temperature 1\n{{text}}",
    "samples = [model.chat('a', regex='[a-z]{8}').text for _ in range(3)]\n"
    "talk = model.conversation()\n"
    "turns = [talk.chat(text, max_tokens=3).text for text in 'ab']\n"
    "typed = model.map('{{text}}', table[:2], schema={'on': 'bool'}, describe=True).on.tolist()\n"
    "accuracy = model.evaluate('{{text}}', table, truth='label')['prompt'].accuracy\n"
    "vectors = embedder.embed(['a', 'b']).tolist()\n"
    "reranker = llm.load('cross-encoder/ms-marco-MiniLM-L6-v2')\n"
    "scores = reranker.rerank('cats', ['fish', 'rates']).tolist()\n"
    "index = embedder.index('notes', path='notes.index')\n"
    "hits = index.search('kitten', k=1), index.search('kitten', rerank=reranker)",
    "print([model.name, cut, label, rows.tolist(), samples, turns, typed, accuracy, vectors, scores])\n"
    "print([(hit.text, hit.score) for found in hits for hit in found])",
]


def run_all(folder):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": folder}}).execute()
    return "".join(output.text for output in notebook.cells[-1].outputs)


def test_run_all_gives_the_same_results_with_no_model_and_no_engine(tmp_path, monkeypatch):
    author, reviewer, no_engine = (tmp_path / name for name in ("author", "reviewer", "no engine"))
    for folder in (author / "models", author / "notes", reviewer, no_engine):
        folder.mkdir(parents=True)
    write_model(author / "models/tiny.gguf")
    write_model(author / "models/embedder.gguf", metadata={"llama.pooling_type": 1})
    (author / "models/Modelfile").write_text(
        "FROM tiny.gguf\nSYSTEM Private rules\nMESSAGE user Private\nMESSAGE assistant Yes"
    )
    (author / "notes/a.txt").write_text("A kitten naps.")
    (author / "notes/b.txt").write_text("Rates rose.")
    original = run_all(author)
    assert "<NA>" in original
    assert "Private" not in (author / "answers.jsonl").read_text()
    files = {name: (author / name).read_bytes() for name in ("answers.jsonl", "notes.index")}
    for name, content in files.items():
        (reviewer / name).write_bytes(content)
    (no_engine / "llama_cpp.py").write_text("raise ImportError('there is no engine')")
    monkeypatch.setenv("PYTHONPATH", str(no_engine), prepend=os.pathsep)
    for variable in ("HF_HOME", "JUPYTER_LLM_CACHE_DIR", "JUPYTER_LLM_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "untouched"))
    monkeypatch.setenv("JUPYTER_LLM_REPLAY_ONLY", "1")
    assert run_all(reviewer) == original
    assert {name: (reviewer / name).read_bytes() for name in files} == files
    assert not (tmp_path / "untouched").exists()


@pytest.fixture
def stored(tiny_path, tmp_path, monkeypatch):
    """A checkpoint in the working folder, whose model has gone."""
    monkeypatch.chdir(tmp_path)
    model = llm.load(shutil.copy(tiny_path, tmp_path / "gone.gguf"))
    rows = model.map(["a", "b"], max_tokens=2, checkpoint="rows.jsonl")
    model.unload()
    model.path.unlink()
    return model, rows


def test_a_missing_model_names_the_setting_and_the_checkpoint(stored):
    with pytest.raises(llm.LLMError, match=r"rows\.jsonl without it, set .*replay_only"):
        llm.load(stored[0].path)


def test_what_is_not_stored_is_named_and_never_computed(stored, tiny, monkeypatch):
    gone, rows = stored
    monkeypatch.setenv("JUPYTER_LLM_REPLAY_ONLY", "1")
    for model in (llm.load("/elsewhere/gone.gguf"), pickle.loads(pickle.dumps(gone)), tiny):
        if model is not tiny:
            assert model.map(["a", "b"], max_tokens=2, checkpoint="rows.jsonl") == rows
        with fails("not-stored", "row y, 'new'", "rows.jsonl", "replay_only"):
            model.map(pd.Series(["new"], ["y"]), max_tokens=2, checkpoint="rows.jsonl")
        with fails("not-stored", "'Why?'", "no checkpoint"):
            _ = model.chat("Why?").text
        with fails("not-stored", "needs the model itself"):
            model.tokenize("a")
    with fails("not-stored", "Fetching someone/something"):
        llm.pull("someone/something")
    with fails("not-stored", "no record of other"):
        llm.load("other.gguf").map(["a"], max_tokens=2, checkpoint="rows.jsonl")


def test_connect_needs_no_server(tiny_path, tmp_path, monkeypatch):
    options = {"max_tokens": 3, "seed": 1, "checkpoint": tmp_path / "answers"}
    with gateway(tiny_path) as server:
        text = llm.connect(server.url, "tiny", server.token).chat("a", **options).text
    monkeypatch.setenv("JUPYTER_LLM_REPLAY_ONLY", "1")
    reply = llm.connect(server.url, "tiny").chat("a", **options)
    assert reply.text == text
    assert "answer-replayed" in ids(reply.findings)


def test_a_cell_that_runs_again_replays_its_own_samples(tiny_path, tmp_path):
    kernel = Kernel(load_extension=False, cwd=tmp_path)
    sample = "print([model.chat(q, regex='[a-z]{8}', checkpoint='c').text for q in 'abab'])"
    first = f"import jupyter_llm as llm; model = llm.load({str(tiny_path)!r})\n{sample}"
    try:
        one, two = kernel.ok(first, "one").streams, kernel.ok(sample, "two").streams
        assert len({*one.split("'")[1::2], *two.split("'")[1::2]}) == 8
        assert [kernel.ok(sample, "two").streams, kernel.ok(first, "one").streams] == [two, one]
        kernel.ok("%load_ext jupyter_llm\n%config LLMMagics.replay_only = True")
        assert kernel.ok(first, "one").streams == one
        assert "not-stored" in kernel.run(sample, "three").traceback
    finally:
        kernel.close()
