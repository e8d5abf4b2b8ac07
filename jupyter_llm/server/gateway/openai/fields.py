"""The fields that OpenAI's three generating routes share, with those that vLLM and llama-server add."""

from __future__ import annotations

from typing import Any

import msgspec

from ....core import options as declared
from ....core.json_values import JsonObject
from ....core.options import Options
from .. import requests

# Of two spellings of one option, the later wins.
_SPELLINGS = {
    **{name: name for name in declared.SAMPLING},
    "repetition_penalty": "repeat_penalty",
    "n_predict": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
}
# These would change the answer on a server that has them.
_NOT_APPLIED = (
    "allowed_token_ids", "bad_words", "chat_template", "documents", "dry_multiplier", "dynatemp_range", "ignore_eos",
    "include_stop_str_in_output", "min_tokens", "mirostat", "repeat_last_n", "samplers", "stop_token_ids",
    "top_n_sigma", "truncate_prompt_tokens", "typical_p", "use_beam_search", "verbosity", "web_search_options",
    "xtc_probability",
)  # fmt: skip
_TEMPLATE_VARIABLES = ("enable_thinking", "reasoning_effort")


class Reasoning(msgspec.Struct):
    effort: str | None = None
    summary: str | None = None


class _Thinking(msgspec.Struct):
    reasoning: Reasoning | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: JsonObject | None = None


def sampling(sent: JsonObject) -> Options:
    return {name: sent[spelling] for spelling, name in _SPELLINGS.items() if sent.get(spelling) is not None}


def think(sent: JsonObject) -> Any:
    """Our `think` option, from the places where clients put it."""
    asked = requests.read(sent, _Thinking)
    variables = asked.chat_template_kwargs or {}
    enabled = variables.get("enable_thinking")
    effort = asked.reasoning_effort or variables.get("reasoning_effort")
    if asked.reasoning and asked.reasoning.effort:
        effort = asked.reasoning.effort
    if enabled is False or not effort:
        return enabled
    return requests.think_from_effort(effort)


def not_applied(sent: JsonObject) -> list[str]:
    names = [name for name in _NOT_APPLIED if sent.get(name)]
    asked = requests.read(sent, _Thinking)
    if asked.reasoning and asked.reasoning.summary:
        names.append("reasoning.summary")
    for variable in asked.chat_template_kwargs or {}:
        if variable not in _TEMPLATE_VARIABLES:
            names.append(f"chat_template_kwargs.{variable}")
    return names
