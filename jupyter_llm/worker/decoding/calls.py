"""Decoding with tools: holding a model to the syntax of its calls, or keeping it from making one."""

from __future__ import annotations

import functools
import json
import threading
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.findings import error
from ...core.json_values import JsonSchema
from ...core.units import shorten
from ...protocol.events import Answer
from ...protocol.messages import Tool
from ...protocol.requests import GenerationOptions
from ..chat.calls.grammar import calls_grammar, json_rule
from ..chat.calls.parse import parse_calls
from ..chat.calls.syntax import CallSyntax, escaped
from ..chat.chat_format import ChatFormat
from ..engine.model import Logits
from ..engine.sampler import Sampler
from ..engine.vocab import Vocab
from . import exact_schema
from .decoder import Constraint, FreeText
from .grammar import JSON_LAYOUT, compile_matcher, schema_matcher
from .output import Output
from .stream_parser import Phase, Triggers, squeezed


class NoCalls(FreeText):
    """Free text from a model that has tools, but must answer."""

    def __init__(self, tools: list[Tool], chat_format: ChatFormat) -> None:
        own = chat_format.calls.triggers(tools, chat_format.style)
        bare = (f'{{"name":"{tool.name}"' for tool in tools)  # what is left when the marker is withheld
        self.triggers = Triggers(own.anywhere, (*own.at_start, *bare))
        self._markers = chat_format.style.markers if chat_format.style else []

    def pick(self, sampler: Sampler, logits: Logits) -> int:
        token = super().pick(sampler, logits)
        if self.output.is_blank and self.output.parser.phase is not Phase.THINKING:
            while self._may_open_call(token):
                logits[token] = -np.inf
                token = super().pick(sampler, logits)
        return token

    def _may_open_call(self, token: int) -> bool:
        text = squeezed(self.output.vocab.text(token))
        if not text or any(marker.startswith(text) for marker in self._markers):
            return False
        return any(start.startswith(text) or text.startswith(start) for start in self.triggers.call_starts)

    @property
    def complete(self) -> bool:
        """Whether the answer is over, as it also is when a call begins."""
        return self._ended or self.output.parser.phase is Phase.CALL

    def finish(self, answer: Answer) -> Answer:
        if self.output.parser.call and self.output.is_blank and answer.finish_reason == "stop":
            raise error("tool-call-malformed", "The model would only make calls, where it had to answer.")
        return answer


class Calls(Constraint):
    """Tool calls. A grammar for each syntax runs side by side, until the text has ruled out all but one."""

    phase = Phase.CALL

    def __init__(self, options: GenerationOptions, chat_format: ChatFormat, grammars: CallGrammars) -> None:
        self._tools = options.tools or []
        self._syntaxes = chat_format.calls.syntaxes
        self._lead = chat_format.style.lead if chat_format.style else ""
        self._grammars = grammars
        required = options.tool_choice == "required"
        self._schema = None if required else options.schema  # of an answer that may be written instead
        self._matchers = grammars.start(self._syntaxes, self._tools, self._lead, self._schema)
        self.covers_answer = required or self._schema is not None
        self.triggers = chat_format.calls.triggers(self._tools, chat_format.style)

    def is_due(self, output: Output) -> bool:
        return output.parser.phase is Phase.CALL or super().is_due(output)

    def start(self, output: Output) -> None:
        if output.parser.phase is not Phase.CALL:
            super().start(output)
            return
        # The model began a call by itself, so the grammars catch up with what it wrote.
        self.output = output
        tokens = self._grammars.tokenizer.greedy_tokenize(output.parser.call)
        self._matchers = [matcher for matcher in self._matchers if matcher.try_consume_tokens(tokens) == len(tokens)]

    def pick(self, sampler: Sampler, logits: Logits) -> int | None:
        """The model's own choice if that is allowed, so that it keeps its own spelling."""
        token = sampler.sample(logits)
        if not self._matchers:  # the token that showed a call also broke its syntax, so the model finishes unaided
            self._ended = self.output.ends_at(token)
            return token
        if token not in self.output.vocab.endings and self._consume(token):
            return token
        if any(matcher.is_accepting() for matcher in self._matchers):
            self._ended = True
            return None
        masks = [np.frombuffer(matcher.compute_bitmask(), np.uint8) for matcher in self._matchers]
        token = sampler.sample(logits, np.bitwise_or.reduce(masks))
        if not self._consume(token):
            raise error("constraint-failed", evidence=shorten(self._matchers[0].get_error(), 300))
        return token

    def _consume(self, token: int) -> bool:
        taking = [m for m in self._matchers if not m.is_stopped() and m.try_consume_tokens([token])]
        self._matchers = taking or self._matchers
        self._ended = bool(taking) and all(matcher.is_stopped() for matcher in taking)
        return bool(taking)

    def finish(self, answer: Answer) -> Answer:
        """The answer with its calls, or else with the text that was written in their place."""
        text = self.output.parser.call
        cut_short = answer.finish_reason != "stop"
        if not text:
            return answer
        calls = parse_calls(self._syntaxes, text, self._tools, cut_short=cut_short)
        if calls:
            is_cancelled = answer.finish_reason == "cancelled"
            return replace(answer, tool_calls=() if is_cancelled else tuple(calls))
        if self._schema is not None and not squeezed(text).startswith(self.triggers.call_starts):
            return replace(answer, text=answer.text + text.strip().removeprefix(self._lead.strip()))
        if cut_short:
            return answer
        raise error("tool-call-malformed", evidence=shorten(text.strip(), 300))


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
        self.tokenizer: Any = None
        self._compiled = functools.lru_cache(16)(self._compile)

    def start(
        self, syntaxes: tuple[CallSyntax, ...], tools: list[Tool], lead: str, schema: JsonSchema | None
    ) -> list[Any]:
        """A matcher for each syntax. With a `schema`, one more for an answer that follows `lead`."""
        with self._lock:
            if not self.tokenizer:
                from llguidance import LLTokenizer, TokenizerWrapper

                self.tokenizer = LLTokenizer(TokenizerWrapper(_MarkersAsText(self._vocab)))
        matchers = self._compiled(syntaxes, lead, json.dumps([msgspec.to_builtins(tools), schema]))
        return [matcher.deep_copy() for matcher in matchers]

    def _compile(self, syntaxes: tuple[CallSyntax, ...], lead: str, request: str) -> list[Any]:
        from llguidance import LLMatcher

        described, schema = json.loads(request)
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
            matchers.append(compile_matcher(self.tokenizer, "set of tools", grammar, strict=False))
        if schema is not None:
            matchers.append(self._answer_matcher(lead, schema))
        return matchers

    def _answer_matcher(self, lead: str, schema: JsonSchema) -> Any:
        schema = exact_schema.for_answer(schema)
        schema_matcher(self.tokenizer, schema)  # behind the spacing, a schema that cannot begin would go unnoticed
        spacing = f"/[ \\n]{{0,2}}{escaped(lead.strip())}/" if lead else "/[ \\n]{1,2}/?"
        grammar = f"start: {spacing} answer\nanswer: {json_rule(schema, JSON_LAYOUT)}"
        return compile_matcher(self.tokenizer, "schema", grammar, strict=True)
