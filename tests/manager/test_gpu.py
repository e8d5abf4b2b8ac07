"""On real CUDA hardware: `python run.py test -m gpu`."""

import pytest

import jupyter_llm as llm
from tests.support.helpers import ids

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("alone")]


@pytest.fixture
def cards():
    found = [device for device in llm.devices() if device.usable and device.engine_name.startswith("CUDA")]
    return found or pytest.skip("no CUDA card that the engine can use")


def test_the_model_is_on_the_chosen_card_and_no_other(cards, smol_path):
    chosen = cards[-1]
    plan, model = llm.plan(smol_path, gpu=chosen.uuid), llm.load(smol_path, gpu=chosen.uuid)
    assert (model.placement.where, model.placement.gpu_layers, model.findings) == (chosen.name, 31, [])
    assert plan.devices[0].total == pytest.approx(model.placement.devices[0].total, rel=0.03)
    assert {d.uuid for d in llm.devices() if any(p.pid == model.pid for p in d.processes)} <= {chosen.uuid}
    assert "Paris" in model.chat("What is the capital of France?", temperature=0, max_tokens=12).text


def test_partial_offload(cards, smol_path):
    model = llm.load(smol_path, gpu=cards[0].uuid, gpu_layers=10)
    assert (model.placement.gpu_layers, ids(model.findings)) == (10, ["partial-offload"])


def test_two_cards(cards, smol_path):
    if len(cards) < 2:
        pytest.skip("one card")
    model = llm.load(smol_path, gpu=[card.uuid for card in cards[:2]])
    assert all(device.weights for device in model.placement.devices) and model.chat("Hi", max_tokens=4).text
