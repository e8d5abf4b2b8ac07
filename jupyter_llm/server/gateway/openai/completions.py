"""`/v1/completions` and `/v1/chat/completions`."""

from __future__ import annotations

import asyncio
import itertools
import os
import time
from typing import Any, Literal

import msgspec

from ....backends.openai_format import as_tool_calls
from ....core.findings import error, invalid
from ....core.json_values import JsonObject, JsonSchema
from ....core.options.declaration import Keywords
from ....protocol.events import Answer, Text, Usage
from .. import requests
from ..generation import Asked, Generation, can_be_continued, with_suffix
from ..route import Route
from ..unsupported import not_supported
from . import fields

_COMPLETION_TOKENS = 16  # OpenAI's default, which an explicit null lifts


class _NamedSchema(msgspec.Struct):
    schema: Any


class _Format(msgspec.Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _NamedSchema | None = None
    schema: JsonSchema | None = None  # llama-server takes one with `json_object`

    @property
    def constraint(self) -> JsonSchema | None:
        if self.type == "json_object":
            return self.schema or {"type": "object"}
        if self.type == "text":
            return None
        if not self.json_schema:
            raise invalid("`response_format` has no `json_schema`.", "Follow the API's published shape.")
        schema: JsonSchema = self.json_schema.schema
        return schema


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Body(requests.GenerationBody, kw_only=True):
    prompt: Any = None
    suffix: str | None = None
    response_format: _Format | None = None
    stream_options: _StreamOptions | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None


class Completions(Route):
    OBJECT = CHUNK = "text_completion"
    UNSUPPORTED: tuple[str, ...] = ("echo", "tools")

    def prompt(self, body: _Body) -> Asked:
        match body.prompt:
            case str(text) | [str(text)]:
                return with_suffix(text, body.suffix)
        fix = "Send each prompt, as text, in a request of its own."
        raise error("unsupported", "`prompt` must be one string.", fix=fix)

    def own_options(self, sent: JsonObject, body: _Body) -> Keywords:
        return {"logprobs": body.logprobs, "max_tokens": sent.get("max_tokens", _COMPLETION_TOKENS)}

    def choice(self, event: Text | Answer, *, streaming: bool) -> JsonObject:
        if isinstance(event, Text) or event.logprobs is None:
            return {"text": event.text, "logprobs": None}
        rated = list(map(requests.logprob, event.logprobs))
        logprobs = {
            "tokens": [token["token"] for token in rated],
            "token_logprobs": [token["logprob"] for token in rated],
            "top_logprobs": [{other["token"]: other["logprob"] for other in token["top_logprobs"]} for token in rated],
            "text_offset": list(itertools.accumulate((len(token["token"]) for token in rated), initial=0))[:-1],
        }
        return {"text": event.text, "logprobs": logprobs}

    def _generation(self, sent: JsonObject, body: _Body) -> Generation:
        options = self.own_options(sent, body) | fields.sampling(sent)
        if body.response_format:
            options["schema"] = body.response_format.constraint
        prompt = self.prompt(body)
        generation = Generation.checked(sent, prompt, options, body.offered_tools, continues=_continues(body, prompt))
        self.name_as_ignored(*fields.not_applied(sent))
        if body.add_generation_prompt is False and not generation.continues:
            raise not_supported("add_generation_prompt")
        return generation

    async def respond(self, sent: JsonObject) -> None:
        requests.refuse(sent, *self.UNSUPPORTED)
        body = requests.read(sent, _Body)
        generation = await asyncio.to_thread(self._generation, sent, body)  # an image takes time to decode
        model = await self.gateway.pool.get(body.model_name, {})
        request = generation.request_for(model, stream=bool(body.stream))
        head = {"id": f"cmpl-{os.urandom(12).hex()}", "created": int(time.time()), "model": body.model}

        def message(kind: str, event: Text | Answer) -> JsonObject:
            reason = None
            if isinstance(event, Answer):
                reason = "tool_calls" if event.tool_calls else event.finish_reason
            choice = {"index": 0, **self.choice(event, streaming=bool(body.stream)), "finish_reason": reason}
            return {**head, "object": kind, "choices": [choice], **self.warnings}

        if not body.stream:
            answer = await generation.offered.checked(await self.answer(model, request))
            self.write(message(self.OBJECT, answer) | {"usage": _usage(answer.usage)})
            return
        answer = await self.stream_answer(model, request, lambda text: self.push(message(self.CHUNK, text)))
        await self.push(message(self.CHUNK, await generation.offered.checked(answer)))
        if body.stream_options and body.stream_options.include_usage:
            await self.push({**head, "object": self.CHUNK, "choices": [], "usage": _usage(answer.usage)})
        self.write("data: [DONE]\n\n")


class ChatCompletions(Completions):
    OBJECT = "chat.completion"
    CHUNK = "chat.completion.chunk"
    UNSUPPORTED = ("echo", "suffix")

    def prompt(self, body: _Body) -> Asked:
        return requests.read_messages(body.messages)

    def own_options(self, sent: JsonObject, body: _Body) -> Keywords:
        return {"logprobs": body.alternatives, "think": fields.think(sent)}

    def choice(self, event: Text | Answer, *, streaming: bool) -> JsonObject:
        message: JsonObject = {"content": event.text}
        logprobs = None
        if not self.is_streaming:  # so this is the first chunk, or the whole answer
            message["role"] = "assistant"
        if event.thinking:
            message["reasoning_content"] = event.thinking
        if isinstance(event, Answer) and event.tool_calls:
            calls = [call | {"id": f"call_{os.urandom(8).hex()}"} for call in as_tool_calls(event.tool_calls)]
            if streaming:
                calls = [call | {"index": index} for index, call in enumerate(calls)]
            message |= {"content": event.text or None, "tool_calls": calls}
        if isinstance(event, Answer) and event.logprobs is not None:
            logprobs = {"content": list(map(requests.logprob, event.logprobs))}
        return {"delta" if streaming else "message": message, "logprobs": logprobs}


def _continues(body: _Body, prompt: Asked) -> bool:
    if not body.continue_final_message:
        return False
    if body.add_generation_prompt:
        summary = "`continue_final_message` and `add_generation_prompt` cannot both be true."
        raise invalid(summary, "Leave out `add_generation_prompt`.")
    if not can_be_continued(prompt):
        summary = "`continue_final_message` needs a chat that ends with an assistant's text."
        raise invalid(summary, "Add the start of the answer as the last message, or leave it out.")
    return True


def _usage(usage: Usage) -> JsonObject:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
