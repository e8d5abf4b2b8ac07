"""Full-sized shapes on hollow simulated cards, which allocate as real ones do and store nothing."""

import pytest

import jupyter_llm as llm
from jupyter_llm.core.units import GIB
from tests.support.engine_source import engine_source
from tests.support.helpers import ids
from tests.support.simulated_gpus import hollow_model


def hollow(shape, folder):
    hollow_model.write(engine_source(), shape, folder / f"{shape}.gguf")
    return folder / f"{shape}.gguf"


def test_a_small_model_on_a_large_card_gets_its_trained_context(simulate, tmp_path):
    simulate(cards="H100:81559:9.0", hollow=True)
    path = hollow("qwen3-4b", tmp_path)
    plan, model = llm.plan(path), llm.load(path)
    assert (model.placement.ctx, model.placement.parallel, model.findings) == (40960, 16, [])
    assert plan.devices[0].total == pytest.approx(model.placement.devices[0].total, rel=0.02)
    assert model.chat("Hello", max_tokens=3).usage.completion_tokens == 3


def test_a_mixture_of_experts_keeps_all_its_cache_on_a_small_card(simulate, tmp_path):
    simulate(cards="RTX 3060:12288:8.6", hollow=True)
    plan = llm.plan(hollow("qwen3-30b-a3b", tmp_path))
    card, cpu = plan.devices
    assert (plan.gpu_layers, plan.ctx, cpu.kv, ids(plan.findings)) == (49, 8192, 0, ["partial-offload"])
    experts_of_a_layer = 3 * 128 * 768 * 2048 * 144 // 256
    assert 0 <= card.free - card.total < experts_of_a_layer < GIB
    assert 0 < plan.cpu_expert_layers < 24
