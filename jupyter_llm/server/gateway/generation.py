"""From what a client asked for, in any API, to a request for an answer."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from ...client.constraints import CONSTRAINTS
from ...client.model import Model, backend_of
from ...client.requests.generation import chat_for, settings_for
from ...client.requests.messages import as_text
from ...core import options as declared
from ...core.findings import invalid
from ...core.json_values import JsonObject
from ...core.options import Options
from ...protocol.messages import ChatMessage
from ...protocol.requests import Generate, RawText
from . import constraints
from .requests import OfferedTools

# What servers mean by -1: no limit, a random seed, every token.
MINUS_ONE = {"max_tokens": None, "seed": None, "top_k": 0}


@dataclass(frozen=True)
class Generation:
    """It is checked before its model is loaded, and then laid over the model's Modelfile."""

    prompt: list[ChatMessage] | str
    named: Options
    lifted: Options  # these lift a Modelfile's setting too, which leaving them out would not
    offered: OfferedTools
    continues: bool
    ignored: list[str]

    @classmethod
    def checked(
        cls,
        sent: JsonObject,
        prompt: list[ChatMessage] | str,
        given: Options,
        offered: OfferedTools,
        *,
        continues: bool = False,
    ) -> Generation:
        constraint = constraints.read(sent, given)
        lifted = {name: meaning for name, meaning in MINUS_ONE.items() if given.get(name) == -1}
        named = declared.validate(declared.ROW, given | constraint.options | lifted)
        if offered.tools and ("choices" in named or "regex" in named):
            fix = "Leave out one of them, or constrain the answer with a JSON format."
            raise invalid("`tools` cannot be combined with a list of choices or a pattern.", fix)
        ignored = list(constraint.ignored)
        # Clients send their usual stop strings whatever the format, and a constrained answer must be whole.
        if any(kind in named for kind in CONSTRAINTS) and named.pop("stop", None):
            ignored.append("stop")
        return cls(prompt, named, lifted, offered, continues, ignored)

    def request_for(self, model: Model, *, stream: bool) -> Generate:
        source = backend_of(model).source
        options = replace(settings_for(source, self.named).options, **self.lifted)
        if self.offered.tools:
            options = replace(options, tools=self.offered.tools, tool_choice=self.offered.choice)
        if isinstance(self.prompt, str):
            return Generate(RawText(as_text(self.prompt)), options, stream=stream)
        return Generate(replace(chat_for(source, self.prompt), continues=self.continues), options, stream=stream)


def can_be_continued(prompt: list[ChatMessage] | str) -> bool:
    """Whether it ends with an assistant's text."""
    return not isinstance(prompt, str) and prompt[-1].role == "assistant" and not prompt[-1].tool_calls
