"""Constrained decoding, through llguidance."""

from __future__ import annotations

import functools
import json
import threading
from typing import Any, Literal

import numpy as np

from ...core.findings import LLMError, error
from ...core.json_values import JsonSchema
from ...core.units import shorten
from ..engine.candidates import Mask
from ..engine.model import Logits
from ..engine.sampler import Sampler
from ..engine.vocab import Vocab
from . import exact_schema

# With whitespace fixed, everything between two values is forced and costs no step of its own.
JSON_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_Kind = Literal["schema", "regex", "grammar"]


def compile_matcher(tokenizer: Any, kind: str, grammar: str, *, strict: bool) -> Any:
    """A strict one is refused also if llguidance would enforce only a part of it, or if it cannot begin."""
    from llguidance import LLMatcher

    matcher = LLMatcher(tokenizer, grammar, log_level=0)
    problem = matcher.get_error()
    if strict and not problem:
        trial = matcher.deep_copy()
        trial.compute_bitmask()
        problem = trial.get_error() or "\n".join(matcher.get_grammar_warnings())
    if problem:
        raise _unenforceable(kind, problem)
    return matcher


def schema_matcher(tokenizer: Any, schema: JsonSchema) -> Any:
    from llguidance import LLMatcher

    try:
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema), defaults=JSON_LAYOUT)
    except ValueError as refusal:
        raise _unenforceable("schema", str(refusal)) from None
    return compile_matcher(tokenizer, "schema", grammar, strict=True)


def _matcher(tokenizer: Any, kind: Literal["regex", "grammar"], source: str) -> Any:
    from llguidance import grammar_from

    try:
        grammar = grammar_from(kind, source)
    except ValueError as refusal:
        raise _unenforceable(kind, str(refusal)) from None
    return compile_matcher(tokenizer, kind, grammar, strict=True)


def _unenforceable(kind: str, problem: str) -> LLMError:
    return error("constraint-unsupported", f"This {kind} cannot be enforced.", shorten(problem.strip(), 600))


class Grammar:
    """One answer's place in its grammar."""

    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher
        self._mask: Mask | None = None

    @property
    def complete(self) -> bool:
        return bool(self._matcher.is_stopped())

    def mask(self) -> Mask:
        """The tokens that may come next. It can be asked for early."""
        if self._mask is None:
            self._mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        return self._mask

    def pick(self, sampler: Sampler, logits: Logits) -> int:
        # The likeliest token is usually allowed, and checking one is far cheaper than masking all. A sample cannot be
        # checked so: top-k, top-p and min-p would then cut among all tokens, which changes the distribution.
        if sampler.greedy:
            token = sampler.sample(logits)
            if self._matcher.try_consume_tokens([token]):
                self._moved_on()
                return token
        mask = self.mask()
        self._check()
        token = sampler.sample(logits, mask)
        self._matcher.consume_token(token)
        self._moved_on()
        return token

    def forced(self) -> list[int]:
        """The tokens that must come next, which are taken as given."""
        tokens: list[int] = [] if self.complete else self._matcher.compute_ff_tokens()
        if tokens:
            self._matcher.consume_tokens(tokens)
            self._moved_on()
        return tokens

    def _moved_on(self) -> None:
        self._mask = None
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().splitlines()[0]
            raise error("constraint-failed", evidence=shorten(reason, 300))


class _Compiled:
    """Rows that share a schema wait for one compilation, while other schemas go ahead."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.matcher: Any = None


class Grammars:
    def __init__(self, vocab: Vocab) -> None:
        self._vocab = vocab
        self._lock = threading.Lock()
        self._tokenizer: Any = None
        self._compiled = functools.lru_cache(16)(lambda kind, source: _Compiled())

    def for_schema(self, schema: JsonSchema) -> Grammar:
        return self._start("schema", json.dumps(schema))

    def for_regex(self, pattern: str) -> Grammar:
        return self._start("regex", pattern)

    def for_gbnf(self, grammar: str) -> Grammar:
        return self._start("grammar", grammar)

    def _start(self, kind: _Kind, source: str) -> Grammar:
        with self._lock:
            if not self._tokenizer:  # built at first use, as it takes most of a second
                from llguidance.llamacpp import lltokenizer_from_vocab

                endings = sorted(self._vocab.endings) or None
                self._tokenizer = lltokenizer_from_vocab(self._vocab.handle, eos_token=endings)
            compiled = self._compiled(kind, source)
        with compiled.lock:
            if not compiled.matcher:
                compiled.matcher = self._compile(kind, source)
            return Grammar(compiled.matcher.deep_copy())

    def _compile(self, kind: _Kind, source: str) -> Any:
        if kind != "schema":
            return _matcher(self._tokenizer, kind, source)
        return schema_matcher(self._tokenizer, exact_schema.for_answer(json.loads(source)))
