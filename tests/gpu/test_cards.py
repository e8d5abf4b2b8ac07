"""Choosing and sharing CUDA cards. These run on real cards where there are some, and fill them for a moment."""

import contextlib
import os
import subprocess
import sys

import pynvml
import pytest

import jupyter_llm as llm
from jupyter_llm.core.units import MIB
from jupyter_llm.manager.placement.targets import GPU_MARGIN
from jupyter_llm.manager.registry import Registry
from tests.support.cards import occupied
from tests.support.helpers import cli, eventually, fails, ids
from tests.support.tiny import write_model

QUESTION = {"prompt": "What is the capital of France?", "temperature": 0, "max_tokens": 8}
MARGIN = GPU_MARGIN // MIB


@pytest.fixture
def several(cards):
    return cards if len(cards) > 1 else pytest.skip("one card")


def cards_used_by(model):
    return {card.uuid for card in llm.devices() if any(process.pid == model.pid for process in card.processes)}


def load_as_planned(path, **options):
    plan, model = llm.plan(path, **options), llm.load(path, **options)
    planned, measured = ({d.name: d.total for d in placement.devices} for placement in (plan, model.placement))
    assert planned == pytest.approx(measured, rel=0.03, abs=MIB)
    assert plan.where == model.placement.where
    return model


def test_the_model_is_on_the_chosen_card_and_no_other(cards, smol_path):
    for card in cards:
        model = load_as_planned(smol_path, gpu=card.index)
        assert (model.placement.where, model.placement.gpu_layers, model.findings) == (card.name, 31, [])
        assert cards_used_by(model) == {card.uuid}
        assert "Paris" in model.chat(**QUESTION).text
        model.unload()


def test_two_cards_are_used_in_the_order_named(several, smol_path):
    second, first = several[:2]
    model = load_as_planned(smol_path, gpu=[first.uuid[:12].lower(), second.index], tensor_split="2,1")
    assert model.placement.where == f"{first.name} + {second.name}"
    assert "Paris" in model.chat(**QUESTION).text
    assert model.placement.devices[0].kv > 1.5 * model.placement.devices[1].kv
    assert cards_used_by(model) == {first.uuid, second.uuid}


def test_the_cpu_takes_nothing_of_any_card(cards, tiny_path):
    model = llm.load(tiny_path, gpu="cpu")
    assert (model.placement.where, model.findings, cards_used_by(model)) == ("CPU", [], set())
    with fails("gpu-not-visible", "no GPU 99"):
        llm.load(tiny_path, gpu=99)


def test_unlike_cards_are_numbered_as_the_driver_does(simulate, tiny_path):
    assert [(card.description, card.engine_name) for card in simulate()] == [
        ("RTX 3060", "CUDA1"),
        ("H100", "CUDA0"),
        ("A100", "CUDA2"),
    ]
    assert llm.load(tiny_path).placement.where == "GPU 1"  # the one with the most free memory


def test_a_grant_is_narrowed_never_widened(several, tiny_path, monkeypatch):
    granted, withheld = several[-1], several[0]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", granted.uuid)
    assert cards_used_by(llm.load(tiny_path)) == {granted.uuid}
    with fails("gpu-not-visible", "CUDA_VISIBLE_DEVICES"):
        llm.load(tiny_path, gpu=withheld.index)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", withheld.uuid)  # another job of the same user
    assert cards_used_by(llm.SessionManager().load(tiny_path)) == {withheld.uuid}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert ids(llm.devices().findings) == ["gpu-not-visible"]


@pytest.mark.parametrize(("order", "meant"), [("FASTEST_FIRST", "GPU 0"), ("PCI_BUS_ID", "GPU 1")])
def test_a_grant_by_index_means_what_cuda_takes_it_to(simulate, tiny_path, monkeypatch, order, meant):
    simulate()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    assert [card.name for card in llm.devices().gpus if card.usable] == [meant] == [llm.load(tiny_path).placement.where]


def test_partial_offload_names_the_occupant_and_what_would_fit(cards, smol_path):
    card = cards[0]
    with occupied(card, MARGIN + 250) as occupant:
        with fails("partial-offload"):
            llm.load(smol_path, gpu=card.index, ctx=8192, strict=True)
        model = load_as_planned(smol_path, gpu=card.index, ctx=8192)
        (warning,) = model.findings
        assert 0 < model.placement.gpu_layers < 31
        assert f"pid {occupant}" in warning.evidence
        assert "Paris" in model.chat(**QUESTION).text
        fitting = int(warning.fix.partition("--ctx ")[2].partition("`")[0])
        assert llm.load(smol_path, gpu=card.index, ctx=fitting, strict=True).placement.gpu_layers == 31


