"""Constrained decoding, through llguidance."""

from __future__ import annotations

import functools
import json
import threading
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ...core.findings import LLMError, error
from ...core.json_values import JsonSchema
from ...core.schemas import has_quotation
from ...core.units import shorten
from ...protocol.requests import Generate
from ..chat.calls.grammar import json_rule
from ..engine.candidates import Mask
from ..engine.model import Logits
from ..engine.sampler import Sampler
from ..engine.vocab import Vocab
from . import exact_schema
from .decoder import Constraint
from .quotations import quotable_texts, quoting_grammar

# With whitespace fixed, everything between two values is forced and costs no step of its own.
JSON_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_Kind = Literal["schema", "regex", "grammar", "lark"]


def compile_matcher(tokenizer: Any, kind: str, grammar: str, *, strict: bool) -> Any:
    """The grammar's matcher. If `strict`, it is refused when llguidance would enforce only a part, or cannot begin."""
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


def _matcher(tokenizer: Any, kind: _Kind, source: str) -> Any:
    from llguidance import grammar_from

    if kind == "schema":
        return schema_matcher(tokenizer, exact_schema.for_answer(json.loads(source)))
    if kind == "lark":
        return compile_matcher(tokenizer, "schema", source, strict=True)
    try:
        grammar = grammar_from(kind, source)
    except ValueError as refusal:
        raise _unenforceable(kind, str(refusal)) from None
    return compile_matcher(tokenizer, kind, grammar, strict=True)


def _unenforceable(kind: str, problem: str) -> LLMError:
    return error("constraint-unsupported", f"This {kind} cannot be enforced.", shorten(problem.strip(), 600))


class Grammar(Constraint):
    """One answer's place in its grammar."""

    can_look_ahead = True

    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher
        self._mask: Mask | None = None  # the tokens that may come next

    @property
    def complete(self) -> bool:
        return bool(self._matcher.is_stopped())

    def copy_of_matcher(self) -> Any:
        return self._matcher.deep_copy()

    def look_ahead(self) -> None:
        if self._mask is None:
            self._mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)

    def pick(self, sampler: Sampler, logits: Logits) -> int:
        # The likeliest token is usually allowed, and checking one is far cheaper than masking all. A sample cannot be
        # checked so: top-k, top-p and min-p would then cut among all tokens, which changes the distribution.
        if sampler.greedy:
            token = sampler.sample(logits)
            if self._matcher.try_consume_tokens([token]):
                self._moved_on()
                return token
        self.look_ahead()
        self._check()
        token = sampler.sample(logits, self._mask)
        self._matcher.consume_token(token)
        self._moved_on()
        return token

    def forced(self) -> list[int]:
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


@dataclass
class _Compiled:
    """A grammar's matcher. Rows that share it wait for one compilation, while other grammars go ahead."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    matcher: Any = None


class Grammars:
    def __init__(self, vocab: Vocab) -> None:
        self._vocab = vocab
        self._lock = threading.Lock()
        self._tokenizer: Any = None
        self._compiled = functools.lru_cache(16)(lambda kind, source: _Compiled())

    def start(self, request: Generate) -> Grammar | None:
        """The grammar that its options name, if they name one."""
        options = request.options
        if options.schema is not None and has_quotation(options.schema):
            schema = exact_schema.for_answer(options.schema)
            rule = functools.partial(json_rule, options=JSON_LAYOUT)
            return self._start("lark", quoting_grammar(schema, quotable_texts(request), rule))
        if options.schema is not None:
            return self._start("schema", json.dumps(options.schema))
        if options.regex is not None:
            return self._start("regex", options.regex)
        if options.grammar is not None:
            return self._start("grammar", options.grammar)
        return None

    def _start(self, kind: _Kind, source: str) -> Grammar:
        with self._lock:
            if not self._tokenizer:  # built at first use, as it takes most of a second
                from llguidance.llamacpp import lltokenizer_from_vocab

                endings = sorted(self._vocab.endings) or None
                self._tokenizer = lltokenizer_from_vocab(self._vocab.handle, eos_token=endings)
            compiled = self._compiled(kind, source)
        with compiled.lock:
            if not compiled.matcher:
                compiled.matcher = _matcher(self._tokenizer, kind, source)
            return Grammar(compiled.matcher.deep_copy())
