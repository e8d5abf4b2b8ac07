"""What guessing gains and costs, against a simulated clock."""

import random
from types import SimpleNamespace

import pytest

from jupyter_llm.worker.drafting import drafter
from jupyter_llm.worker.drafting.copying import Copier
from jupyter_llm.worker.engine.step import Step


class Answer:
    tiles = ()
    decoding = True

    def __init__(self, text, prompt):
        self.text = text
        self.tokens = text[:prompt]
        self.generated = 0
        self.draft = []

    @property
    def room_for_guesses(self):
        return len(self.text) - len(self.tokens) - 1

    def guesser(self):
        return self.tokens.copy()


class World:
    """A plain step takes a second. It stands in for the draft model too."""

    def __init__(self, agreement, draft_seconds, guess_seconds):
        self.now = 0
        self.random = random.Random(0)
        self.agreement = agreement
        self.draft_seconds = draft_seconds
        self.guess_seconds = guess_seconds
        self.read = {}
        self.unread = 0

    def follow(self, tasks):
        (task,) = tasks
        self.unread = max(1, len(task.tokens) - self.read.get(task, 0))
        return self.unread

    def step(self, guessers):
        ((task, ahead),) = guessers.items()
        self.now += self.draft_seconds * (1 + 0.3 * (self.unread - 1))
        self.unread = 1
        is_right = self.random.random() < self.agreement and len(ahead) < len(task.text)
        ahead.append(task.text[len(ahead)] if is_right else -5)
        self.read[task] = len(ahead)
        return {task: (ahead[-1:], 0.9)}  # sure of itself, however wrong

    def speed(self, monkeypatch, texts, *, has_model=True, prompt=30):
        monkeypatch.setattr(drafter, "time", SimpleNamespace(perf_counter=lambda: self.now))
        guessing = drafter.Drafter(self if has_model else None, self.draft_seconds)
        for text in texts:
            task = Answer(text, prompt)
            while len(task.tokens) < len(text):
                task.draft = []
                guessing.propose([task])
                seconds = 1 + self.guess_seconds * len(task.draft)
                self.now += seconds
                for guess in [*task.draft, None]:
                    task.tokens.append(text[len(task.tokens)])
                    task.generated += 1
                    if task.tokens[-1] != guess:
                        break
                guessing.learn(Step(chunks=[SimpleNamespace(seq=task, tokens=[0, *task.draft])]), seconds)
        return sum(len(text) - prompt for text in texts) / self.now


NEW_TEXTS = [list(range(300 * number, 300 * number + 300)) for number in range(5)]


@pytest.mark.parametrize("guess_seconds", [0.02, 0.3, 0.9])
@pytest.mark.parametrize("draft_seconds", [0.05, 0.3, 1])
@pytest.mark.parametrize("agreement", [0, 0.2, 0.4, 0.6, 0.9])
def test_no_draft_costs_more_than_a_twentieth(monkeypatch, agreement, draft_seconds, guess_seconds):
    assert World(agreement, draft_seconds, guess_seconds).speed(monkeypatch, NEW_TEXTS) > 0.95


@pytest.mark.parametrize(("agreement", "guess_seconds"), [(0.75, 0.02), (0.9, 0.02), (0.9, 0.3)])
def test_a_good_draft_gains_most_of_what_the_best_fixed_length_would(monkeypatch, agreement, guess_seconds):
    best = max(sum(agreement**n for n in range(k + 1)) / (1 + k * (0.1 + guess_seconds)) for k in range(16))
    assert World(agreement, 0.1, guess_seconds).speed(monkeypatch, NEW_TEXTS) > 0.8 * best


def test_a_draft_that_was_given_up_is_taken_up_again(monkeypatch):
    class Improving(World):
        def follow(self, tasks):
            self.agreement = 0.9 if self.now > 300 else 0
            return super().follow(tasks)

    assert Improving(0, 0.05, 0.02).speed(monkeypatch, NEW_TEXTS * 3) > 1.5


def test_copying_gains_on_a_copy_and_costs_little_where_it_misleads(monkeypatch):
    assert Copier().propose([*range(20), 99, *range(7)], 7) == (list(range(7, 14)), True)
    assert World(0, 0, 0.2).speed(monkeypatch, [list(range(200)) * 2], has_model=False, prompt=200) > 2.5
    misleading = [token for number in range(200) for token in (1, 2, 3, 100 + number)]
    assert World(0, 0, 0.5).speed(monkeypatch, [misleading], has_model=False) > 0.97
