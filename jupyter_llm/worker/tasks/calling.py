"""The part of an answer that may be tool calls."""

from __future__ import annotations

from ...core.findings import error
from ...core.units import shorten
from ...protocol.events import FinishReason
from ...protocol.messages import FunctionCall, Tool
from ...protocol.requests import GenerationOptions
from ..chat.calls.parse import parse_calls
from ..chat.chat_format import ChatFormat
from ..decoding.call_grammar import CallGrammar, CallGrammars
from ..decoding.splitter import Triggers, squeezed
from ..engine.vocab import Vocab


class NoMoreCalls:
    """Keeps a model that has tools from writing a call where it must answer."""

    def __init__(self, tools: list[Tool], chat_format: ChatFormat, vocab: Vocab) -> None:
        self._vocab = vocab
        own = chat_format.calls.triggers(tools, chat_format.style)
        bare = (f'{{"name":"{tool.name}"' for tool in tools)  # what is left when the marker is withheld
        self.triggers = Triggers(own.anywhere, (*own.at_start, *bare))
        self._markers = chat_format.style.markers if chat_format.style else []

    def may_open_answer(self, token: int) -> bool:
        text = squeezed(self._vocab.text(token))
        if not text or any(marker.startswith(text) for marker in self._markers):
            return True
        return not any(start.startswith(text) or text.startswith(start) for start in self.triggers.call_starts)


class Calling:
    def __init__(self, options: GenerationOptions, chat_format: ChatFormat, grammars: CallGrammars) -> None:
        self._tools = options.tools or []
        self._syntaxes = chat_format.calls.syntaxes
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

    def read(self, text: str, reason: FinishReason) -> tuple[tuple[FunctionCall, ...], str]:
        """The calls, or else the answer that was written in their place. The syntax of a call is never one."""
        calls = parse_calls(self._syntaxes, text, self._tools, cut_short=reason != "stop")
        if calls:
            return tuple(() if reason == "cancelled" else calls), ""
        if self._may_answer and not squeezed(text).startswith(self.triggers.call_starts):
            return (), text.strip().removeprefix(self._lead.strip())
        if reason != "stop":
            return (), ""
        raise error("tool-call-malformed", evidence=shorten(text.strip(), 300))
