"""Gives each step the guesses that are worth checking, from the text so far and from a draft model."""

from __future__ import annotations

import math
import time
from collections import defaultdict

from ...core.sequences import common_prefix
from ..engine.model import SPARE_OUTPUTS
from ..engine.step import Step
from ..scheduling.sequence import Chunk
from ..tasks.task import SequenceTask
from .copying import Copier
from .draft_model import DraftModel
from .odds import Guess, HitRate, StepCosts, best_depth, expected_tokens

_LONGEST = 15  # with the token being fed, it fills the engine's tiles of four
_COPYING_ANSWERS = 2  # with more, indexing their prompts costs what copying saves
_CONFIDENCES = (0.15, 0.35, 0.55, 0.75, 0.95)  # the first hit rate for each fifth of the draft's confidence
_READING_COST = 0.3  # of a prompt's token, in steps of the draft
_LEAST_TO_COME = 48  # tokens that an answer is expected to go on for
_TRYING_SHARE = 0.02  # of the time, for trying a draft again that has not been worth it
_LENGTH_STEP = 512

Guesses = dict[SequenceTask, list[Guess]]


class Drafter:
    def __init__(self, model: DraftModel | None, relative_size: float) -> None:
        """`relative_size` is the draft's weights over the model's."""
        self.model = model
        self._costs_by_load: dict[tuple[int, int], StepCosts] = defaultdict(lambda: StepCosts(relative_size))
        self._costs: StepCosts | None = None  # of this step, unless it reads a prompt
        self._copiers: dict[SequenceTask, Copier] = {}
        self._guesses: Guesses = {}
        self._lengths: dict[SequenceTask, int] = {}  # before this step
        self._forced = HitRate(1.0)
        self._copied = HitRate(0.9)
        self._echoed = HitRate(0.5)
        self._by_confidence = [HitRate(chance) for chance in _CONFIDENCES]
        self._any_drafted = HitRate(0.7)
        self._trying_budget = 0.0  # in plain steps

    def propose(self, running: list[SequenceTask]) -> None:
        """Set the `draft` of the answers that are to run."""
        self._guesses = {}
        self._costs = None
        self._copiers = {task: self._copiers.get(task) or Copier() for task in running}
        tasks = [task for task in running if task.room_for_guesses]
        if not (tasks and all(task.decoding for task in running)):
            return
        length = sum(len(task.tokens) for task in running) // _LENGTH_STEP
        self._costs = costs = self._costs_by_load[len(running), length.bit_length()]
        if costs.needs_plain_step:
            return
        limit = min(_LONGEST, SPARE_OUTPUTS // len(running))
        guesses: Guesses = {task: [] for task in running}
        if len(running) <= _COPYING_ANSWERS:
            guesses |= {task: self._copy(task, limit) for task in tasks}
        uncopied = [task for task in tasks if not (task.tiles or _starts_with(guesses[task], self._copied))]
        if self.model and uncopied and limit:
            drafted = self._draft(self.model, uncopied, len(running), limit, costs)
            guesses |= {task: found for task, found in drafted.items() if found}
        expected = expected_tokens([_chances(found) for found in guesses.values()])
        depth, _ = best_depth(expected, [costs.of(depth) for depth in range(len(expected))])
        for task in tasks:
            task.draft = [guess.token for guess in guesses[task][: min(depth, task.room_for_guesses)]]
        self._guesses = guesses
        self._lengths = {task: len(task.tokens) for task in guesses}

    def _copy(self, task: SequenceTask, limit: int) -> list[Guess]:
        tokens, is_copying = self._copiers[task].propose(task.tokens, limit)
        kinds = [self._copied if is_copying else self._echoed] * 3 + [self._copied] * limit
        return list(map(Guess, tokens, kinds))

    def _draft(
        self, model: DraftModel, tasks: list[SequenceTask], running: int, limit: int, costs: StepCosts
    ) -> Guesses:
        """Write on for as long as another guess is expected to pay for itself."""
        guesses: Guesses = {task: [] for task in tasks}
        depth, speed = self._outlook(guesses, running, limit, costs, 0)
        if not depth and self._trying_budget < costs.draft_step:
            return {}
        reading = model.follow(tasks) / len(tasks) * _READING_COST * costs.draft_step
        to_come = min(max(_LEAST_TO_COME, tasks[0].generated), tasks[0].room_for_guesses)
        if (1 - 1 / speed) * to_come < reading:
            if self._trying_budget < reading + costs.draft_step:
                return {}
            self._trying_budget = 0
        guessers = {task: task.guesser() for task in tasks}
        for steps in range(1, limit + 1):
            started = time.perf_counter()
            written = model.step(guessers)
            if steps > 1 or reading < costs.draft_step:
                costs.observe_draft(time.perf_counter() - started)
            for task, (tokens, confidence) in written.items():
                kind = self._by_confidence[min(int(confidence * len(_CONFIDENCES)), len(_CONFIDENCES) - 1)]
                guesses[task] += map(Guess, tokens, [kind] + [self._forced] * len(tokens))
            is_writing = any(tokens for tokens, _ in written.values())
            depth, _ = self._outlook(guesses, running, limit, costs, steps)
            if not is_writing or depth <= max(map(len, guesses.values())):
                break
        return {task: found[:limit] for task, found in guesses.items()}

    def _outlook(self, guesses: Guesses, running: int, limit: int, costs: StepCosts, steps: int) -> tuple[int, float]:
        """The best depth and its speed, if the guesses still to be made are of the usual quality."""
        to_come = [self._any_drafted.chance] * limit
        chances = [(_chances(found) + to_come)[:limit] for found in guesses.values()]
        expected = expected_tokens(chances + [[]] * (running - len(chances)))
        made = max(map(len, guesses.values()))
        draft_steps = [steps + max(0, depth - made) for depth in range(limit + 1)]
        return best_depth(expected, [costs.of(depth) + costs.draft_step * n for depth, n in enumerate(draft_steps)])

    def learn(self, step: Step[Chunk], seconds: float) -> None:
        """From a step that has been applied. A first guess is judged even if it was not worth checking."""
        if self._costs and {chunk.seq for chunk in step.chunks} == self._copiers.keys():  # so none has joined or left
            further = sum(len(chunk.tokens) - 1 for chunk in step.chunks)
            self._costs.observe(math.ceil(further / len(step.chunks)), seconds)
            self._trying_budget += _TRYING_SHARE
        for task, guesses in self._guesses.items():
            written = task.tokens[self._lengths[task] :]
            right = common_prefix(written, [guess.token for guess in guesses])
            for index, guess in enumerate(guesses[: min(right + 1, len(written))]):
                guess.kind.learn(right=index < right)
                if guess.kind in self._by_confidence:
                    self._any_drafted.learn(right=index < right)


def _chances(guesses: list[Guess]) -> list[float]:
    return [guess.kind.chance for guess in guesses]


def _starts_with(guesses: list[Guess], kind: HitRate) -> bool:
    return bool(guesses) and guesses[0].kind is kind
