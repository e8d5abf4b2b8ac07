"""OpenAI's API."""

from __future__ import annotations

import base64
import itertools
import os
import time

from ...backends.openai_format import as_message
from ...core import options as declared
from ...core.findings import error
from ...core.options import Options
from ...protocol.framing import Message
from . import requests
from .route import Route


class Models(Route):
    METHOD = "GET"

    async def respond(self, body: Message) -> None:
        def entry(name: str) -> Message:
            return {"id": name, "object": "model", "created": 0, "owned_by": "jupyter-llm"}

        if self.path_args:
            self.write(entry((await self.blocking(self.gateway.pool.source, self.path_args[0])).name))
        else:
            self.write({"object": "list", "data": list(map(entry, await self.blocking(self.gateway.pool.listed)))})


class Completions(Route):
    OBJECT = CHUNK = "text_completion"

    def prompt(self, body: Message) -> list[Message] | str:
        requests.refuse(body, "suffix", "echo")
        prompt = (
            body["prompt"][0]
            if isinstance(body.get("prompt"), list) and len(body["prompt"]) == 1
            else body.get("prompt")
        )
        if not isinstance(prompt, str):
            raise error(
                "unsupported", "`prompt` must be one string.", fix="Send each prompt, as text, in a request of its own."
            )
        return prompt

    def own_options(self, body: Message) -> Options:
        return {"max_tokens": body.get("max_tokens", 16), "logprobs": body.get("logprobs")}

    def choice(self, event: Message, streaming: bool) -> Message:
        if "logprobs" not in event:
            return {"text": event.get("text", ""), "logprobs": None}
        rated = list(map(requests.logprob, event["logprobs"]))
        logprobs = {
            "tokens": [token["token"] for token in rated],
            "token_logprobs": [token["logprob"] for token in rated],
            "top_logprobs": [{other["token"]: other["logprob"] for other in token["top_logprobs"]} for token in rated],
            "text_offset": list(itertools.accumulate((len(token["token"]) for token in rated), initial=0))[:-1],
        }
        return {"text": event.get("text", ""), "logprobs": logprobs}

    async def respond(self, body: Message) -> None:
        requests.refuse(
            {**body, **{n: body.get(n) not in (None, 1) for n in ("n", "best_of")}},
            "n",
            "best_of",
            "logit_bias",
            "functions",
            "audio",
        )
        with requests.reading("response_format, stream_options or chat_template_kwargs"):
            options = {name: body.get(name) for name in declared.SAMPLING} | self.own_options(body)
            wants_usage = (body.get("stream_options") or {}).get("include_usage")
        prompt, tools = self.prompt(body), requests.read_tools(body)
        model = await self.model(body, {})
        request = requests.generation(model, prompt, options, tools)
        head = {"id": f"cmpl-{os.urandom(12).hex()}", "created": int(time.time()), "model": body["model"]}
        self._first = True

        def choices(event: Message, streaming: bool) -> list[Message]:
            reason = "tool_calls" if event.get("tool_calls") else event.get("finish_reason")
            return [{"index": 0, **self.choice(event, streaming), "finish_reason": reason}]

        if not body.get("stream"):
            event = await self.result(model, request)
            return self.write({**head, "object": self.OBJECT, "choices": choices(event, False), "usage": _usage(event)})
        async for event in self.events(model, request):
            await self.push({**head, "object": self.CHUNK, "choices": choices(event, True)})
            self._first = False
        if wants_usage:
            await self.push({**head, "object": self.CHUNK, "choices": [], "usage": _usage(event)})
        return self.write("data: [DONE]\n\n")


class ChatCompletions(Completions):
    OBJECT, CHUNK = "chat.completion", "chat.completion.chunk"

    def prompt(self, body: Message) -> list[Message] | str:
        return requests.read_messages(body.get("messages"))

    def own_options(self, body: Message) -> Options:
        form, effort = body.get("response_format") or {"type": "text"}, body.get("reasoning_effort")
        schemas = {"text": None, "json_object": {"type": "object"}}
        return {
            "max_tokens": body.get("max_completion_tokens", body.get("max_tokens")),
            "schema": form["json_schema"]["schema"] if form["type"] == "json_schema" else schemas[form["type"]],
            "logprobs": (body.get("top_logprobs") or 0) if body.get("logprobs") else None,
            "think": (body.get("chat_template_kwargs") or {}).get("enable_thinking", effort and effort != "none"),
        }

    def choice(self, event: Message, streaming: bool) -> Message:
        calls = [{**call, "id": f"call_{os.urandom(8).hex()}"} for call in event.get("tool_calls", [])]
        message = as_message(
            {"content": event.get("text", None if calls else ""), **({"tool_calls": calls} if calls else {})}
        )
        message |= {"role": "assistant"} if self._first else {}
        message |= {"reasoning_content": event["thinking"]} if "thinking" in event else {}
        for index, call in enumerate(message.get("tool_calls", []) if streaming else []):
            call["index"] = index
        logprobs = {"content": list(map(requests.logprob, event["logprobs"]))} if "logprobs" in event else None
        return {"delta" if streaming else "message": message, "logprobs": logprobs}


def _usage(event: Message) -> Message:
    prompt, cached, completion = (event["usage"][f"{kind}_tokens"] for kind in ("prompt", "cached", "completion"))
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


class Embeddings(Route):
    async def respond(self, body: Message) -> None:
        requests.refuse(body, "dimensions")
        request = requests.embedding(body.get("input"), truncate=False)
        result = await self.result(await self.model(body, {}), request)
        packed = body.get("encoding_format") == "base64"
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(vector).decode() if packed else vector.tolist(),
            }
            for index, vector in enumerate(requests.vectors(result, len(request["texts"])))
        ]
        usage = {"prompt_tokens": result["tokens"], "total_tokens": result["tokens"]}
        self.write({"object": "list", "data": data, "model": body["model"], "usage": usage})


ROUTES = {
    "/v1/models": Models,
    "/v1/models/(.+)": Models,
    "/v1/completions": Completions,
    "/v1/chat/completions": ChatCompletions,
    "/v1/embeddings": Embeddings,
}
