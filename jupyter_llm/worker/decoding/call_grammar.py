"""Holds a model to the syntax of its calls, changing as little as possible of what it would write."""

from __future__ import annotations

import functools
import json
import threading
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from ...core.findings import error
from ...core.json_values import JsonSchema
from ...core.units import shorten
from ...protocol.messages import Tool
from ..chat.calls.grammar import calls_grammar, json_rule
from ..chat.calls.syntax import CallSyntax, escaped
from ..engine.model import Logits
from ..engine.sampler import Sampler
from ..engine.vocab import Vocab
from . import exact_schema
from .grammar import JSON_LAYOUT, compile_matcher, schema_matcher


class CallGrammar:
    """Several grammars run side by side, until the text has ruled out all but one."""

    def __init__(self, matchers: list[Any], tokenizer: Any, endings: frozenset[int]) -> None:
        self._matchers = matchers
        self._tokenizer = tokenizer
        self._endings = endings

    @property
    def complete(self) -> bool:
        return all(matcher.is_stopped() for matcher in self._matchers)

    def catch_up(self, text: str) -> bool:
        """With what was written before a call was recognised. False if that is already out of the grammar."""
        tokens = self._tokenizer.greedy_tokenize(text)
        self._matchers = [matcher for matcher in self._matchers if matcher.try_consume_tokens(tokens) == len(tokens)]
        return bool(self._matchers)

    def pick(self, sampler: Sampler, logits: Logits) -> int | None:
        """The model's own choice if that is allowed, so it keeps its own spelling. None ends the calls."""
        token = sampler.sample(logits)
        if token not in self._endings and self._consume(token):
            return token
        if any(matcher.is_accepting() for matcher in self._matchers):
            return None
        masks = [np.frombuffer(matcher.compute_bitmask(), np.uint8) for matcher in self._matchers]
        token = sampler.sample(logits, np.bitwise_or.reduce(masks))
        if not self._consume(token):
            raise error("constraint-failed", evidence=shorten(self._matchers[0].get_error(), 300))
        return token

    def _consume(self, token: int) -> bool:
        taking = [m for m in self._matchers if not m.is_stopped() and m.try_consume_tokens([token])]
        self._matchers = taking or self._matchers
        return bool(taking)


class _MarkersAsText:
    """A vocabulary as llguidance wants it. In calls, special tokens are a part of the syntax like any other text."""

    bos_token_id = None

    def __init__(self, vocab: Vocab) -> None:
        self._vocab = vocab
        self.special_token_ids = sorted(vocab.endings)
        self.eos_token_id = max(0, vocab.eos)
        self.tokens = [vocab.piece(token) for token in range(vocab.size)]

    def __call__(self, text: bytes | str) -> list[int]:
        if isinstance(text, bytes):
            text = text.decode()
        return self._vocab.encode_continuation(text, controls=True)


class CallGrammars:
    def __init__(self, vocab: Vocab) -> None:
        self._vocab = vocab
        self._lock = threading.Lock()
        self._tokenizer: Any = None
        self._compiled = functools.lru_cache(16)(self._compile)

    def start(
        self, syntaxes: Sequence[CallSyntax], tools: Sequence[Tool], answer: tuple[str, JsonSchema] | None
    ) -> CallGrammar:
        """With `answer`, a lead and a schema, the model may write such an answer instead of calls."""
        with self._lock:
            if not self._tokenizer:
                from llguidance import LLTokenizer, TokenizerWrapper

                self._tokenizer = LLTokenizer(TokenizerWrapper(_MarkersAsText(self._vocab)))
        matchers = self._compiled(tuple(syntaxes), json.dumps([msgspec.to_builtins(tools), answer]))
        return CallGrammar([matcher.deep_copy() for matcher in matchers], self._tokenizer, self._vocab.endings)

    def _compile(self, syntaxes: tuple[CallSyntax, ...], request: str) -> list[Any]:
        from llguidance import LLMatcher

        described, answer = json.loads(request)
        for tool in described:
            tool["parameters"] = exact_schema.for_call(tool["parameters"])
        tools = msgspec.convert(described, list[Tool])

        @functools.cache
        def compiles(grammar: str) -> bool:
            failed, _ = LLMatcher.validate_grammar_with_warnings(grammar)
            return not failed

        matchers = []
        for syntax in syntaxes:
            grammar = calls_grammar(syntax, tools, compiles)
            matchers.append(compile_matcher(self._tokenizer, "set of tools", grammar, strict=False))
        if answer:
            matchers.append(self._answer_matcher(*answer))
        return matchers

    def _answer_matcher(self, lead: str, schema: JsonSchema) -> Any:
        schema = exact_schema.for_answer(schema)
        schema_matcher(self._tokenizer, schema)  # behind the spacing, a schema that cannot begin would go unnoticed
        spacing = f"/[ \\n]{{0,2}}{escaped(lead.strip())}/" if lead else "/[ \\n]{1,2}/?"
        grammar = f"start: {spacing} answer\nanswer: {json_rule(schema, JSON_LAYOUT)}"
        return compile_matcher(self._tokenizer, "schema", grammar, strict=True)
