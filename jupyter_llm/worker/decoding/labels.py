"""Decides among fixed labels by looking only where they part ways. Pure.

Labels usually differ in their first token, so one step gives every label's probability and the decision.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from ..engine.model import Logits
from ..scheduling.prefix_cache import common_prefix


class Labels:
    def __init__(self, paths: list[list[int]], endings: Collection[int], *, exhaustive: bool) -> None:
        """Unless `exhaustive`, it stops once no unexplored branch could overtake the best label."""
        self.paths, self._endings, self._exhaustive = paths, list(endings), exhaustive
        self.probabilities = [0.0] * len(paths)
        self._open: list[tuple[float, list[int]]] = []
        self._add(1.0, list(range(len(paths))))

    def _add(self, mass: float, labels: list[int]) -> None:
        if all(self.paths[label] == self.paths[labels[0]] for label in labels):
            for label in labels:
                self.probabilities[label] = mass / len(labels)
        else:
            self._open.append((mass, labels))
            self._open.sort()

    def next_fork(self) -> list[int] | None:
        """The tokens after which logits are needed, or None when it is decided."""
        if not self._open or (not self._exhaustive and self._open[-1][0] < max(self.probabilities)):
            return None
        first, *others = (self.paths[label] for label in self._open[-1][1])
        return first[: min(common_prefix(first, other) for other in others)]

    def observe(self, logits: Logits) -> None:
        depth = len(self.next_fork() or [])
        mass, labels = self._open.pop()
        branches: dict[int | None, list[int]] = defaultdict(list)
        for label in labels:  # a label that ends here competes through the tokens that end an answer
            branches[self.paths[label][depth] if depth < len(self.paths[label]) else None].append(label)
        scores = np.array(
            [np.logaddexp.reduce(logits[self._endings]) if t is None else logits[t] for t in branches], float
        )
        for share, branch in zip(np.exp(scores - np.logaddexp.reduce(scores)), branches.values(), strict=True):
            self._add(mass * float(share), branch)

    def choose(self, temperature: float, seed: int | None) -> int:
        best = max(self.probabilities)
        if not temperature:
            return self.probabilities.index(best)
        weights = [(probability / best) ** (1 / max(temperature, 1e-3)) for probability in self.probabilities]
        return random.Random(seed).choices(range(len(weights)), weights)[0]
