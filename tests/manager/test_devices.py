"""What the simulated cards in tests/gpu cannot show, through stand-ins for the driver and the engine's survey."""

import json
import os

import pytest

import jupyter_llm as llm
from jupyter_llm.hardware import host, nvidia
from jupyter_llm.manager.devices import engine_build
from jupyter_llm.manager.placement import plan
from jupyter_llm.protocol.placement import DeviceMemory, Placement
from jupyter_llm.protocol.record import Layout, Offload, Target
from jupyter_llm.worker.engine.measure import cross_check
from notebooks.staging import GIB, card, stand_in_driver
from tests.support.helpers import fails, ids
from tests.support.tiny import write_model

pytestmark = pytest.mark.skipif(bool(engine_build.survey().gpu_libraries()), reason="needs a CPU-only engine")


@pytest.fixture
def machine(monkeypatch):
    """Three cards, of which CUDA would number the last first."""
    cards = [card("slow"), card("slow", free=2 * GIB, processes=[(os.getpid(), 21 * GIB)]), card("fast", free=24 * GIB)]

    def survey(measure_cuda=False, **_):
        order, grant = [cards[2], *cards[:2]], os.environ.get("CUDA_VISIBLE_DEVICES")
        if grant is not None:
            order = [
                order[int(w)] if w.isdigit() else next(c for c in cards if c.uuid == w) for w in grant.split(",") if w
            ]
        seen = [
            {"name": f"CUDA{n}", "description": c.name}
            | ({"bus": c.bus[4:].lower(), "free": 1, "total": 1} if measure_cuda else {})
            for n, c in enumerate(order)
        ]
        return engine_build.Survey(["CUDA", "CPU"], seen)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(engine_build, "survey", survey)
    with stand_in_driver(*cards):
        yield cards


def test_no_gpu_is_an_error_never_a_cpu_run(tiny_path, alone):
    for options in ({"gpu": 0}, {"strict": True}, {"gpu_layers": 3}):
        with stand_in_driver(), fails("gpu-not-visible"):
            llm.load(tiny_path, **options)
    assert not llm.ps()


def test_a_card_that_the_engine_cannot_use(tiny_path, alone):
    with stand_in_driver(card()):
        assert [(d.name, d.usable) for d in llm.devices()] == [("GPU 0", False), ("CPU", True)]
        assert llm.doctor().findings[0].id == "cpu-only-build"
        model = llm.load(tiny_path)
        assert (model.placement.where, [(f.id, f.severity) for f in model.findings]) == (
            "CPU",
            [("cpu-only-build", "warning")],
        )
        with fails("cpu-only-build", "jupyter llm setup"):
            llm.load(tiny_path, gpu=0)
        model.unload()
        assert not llm.load(tiny_path, gpu="cpu").findings


def test_a_card_that_turns_out_to_hold_nothing_stops_the_worker(machine, tiny_path, alone, monkeypatch):
    monkeypatch.setattr(plan.Planner, "_can_measure", lambda self, choice: False)
    with fails("backend-not-loaded", "GPU 1"):
        llm.load(tiny_path, gpu=1)
    assert not llm.ps()


def test_apple_silicon_s_gpu_and_ram_are_one_pool(tmp_path, monkeypatch):
    metal = {"name": "MTL0", "description": "Apple M2", "free": 11 * GIB, "total": 11 * GIB}
    monkeypatch.setattr(engine_build, "survey", lambda **_: engine_build.Survey(["MTL", "CPU"], [metal]))
    monkeypatch.setattr(plan.Planner, "_can_measure", lambda self, choice: False)
    path = write_model(
        tmp_path / "m.gguf", layers=32, width=4096, heads=32, kv_heads=8, feed_forward=14336, hollow="Q8_0"
    )

    def planned(free):
        monkeypatch.setattr(host, "ram", lambda: host.Ram(16 * GIB, free * GIB, False))
        with stand_in_driver():
            return llm.plan(path)

    (refusal,) = planned(5).findings
    assert refusal.id == "system-ram-insufficient"
    assert "the GPU and the CPU share" in refusal.summary
    assert (planned(12).where, planned(12).findings) == ("GPU 0", ())


def test_mig_instances_are_listed():
    with stand_in_driver(card(instances=[card(), card()])):
        assert [device.name for device in llm.devices()] == ["GPU 0 MIG 0", "GPU 0 MIG 1", "CPU"]


@pytest.mark.parametrize(
    ("pid", "counted", "causes"), [(7, 5 * GIB, []), (7, GIB // 2, ["placement-differs"]), (8, 0, [])]
)
def test_the_driver_s_count_is_held_against_the_engine_s(pid, counted, causes):
    with stand_in_driver(gpu := card(processes=[(pid, counted)])):
        driver = nvidia.read_driver()
    placement = Placement(1, 1, (DeviceMemory("GPU 0", 4 * GIB),), 1, 1)
    assert (
        ids(
            cross_check(
                placement, Layout(1, 1, offloads=[Offload(Target("0", "GPU 0", 0, uuid=gpu.uuid), 1)]), driver, 7
            )
        )
        == causes
    )


def test_a_new_engine_build_is_used_by_the_next_load(tiny_path, tmp_path, monkeypatch, alone):
    before = llm.load(tiny_path).pid
    for library in engine_build.libraries():
        (tmp_path / library.name).symlink_to(library)
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    model = llm.load(tiny_path)
    assert model.pid != before
    assert "engine build changed" in json.dumps(model.findings[0].summary)
