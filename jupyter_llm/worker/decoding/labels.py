"""Decides among fixed labels by how likely the model is to begin its answer with each.

A label's probability is that of all its spellings together. Most labels are one token, so that one step decides;
longer spellings are followed only while they could matter.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import random
import string
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
from msgspec.structs import replace

from ...core.findings import finding
from ...core.options import LEAST_LABEL_MASS, Sampling
from ...protocol.events import Answer
from ...protocol.requests import Generate, LabelDetail
from ..engine.model import Logits
from ..engine.sampler import LEAST_LOGPROB, Sampler, log_softmax
from ..engine.vocab import Vocab
from .decoder import Constraint
from .output import Output

# A branch is left unexplored if it could change a probability by less than this share.
_LOG_TOLERANCE = math.log(0.002)
_LOG_LEAST_MASS = math.log(LEAST_LABEL_MASS)
_TELLING_START = 3  # characters. Fewer begin too many other words
_AS_REPLIES = {"true": "yes", "false": "no"}  # how a model answers a question
_THOROUGH_STEPS = 32  # in which even unlikely labels are measured: enough for a few, and a bound on the cost of many


def spellings(labels: Sequence[str]) -> dict[str, int]:
    """Each way to write a label, with the label's number. One that could mean two labels belongs to neither."""
    folded = Counter(label.strip().casefold() for label in labels)
    synonyms = _AS_REPLIES if folded.keys() == _AS_REPLIES.keys() else {}
    claims: dict[str, set[int]] = {}
    for number, label in enumerate(labels):
        cases = [label]
        if folded[label.strip().casefold()] == 1:
            for word in (label, synonyms.get(label.casefold(), label)):
                cases += [word.lower(), word.capitalize(), string.capwords(word), word.upper()]
        for case in cases:
            for spelling in (case, f" {case}"):
                claims.setdefault(spelling, set()).add(number)
    found = {spelling: min(owners) for spelling, owners in claims.items() if len(owners) == 1 and spelling.strip()}
    return found | {label: number for number, label in enumerate(labels)}


@dataclass(eq=False)
class _Node:
    children: dict[int, _Node] = field(default_factory=dict)
    spelt: set[int] = field(default_factory=set)  # the labels that end here; a tokenizer may merge two
    beneath: set[int] = field(default_factory=set)  # those that end here or further on


class LabelTrie:
    """The tokens of every spelling. All the rows of a map share one."""

    def __init__(self, labels: Sequence[str], encode: Callable[[str], list[int]]) -> None:
        self.labels = labels
        self.root = _Node()
        self.lengths = [len(encode(label)) for label in labels]
        self.depth = 0
        for spelling, number in spellings(labels).items():
            node = self.root
            tokens = encode(spelling)
            for token in tokens:
                node = node.children.setdefault(token, _Node())
                node.beneath.add(number)
            node.spelt.add(number)
            self.depth = max(self.depth, len(tokens))

    def shorten(self, text_of: Callable[[int], str]) -> None:
        """End each spelling where it can mean only one label. A model that was told them would go on to that one."""
        nodes = [(self.root, "")]
        while nodes:
            node, text = nodes.pop()
            if len(node.beneath) == 1 and len(text.strip()) >= _TELLING_START:
                node.children = {}
                node.spelt = node.beneath
            nodes += [(child, text + text_of(token)) for token, child in node.children.items()]


@dataclass(frozen=True)
class _Branch:
    node: _Node
    tokens: list[int]
    logprob: float
    shorter: set[int]  # the label already spelt on the way, which gets whatever does not reach a longer one


