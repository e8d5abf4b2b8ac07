"""What the simulated cards in tests/gpu cannot show, through stand-ins for the driver and the engine's survey."""

import json
import os
from types import SimpleNamespace

import pytest

import jupyter_llm as llm
from jupyter_llm.core.options import LoadOptions
from jupyter_llm.hardware import amd, host, nvidia
from jupyter_llm.manager.devices import engine_build
from jupyter_llm.manager.placement import plan
from jupyter_llm.manager.placement.targets import find_free_memory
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


def engine_seeing(monkeypatch, backend, *devices):
    monkeypatch.setattr(engine_build, "survey", lambda **_: engine_build.Survey([backend, "CPU"], list(devices)))
    monkeypatch.setattr(plan.Planner, "_can_measure", lambda self, choice: False)
    return stand_in_driver()


def eight_gibibytes(folder):
    return write_model(
        folder / "m.gguf", layers=32, width=4096, heads=32, kv_heads=8, feed_forward=14336, hollow="Q8_0"
    )


def test_apple_silicon_s_gpu_and_ram_are_one_pool(tmp_path, monkeypatch):
    metal = {"name": "MTL0", "description": "Apple M2", "free": 11 * GIB, "total": 11 * GIB}
    path = eight_gibibytes(tmp_path)

    def planned(free):
        monkeypatch.setattr(host, "ram", lambda: host.Ram(16 * GIB, free * GIB, False))
        with engine_seeing(monkeypatch, "MTL", metal):
            return llm.plan(path)

    (refusal,) = planned(5).findings
    assert refusal.id == "system-ram-insufficient"
    assert "the GPU and the CPU share" in refusal.summary
    assert (planned(12).where, planned(12).findings) == ("GPU 0", ())


def test_a_mac_is_budgeted_by_metal_s_working_set_and_its_wired_memory(tmp_path, monkeypatch):
    """A Mac of 16 GiB with a browser open, where psutil calls only 4 GiB available."""
    memory = SimpleNamespace(total=16 * GIB, available=4 * GIB, wired=2 * GIB)
    monkeypatch.setattr(host, "psutil", SimpleNamespace(virtual_memory=lambda: memory, cpu_count=lambda **_: 8))
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform="darwin"))
    metal = {"name": "MTL0", "description": "Apple M2", "free": 11 * GIB, "total": 11 * GIB}
    with engine_seeing(monkeypatch, "MTL", metal):
        planned = llm.plan(eight_gibibytes(tmp_path))
        running = SimpleNamespace(record=SimpleNamespace(pid=1, state="ready"), frees=lambda device: 6 * GIB)
        (beside_it,) = find_free_memory(llm.devices(), LoadOptions(), [running]).targets
    assert (planned.where, planned.gpu_layers, planned.ctx, planned.findings) == ("GPU 0", 33, 8192, ())
    assert beside_it.free == 4 * GIB


def test_an_integrated_gpu_is_taken_only_when_named_or_alone(tiny_path, monkeypatch):
    integrated = {"name": "Vulkan0", "description": "Iris", "free": 15 * GIB, "total": 15 * GIB, "integrated": True}
    discrete = {"name": "Vulkan1", "description": "Arc", "free": 7 * GIB, "total": 8 * GIB}
    with engine_seeing(monkeypatch, "Vulkan", integrated, discrete):
        assert [llm.plan(tiny_path, **named).where for named in ({}, {"gpu": 0})] == ["GPU 1", "GPU 0"]
    with engine_seeing(monkeypatch, "Vulkan", integrated):
        assert llm.plan(tiny_path).where == "GPU 0"


@pytest.mark.parametrize(
    ("version", "target", "cause"), [(90012, "gfx90c", "cpu-only-build"), (110000, "gfx1100", "amd-kfd-permission")]
)
def test_permissions_are_blamed_only_where_rocm_could_run(tmp_path, monkeypatch, version, target, cause):
    for node, each in enumerate([0, version]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(f"simd_count 32\ngfx_target_version {each}\n")
    monkeypatch.setattr(amd, "_NODES", tmp_path)
    monkeypatch.setattr(amd, "KFD", tmp_path / "unopenable")
    assert amd.targets() == (target,)
    with stand_in_driver():
        assert ids(llm.devices().findings) == [cause]


def test_an_mps_server_does_not_take_an_exclusive_card():
    for program, takers in ((b"/usr/bin/nvidia-cuda-mps-server", ()), (b"python", (7,))):
        queries = {"nvmlDeviceGetComputeMode": lambda card: 3, "nvmlSystemGetProcessName": {7: program}.get}
        with stand_in_driver(card(processes=[(7, GIB)]), **queries):
            assert nvidia.read_driver().cards[0].takers == takers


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
