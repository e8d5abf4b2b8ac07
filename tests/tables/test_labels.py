"""Labels on the real model. The reviews were written for these tests."""

import math
from collections import Counter

import pandas as pd
import pytest

from jupyter_llm.tables.labels import remarks
from jupyter_llm.tables.runs import probing
from tests.support.helpers import fails, ids, prompt_of, watch_requests
from tests.support.reviews import EXAMPLES, LABELS, REVIEWS, TEMPLATE


def found(result):
    return {finding["id"]: finding for finding in result.attrs["findings"]}


def rows_among(sent):
    return [request for request in sent if request.label_bias]


def test_the_plain_call_is_right_in_either_order_and_whatever_the_other_rows(smol):
    result = smol.map(TEMPLATE, REVIEWS, choices=LABELS, details=True)
    assert (result.answer == REVIEWS.label).mean() > 0.8
    assert not found(result)
    turned = smol.map(TEMPLATE, REVIEWS, choices=LABELS[::-1], details=True)
    assert turned.p_positive.tolist() == pytest.approx(result.p_positive.tolist(), abs=0.05)
    alone = smol.map(TEMPLATE, REVIEWS[-3:], choices=LABELS, details=True)
    assert alone.p_positive.tolist() == pytest.approx(result.p_positive[-3:].tolist(), abs=0.05)
    sure = result.confidence > 0.6
    assert smol.map(TEMPLATE, REVIEWS, choices=LABELS)[sure].tolist() == result.answer[sure].tolist()


def test_the_model_sees_the_labels_their_definitions_and_a_schemas_fields(tiny, monkeypatch):
    sent = watch_requests(tiny, monkeypatch)
    defined = {"dog": "it barks", "cat": "it purrs"}
    assert tiny.map(["row"], choices=defined, system="Be brief.")[0] in defined
    prompt = prompt_of(tiny, sent[-1])
    assert (
        prompt.index("Be brief.") < prompt.index("cat: it purrs") < prompt.index("dog: it barks") < prompt.rindex("row")
    )
    assert tiny.chat("Which?", choices=defined).text in defined
    assert "dog: it barks" in prompt_of(tiny, sent[-1])
    tiny.map(["row"], schema={"type": "object", "properties": {"n": {"enum": [1], "description": "the legs"}}})
    assert "the legs" in prompt_of(tiny, sent[-1])
    tiny.map(["row"], choices=list(defined), describe=False)
    assert "dog" not in prompt_of(tiny, sent[-1])
    for call, phrase in [
        (lambda: tiny.map(["row"], choices=defined, describe=False), "definitions"),
        (lambda: tiny.complete("row", choices=defined), "definitions"),
        (lambda: tiny.map(["row"], choices={"a": 1}), "definition as text"),
    ]:
        with fails("invalid-argument", phrase):
            call()


def test_made_up_rows_are_asked_once_and_never_for_a_replay(smol, tmp_path, monkeypatch):
    options = {"choices": ["good", "bad"], "checkpoint": tmp_path / "rows.jsonl"}
    sent = watch_requests(smol, monkeypatch)
    first = smol.map(TEMPLATE, REVIEWS[:2], **options)
    assert len(sent) > len(rows_among(sent)) == 2
    sent.clear()
    smol.map(TEMPLATE, REVIEWS[:3], **options)
    assert len(sent) == 1
    probing._known.clear()
    assert smol.map(TEMPLATE, REVIEWS[:2], **options).equals(first)
    assert len(sent) == 1


def test_a_model_that_fails_the_made_up_rows_is_shown_each_label_solved(tiny, smol, monkeypatch):
    for model, roles in [(tiny, ["system", *["user", "assistant"] * 2, "user"]), (smol, ["system", "user"])]:
        sent = watch_requests(model, monkeypatch)
        model.map(TEMPLATE, REVIEWS[:1], choices=LABELS)
        assert [message.role for message in sent[-1].prompt.messages] == roles


def test_booleans_count_yes_and_no(smol):
    question = "Is Paris in France? Answer yes or no."
    as_words = smol.chat(question, choices=["yes", "no"], exact=True)
    as_booleans = smol.chat(question, choices=[True, False], exact=True)
    assert as_booleans.label_mass >= as_words.label_mass > 0.1
    assert as_booleans.data is (as_words.text == "yes")


def test_a_scale_has_an_expected_value(smol):
    result = smol.map("How many stars does this review give? {{text}}", REVIEWS, choices=range(1, 6), details=True)
    assert result.expected.tolist() == pytest.approx(
        sum(stars * result[f"p_{stars}"] for stars in range(1, 6)).tolist()
    )
    by_label = result.expected.groupby(REVIEWS.label).mean()
    assert by_label["positive"] > by_label["negative"]


def test_only_a_table_of_nearly_all_one_label_is_doubted():
    assert not list(remarks(Counter(a=93, b=7), ["a", "b"], calibrated_over=None))
    assert ids(remarks(Counter(a=99, b=1), ["a", "b"], calibrated_over=None)) == ["labels-one-sided"]


def test_a_guess_is_called_a_guess_whatever_the_capitals(smol, caplog):
    options = {"details": True, "exact": True, "describe": False}
    lower = smol.map(TEMPLATE, REVIEWS, choices=LABELS, **options)
    upper = smol.map(TEMPLATE, REVIEWS, choices=["Positive", "NEGATIVE"], **options)
    assert upper.p_Positive.tolist() == pytest.approx(lower.p_positive.tolist(), abs=0.005)
    assert lower.label_mass.max() < 0.05
    assert "`describe=False`" in found(lower)["labels-unlikely"]["fix"]
    assert "labels-unlikely" in caplog.text
    reply = smol.chat(TEMPLATE.replace("{{text}}", REVIEWS.text[0]), choices=LABELS, exact=True)
    assert reply.label_mass == pytest.approx(lower.label_mass[0])
    assert ids(reply.findings) == ["labels-unlikely"]


