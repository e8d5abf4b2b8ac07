"""Labels by an embedder, alone and as a helper. The texts were written for these tests."""

import itertools
import random

import dask.dataframe
import pandas as pd
import pytest
from msgspec.structs import replace

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.core.options import MapOptions
from jupyter_llm.protocol.events import Answer
from jupyter_llm.tables.inputs.rows import Rows
from jupyter_llm.tables.mapping import start_map
from jupyter_llm.tables.runs.agreement import allowed_mistakes, rows_for_helper, sample_size
from tests.support.helpers import fails, reporting_to, watch_requests
from tests.support.kernel import Kernel

THINGS = {
    "animals": ["kitten", "horse", "sparrow", "puppy", "goat"],
    "food": ["soup", "bread", "pasta", "salad", "cake"],
}
TOPICS = list(THINGS)
TABLE = pd.DataFrame(
    {"text": f"{who} saw the {thing} at {hour}.", "label": topic}
    for topic, things in THINGS.items()
    for who, thing, hour in itertools.product(["I", "We", "She", "They", "He"], things, range(12))
)
FEW = TABLE[::37]
SOLVED = pd.DataFrame({"text": ["A dog barked.", "Rice and beans."], "answer": TOPICS})


@pytest.fixture(scope="module")
def embedder(embedder_path):
    return llm.load(embedder_path)


def answering(model, monkeypatch, label_of):
    """The model gives these labels. Returns the prompts that it is asked."""
    asked = []

    def submit(request, handler, cancellation):
        asked.append(request.prompt.messages[-1].text)
        label = label_of(asked[-1])
        answer = Answer("stop", label, label_mass=1.0)
        handler(replace(answer, probabilities=tuple(float(label == topic) for topic in TOPICS)))

    monkeypatch.setattr(backend_of(model), "open_batch", lambda: submit)
    return asked


def by_topic(text):
    return "animals" if any(thing in text for thing in THINGS["animals"]) else "food"


def test_an_embedder_labels_by_examples_definitions_or_names(embedder):
    for options in [{"examples": SOLVED}, {"choices": {"animals": "pets and birds", "food": None}}, {}]:
        result = embedder.map("Classify: {{text}}", FEW, **{"choices": TOPICS} | options)
        assert (result == FEW.label).mean() > 0.9
    pairs = [(f"Classify: {text}", answer) for text, answer in SOLVED.values]
    detailed = embedder.map("Classify: {{text}}", FEW, choices=TOPICS, examples=pairs, details=True)
    alone = embedder.map("{{text}}", FEW[:1], choices=TOPICS, examples=SOLVED, details=True)
    assert alone.p_food.iloc[0] == pytest.approx(detailed.p_food.iloc[0], abs=0.01)
    assert (detailed.p_food + detailed.p_animals).tolist() == pytest.approx([1] * len(FEW))
    assert embedder.evaluate("{{text}}", FEW, truth="label", examples=SOLVED)["prompt"].accuracy > 0.9
    lazy = embedder.map("{{text}}", dask.dataframe.from_pandas(FEW, 2), choices=TOPICS, examples=SOLVED)
    assert lazy.compute().tolist() == detailed.answer.tolist()


def test_rows_that_an_embedder_cannot_take_are_missing(embedder):
    rows = ["A goat.", None, "soup " * 600, "今天天气很好"]
    result = embedder.map(rows, choices=TOPICS)
    assert result == ["animals", None, None, None]
    assert {found.id for found in result.findings} == {"context-overflow", "text-unreadable"}
    assert embedder.map(rows, choices=TOPICS, overflow="truncate")[2] == "food"
    with fails("unsupported", "`choices`"):
        embedder.map(rows)
    for options, phrase in [
        ({"system": "a"}, "`system`"),
        ({"choices": [1, 2]}, "`1`"),
        ({"examples": [("a", "food")]}, "`animals`"),
    ]:
        with fails("invalid-argument", phrase):
            embedder.map(rows, **{"choices": TOPICS} | options)


def test_other_examples_reuse_the_stored_vectors(embedder, tmp_path, monkeypatch):
    options = {"choices": TOPICS, "checkpoint": tmp_path / "rows.jsonl"}
    embedder.map("{{text}}", FEW, **options)
    sent = watch_requests(embedder, monkeypatch)
    embedder.map("{{text}}", FEW, examples=SOLVED, **options)
    assert [text for request in sent for text in request.texts] == SOLVED.text.tolist()


