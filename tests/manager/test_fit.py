"""The choice, on full-sized headers over hollow files, measured by the engine's real dry run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jupyter_llm as llm
from jupyter_llm.core.units import GIB, MIB
from jupyter_llm.files.check import check
from jupyter_llm.manager.placement.fit import Fitter, PlacementRequest
from jupyter_llm.manager.placement.footprint import Footprint, measure_footprint
from jupyter_llm.protocol.record import Target
from tests.support.helpers import fails, ids
from tests.support.tiny import write_model

SEVENTY_B = {"layers": 80, "width": 8192, "heads": 64, "kv_heads": 8, "feed_forward": 32256, "hollow": "Q4_K"}


def cards(*gibibytes):
    return [Target(f"{n}", f"GPU {n}", int((size - 0.5) * GIB)) for n, size in enumerate(gibibytes)]


def footprint(path):
    return measure_footprint(check(path), "f16", str(path))


def choose(model, targets, ram=128, **request):
    return Fitter(model, PlacementRequest(**{"ctx": 8192, "parallel": 16, **request}), int(ram * GIB)).choose(targets)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return footprint(write_model(tmp_path_factory.mktemp("m") / "70b.gguf", **SEVENTY_B))


@pytest.mark.parametrize(("layers", "kv_heads", "mebibytes"), [(28, 4, 448), (48, 8, 1536), (80, 8, 2560)])
def test_kv_sizes_from_real_reports(tmp_path, layers, kv_heads, mebibytes):
    path = write_model(tmp_path / "m.gguf", layers=layers, width=1024, heads=8, kv_heads=kv_heads, hollow="Q4_K")
    assert llm.plan(path, gpu="cpu", ctx=8192).devices[0].kv == mebibytes * MIB


def test_the_fewest_cards_unless_they_are_named(large):
    assert (sum(large.layers) + large.inputs) / GIB == pytest.approx(39.6, abs=0.1)
    automatic, named = (
        choose(large, cards(23.5, 23.5, 23.5)),
        choose(large, cards(23.5, 23.5, 23.5), use_every_target=True),
    )
    assert (len(automatic.targets), sum(automatic.layers), automatic.shape.ctx) == (2, 81, 8192)
    assert len(named.targets) == 3
    assert max(named.layers) - min(named.layers) <= 2
    assert [target.label for target in choose(large, cards(24, 80, 48)).targets] == ["GPU 1"]


def test_a_smaller_context_comes_before_partial_offload_unless_it_was_named(large):
    tight = cards(sum(large.layers) / GIB + 2.5)
    assert (choose(large, tight).shape.ctx, sum(choose(large, tight).layers)) == (4096, 81)
    named = choose(large, tight, may_shrink_ctx=False)
    assert named.shape.ctx == 8192
    assert 70 < sum(named.layers) < 81


def test_151_gb_on_96_gb_is_a_partial_offload(tmp_path):
    path = write_model(tmp_path / "m.gguf", **{**SEVENTY_B, "hollow": "F16"})
    assert path.stat().st_size / 1e9 == pytest.approx(151, abs=1)
    choice = choose(footprint(path), cards(*[24e9 / GIB] * 4), ram=128e9 / GIB)
    assert choice.fits
    assert len(choice.targets) == 4
    assert 40 < sum(choice.layers) < 52


def test_a_model_that_fits_nowhere_is_refused_before_it_starts(tmp_path, alone):
    path = write_model(tmp_path / "m.gguf", **{**SEVENTY_B, "layers": 500, "hollow": "F32", "feed_forward": 65536})
    assert ids(llm.plan(path, gpu="cpu").findings) == ["system-ram-insufficient"]
    with fails("system-ram-insufficient", "does not fit"):
        llm.load(path, gpu="cpu")
    assert not llm.ps()


def test_recurrent_state_is_saved_by_fewer_at_once():
    model = Footprint((GIB, 0), (0, 0), 0, 0, (("recurrent", (GIB, 0)),))
    assert (choose(model, cards(8)).shape.parallel, choose(model, cards(8)).shape.ctx) == (4, 8192)


@given(
    st.lists(st.integers(1, 900), min_size=4, max_size=30),
    st.lists(st.integers(0, 9000), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([None, -1, 4]),
    st.sampled_from([0, 90]),
)
def test_any_choice_is_whole_and_respects_what_was_named(sizes, rooms, named, layers, expert_percent):
    experts = tuple(size * expert_percent // 100 for size in sizes)
    model = Footprint(tuple(sizes), experts, 50, 0, (("full", (0.01,) * len(sizes)),), compute_base=30)
    targets = [Target(f"{n}", f"{n}", room) for n, room in enumerate(rooms)]
    choice = choose(model, targets, use_every_target=named, gpu_layers=layers, may_shrink_ctx=not named)
    assert sum(device.weights for device in choice.memory) == sum(sizes) + 50
    assert all(choice.layers)
    assert choice.fits or named or layers
    assert not (layers and choice.expert_layers_in_ram)
    assert not named or (choice.shape.ctx, list(choice.targets)) == (8192, targets)
    assert layers is None or sum(choice.layers) == (len(sizes) if layers < 0 else layers)


def test_layers_come_before_answers_at_once(tmp_path):
    gemma_12b = {"layers": 48, "width": 3840, "heads": 15, "kv_heads": 5, "feed_forward": 15360, "hollow": "Q4_K"}
    model = footprint(
        write_model(tmp_path / "m.gguf", "window", metadata={"gemma3.attention.sliding_window": 1024}, **gemma_12b)
    )
    automatic, named = choose(model, cards(6)), choose(model, cards(6), may_shrink_parallel=False)
    assert sum(named.layers) + 3 < sum(automatic.layers) < 49
    assert (automatic.shape.parallel, named.shape.parallel, automatic.shape.ctx) == (1, 16, 8192)


def test_experts_leave_before_layers_and_no_more_than_must():
    model = Footprint((GIB,) * 20 + (0,), (GIB - 100 * MIB,) * 20 + (0,), 0, 0, (("full", (1024,) * 20 + (0,)),))
    one, two = choose(model, cards(12.5)), choose(model, cards(8.5, 8.5))
    assert (sum(one.layers), len(one.expert_layers_in_ram), one.memory[-1].kv) == (21, 10, 0)
    assert (sum(two.layers), len(two.targets), two.memory[-1].kv) == (21, 2, 0)
    assert len(two.expert_layers_in_ram) < 10
    cramped = choose(model, cards(1.5))
    assert sum(cramped.layers) - 1 == len(cramped.expert_layers_in_ram) == 9
    assert choose(model, cards(12.5), cpu_moe=False).offload == (12, 0, False)


@pytest.mark.parametrize(("card", "ctx"), [(8.5, 8192), (16.5, 16384), (80.5, 40960)])
def test_a_context_grows_within_a_quarter_of_the_card(card, ctx):
    model = Footprint((GIB, 0), (0, 0), 0, 0, (("full", (256 * 1024, 0)),))
    assert choose(model, cards(card), may_grow_to=40960).shape.ctx == ctx
    assert choose(model, [], may_grow_to=40960).shape.ctx == 8192