def test_examples_give_the_labels_their_mass_and_are_computed_once(smol, monkeypatch):
    sent = watch_requests(smol, monkeypatch)
    result = smol.map(TEMPLATE, REVIEWS, choices=LABELS, examples=EXAMPLES, details=True)
    assert result.label_mass.min() > 0.5
    assert not found(result)
    assert list(result) == ["answer", "confidence", "p_positive", "p_negative", "label_mass", "finish_reason", "error"]
    assert result.confidence.tolist() == result[["p_positive", "p_negative"]].max(axis=1).tolist()
    messages = [{"role": message.role, "content": message.text} for message in sent[-1].prompt.messages]
    assert [message["content"] for message in messages[2::2]] == ("In one word: " + EXAMPLES.answer).tolist()
    usage = smol.chat([*messages[:-1], {"role": "user", "content": "New"}], max_tokens=1).usage
    assert usage.prompt_tokens - usage.cached_tokens < 10


def test_calibration_takes_off_each_labels_mean(smol, tmp_path, monkeypatch):
    options = {"choices": LABELS, "details": True, "checkpoint": tmp_path / "rows.jsonl"}
    plain = smol.map(TEMPLATE, REVIEWS, **options)
    sent = watch_requests(smol, monkeypatch)
    calibrated = smol.map(TEMPLATE, REVIEWS, calibrate=True, **options)
    odds = (plain.p_positive / plain.p_negative).map(math.log)
    assert (calibrated.p_positive / calibrated.p_negative).map(math.log).tolist() == pytest.approx(odds - odds.mean())
    assert (calibrated.answer == "positive").tolist() == (odds > odds.mean()).tolist()
    assert not sent
    assert "equally common" in found(calibrated)["labels-calibrated"]["summary"]
    few = smol.map(TEMPLATE, REVIEWS[:1], calibrate=True, **options)
    assert found(few)["labels-calibrated"]["severity"] == "warning"
    assert few.answer[0] == plain.answer[0]


def test_calibration_measures_every_one_of_many_labels(tiny, tmp_path):
    options = {"choices": [f"{letter * size}z" for letter in "abcde" for size in (1, 4)], "details": True}
    options |= {"checkpoint": tmp_path / "rows.jsonl", "describe": False}
    rough = tiny.map(["a", "b"], **options).filter(like="p_")
    assert rough.isna().any(axis=None)
    assert (rough > 0).all(axis=None)
    probabilities = tiny.chat("a", choices=options["choices"]).probabilities
    assert list(probabilities) == options["choices"]
    assert min(probabilities.values()) > 0
    assert sum(probabilities.values()) == pytest.approx(1)
    assert (tiny.map(["a", "b"], calibrate=True, **options).filter(like="p_") > 1e-30).all(axis=None)


def test_examples_are_written_as_the_model_must_answer(tiny, monkeypatch):
    sent = watch_requests(tiny, monkeypatch)

    def turns(examples, **options):
        tiny.map("Q {{n}}", pd.DataFrame({"n": [9]}), examples=examples, max_tokens=1, describe=False, **options)
        return [message.text for message in sent[-1].prompt.messages][:-1]

    assert turns(pd.DataFrame({"N ": [1], "Answer": [" YES"]}), choices=["yes", "no"]) == ["Q 1", "yes"]
    assert turns(zip(["p"], [1.0], strict=True), choices=[0, 1]) == ["p", "1"]
    schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}
    assert turns([("p", {"b": 1, "a": "é"}), ("q", '{"a":"x"}')], schema=schema)[1::2] == [
        '{"a": "é", "b": 1}',
        '{"a": "x"}',
    ]
    for examples, options, phrase in [
        ([("p", "yse")], {"choices": ["yes", "no"]}, "`yes`"),
        ([("p", {"b": "x"})], {"schema": schema}, "does not fit"),
        (["p"], {}, "not a prompt and its answer"),
        (pd.DataFrame({"n": [1], "label": ["x"]}), {}, "`answer`"),
        (pd.DataFrame({"n": [1], "answer": [None]}, index=["k"]), {}, "Example k"),
    ]:
        with fails("invalid-argument", phrase):
            turns(examples, **options)


def test_describe_shows_the_labels_and_the_fields(tiny, monkeypatch):
    sent = watch_requests(tiny, monkeypatch)
    tiny.map(["row"], choices=["cat", "dog"], describe=True, examples=[("solved", "cat")])
    assert prompt_of(tiny, sent[0]).count("dog") == 2
    schema = {"type": "object", "properties": {"n": {"enum": [1], "description": "the legs"}}, "required": ["n"]}
    tiny.map(["row"], schema=schema, describe=True, system="Be brief.")
    prompt = prompt_of(tiny, sent[-1])
    assert prompt.index("Be brief.") < prompt.index("the legs") < prompt.rindex("row")


@pytest.mark.parametrize(
    "options", [{"calibrate": True}, {"calibrate": True, "choices": "a,b", "temperature": 1}, {"describe": True}]
)
def test_options_that_could_do_nothing_are_refused(tiny, options):
    with fails("invalid-argument"):
        tiny.map(["a"], **options)