@pytest.mark.parametrize("agreement", [0.9, 0.97])
@pytest.mark.parametrize(
    ("wrong_at", "least_saved"),
    [(lambda rank: 0.3 * rank**3, 0.4), (lambda rank: 0.125, 0), (lambda rank: 0.04, 0), (lambda rank: 0.5, 0)],
    ids=["knows its doubts", "just too bad", "nearly good enough", "useless"],
)
def test_the_promised_agreement_holds_with_95_percent_confidence(wrong_at, least_saved, agreement):
    chance = random.Random(0)
    rows = 1500
    allowed = allowed_mistakes(rows, agreement)
    broken = saved = 0
    for _ in range(400):
        wrong = {rank for rank in range(rows) if chance.random() < wrong_at(rank / rows)}
        agrees = {rank: rank not in wrong for rank in chance.sample(range(rows), sample_size(rows, allowed))}
        helped = set(range(rows_for_helper(rows, agrees, allowed, agreement))) - set(agrees)
        broken += len(helped & wrong) > allowed
        saved += len(helped) / rows / 400
    assert broken <= 20
    assert saved >= least_saved
    assert wrong_at(0) < 0.5 or saved < 0.01


def test_a_helper_takes_most_rows_and_the_same_call_replays(tiny, embedder, tmp_path, monkeypatch):
    asked = answering(tiny, monkeypatch, by_topic)
    options = {"choices": TOPICS, "helper": embedder, "agreement": 0.9, "details": True, "describe": False}
    result = tiny.map("Q {{text}}", TABLE, checkpoint=tmp_path / "rows.jsonl", **options)
    assert (result.answer == TABLE.label).mean() >= 0.9
    assert sorted(asked) == sorted("Q " + TABLE.text[result.answered_by == "main"])
    assert len(asked) < len(TABLE) / 2
    assert [found["id"] for found in result.attrs["findings"]] == ["helper-used"]
    asked.clear()
    assert tiny.map("Q {{text}}", TABLE, checkpoint=tmp_path / "rows.jsonl", **options).equals(result)
    assert not asked


def test_a_useless_helper_changes_nothing_and_says_so(tiny, embedder, monkeypatch, caplog):
    def at_random(text):
        return random.Random(text).choice(TOPICS)

    answering(tiny, monkeypatch, at_random)
    result = tiny.map("{{text}}", TABLE, choices=TOPICS, helper=embedder, agreement=0.9, describe=False)
    assert result.tolist() == list(map(at_random, TABLE.text))
    assert "Nothing was saved" in caplog.text


def test_a_small_model_helps_and_a_stopped_map_continues(tiny, smol, monkeypatch):
    asked = answering(smol, monkeypatch, by_topic)
    guessed = answering(tiny, monkeypatch, by_topic)
    options = {"choices": TOPICS, "helper": tiny, "describe": False, "details": True}

    def stop(stage, fraction):
        if len(asked) > 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reporting_to(
            stop, lambda: start_map(backend_of(smol), Rows("{{text}}", TABLE), MapOptions.checked(options)).run()
        )
    result = smol.map("{{text}}", TABLE, **options)
    assert result.answer.tolist() == TABLE.label.tolist()
    assert len(guessed) == len(TABLE)
    assert len(asked) == (result.answered_by == "main").sum() < len(TABLE) / 2


def test_what_a_helper_cannot_do_is_refused(tiny, embedder):
    for options, phrase in [
        ({"helper": embedder}, "`choices`"),
        ({"choices": TOPICS, "agreement": 0.9}, "`helper`"),
        ({"choices": TOPICS, "helper": "a name"}, "loaded model"),
        ({"choices": TOPICS, "helper": embedder, "temperature": 1}, "`temperature`"),
        ({"choices": TOPICS, "helper": embedder, "agreement": 95}, "0.5 to 1"),
    ]:
        with fails("invalid-argument", phrase):
            tiny.map(["a"], **options)
    assert tiny.map([None], choices=TOPICS, helper=embedder) == [None]


def test_the_magic_takes_an_embedder_a_helper_and_definitions(tiny_path, embedder_path):
    kernel = Kernel()
    try:
        kernel.ok(f"import pandas\ntable = pandas.DataFrame({FEW.to_dict('list')!r})")
        kernel.ok("kinds = dict(animals='pets', food='meals')")
        kernel.ok(f"%llm_load '{embedder_path}' --name small")
        kernel.ok("%%llm_map table --out a --choices kinds\n{{text}}")
        kernel.ok("assert (a == table.label).mean() > 0.9")
        kernel.ok(f"%llm_load '{tiny_path}'")
        cell = kernel.ok(
            "%%llm_map table --out b --choices animals,food --helper small --agreement 0.9 --no-describe\n{{text}}"
        )
        assert "Nothing was saved" in cell.shown()
    finally:
        kernel.close()
