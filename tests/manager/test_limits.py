import pytest

import jupyter_llm as llm
from jupyter_llm.manager.registry import Registry
from tests.support.helpers import fails, ids

pytestmark = pytest.mark.usefixtures("alone")


@pytest.fixture(autouse=True)
def limits(monkeypatch):
    monkeypatch.setenv("JUPYTER_LLM_LIMITS", "ctx=1024, parallel=2,threads=1,keep_alive=5m")


def test_a_plain_load_is_within_the_limits(tiny_path):
    model = llm.load(tiny_path)
    (worker,) = Registry().workers()
    assert (model.placement.ctx, model.placement.parallel, worker.record.threads) == (1024, 2, 1)
    assert llm.ps()[0].expires_in <= 300
    assert llm.plan(tiny_path).ctx == 1024
    assert "settings-reduced" not in ids(model.findings)


def test_less_may_be_asked_for_and_more_is_lowered_with_a_warning(tiny_path):
    assert llm.load(tiny_path, ctx=512).placement.ctx == 512
    greedy = llm.load(tiny_path, ctx=4096, keep_alive="forever")
    assert greedy.placement.ctx == 1024
    assert llm.ps()[0].expires_in <= 300
    assert any("1024 instead of 4096" in found.summary and found.severity == "warning" for found in greedy.findings)


def test_a_limit_never_raises_a_context(embedder_path):
    model = llm.load(embedder_path)
    assert model.placement.ctx <= 512
    assert "context-beyond-training" not in ids(model.findings)


@pytest.mark.parametrize("setting", ["context=1024", "ctx", "ctx=lots", "quant=Q4_0"])
def test_a_mistake_names_the_variable(tiny_path, monkeypatch, setting):
    monkeypatch.setenv("JUPYTER_LLM_LIMITS", setting)
    with fails("invalid-argument", "JUPYTER_LLM_LIMITS"):
        llm.load(tiny_path)
