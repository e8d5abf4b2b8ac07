"""`/v1/responses`, without state: each request brings its whole conversation."""

from __future__ import annotations

import asyncio
import json
from typing import Any, Literal

import msgspec

from ....core.findings import error, invalid
from ....core.json_values import JsonObject, JsonSchema
from ....core.options.declaration import Keywords
from ....core.units import brief
from ....protocol.events import Text
from .. import requests
from ..generation import Generation
from ..route import RefusalError, Route
from ..unsupported import not_supported
from . import fields
from .response_input import SEND_HISTORY, as_chat
from .response_output import ResponseWriter

_STATEFUL = {
    "previous_response_id": SEND_HISTORY,
    "conversation": SEND_HISTORY,
    "prompt": "Send the prompt's text as `instructions`.",
    "background": "Leave it out, and wait for the response or stream it.",
    "context_management": "Leave it out, and shorten `input` yourself.",
}
_LOGPROBS = "message.output_text.logprobs"


class _Format(msgspec.Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    schema: JsonSchema | None = None


class _TextSettings(msgspec.Struct):
    format: _Format | None = None
    verbosity: str | None = None


class _ToolChoice(msgspec.Struct):
    type: str
    name: str = ""
    mode: Literal["auto", "required"] = "auto"
    tools: list[JsonObject] = []


class _Body(requests.ModelBody, kw_only=True):
    input: str | list[JsonObject] | None = None
    instructions: str | None = None
    tools: list[JsonObject] | None = None
    tool_choice: Literal["auto", "none", "required"] | _ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    text: _TextSettings | None = None
    stream: bool | None = None
    store: bool | None = None
    truncation: Literal["auto", "disabled"] | None = None
    include: list[str] | None = None
    top_logprobs: Any = None


class Responses(Route):
    _writer: ResponseWriter

    def frame(self, message: JsonObject) -> str:
        return f"event: {message['type']}\ndata: {json.dumps(message)}\n\n"

    def error_frames(self, refusal: RefusalError) -> str:
        self._writer.fail(self.error_body(refusal)["error"])
        return "".join(map(self.frame, self._writer.take_events()))

    async def respond(self, sent: JsonObject) -> None:
        for name, fix in _STATEFUL.items():
            if sent.get(name):
                raise error("unsupported", f"`{name}` needs a server that keeps state, and this one does not.", fix=fix)
        body = requests.read(sent, _Body)
        offered = _offered_tools(body)
        messages = await asyncio.to_thread(as_chat, body.instructions, body.input)  # an image takes time to decode
        generation = Generation.checked(sent, messages, _options(sent, body), offered)
        ignored = {"store": body.store, "truncation": body.truncation == "auto"}
        self.name_as_ignored(*fields.not_applied(sent), *(name for name, asked in ignored.items() if asked))
        model = await self.gateway.pool.get(body.model_name, {})
        request = generation.request_for(model, stream=bool(body.stream))
        self._writer = ResponseWriter(_settings(sent, generation))

        async def write(written: Text) -> None:
            self._writer.write(written)
            if body.stream:
                await self.push(*self._writer.take_events())

        answer = await offered.checked(await self.stream_answer(model, request, write))
        response = self._writer.finish(answer, await self.count_tokens(model, self._writer.thinking))
        response.update(self.warnings)  # which the last event holds too
        if body.stream:
            await self.push(*self._writer.take_events())
        else:
            self.write(response)


class StoredResponses(Route):
    METHOD = ""

    async def respond(self, sent: JsonObject) -> None:
        summary = "This server stores no responses or conversations, and has only `POST /v1/responses` for them."
        raise error("unsupported", summary, fix=SEND_HISTORY)


def _options(sent: JsonObject, body: _Body) -> Keywords:
    options = fields.sampling(sent) | {"think": fields.think(sent)}
    if body.text and body.text.verbosity not in (None, "medium"):
        raise not_supported("text.verbosity")
    if body.text and body.text.format:
        options["schema"] = _schema(body.text.format)
    if body.top_logprobs or _LOGPROBS in (body.include or []):
        options["logprobs"] = body.top_logprobs or 0
    return options


def _schema(form: _Format) -> JsonSchema | None:
    if form.type == "text":
        return None
    if form.type == "json_object":
        return {"type": "object"}
    if form.schema is None:
        raise invalid("`text.format` has no `schema`.", "Put the JSON Schema beside its `type` and `name`.")
    return form.schema


def _offered_tools(body: _Body) -> requests.OfferedTools:
    functions = [_function(f"Tool {number}", tool) for number, tool in enumerate(body.tools or [], 1)]
    choice = body.tool_choice
    parallel = body.parallel_tool_calls
    if not isinstance(choice, _ToolChoice):
        return requests.offer(functions, choice or "auto", parallel=parallel)
    if choice.type == "function":
        return requests.offer(functions, "required", only=[choice.name], parallel=parallel)
    if choice.type == "allowed_tools":
        names = [_function("An allowed tool", tool).name for tool in choice.tools]
        return requests.offer(functions, choice.mode, only=names, parallel=parallel)
    summary = f"`tool_choice` has the type {brief(choice.type)}, but only functions are supported."
    raise error("unsupported", summary, fix="Name a function, or give `auto`, `required` or `none`.")


def _function(subject: str, tool: JsonObject) -> requests.Function:
    if tool.get("type") != "function":
        summary = f"{subject} has the type {brief(tool.get('type'))}, but only functions are supported."
        raise error("unsupported", summary, fix="This server runs no tools. Offer it as a function that you run.")
    return requests.read(tool, requests.Function, subject)


def _settings(sent: JsonObject, generation: Generation) -> JsonObject:
    repeated = ("model", "instructions", "reasoning", "top_logprobs", "user")
    return {
        **{name: sent.get(name) for name in repeated},
        "temperature": generation.named.temperature,
        "top_p": generation.named.top_p,
        "max_output_tokens": generation.named.max_tokens,
        "metadata": sent.get("metadata") or {},
        "text": sent.get("text") or {"format": {"type": "text"}},
        "tools": sent.get("tools") or [],
        "tool_choice": sent.get("tool_choice") or "auto",
        "parallel_tool_calls": generation.offered.parallel,
        "previous_response_id": None,
        "store": False,
        "truncation": "disabled",
    }
