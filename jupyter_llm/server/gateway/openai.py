"""OpenAI's API."""

from __future__ import annotations

import asyncio
import base64
import itertools
import os
import time
from typing import Any, Literal

import msgspec

from ...backends.openai_format import as_tool_calls
from ...core import options as declared
from ...core.findings import error, invalid
from ...core.json_values import JsonObject, JsonSchema
from ...core.options import Options
from ...protocol.events import Answer, Text, Usage
from ...protocol.messages import ChatMessage
from . import model_pool, requests
from .route import Route


class _NamedSchema(msgspec.Struct):
    schema: Any


class _Format(msgspec.Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _NamedSchema | None = None

    @property
    def schema(self) -> JsonSchema | None:
        if self.type == "json_object":
            return {"type": "object"}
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
    max_completion_tokens: Any = None
    response_format: _Format | None = None
    stream_options: _StreamOptions | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: JsonObject | None = None


class _EmbeddingsBody(requests.ModelBody, kw_only=True):
    input: Any = None
    encoding_format: str | None = None


class Models(Route):
    METHOD = "GET"

    async def respond(self, sent: JsonObject) -> None:
        def entry(name: str) -> JsonObject:
            return {"id": name, "object": "model", "created": 0, "owned_by": "jupyter-llm"}

        if self.path_args:
            source = await asyncio.to_thread(model_pool.look_up, self.path_args[0])
            self.write(entry(source.name))
        else:
            self.write({"object": "list", "data": list(map(entry, await asyncio.to_thread(model_pool.listed)))})


class Completions(Route):
    OBJECT = CHUNK = "text_completion"
    DEFAULTS: Options = {"max_tokens": 16}  # noqa: RUF012
    UNSUPPORTED: tuple[str, ...] = ("logit_bias", "functions", "audio", "suffix", "echo")

    def prompt(self, body: _Body) -> list[ChatMessage] | str:
        match body.prompt:
            case str(text) | [str(text)]:
                return text
        fix = "Send each prompt, as text, in a request of its own."
        raise error("unsupported", "`prompt` must be one string.", fix=fix)

    def own_options(self, body: _Body) -> Options:
        return {"logprobs": body.logprobs}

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

    def _choices(self, event: Text | Answer, *, streaming: bool) -> list[JsonObject]:
        reason = None
        if isinstance(event, Answer):
            reason = "tool_calls" if event.tool_calls else event.finish_reason
        return [{"index": 0, **self.choice(event, streaming=streaming), "finish_reason": reason}]

    async def respond(self, sent: JsonObject) -> None:
        requests.refuse(sent, *self.UNSUPPORTED)
        requests.refuse({name: sent.get(name) not in (None, 1) for name in ("n", "best_of")}, "n", "best_of")
        body = requests.read(sent, _Body)
        options = self.DEFAULTS | {name: sent[name] for name in declared.SAMPLING if name in sent}
        options |= self.own_options(body)
        prompt = self.prompt(body)
        model = await self.gateway.pool.get(body.model_name, {})
        request = requests.generation(model, prompt, options, body, stream=bool(body.stream))
        head = {"id": f"cmpl-{os.urandom(12).hex()}", "created": int(time.time()), "model": body.model}
        if not body.stream:
            answer = await self.answer(model, request)
            choices = self._choices(answer, streaming=False)
            self.write({**head, "object": self.OBJECT, "choices": choices, "usage": _usage(answer.usage)})
            return

        async def push(event: Text | Answer) -> None:
            await self.push({**head, "object": self.CHUNK, "choices": self._choices(event, streaming=True)})

        answer = await self.stream_answer(model, request, push)
        await push(answer)
        if body.stream_options and body.stream_options.include_usage:
            await self.push({**head, "object": self.CHUNK, "choices": [], "usage": _usage(answer.usage)})
        self.write("data: [DONE]\n\n")


class ChatCompletions(Completions):
    OBJECT, CHUNK = "chat.completion", "chat.completion.chunk"
    DEFAULTS: Options = {}  # noqa: RUF012
    UNSUPPORTED = ("logit_bias", "functions", "audio")

    def prompt(self, body: _Body) -> list[ChatMessage] | str:
        return requests.read_messages(body.messages)

    def own_options(self, body: _Body) -> Options:
        options: Options = {"logprobs": body.alternatives}
        if body.max_completion_tokens is not None:
            options["max_tokens"] = body.max_completion_tokens
        if body.response_format:
            options["schema"] = body.response_format.schema
        if body.reasoning_effort:
            options["think"] = body.reasoning_effort != "none"
        if body.chat_template_kwargs and "enable_thinking" in body.chat_template_kwargs:
            options["think"] = body.chat_template_kwargs["enable_thinking"]
        return options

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


def _usage(usage: Usage) -> JsonObject:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }


class Embeddings(Route):
    async def respond(self, sent: JsonObject) -> None:
        requests.refuse(sent, "dimensions")
        body = requests.read(sent, _EmbeddingsBody)
        request = requests.embedding(body.input, truncate=False)
        result = await self.embed(await self.gateway.pool.get(body.model_name, {}), request)
        data = []
        for index, vector in enumerate(requests.packed_vectors(result, len(request.texts))):
            values = base64.b64encode(vector).decode() if body.encoding_format == "base64" else requests.floats(vector)
            data.append({"object": "embedding", "index": index, "embedding": values})
        usage = {"prompt_tokens": result.tokens, "total_tokens": result.tokens}
        self.write({"object": "list", "data": data, "model": body.model, "usage": usage})


ROUTES = {
    "/v1/models": Models,
    "/v1/models/(.+)": Models,
    "/v1/completions": Completions,
    "/v1/chat/completions": ChatCompletions,
    "/v1/embeddings": Embeddings,
}