class LabelSearch:
    """One answer's search through the trie, likeliest branch first."""

    def __init__(self, trie: LabelTrie, detail: LabelDetail, bias: Sequence[float] = ()) -> None:
        self._detail = detail
        self._bias = np.array(bias or [0.0] * len(trie.labels))
        self._thorough_steps = math.inf if detail == "every" else _THOROUGH_STEPS
        self._found = np.full(len(trie.labels), -np.inf)  # logarithms, as a long label's probability may underflow
        self._open: list[tuple[float, int, _Branch]] = []
        self._order = itertools.count()
        self._next: _Branch | None = _Branch(trie.root, [], 0, set())
        self.rough = False  # an unlikely label's probability is only known to be small

    def next_tokens(self) -> list[int] | None:
        """The tokens after which log-probabilities are needed, or None when it is decided."""
        return self._next.tokens if self._next else None

    def observe(self, logprobs: Logits) -> None:
        branch = self._next
        assert branch
        self._thorough_steps -= 1
        chances = {token: max(float(logprobs[token]), LEAST_LOGPROB) for token in branch.node.children}
        elsewhere = 1 - sum(map(math.exp, chances.values()))
        if elsewhere > 0:
            self._credit(branch.shorter, branch.logprob + math.log(elsewhere))
        for token, child in branch.node.children.items():
            logprob = branch.logprob + chances[token]
            if child.children:
                longer = _Branch(child, [*branch.tokens, token], logprob, child.spelt or branch.shorter)
                heapq.heappush(self._open, (-logprob, next(self._order), longer))
            else:
                self._credit(child.spelt, logprob)
        self._next = self._next_that_matters()

    def _credit(self, labels: set[int], logprob: float) -> None:
        for label in labels:
            self._found[label] = np.logaddexp(self._found[label], logprob - math.log(len(labels)))

    @property
    def _scores(self) -> npt.NDArray[np.float64]:
        scores: npt.NDArray[np.float64] = self._found - self._bias
        return scores

    def _next_that_matters(self) -> _Branch | None:
        if self._detail == "winner" and self._is_decided():
            self.rough = True
            return None
        total = np.logaddexp.reduce(self._scores)
        while self._open:
            branch = heapq.heappop(self._open)[-1]
            at_stake = list(branch.node.beneath | branch.shorter)
            if branch.shorter and len(at_stake) == 1:  # whatever follows, it is that label
                self._credit(branch.shorter, branch.logprob)
                continue
            if branch.logprob - self._bias[at_stake].min() > total + _LOG_TOLERANCE:
                return branch
            if branch.logprob > self._found[at_stake].min() + _LOG_TOLERANCE:
                if self._thorough_steps > 0:
                    return branch
                self.rough = True
            self._credit(branch.shorter, branch.logprob)
        return None

    def _is_decided(self) -> bool:
        """Whether nothing that is still open could change the winner, or whether the labels had too little mass."""
        total = np.logaddexp.reduce(self._found)
        most = self._found.copy()
        for *_, branch in self._open:
            at_stake = list(branch.node.beneath | branch.shorter)
            most[at_stake] = np.logaddexp(most[at_stake], branch.logprob)
        is_mass_known = total >= _LOG_LEAST_MASS or np.logaddexp.reduce(most) < _LOG_LEAST_MASS
        winner = self._scores.argmax()
        most[winner] = -np.inf
        return bool(is_mass_known and self._scores[winner] > (most - self._bias).max())

    @property
    def mass(self) -> float:
        """The share of the model's probability that the labels have."""
        return min(1.0, math.exp(np.logaddexp.reduce(self._found)))

    @property
    def probabilities(self) -> list[float]:
        """The labels' probabilities, which add up to 1. Only a label that was not measured has 0."""
        measured = np.maximum(np.exp(self._scores - np.logaddexp.reduce(self._scores)), np.finfo(float).tiny)
        shares: list[float] = np.where(np.isfinite(self._found), measured, 0).tolist()
        return shares

    def choose(self, temperature: float, seed: int | None) -> int:
        if not temperature:
            return int(self._scores.argmax())
        weights = np.exp((self._scores - self._scores.max()) / max(temperature, 1e-3)).tolist()
        return random.Random(seed).choices(range(len(weights)), weights)[0]


@functools.lru_cache(8)
def _trie(vocab: Vocab, labels: tuple[str, ...], is_opened: bool) -> LabelTrie:
    trie = LabelTrie(labels, vocab.encode_continuation)
    if is_opened:
        trie.shorten(vocab.text)
    return trie


class Labels(Constraint):
    """Samples no tokens: it has each spelling that matters computed in turn, and then writes the chosen label."""

    backtracks = True

    def __init__(self, request: Generate, vocab: Vocab, sampling: Sampling) -> None:
        self._request = request
        self._sampling = sampling
        self._trie = _trie(vocab, tuple(request.options.choices or ()), bool(request.label_opening))
        self._search = LabelSearch(self._trie, request.label_detail, request.label_bias)
        self._opening = vocab.encode_continuation(request.label_opening) if request.label_opening else []
        self.reserved_tokens = len(self._opening) + self._trie.depth

    def start(self, output: Output) -> None:
        super().start(output)
        output.tokens += self._opening
        self._label_start = len(output.tokens)

    def pick(self, sampler: Sampler, logits: Logits) -> None:
        self._search.observe(log_softmax(logits))
        spelling = self._search.next_tokens()
        if spelling is not None:
            self.output.tokens[self._label_start :] = spelling
            return
        chosen = self._search.choose(self._sampling.temperature, self._sampling.seed)
        self.output.generated += self._trie.lengths[chosen]
        self.output.write(self._trie.labels[chosen])
        self._ended = True

    @property
    def is_out_of_room(self) -> bool:
        """Whether a limit was met. A spelling may fill the context, as no token is added after it."""
        return len(self.output.tokens) > self.output.ctx() or self.output.generated >= self.output.max_tokens

    def finish(self, answer: Answer) -> Answer:
        if answer.finish_reason != "stop":
            return answer
        search = self._search
        findings = answer.findings
        is_unlikely = search.mass < LEAST_LABEL_MASS and len(self._trie.labels) > 1
        if is_unlikely and not self._request.bulk:  # a map sums its rows up
            fix = "End the prompt by naming the labels, or put a few solved examples before it."
            findings += (finding("labels-unlikely", evidence=f"label_mass={search.mass:.2g}", fix=fix),)
        probabilities = None if self._request.label_detail == "winner" else tuple(search.probabilities)
        return replace(
            answer, probabilities=probabilities, label_mass=search.mass, rough=search.rough, findings=findings
        )
