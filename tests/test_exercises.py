"""The course's checks, given wrong answers. `test_notebooks.py` gives them the lessons' solutions."""

import inspect
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jupyter_llm as llm
from notebooks.course.checks import cache, chat, labels, quantisation, retrieval, sampling, tokens

TEXT = "My favourite animal is the"
PASSAGE = "The keeper counted the ships. " * 5
NOTES = [
    "The school library opens at nine on weekdays.",
    "The name of the school's tortoise is Pebble.",
    "Bicycles are parked behind the gym.",
    "The chess club meets on Thursdays in room 12.",
    "Lost coats are kept at the front desk.",
]


def history(*contents):
    return [{"role": role, "content": text} for role, text in zip(["user", "assistant", "user"], contents, strict=True)]


def terms(p, q):
    return np.array(p) * np.log(np.array(p) / q)


def context(memory, weights, layers, kv_heads, head_size):
    return (memory - weights) * 2**20 / (layers * kv_heads * head_size * 4)


def shares(truth, answers, label):
    return sum(true == answer == label for true, answer in zip(truth, answers, strict=True))


def above(right, confidence, threshold):
    return np.array(right)[np.array(confidence) > threshold].mean()


# For each check, the mistakes that a student might make, and a part of the hint that each should get.
MISTAKES = {
    tokens.long_word: [("cat", "only 3"), ("antidisestablishment", "tokens: ["), ("the cat sat down", "one word")],
    tokens.costly_text: [("🦜", "at least five"), ("Hello there", "take 2 tokens, and you need 22")],
    tokens.shorten: [
        (lambda text, limit: text[:limit], "counts characters"),
        (lambda text, limit: " ".join(text.split()[:limit]), "too many tokens"),
        (lambda text, limit: "The cat", "room for more"),
        (lambda text, limit: "The  cat  sat", "their own spaces"),
        (lambda text, limit: text.split(), "should return text"),
    ],
    sampling.temperature: [(0, "higher"), (0.01, "Go higher"), (1, "Go lower"), (-1, "negative"), (500, "much lower")],
    sampling.half: [(2, "need more"), (500, "Fewer"), (10**9, "Fewer"), (0, "at least one"), (2.5, "whole number")],
    sampling.write: [
        (lambda text, count: text, "Nothing was added"),
        (lambda text, count: " 6, ", "starting text too"),
        (lambda text, count: text + " 6", "exactly 4 tokens"),
        (lambda text, count: text + " " * count, "over and over"),
    ],
    chat.overhead: [(32, "whole prompt"), (2, "message alone"), (31, "too many"), (5, "too few")],
    chat.false_memory: [
        (["Hello"], "not a message"),
        (history("a", "Pickle", "b")[:2], "three messages"),
        (history("My cat is Pickle.", "Pickle!", "What is it called?"), "Only the assistant"),
        (history("Name my cat.", "Tom.", "What is it called?"), "say Pickle"),
        (history("", "Pickle", " "), "something to say"),
        (history("Name a snack.", "A pickle.", "What is the capital of France?"), "Ask plainly"),
        (history("word " * 20_000, "Pickle", "What is it called?"), "could not take that"),
    ],
    chat.forget: [
        (lambda messages, limit: messages, "do not fit"),
        (lambda messages, limit: messages[:3], "newest"),
        (lambda messages, limit: messages[1:], "together"),
        (lambda messages, limit: messages[-1:], "More would fit"),
        (lambda messages, limit: [], "newest"),
    ],
    cache.cache_size: [
        (512, "half"),
        (2**30, "in bytes"),
        (1, "GiB"),
        (1073.7, "million"),
        (900, "too small"),
        (1020, "too small"),
        (1025, "too large"),
    ],
    cache.make_prompt: [
        (lambda question: f"{question} {PASSAGE} Answer briefly.", "Where could the question go?"),
        (lambda question: f"{PASSAGE} {question} Answer briefly.", "Where could the question go?"),
        (lambda question: f"Answer briefly. {question}", "whole of `passage`"),
        (lambda question: f"{PASSAGE} {question}", "instruction"),
        (lambda question: f"{PASSAGE} Answer briefly.", "hold the question"),
    ],
    cache.longest_context: [
        (lambda memory, weights, *shape: context(memory, 0, *shape), "weights need their room"),
        (lambda *model: 2 * context(*model), "keys and values"),
        (lambda *model: context(*model) / 2**20, "into bytes"),
        (context, "round down"),
        (lambda *model: max(0, round(context(*model))), "round down"),
        (lambda *model: max(0, math.ceil(context(*model))), "round down"),
        (lambda *model: int(context(*model)), "Return 0"),
    ],
    quantisation.file_size: [
        (4, "scale"),
        (36, "gigabits"),
        (4.5e9, "in bytes"),
        (4.19, "GiB"),
        (9, "too large"),
        (4.48, "too small"),
    ],
    quantisation.disagreement: [("The United States of", "Both choose"), ("The", "three words"), (TEXT, "your own")],
    quantisation.kl: [
        (lambda p, q: terms(q, p).sum(), "swapped"),
        (lambda p, q: -terms(p, q).sum(), "upside down"),
        (lambda p, q: terms(p, q).sum() / math.log(2), "natural"),
        (lambda p, q: terms(p, q)[0], "add them all up"),
        (terms, "one number"),
    ],
    retrieval.other_words: [
        ("Where are the BICYCLES?", "'bicycle'"),
        ("When does chess start?", "chess club"),
        ("What is behind that?", "luck"),
    ],
    retrieval.nearest: [
        (lambda query, vectors: (vectors @ query).max(), "position"),
        (lambda query, vectors: (vectors @ query).argmin(), "least similar"),
        (lambda query, vectors: 1, "highest"),
    ],
    retrieval.look_up: [
        (lambda question: "I don't know.", "does answer it"),
        (lambda question: " ".join(NOTES), "does not answer it"),
    ],
    labels.recall: [
        (0.89, "accuracy"),
        (0.8, "column"),
        (0.4, "missed"),
        (60, "between 0 and 1"),
        (0.3, "row"),
        (0.602, "row"),
    ],
    labels.precision: [
        (lambda truth, answers, label: shares(truth, answers, label) / truth.count(label), "recall"),
        (lambda truth, answers, label: np.mean(np.array(truth) == answers), "accuracy"),
        (shares, "what share"),
    ],
    labels.accuracy_when_sure: [(above, "or equal it"), (lambda right, *_: np.mean(right), "4 rows")],
}
NONSENSE = [
    *["", " " * 10, "\n\t", "\ud800 a b c d e", b"bytes", True, ..., [], [None], {}, (1, 2), len],
    *[-7, math.nan, math.inf, 10**400, 1j, np.arange(3), pd.Series([1, 2])],
    *[lambda *_: "", lambda *_: " " * 10, lambda *_: math.nan, lambda *_: [0], lambda *_: np.arange(3)],
    *[lambda *_: 10**400, lambda *_: 1 / 0, lambda: 1],
]


