"""A draft changes how soon an answer comes, and nothing else."""

import pickle
from collections import Counter

import numpy as np
import pytest

import jupyter_llm as llm
from jupyter_llm.client.reply import stream_of
from jupyter_llm.core.units import MIB
from tests.support.helpers import fails, ids
from tests.support.tiny import write_model

PROMPTS = ["a fox", "the lazy dog", "jumps", "over"]
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string", "pattern": "^[a-z]{8}$"} for name in ("first", "second")},
    "required": ["first", "second"],
}
EXACTLY = {"gpu": "cpu", "ctx": 1024, "threads": 1, "kv_type": "f32"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drafts")
    return {
        "model": write_model(folder / "model.gguf", layers=40, faint_from=1),
        "twin": write_model(folder / "twin.gguf", layers=40, faint_from=1),
        "good": write_model(folder / "good.gguf", layers=1),
        "bad": write_model(folder / "bad.gguf", layers=1, seed=7),
        "window": write_model(folder / "window.gguf", "window", layers=1),
        "padded": write_model(folder / "padded.gguf", layers=1, controls=["<pad1>", "<pad2>"]),
    }


@pytest.fixture(scope="module")
def undrafted(files):
    model = llm.load(files["twin"], **EXACTLY)
    yield model
    model.unload()


@pytest.fixture
def drafted(files):
    """A new worker each time, which tries its draft before it can know what that costs."""
    loaded = []

    def load(draft="good", **options):
        loaded.append(llm.load(files["model"], draft=files[draft], **EXACTLY | options))
        return loaded[-1]

    yield load
    for model in loaded:
        model.unload()


def steps(replies):
    return sum(stream_of(reply).wait().steps for reply in replies)


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"temperature": 0}, {"temperature": 0.3, "seed": 3}, {"temperature": 0, "schema": SCHEMA, "max_tokens": 60}],
    ids=["greedy", "sampled", "schema"],
)
def test_the_same_answers_take_fewer_steps(drafted, undrafted, options, at_once):
    def ask(model):
        replies = []
        for prompt in PROMPTS:
            replies.append(model.chat(prompt, **{"max_tokens": 20} | options))
            if not at_once:
                steps(replies)
        return replies

    quick, slow = ask(drafted()), ask(undrafted)
    assert [reply.text for reply in quick] == [reply.text for reply in slow]
    assert steps(quick) < steps(slow)


@pytest.mark.parametrize("draft", ["bad", "window", "padded"])
def test_a_poor_draft_changes_no_answer_even_in_a_full_pool(drafted, undrafted, draft):
    prompts = [letter * 250 for letter in "abcd"]
    assert drafted(draft).map(prompts, max_tokens=60) == undrafted.map(prompts, max_tokens=60)


def test_a_guessed_token_is_drawn_as_often_as_the_model_would_draw_it(drafted, undrafted):
    pattern = "[ab]{4}"
    counts = [
        Counter("".join(model.map(["a"] * 600, regex=pattern, temperature=2, top_k=0, top_p=1, min_p=0, seed=seed)))
        for seed, model in ((0, drafted(parallel=1)), (1000, undrafted))
    ]
    shares = [each["a"] / each.total() for each in counts]
    assert 0.05 < shares[1] < 0.95
    assert np.isclose(*shares, atol=0.05)


def test_a_draft_is_planned_measured_shared_and_pickled(drafted, files):
    alone = llm.plan(files["model"], **EXACTLY)
    plan = llm.plan(files["model"], draft=files["good"], **EXACTLY)
    model = drafted()
    assert plan.devices[0].weights - alone.devices[0].weights == pytest.approx(files["good"].stat().st_size, rel=0.05)
    assert model.placement.devices[0].total == pytest.approx(plan.devices[0].total, rel=0.05, abs=2 * MIB)
    assert plan.draft == model.placement.draft == "CPU"
    assert "draft on CPU" in str(model.placement)
    other = llm.SessionManager().load(files["model"])
    assert other.pid == model.pid
    other.unload()
    pickled = pickle.dumps(model)
    model.unload()
    again = pickle.loads(pickled)
    again.chat("a", max_tokens=1).text  # noqa: B018
    assert again.placement.draft == "CPU"
    again.unload()


def test_another_draft_or_none_reloads_and_says_why(drafted, files):
    first = drafted().pid
    assert drafted().pid == first
    changed = drafted("bad")
    assert changed.pid != first
    assert "reload-on-option-change" in ids(changed.findings)
    assert llm.load(files["model"], draft="none", **EXACTLY).placement.draft is None


def test_a_draft_that_cannot_work_is_refused_with_the_reason(files, smol_path, embedder_path, tmp_path):
    recurrent = write_model(tmp_path / "recurrent.gguf", "recurrent")
    ours, theirs = (write_model(tmp_path / f"{name}.gguf", controls=[f"<{name}>"]) for name in "ab")
    for model, draft, reason in [
        (smol_path, files["good"], "288 tokens, and the model has 49,152"),
        (ours, theirs, "token 288 is '<b>'"),
        (files["model"], recurrent, "recurrent"),
        (recurrent, files["good"], "recurrent"),
        (files["model"], embedder_path, "embedding model"),
    ]:
        with fails("draft-unusable", reason):
            llm.load(model, draft=draft)
    with fails("model-path-unopenable", "absent.gguf"):
        llm.load(files["model"], draft=tmp_path / "absent.gguf")
