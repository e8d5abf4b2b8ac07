"""Tells a model about tools, in one format whatever its template: a JSON object between tags.

It is the format of Qwen and Hermes. Other models follow it from the instruction, and the grammar holds them to it.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from ...core.json_values import JsonObject, JsonSchema
from ...protocol.messages import ChatMessage, Tool

OPENING, CLOSING = "<tool_call>", "</tool_call>"
_INSTRUCTION = f"""You can call these functions:
<tools>
%s
</tools>
When one would help, reply only with a call, in this form:
{OPENING}
{{"name": "function_name", "arguments": {{"parameter": "value"}}}}
{CLOSING}"""


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call_schema(tools: list[Tool]) -> JsonSchema:
    """A call to any one of the tools."""

    def rooted(node: Any, root: str) -> Any:  # each tool's references are to its own schema
        if isinstance(node, list):
            return [rooted(item, root) for item in node]
        if not isinstance(node, dict):
            return node
        copy = {key: rooted(item, root) for key, item in node.items()}
        reference = node.get("$ref")
        if isinstance(reference, str) and reference.startswith("#"):
            copy["$ref"] = root + reference[1:]
        return copy

    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": tool.name},
                "arguments": rooted(tool.parameters, f"#/anyOf/{n}/properties/arguments"),
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for n, tool in enumerate(tools)
    ]
    return {"anyOf": calls}


def as_plain_turns(messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> list[JsonObject]:
    """The messages for a template, with calls and results written into their text, which any template accepts."""
    turns: list[JsonObject] = []
    for message in messages:
        turn: JsonObject = {"role": message.role}
        parts = [message.text]
        if message.role == "tool":
            turn["role"], parts = "user", [f"<tool_response>\n{message.text}\n</tool_response>"]
            if turns and turns[-1]["role"] == "user":
                parts.insert(0, turns.pop()["content"])
        elif message.name:
            turn["name"] = message.name
        for call in message.tool_calls:
            parts.append(f"{OPENING}\n{_json({'name': call.name, 'arguments': call.arguments})}\n{CLOSING}")
        turns.append({**turn, "content": "\n".join(filter(None, parts))})
    if tools:
        instruction = _INSTRUCTION % "\n".join(_json(msgspec.to_builtins(tool)) for tool in tools)
        if turns[0]["role"] == "system":
            instruction = f"{turns.pop(0)['content']}\n\n{instruction}"
        turns.insert(0, {"role": "system", "content": instruction})
    return turns