def name_of(value):
    return getattr(value, "__name__", None)


@pytest.fixture(scope="module")
def materials(smol, embedder_path):
    """What the lessons pass after the answer, by the names of the checks' parameters."""
    index = llm.load(embedder_path, gpu="cpu").index(NOTES)
    models = {"model": smol, "full": smol, "small": smol}
    return models | {
        "text": TEXT,
        "example": TEXT,
        "candidates": smol.next_tokens(TEXT),
        "passage": PASSAGE,
        "index": index,
    }


@pytest.fixture
def feedback(materials, capsys):
    def ask(check, answer):
        _, *names = inspect.signature(check).parameters
        assert check(answer, *[materials[name] for name in names]) is None
        (line,) = capsys.readouterr().out.splitlines()
        assert len(line) < 300
        return line

    return ask


def test_every_check_has_its_mistakes_here():
    modules = (cache, chat, labels, quantisation, retrieval, sampling, tokens)
    assert {value for module in modules for value in vars(module).values() if hasattr(value, "__wrapped__")} == set(
        MISTAKES
    )


@pytest.mark.parametrize("check", MISTAKES, ids=name_of)
def test_each_mistake_gets_its_own_hint(check, feedback):
    for answer, hint in MISTAKES[check]:
        said = feedback(check, answer)
        assert said.startswith("🤔 Not yet.")
        assert hint in said


@pytest.mark.parametrize("check", MISTAKES, ids=name_of)
def test_nonsense_gets_a_hint_and_no_traceback(check, feedback):
    for answer in NONSENSE:
        assert feedback(check, answer).startswith("🤔 Not yet."), answer


def test_a_function_that_fails_is_told_how_and_on_what(feedback):
    said = feedback(tokens.shorten, lambda text, limit: text[99])
    assert "'The cat sat on the mat.', 3" in said
    assert "IndexError: string index out of range" in said


@pytest.mark.parametrize(
    ("check", "answer"),
    [
        (tokens.long_word, " government "),
        (sampling.temperature, np.float32(0.15)),
        (chat.overhead, 30.0),
        (cache.cache_size, np.int64(1024)),
        (cache.make_prompt, lambda question: f"Answer briefly.\n{PASSAGE.strip()}\nQuestion: {question}\nAnswer:"),
        (retrieval.nearest, lambda query, vectors: (vectors @ query).argmax()),
    ],
    ids=name_of,
)
def test_right_answers_other_than_the_solution_pass(check, answer, feedback):
    assert feedback(check, answer).startswith("✅ Right.")


def test_a_function_may_change_its_arguments(feedback, smol):
    def forget(messages, limit):
        while len(smol.tokenize(messages)) > limit:
            del messages[:2]
        return messages

    assert feedback(chat.forget, forget).startswith("✅ Right.")


def test_changed_notes_are_not_blamed_on_the_answer(materials, embedder_path, feedback, monkeypatch):
    monkeypatch.setitem(materials, "index", llm.load(embedder_path, gpu="cpu").index(["My sister lives in Leeds."]))
    assert "five notes" in feedback(retrieval.other_words, "Where can I leave my bike?")
    assert "five notes" in feedback(retrieval.look_up, lambda question: "I don't know.")


def test_a_missing_package_is_named_with_its_remedy():
    code = "import sys; sys.modules['matplotlib'] = None; import course"
    folder = Path(__file__).parents[1] / "notebooks"
    result = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert "The lessons need matplotlib. Run `%pip install matplotlib`" in result.stderr


def test_forgetting_single_messages_is_a_mistake(smol, capsys):
    def forget(messages, limit):
        while len(smol.tokenize(messages)) > limit:
            messages = messages[1:]
        return messages

    chat.forget(forget, smol)
    assert "together" in capsys.readouterr().out
