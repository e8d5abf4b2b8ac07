"""The part of an answer that may be tool calls."""

from __future__ import annotations

from ...core.findings import Finding, finding
from ...protocol.events import FinishReason
from ...protocol.messages import FunctionCall, Tool
from ...protocol.requests import GenerationOptions
from ..chat.calls.parse import parse_calls
from ..chat.chat_format import ChatFormat
from ..decoding.call_grammar import CallGrammar, CallGrammars
from ..engine.vocab import Vocab


def call_openers(tools: list[Tool], chat_format: ChatFormat, vocab: Vocab) -> list[int]:
    """The special tokens that do nothing but begin a call. Not every family has one."""
    markers = chat_format.calls.triggers(tools, chat_format.style).anywhere
    return [vocab.encode(marker, controls=True)[-1] for marker in markers if vocab.has_control(marker)]


class Calling:
    def __init__(self, options: GenerationOptions, chat_format: ChatFormat, grammars: CallGrammars) -> None:
        self._tools, self._syntaxes = options.tools or [], chat_format.calls.syntaxes
        self._lead = chat_format.style.lead if chat_format.style else ""
        required = options.tool_choice == "required"
        answer = None
        if options.schema is not None and not required:
            answer = self._lead, options.schema
        self._may_answer = answer is not None
        self.leaves_no_free_text = required or self._may_answer
        self.triggers = chat_format.calls.triggers(self._tools, chat_format.style)
        self.grammar: CallGrammar | None = grammars.start(self._syntaxes, self._tools, answer)

    def catch_up(self, text: str) -> None:
        """The token that showed a call may also have broken its syntax. The model then finishes unaided."""
        if self.grammar and not self.grammar.catch_up(text):
            self.grammar = None

    def read(self, text: str, reason: FinishReason) -> tuple[tuple[FunctionCall, ...], str, list[Finding]]:
        """The calls; or else the text to show in their place, and why."""
        calls = parse_calls(self._syntaxes, text, self._tools, cut_short=reason != "stop")
        if calls:
            return tuple(() if reason == "cancelled" else calls), "", []
        if self._may_answer:
            return (), text.strip().removeprefix(self._lead.strip()), []
        if reason != "stop":
            return (), "", []
        return (), text, [finding("tool-call-malformed")]
