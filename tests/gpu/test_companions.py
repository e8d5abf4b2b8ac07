"""Projectors, adapters and drafts on CUDA cards."""

import pytest

import jupyter_llm as llm
from jupyter_llm.core.units import MIB
from jupyter_llm.manager.placement.targets import GPU_MARGIN
from tests.support.cards import occupied
from tests.support.checkpoints import write_adapter, write_checkpoint
from tests.support.helpers import fails, ids
from tests.support.seeing import noise, write_seeing_model
from tests.support.tiny import write_model

GREEDY = {"temperature": 0, "max_tokens": 4}


def load_as_planned(path, **options):
    plan, model = llm.plan(path, **options), llm.load(path, **options)
    planned, measured = ({d.name: d.total for d in placement.devices} for placement in (plan, model.placement))
    assert planned == pytest.approx(measured, rel=0.03, abs=2 * MIB)
    assert (plan.where, plan.projector) == (model.placement.where, model.placement.projector)
    return model


def test_the_projector_goes_on_the_card_and_is_the_first_to_leave_it(cards, tmp_path):
    card, path = cards[0], write_seeing_model(tmp_path, width=1024, layers=8)
    size = next(tmp_path.glob("mmproj*")).stat().st_size
    model = load_as_planned(path, gpu=card.index, ctx=512)
    assert (model.placement.where, model.placement.projector) == (card.name, card.name)
    assert model.placement.devices[0].weights > size
    assert "partial-offload" not in ids(model.findings)
    answer = model.chat("a", images=noise(0), **GREEDY).text
    model.unload()
    with occupied(card, (GPU_MARGIN + size // 2) // MIB):
        with fails("partial-offload", "projector"):
            llm.load(path, gpu=card.index, ctx=512, strict=True)
        model = load_as_planned(path, gpu=card.index, ctx=512)
        assert model.placement.where == f"{card.name} + CPU (projector in RAM)"
        assert "partial-offload" in ids(model.findings)
        assert model.chat("a", images=noise(0), **GREEDY).text == answer


def test_an_adapter_follows_its_layers(cards, smol_path, tmp_path):
    base = write_checkpoint(tmp_path / "base", scale=0.3)
    write_adapter(tmp_path / "adapter", base, rank=2048, lora_alpha=100)
    plain = llm.load(base, gpu=cards[0].index)
    tuned = load_as_planned(base, gpu=cards[0].index, adapter=tmp_path / "adapter")
    added = tuned.placement.devices[0].weights - plain.placement.devices[0].weights
    assert added == pytest.approx(7 * 2 * 2048 * 32 * 2, rel=0.05)
    assert tuned.complete("Once upon", **GREEDY).text != plain.complete("Once upon", **GREEDY).text


def test_a_draft_goes_on_the_card_and_leaves_it_before_any_layer(cards, tmp_path):
    card = cards[0]
    path = write_model(tmp_path / "model.gguf")
    draft = write_model(tmp_path / "draft.gguf", width=1024, layers=8)
    model = load_as_planned(path, gpu=card.index, ctx=512, draft=draft)
    assert (model.placement.where, model.placement.draft) == (card.name, card.name)
    answer = model.chat("a", **GREEDY).text
    model.unload()
    with occupied(card, (GPU_MARGIN + draft.stat().st_size // 2) // MIB):
        model = load_as_planned(path, gpu=card.index, ctx=512, draft=draft)
        assert model.placement.where == f"{card.name} + CPU (draft in RAM)"
        assert "partial-offload" in ids(model.findings)
        assert model.chat("a", **GREEDY).text == answer
