"""A fault in one request's own code fails that request alone."""

import jupyter_llm as llm
from tests.support.helpers import fails

BROKEN_ONCE = """
import sys
if "jupyter_llm.worker.main" in sys.orig_argv:
    from jupyter_llm.worker.engine.model import Engine
    embed = Engine.embed
    def broken(self, texts):
        Engine.embed = embed
        raise ValueError("no pooled output")
    Engine.embed = broken
"""


def test_an_exception_while_embedding_spares_the_worker(embedder_path, tmp_path, monkeypatch, alone):
    (tmp_path / "sitecustomize.py").write_text(BROKEN_ONCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    model = llm.load(embedder_path)
    pid = model.pid
    with fails("internal-error", "no pooled output"):
        model.embed("a")
    assert model.embed("a").shape == (384,)
    assert model.pid == pid