def test_two_kernels_race_for_room_that_only_one_can_have(cards, smol_path, tmp_path):
    code = (
        "import sys, jupyter_llm as llm\n"
        "input()\n"
        "try: model = llm.load(sys.argv[1], gpu=sys.argv[2], ctx=8192, strict=True)\n"
        "except llm.LLMError as problem: print(problem.finding.id, flush=True)\n"
        "else: replies = [model.chat('a', regex='[a-z]{8000}')]; print(model.placement.where, flush=True)\n"
        "input()"
    )
    os.link(smol_path, tmp_path / "twin.gguf")
    with occupied(cards[0], MARGIN + 600), contextlib.ExitStack() as stack:
        racers = []
        for path in (smol_path, tmp_path / "twin.gguf"):
            command = [sys.executable, "-c", code, path, cards[0].uuid]
            racers.append(stack.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1)))
            stack.callback(racers[-1].kill)
        for racer in racers:
            racer.stdin.write("go\n")
        outcomes = sorted(racer.stdout.readline().strip() for racer in racers)
        assert outcomes[0] == cards[0].name
        assert outcomes[1] in (
            "vram-oom-weights",
            "vram-oom-context",
            "partial-offload",
        )
        assert len(llm.ps()) == 1


@pytest.mark.parametrize(("leaving", "where"), [(MARGIN + 350, "+ CPU"), (100, "")])
def test_a_card_filled_between_the_plan_and_the_load(cards, smol_path, monkeypatch, leaving, where):
    launch, card = Registry.launch, cards[0]
    with contextlib.ExitStack() as stack:

        def fill_first(self, record):
            monkeypatch.setattr(Registry, "launch", launch)
            stack.enter_context(occupied(card, leaving))
            return launch(self, record)

        monkeypatch.setattr(Registry, "launch", fill_first)
        if not where:  # not even CUDA's own context fits
            with fails("vram-oom-weights"):
                llm.load(smol_path, gpu=card.index, ctx=8192)
            assert not llm.ps()
            return
        model = llm.load(smol_path, gpu=card.index, ctx=65536)
        assert where in model.placement.where
        assert {"settings-reduced", "partial-offload", "context-beyond-training"} == set(ids(model.findings))
        assert "Paris" in model.chat(**QUESTION).text


def test_only_the_experts_that_do_not_fit_stay_in_ram(cards, tmp_path):
    path = write_model(
        tmp_path / "m.gguf", "experts", layers=12, width=256, feed_forward=1024
    )  # 12 MiB of them a layer
    answer = {"prompt": "abc", "temperature": 0, "max_tokens": 5}
    expected = llm.SessionManager().load(path, gpu="cpu", ctx=256).chat(**answer).text
    with occupied(cards[0], MARGIN + 120):
        with fails("partial-offload", "experts"):
            llm.load(path, gpu=cards[0].index, ctx=256, strict=True)
        model = load_as_planned(path, gpu=cards[0].index, ctx=256)
        placement = model.placement
        assert (placement.gpu_layers, placement.devices[-1].kv) == (13, 0)
        assert 0 < placement.cpu_expert_layers < 10
        assert f"experts of {placement.cpu_expert_layers} layers in RAM" in str(model)
        assert ids(model.findings) == ["partial-offload"]
        assert model.chat(**answer).text == expected
        assert llm.load(path, gpu=cards[0].index, ctx=256, cpu_moe=True).placement.cpu_expert_layers == 12


@pytest.fixture
def long_context(tmp_path):
    """Each token takes 8 KiB, so 8,192 take 64 MiB."""
    return write_model(tmp_path / "long.gguf", layers=16, heads=2, context=131072)


def test_a_grown_context_yields_to_another_model_without_cutting_an_answer(cards, long_context, tmp_path):
    card = cards[0]
    large = write_model(tmp_path / "large.gguf", layers=16, heads=2, context=131072, seed=1)
    with occupied(card, MARGIN + 1600):
        first = load_as_planned(long_context, gpu=card.index)
        pid, grown = first.pid, first.placement.ctx
        assert grown == 51200
        assert first.placement.devices[0].kv <= 400 * MIB
        assert first.findings == []
        running = first.chat("a", regex="[a-z]{1500}!")
        assert "would be reduced" in str(llm.plan(large, gpu=card.index, ctx=110_000).findings)
        second = llm.load(large, gpu=card.index, ctx=110_000, strict=True)
        assert ids(second.findings) == ["settings-reduced"]
        assert running.text.endswith("!")
        assert (first.pid, first.placement.ctx, first.placement.devices[0].kv) == (pid, 8192, 64 * MIB)
        assert f"from {grown:,} to 8,192" in first.chat("a", regex="b").findings[0].summary
        assert first.chat("a", regex="b").findings == []
        assert second.chat("a", regex="b").text == "b"
        with fails("context-overflow", "8,192"):
            list(first.chat("a" * 9000))


def test_a_context_that_a_holder_named_is_not_given_up(cards, long_context, tmp_path):
    card = cards[0]
    large = write_model(tmp_path / "large.gguf", layers=16, heads=2, context=131072, seed=1)
    with occupied(card, MARGIN + 1600):
        first = llm.load(long_context, gpu=card.index)
        sharer = llm.SessionManager().load(long_context, ctx=20_000)
        llm.load(large, gpu=card.index, ctx=110_000, strict=True)
        assert sharer.pid == first.pid
        assert eventually(lambda: sharer.placement.ctx == 20_000)


