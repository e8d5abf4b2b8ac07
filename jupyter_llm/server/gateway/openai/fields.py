"""The fields that OpenAI's three generating routes share, with those that vLLM and llama-server add."""

from __future__ import annotations

from typing import Any

import msgspec

from ....core import options as declared
from ....core.json_values import JsonObject
from ....core.options.declaration import Keywords
from .. import requests
from ..unsupported import not_supported

# Of two spellings of one option, the later wins.
_SPELLINGS = {
    **{name: name for name in declared.SAMPLING},
    "repetition_penalty": "repeat_penalty",
    "n_predict": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
}
_TEMPLATE_VARIABLES = ("enable_thinking", "thinking", "reasoning_effort")


class _Reasoning(msgspec.Struct):
    effort: str | None = None
    summary: str | None = None
    enabled: bool | None = None
    max_tokens: int | None = None


class _Thinking(msgspec.Struct):
    reasoning: _Reasoning | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: JsonObject | None = None


def sampling(sent: JsonObject) -> Keywords:
    return {name: sent[spelling] for spelling, name in _SPELLINGS.items() if sent.get(spelling) is not None}


def think(sent: JsonObject) -> Any:
    """Our `think` option, from the places where clients put it."""
    asked = requests.read(sent, _Thinking)
    reasoning = asked.reasoning or _Reasoning()
    variables = asked.chat_template_kwargs or {}
    for variable, value in variables.items():
        if variable not in _TEMPLATE_VARIABLES and value is not None:
            raise not_supported(f"chat_template_kwargs.{variable}")
    if reasoning.max_tokens:
        raise not_supported("reasoning.max_tokens")
    enabled = reasoning.enabled
    if enabled is None:
        enabled = variables.get("enable_thinking", variables.get("thinking"))
    effort = reasoning.effort or asked.reasoning_effort or variables.get("reasoning_effort")
    if enabled is False or not effort:
        return enabled
    return requests.think_from_effort(effort)


def not_applied(sent: JsonObject) -> list[str]:
    """The fields that were sent and are ignored, as they do not bear on the answer itself."""
    reasoning = requests.read(sent, _Thinking).reasoning
    return ["reasoning.summary"] if reasoning and reasoning.summary else []
