"""How many guesses are worth checking, from how often they are right and what a step costs. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

_PRIOR_GUESSES = 4  # what a hit rate's first estimate is worth
_MEMORY_GUESSES = 60
_FIRST_COST_OF_A_GUESS = 0.08  # in plain steps
_OPTIMISM = 0.9  # about a depth that has not been tried, as some widths suit the engine better
_LEARNING_RATE = 0.25
_FORGETTING_RATE = 0.003  # at each step, so that what once seemed slow is tried again
_PLAIN_STEP_EVERY = 64  # the other costs are measured against it


class HitRate:
    def __init__(self, chance: float) -> None:
        self.chance = chance
        self._guesses = _PRIOR_GUESSES

    def learn(self, *, right: bool) -> None:
        self._guesses = min(self._guesses + 1, _MEMORY_GUESSES)
        self.chance += (right - self.chance) / self._guesses


@dataclass(frozen=True)
class Guess:
    token: int
    kind: HitRate  # of guesses like it


def _updated(estimate: float, observed: float) -> float:
    """A step that was descheduled must not count for much."""
    return estimate + _LEARNING_RATE * (min(observed, 2 * estimate) - estimate)


@dataclass
class StepCosts:
    """For one number of answers, at about one length. The unit is a plain step, with one token for each answer."""

    draft_step: float
    plain_seconds: float = 0
    _deeper: dict[int, float] = field(default_factory=dict)  # by the further tokens of each answer
    _cost_of_a_guess: float = _FIRST_COST_OF_A_GUESS  # in the latest step that had any
    _since_plain: int = _PLAIN_STEP_EVERY

    @property
    def needs_plain_step(self) -> bool:
        return self._since_plain >= _PLAIN_STEP_EVERY

    def of(self, depth: int) -> float:
        return self._deeper.get(depth) or self._untried(depth)

    def _untried(self, depth: int) -> float:
        return 1 + _OPTIMISM * self._cost_of_a_guess * depth

    def observe(self, depth: int, seconds: float) -> None:
        for each, cost in self._deeper.items():
            self._deeper[each] += _FORGETTING_RATE * (self._untried(each) - cost)
        self._cost_of_a_guess *= 1 - _FORGETTING_RATE
        if not depth:
            is_stale = self.needs_plain_step
            self.plain_seconds = seconds if is_stale else _updated(self.plain_seconds, seconds)
            self._since_plain = 0
        elif self.plain_seconds:
            cost = min(max(seconds / self.plain_seconds, 1), 1 + depth)
            self._deeper[depth] = _updated(self._deeper[depth], cost) if depth in self._deeper else cost
            self._cost_of_a_guess = (self._deeper[depth] - 1) / depth
            self._since_plain += 1

    def observe_draft(self, seconds: float) -> None:
        self.draft_step = _updated(self.draft_step, seconds / self.plain_seconds)


def expected_tokens(chances_by_answer: Sequence[Sequence[float]]) -> list[float]:
    """By depth, what a step gives each answer on average. A guess counts only if those before it were right."""
    gains = [0.0] * max(map(len, chances_by_answer))
    for chances in chances_by_answer:
        all_right = 1.0
        for depth, chance in enumerate(chances):
            all_right *= chance
            gains[depth] += all_right / len(chances_by_answer)
    expected = [1.0]
    for gain in gains:
        expected.append(expected[-1] + gain)
    return expected


def best_depth(expected: Sequence[float], costs: Sequence[float]) -> tuple[int, float]:
    """The depth that gives tokens fastest, and its speed as a multiple of plain steps'."""
    speeds = [tokens / cost for tokens, cost in zip(expected, costs, strict=True)]
    return speeds.index(max(speeds)), max(speeds)
