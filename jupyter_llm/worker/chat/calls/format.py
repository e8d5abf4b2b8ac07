"""A model's way of calling tools: its template's own if that can be learnt, and otherwise a common one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ....core.findings import Finding, LLMError, finding
from ....core.json_values import JsonObject
from ....protocol.messages import ChatMessage, FunctionCall, TextPart, Tool, text_message
from ...decoding.stream_parser import Triggers
from .. import turns
from ..markers import MARKER, shared_end, shared_start
from ..thinking import HARMONY, Style
from .derive import PROBE_TOOLS, derive
from .syntax import NAME, CallSyntax

# Renders a template's messages, with its tools, and with or without the opening of an answer.
Render = Callable[[list[JsonObject], list[JsonObject], bool], str]
_QUESTION = "qquestion"
_ANSWER = "qanswer"
_RESULT = "qresult"


@dataclass(frozen=True)
class CallFormat:
    syntaxes: tuple[CallSyntax, ...]  # the template's, then any other that its models write
    native: bool = True
    arguments_as_text: bool = False  # the template wants them as a JSON string
    note: Finding | None = None

    def turns(
        self, messages: Sequence[ChatMessage], tools: Sequence[Tool]
    ) -> tuple[list[JsonObject], list[JsonObject]]:
        """The messages and the tools for the template."""
        if not self.native:
            return turns.as_plain_turns(messages, tools), []
        one_at_a_time = self.syntaxes[0].between is None
        native = turns.as_native_turns(messages, one_at_a_time=one_at_a_time, arguments_as_text=self.arguments_as_text)
        return native, turns.as_native_tools(tools)

    def triggers(self, tools: Sequence[Tool], style: Style | None) -> Triggers:
        anywhere = []
        at_start = []
        for syntax in self.syntaxes:
            opening = syntax.opening
            marker = MARKER.match(opening)
            is_ambiguous = marker and style and any(marker[0] in other for other in style.markers)
            if syntax.may_be_text:
                at_start += [opening + tool.name for tool in tools]
            elif marker and not is_ambiguous:
                anywhere.append(marker[0])
            elif opening.startswith("<") and not is_ambiguous:
                anywhere.append(opening)
            elif marker or opening.startswith("to=functions"):
                at_start.append(opening)
            elif opening:  # such as a bare JSON object, which is a call only if it names a tool
                at_start += [opening + tool.name for tool in tools]
            else:  # a name alone could be an answer's first word
                at_start += [syntax.empty_head.replace(NAME, tool.name) for tool in tools]
        return Triggers(tuple(dict.fromkeys(anywhere)), tuple(at_start))


def learn_format(render: Render, style: Style | None, endings: Collection[str]) -> CallFormat:
    """The format that a template writes. `endings` are the texts of the tokens that end an answer."""
    problems = []
    for as_text in (False, True):
        try:
            prober = Prober(render, style, endings, as_text)
            syntax = derive(prober.write)
        except ValueError as problem:
            problems.append(str(problem))
            continue
        if syntax.between is not None and any(ending in syntax.between for ending in endings):
            syntax = replace(syntax, between=None)
        return CallFormat((syntax, *_variants(syntax, style)), arguments_as_text=as_text)
    common = replace(derive(lambda calls: "\n".join(map(turns.plain_call, calls))), fixed_spacing=True)
    note = finding("tool-format-fallback", evidence=problems[0])
    return CallFormat((common, _in_result_tags(common)), native=False, note=note)


def _in_result_tags(common: CallSyntax) -> CallSyntax:
    """The common syntax in a result's tags, which a model that was not trained on it saw last, and may copy."""
    glue = (common.opening, common.between or "", common.closing)
    opening, between, closing = (text.replace("tool_call", "tool_response") for text in glue)
    return replace(common, opening=opening, between=between, closing=closing, may_be_text=True)


def _variants(syntax: CallSyntax, style: Style | None) -> list[CallSyntax]:
    """The syntaxes that models are known to write, though their templates do not."""
    if syntax.opening == '{"name": "':  # Llama 3
        return [replace(syntax, opening='{"type": "function", "name": "')]
    if style != HARMONY:
        return []
    formats = ("", " json", " <|constrain|> json")
    headers = [(f"<|channel|>{c} to=functions.", f"{NAME}{f}") for c in ("commentary", "analysis") for f in formats]
    headers += [("to=functions.", f"{NAME}<|channel|>commentary{f}") for f in formats]
    return [
        replace(
            syntax, opening=opening, head=header + '<|message|>{"', empty_head=header + "<|message|>{", between=None
        )
        for opening, header in headers
    ]


class Prober:
    """Has the template write calls, and cuts away all that a model would not write as a part of them."""

    def __init__(self, render: Render, style: Style | None, endings: Collection[str], as_text: bool) -> None:
        self._render = render
        self._endings = endings
        self._as_text = as_text
        self._markers = style.markers if style else []
        opened = self._rendered([], opens_answer=True)
        if PROBE_TOOLS[1].name not in opened:
            raise ValueError("the template does not list tools")
        self._header = opened.rpartition(_QUESTION)[2]
        self._turn_end = self._rendered([text_message("assistant", _ANSWER)]).rpartition(_ANSWER)[2]
        called = ChatMessage("assistant", (), (FunctionCall(PROBE_TOOLS[0].name, {}),))
        if _RESULT not in self._rendered([called, ChatMessage("tool", (TextPart(_RESULT),))], opens_answer=True):
            raise ValueError("the template leaves out a tool's result")

    def _rendered(self, messages: list[ChatMessage], *, opens_answer: bool = False, keep_ids: bool = False) -> str:
        chat = [text_message("user", _QUESTION), *messages]
        native = turns.as_native_turns(chat, arguments_as_text=self._as_text, keep_ids=keep_ids)
        try:
            return self._render(native, turns.as_native_tools(PROBE_TOOLS), opens_answer)
        except LLMError as problem:
            raise ValueError(problem.finding.evidence or problem.finding.summary) from None

    def write(self, calls: Sequence[FunctionCall]) -> str:
        text = self._rendered([ChatMessage("assistant", (), tuple(calls))], keep_ids=True).rpartition(_QUESTION)[2]
        text = text.removeprefix(shared_start(text, self._header)).lstrip()
        while marker := next(filter(text.startswith, self._markers), None):  # empty thinking, and an empty answer
            text = text.removeprefix(marker).lstrip()
        last_name = text.rfind(calls[-1].name)
        ends = [at for at in (text.find(ending, max(0, last_name)) for ending in self._endings) if at >= 0]
        if ends:
            return text[: min(ends)].rstrip()
        return text.removesuffix(shared_end(text, self._turn_end)).rstrip()
