"""From what a client asked for, in any API, to a request for an answer."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from ...backends.base import backend_of
from ...client.model import Model
from ...core import options as declared
from ...core.findings import invalid
from ...core.json_values import JsonObject
from ...core.options import CallOptions
from ...core.options.declaration import Keywords
from ...prompts.generation import chat_for, settings_for
from ...prompts.messages import as_text
from ...protocol.messages import ChatMessage
from ...protocol.requests import Chat, Gap, Generate, LabelDetail, RawText
from . import constraints, unsupported
from .requests import OfferedTools

# What servers mean by -1: no limit, a random seed, every token.
MINUS_ONE = {"max_tokens": None, "seed": None, "top_k": 0}
Asked = list[ChatMessage] | str | RawText


@dataclass(frozen=True)
class Generation:
    """It is checked before its model is loaded, and then laid over the model's Modelfile."""

    prompt: Asked
    named: CallOptions
    lifted: Keywords  # these lift a Modelfile's setting too, which leaving them out would not
    offered: OfferedTools
    continues: bool
    grammar: str | None

    @classmethod
    def checked(
        cls,
        sent: JsonObject,
        prompt: Asked,
        given: Keywords,
        offered: OfferedTools,
        *,
        continues: bool = False,
    ) -> Generation:
        unsupported.refuse_unless_neutral(sent, unsupported.GENERATION)
        constraint = constraints.read(sent, given)
        grammar = constraint.pop("grammar", None)
        lifted = {name: meaning for name, meaning in MINUS_ONE.items() if given.get(name) == -1}
        named = CallOptions.checked(given | constraint | lifted, declared.ROW)
        has_made_calls = isinstance(prompt, list) and any(message.tool_calls for message in prompt)
        if offered.choice == "none" and not has_made_calls:  # else it must be kept from imitating them
            offered = OfferedTools([], "none", offered.parallel)
        if offered.tools and offered.choice != "none":
            _check_goes_with_tools(named, grammar)
        return cls(prompt, named, lifted, offered, continues, grammar)

    def request_for(self, model: Model, *, stream: bool) -> Generate:
        defaults = backend_of(model).info.defaults
        # A client's stop strings end even a constrained answer, as on other servers. A Modelfile's do not.
        named = dataclasses.replace(self.named, stop=None)
        options = replace(settings_for(defaults, named).options, grammar=self.grammar, **self.lifted)
        has_stops = self.named.stop is not None
        if has_stops:
            options = replace(options, stop=self.named.stop)
        if self.offered.tools:
            options = replace(options, tools=self.offered.tools, tool_choice=self.offered.choice)
        prompt: RawText | Chat
        if isinstance(self.prompt, str):
            prompt = RawText(as_text(self.prompt))
        elif isinstance(self.prompt, RawText):
            prompt = self.prompt
        else:
            prompt = replace(chat_for(defaults, self.prompt), continues=self.continues)
        detail: LabelDetail = "likely" if options.temperature else "winner"
        return Generate(prompt, options, stream=stream, label_detail=detail, stops_constraint=has_stops)


def _check_goes_with_tools(named: CallOptions, grammar: str | None) -> None:
    if grammar or named.choices or named.regex:
        fix = "Leave out one of them, or constrain the answer with a JSON format."
        raise invalid("`tools` cannot be combined with a list of choices, a pattern or a grammar.", fix)
    if named.schema is not None and named.stop:
        raise invalid("`stop` cannot be combined with both `tools` and a JSON format.", "Leave it out.")


def with_suffix(text: str, suffix: str | None) -> Asked:
    return RawText(as_text(text), Gap(as_text(suffix))) if suffix else text


def can_be_continued(prompt: Asked) -> bool:
    """Whether it ends with an assistant's text."""
    return isinstance(prompt, list) and prompt[-1].role == "assistant" and not prompt[-1].tool_calls
