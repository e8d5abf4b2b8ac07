"""Tells a model about tools, in one format whatever its template: a JSON object between tags.

It is the format of Qwen and Hermes. Other models follow it from the instruction, and the grammar holds them to it.
"""

from __future__ import annotations

import json
from typing import Any

from ...protocol.framing import Message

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


def call_schema(tools: list[Message]) -> Message:
    """A call to any one of the tools."""

    def rooted(node: Any, root: str) -> Any:  # each tool's references are to its own schema
        if isinstance(node, list):
            return [rooted(item, root) for item in node]
        if not isinstance(node, dict):
            return node
        local = isinstance(reference := node.get("$ref"), str) and reference.startswith("#")
        return {key: rooted(item, root) for key, item in node.items()} | (
            {"$ref": root + node["$ref"][1:]} if local else {}
        )

    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": tool["name"]},
                "arguments": rooted(tool["parameters"], f"#/anyOf/{n}/properties/arguments"),
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for n, tool in enumerate(tools)
    ]
    return {"anyOf": calls}


def as_plain_turns(messages: list[Message], tools: list[Message]) -> list[Message]:
    """The messages with calls and results written into their text, which any template accepts."""
    turns: list[Message] = []
    for message in messages:
        role, parts = message["role"], [message["content"]]
        if role == "tool":
            role, parts = "user", [f"<tool_response>\n{message['content']}\n</tool_response>"]
            if turns and turns[-1]["role"] == "user":
                parts.insert(0, turns.pop()["content"])
        for call in message.get("tool_calls", []):
            parts.append(f"{OPENING}\n{_json({'name': call['name'], 'arguments': call['arguments']})}\n{CLOSING}")
        turns.append({"role": role, "content": "\n".join(filter(None, parts))})
    if tools:
        system = [turns.pop(0)["content"]] if turns[0]["role"] == "system" else []
        turns.insert(
            0, {"role": "system", "content": "\n\n".join([*system, _INSTRUCTION % "\n".join(map(_json, tools))])}
        )
    return turns
