"""`/v1/messages`, and its count of tokens."""

from __future__ import annotations

import asyncio
import json
import os

from ....core.json_values import JsonObject
from ....protocol.events import Answer, Text
from .. import requests
from ..route import RefusalError, Route
from .message_input import Body, generation_of

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    413: "request_too_large",
    503: "overloaded_error",
}


class _MessageWriter:
    """Builds a message, and the events that stream it."""

    def __init__(self, model: str) -> None:
        self.message: JsonObject = {
            "id": f"msg_{os.urandom(12).hex()}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        self._blocks: list[JsonObject] = []
        self._events: list[JsonObject] = [{"type": "message_start", "message": dict(self.message)}]

    def take_events(self) -> list[JsonObject]:
        events = self._events
        self._events = []
        return events

    def write(self, written: Text) -> None:
        for kind, text in (("thinking", written.thinking), ("text", written.text)):
            if not text:
                continue
            if not self._blocks or self._blocks[-1]["type"] != kind:
                self._open({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
            self._blocks[-1][kind] += text
            self._of_block("delta", delta={"type": f"{kind}_delta", kind: text})

    def finish(self, answer: Answer) -> None:
        for call in answer.tool_calls:
            self._open({"type": "tool_use", "id": f"toolu_{os.urandom(12).hex()}", "name": call.name, "input": {}})
            self._blocks[-1]["input"] = call.arguments
            self._of_block("delta", delta={"type": "input_json_delta", "partial_json": json.dumps(call.arguments)})
        self._of_block("stop")
        ending = {"stop_reason": _stop_reason(answer), "stop_sequence": answer.stopped_at}
        usage = {"input_tokens": answer.usage.prompt_tokens, "output_tokens": answer.usage.completion_tokens}
        self.message |= ending | {"content": self._blocks, "usage": usage}
        self._events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]

    def _open(self, block: JsonObject) -> None:
        self._of_block("stop")
        self._blocks.append(dict(block))
        self._of_block("start", content_block=block)

    def _of_block(self, step: str, **fields: JsonObject) -> None:
        if self._blocks:
            self._events.append({"type": f"content_block_{step}", "index": len(self._blocks) - 1, **fields})


def _stop_reason(answer: Answer) -> str:
    if answer.finish_reason == "length":
        return "max_tokens"
    if answer.tool_calls:
        return "tool_use"
    return "stop_sequence" if answer.stopped_at else "end_turn"


class Messages(Route):
    def frame(self, message: JsonObject) -> str:
        return f"event: {message['type']}\ndata: {json.dumps(message)}\n\n"

    def error_body(self, refusal: RefusalError) -> JsonObject:
        kind = _ERROR_TYPES.get(refusal.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": refusal.message}}

    async def respond(self, sent: JsonObject) -> None:
        body = requests.read(sent, Body)
        generation = await asyncio.to_thread(generation_of, sent, body)  # an image takes time to decode
        if body.thinking and body.thinking.budget_tokens:
            self.name_as_ignored("thinking.budget_tokens")
        model = await self.gateway.pool.get(body.model_name, {})
        writer = _MessageWriter(body.model_name)

        async def write(written: Text) -> None:
            writer.write(written)
            if body.stream:
                await self.push(*writer.take_events())

        answer = await self.stream_answer(model, generation.request_for(model, stream=bool(body.stream)), write)
        writer.finish(await generation.offered.checked(answer))
        if body.stream:
            *events, last = writer.take_events()
            await self.push(*events, last | self.warnings)
        else:
            self.write(writer.message | self.warnings)


class CountTokens(Messages):
    async def respond(self, sent: JsonObject) -> None:
        body = requests.read(sent, Body)
        generation = await asyncio.to_thread(generation_of, sent, body)
        model = await self.gateway.pool.get(body.model_name, {})
        self.write({"input_tokens": await self.count_prompt(model, generation.request_for(model, stream=False))})
