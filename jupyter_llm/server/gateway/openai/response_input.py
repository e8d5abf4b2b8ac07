"""The input items of a request to `/v1/responses`, as the messages of a chat."""

from __future__ import annotations

from typing import Any

import msgspec

from ....core.findings import error, invalid
from ....core.json_values import JsonObject
from ....core.units import brief
from ....protocol.messages import ChatMessage
from .. import requests

SEND_HISTORY = "Send the whole conversation as `input`."
_TEXT_PARTS = ("input_text", "output_text", "text", "reasoning_text", "summary_text")


class _Message(msgspec.Struct):
    role: str
    content: str | list[JsonObject] | None = None


class _Reasoning(msgspec.Struct):
    content: list[JsonObject] | None = None
    summary: list[JsonObject] | None = None


class _Call(msgspec.Struct):
    call_id: str
    name: str
    arguments: Any = None


class _CallOutput(msgspec.Struct):
    call_id: str
    output: str | list[JsonObject] | None = None


def as_chat(instructions: str | None, items: str | list[JsonObject] | None) -> list[ChatMessage]:
    if items is None:
        raise invalid("`input` is required.", "Give text, or a list of input items.")
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    chat = _Chat()
    if instructions:
        chat.messages.append({"role": "system", "content": instructions})
    for number, item in enumerate(items, 1):
        chat.add(f"Input item {number}", item)
    for message in chat.messages:
        if "reasoning_content" in message:
            message["reasoning_content"] = "".join(message["reasoning_content"])
    return requests.read_messages(chat.messages)


class _Chat:
    """A chat in the making. An assistant's reasoning, text and calls are several items, and become one message."""

    def __init__(self) -> None:
        self.messages: list[JsonObject] = []
        self._thinking: list[str] = []  # for the assistant's next message
        self._tool_names: dict[str, str] = {}  # by the id of their call

    def add(self, subject: str, item: JsonObject) -> None:
        kind = item.get("type") or "message"
        if kind == "message":
            self._add_message(subject, requests.read(item, _Message, subject))
        elif kind == "reasoning":
            reasoning = requests.read(item, _Reasoning, subject)
            parts = reasoning.content or reasoning.summary or []
            self._thinking.append("\n".join(_text(subject, part) for part in parts))
        elif kind == "function_call":
            self._add_call(requests.read(item, _Call, subject))
        elif kind == "function_call_output":
            self._add_output(subject, requests.read(item, _CallOutput, subject))
        elif kind == "item_reference":
            raise error("unsupported", f"{subject} refers to a stored item, and none are stored.", fix=SEND_HISTORY)
        else:
            fix = "Send only messages, reasoning, function calls and their outputs."
            raise error("unsupported", f"{subject} has the type {brief(kind)}, which is not supported.", fix=fix)

    def _add_message(self, subject: str, message: _Message) -> None:
        parts = _parts(subject, message.content)
        if message.role != "assistant":
            self._thinking = []
            self.messages.append({"role": message.role, "content": parts})
            return
        # Nothing may come between calls and their results, so text that follows calls joins them.
        follows_calls = bool(self.messages and self.messages[-1].get("tool_calls"))
        self._assistant_turn(joins=follows_calls)["content"] += parts

    def _add_call(self, call: _Call) -> None:
        self._tool_names[call.call_id] = call.name
        follows_assistant = bool(self.messages) and self.messages[-1]["role"] == "assistant"
        written = {"id": call.call_id, "function": {"name": call.name, "arguments": call.arguments}}
        self._assistant_turn(joins=follows_assistant)["tool_calls"].append(written)

    def _add_output(self, subject: str, result: _CallOutput) -> None:
        if result.call_id not in self._tool_names:
            summary = f"{subject} answers the call {brief(result.call_id)}, which no earlier item makes."
            raise invalid(summary, SEND_HISTORY)
        name = self._tool_names[result.call_id]
        parts = _parts(subject, result.output)
        self.messages.append({"role": "tool", "content": parts, "tool_call_id": result.call_id, "name": name})

    def _assistant_turn(self, *, joins: bool) -> JsonObject:
        if not joins:
            self.messages.append({"role": "assistant", "content": [], "tool_calls": [], "reasoning_content": []})
        turn = self.messages[-1]
        turn["reasoning_content"] += self._thinking
        self._thinking = []
        return turn


def _parts(subject: str, content: str | list[JsonObject] | None) -> list[JsonObject]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [_part(subject, part) for part in content or []]


def _part(subject: str, part: JsonObject) -> JsonObject:
    if part.get("type") != "input_image":
        return {"type": "text", "text": _text(subject, part)}
    if not part.get("image_url"):
        summary = f"{subject} has an image without `image_url`, and no files are stored."
        raise error("unsupported", summary, fix="Send it as a `data:` URL.")
    return {"type": "image_url", "image_url": part["image_url"]}


def _text(subject: str, part: JsonObject) -> str:
    kind = part.get("type")
    if kind in _TEXT_PARTS:
        text = part.get("text")
    elif kind == "refusal":
        text = part.get("refusal")
    else:
        summary = f"{subject} has a part of type {brief(kind)}, but only text and images are supported."
        raise error("unsupported", summary, fix="Leave out audio and files.")
    if not isinstance(text, str):
        raise invalid(f"{subject} has a part with no text.", 'Write it as {"type": "input_text", "text": "..."}.')
    return text