def test_a_cache_type_without_a_cuda_kernel_says_so(cards, smol_path):
    assert ids(llm.load(smol_path, gpu=cards[0].index, kv_type="iq4_nl").findings) == ["kv-type-not-accelerated"]
    assert "kv-type-not-accelerated" not in ids(llm.load(smol_path, gpu=cards[0].index, kv_type="q4_0").findings)


def test_the_engine_is_asked_where_the_driver_has_no_figures(cards, tiny_path, monkeypatch):
    def unsupported(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", unsupported)
    assert [card.total for card in llm.devices().gpus if card.usable] == pytest.approx(
        [c.total for c in cards], rel=0.05
    )
    assert llm.load(tiny_path).placement.gpu_layers == 7


FUTURE = {"general.architecture": "new", "new.block_count": 6, "new.embedding_length": 8, "new.attention.head_count": 1}


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"metadata": FUTURE}, "engine-too-old-for-model"),
        ({"without": "blk.2.ffn_up"}, "missing-tensors"),
        ({"metadata": {"llama.attention.layer_norm_rms_epsilon": None}}, "invalid-metadata"),
    ],
)
@pytest.mark.parametrize("gpu", [None, "cpu"])
def test_a_bad_file_is_not_blamed_on_the_cards_that_we_hid(cards, tmp_path, flaw, cause, gpu):
    with fails(cause):
        llm.load(write_model(tmp_path / "m.gguf", **flaw), gpu=gpu)


KILLED_DRY_RUN = """
import os, sys
if "dry_run" in sys.orig_argv:
    from jupyter_llm.worker.engine.model import Engine
    Engine.open = lambda *_: os.kill(os.getpid(), 9)
"""


def test_nor_is_a_killed_dry_run(cards, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(KILLED_DRY_RUN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = cli("plan", write_model(tmp_path / "m.gguf"))
    assert "SIGKILL" in result.stderr
    assert "gpu-not-visible" not in result.stderr


def test_advice_holds_where_the_card_needs_more_than_the_cpu_would(cards, tmp_path):
    path = write_model(tmp_path / "m.gguf", context=131072)  # CUDA has no flash attention for heads of 32
    with occupied(cards[0], MARGIN + 600):
        with fails("vram-oom-context", "--ctx") as caught:
            llm.load(path, gpu=cards[0].index, ctx=100_000, gpu_layers="all")
        fitting = int(caught.value.finding.fix.partition("--ctx ")[2].partition("`")[0])
        assert 30_000 < llm.load(path, gpu=cards[0].index, ctx=fitting, strict=True).placement.ctx < 100_000


@pytest.mark.parametrize("options", [{}, {"gpu": 0}])
def test_tasks_that_each_see_their_own_card_as_gpu_0_share_no_worker(simulate, tiny_path, monkeypatch, options):
    uuids = [card.uuid for card in simulate(cards="A:8192:8.0,A:8192:8.0")]
    tasks = []
    for cgroup in ("A:8192:8.0,A:8192:8.0:denied", "A:8192:8.0:denied,A:8192:8.0"):
        simulate(cards=cgroup)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
        tasks.append(llm.SessionManager().load(tiny_path, **options))
        assert llm.SessionManager().load(tiny_path, **options).pid == tasks[-1].pid
    simulate(cards="A:8192:8.0,A:8192:8.0")
    assert list(map(cards_used_by, tasks)) == [{uuids[0]}, {uuids[1]}]
    assert [llm.SessionManager().load(tiny_path, gpu=index).pid for index in (0, 1)] == [task.pid for task in tasks]
    assert llm.load(tiny_path, replicas=2).placement.copies
    assert len(Registry().workers()) == 2


def test_an_exclusive_card_that_is_taken_is_not_free(simulate, tiny_path):
    roomy, small = simulate(cards="roomy:40960:8.0:exclusive,small:8192:8.0:exclusive")
    with occupied(roomy, 39_000) as pid:
        assert "taken" in str(llm.devices())
        with fails("gpu-busy", f"pid {pid}"):
            llm.load(tiny_path, gpu=roomy.index)
        model = llm.load(tiny_path)
        assert cards_used_by(model) == {small.uuid}
        assert cards_used_by(llm.load(tiny_path, kv_type="f32")) == {small.uuid}  # our own worker makes way


def test_a_tight_plan_leaves_what_llama_cpp_would(simulate, tmp_path):
    simulate(cards="A:4096:8.0", hollow=True)
    path = write_model(tmp_path / "long.gguf", width=1024, heads=8, kv_heads=8, context=1 << 20, hollow="F16")
    model = llm.load(path, gpu=0, ctx=llm.plan(path, gpu=0).max_ctx)
    assert model.placement.where == "GPU 0"
    assert 1024 <= llm.devices()[0].free / MIB < 1300
