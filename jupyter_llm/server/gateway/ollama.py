"""Ollama's API."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ...core import options as declared
from ...core.findings import LLMError, error
from ...core.json_values import JsonObject
from ...core.options.declaration import Keywords, validate
from ...core.storage import digest
from ...files import catalog, modelfile
from ...files.check import check
from ...files.companions.projector import beside
from ...files.header import Skipped
from ...manager import status
from ...protocol.events import Answer, Text
from ...protocol.messages import FunctionCall
from ...protocol.placement import CPU
from . import model_pool, requests, unsupported
from .generation import MINUS_ONE, Asked, Generation, can_be_continued, with_suffix
from .route import RefusalError, Route

# Clients test this for features, so it is the release whose API is followed.
API_VERSION = "0.12.11"
_OUR_NAMES = {"num_predict": "max_tokens"}
_NEVER = 100 * 365 * 86400


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def _details(architecture: str, quant: str, parameters: int = 0) -> JsonObject:
    size = ""
    if parameters >= 1e9:
        size = f"{parameters / 1e9:.1f}B"
    elif parameters:
        size = f"{parameters / 1e6:.0f}M"
    return {
        "parent_model": "",
        "format": "gguf",
        "family": architecture,
        "families": [architecture],
        "parameter_size": size,
        "quantization_level": quant,
    }


class _ModelBody(requests.ModelBody, kw_only=True):
    options: JsonObject | None = None
    keep_alive: Any = None
    name: str | None = None  # what /api/show once called `model`
    input: Any = None
    prompt: str | None = None  # what /api/embeddings calls its one input
    stream: bool | None = None
    truncate: bool | None = None


class _Body(requests.GenerationBody, kw_only=True):
    options: JsonObject | None = None
    keep_alive: Any = None
    prompt: str | None = None
    suffix: str | None = None
    images: list[str] | None = None
    system: str | None = None
    raw: bool | None = None
    format: Any = None
    think: Any = None


def _translate(key: str, value: Any) -> Keywords | None:
    """None for an option that is not applied."""
    if key in ("num_gpu", "num_thread", "replicas"):
        return None
    ours = _OUR_NAMES.get(key, key)
    if ours in MINUS_ONE and value in (-1, -2):  # for `num_predict`, -2 is "until the context is full"
        return {ours: -1}
    return modelfile.translate(key, value)


class OllamaRoute(Route):
    STREAM_TYPE = "application/x-ndjson"
    _let_go = False

    def error_body(self, refusal: RefusalError) -> JsonObject:
        return {"error": refusal.message}

    def frame(self, message: JsonObject) -> str:
        return json.dumps(message) + "\n"

    def read_options(self, body: _Body | _ModelBody) -> tuple[Keywords, Keywords]:
        """The load options and the sampling options. Where a model goes is for its owner to say, not a client."""
        named = validate(declared.LOAD, {"keep_alive": body.keep_alive})
        unsupported.refuse_unless_neutral(body.options or {}, unsupported.GENERATION | {"grammar": ()})
        for key, value in (body.options or {}).items():
            ours = _translate(key, value)
            if ours is not None:
                named |= ours
            elif value is not None:
                self.name_as_ignored(key)
        if named.get("keep_alive") == 0:  # this client letting go must not hurry the worker's other holders
            del named["keep_alive"]
            self._let_go = True
        load = {name: named.pop(name) for name in declared.LOAD if name in named}
        return load, named

    async def release_if_asked(self, body: requests.ModelBody) -> None:
        if self._let_go:
            await self.gateway.pool.release(body.model_name)


class Chat(OllamaRoute):
    UNSUPPORTED: tuple[str, ...] = ()

    def prompt(self, body: _Body) -> Asked | None:
        return requests.read_messages(body.messages) if body.messages else None

    def content(self, written: Text, calls: Sequence[FunctionCall]) -> JsonObject:
        message: JsonObject = {"role": "assistant", "content": written.text}
        if written.thinking:
            message["thinking"] = written.thinking
        if calls:
            message["tool_calls"] = [
                {"function": {"index": index, "name": call.name, "arguments": call.arguments}}
                for index, call in enumerate(calls)
            ]
        return {"message": message}

    def _part(self, body: _Body, written: Text, calls: Sequence[FunctionCall] = ()) -> JsonObject:
        return {"model": body.model, "created_at": _stamp(time.time()), **self.content(written, calls), "done": False}

    async def respond(self, sent: JsonObject) -> None:
        started = time.monotonic()
        requests.refuse(sent, *self.UNSUPPORTED)
        body = requests.read(sent, _Body)
        load, sampling = self.read_options(body)
        prompt = await asyncio.to_thread(self.prompt, body)  # an image takes time to decode
        if prompt is None:
            await self._only_load_or_unload(body, load)
            return
        offered = body.offered_tools
        options = sampling | _own_options(body)
        generation = Generation.checked(sent, prompt, options, offered, continues=can_be_continued(prompt))
        model = await self.gateway.pool.get(body.model_name, load)
        load_seconds = time.monotonic() - started
        stream = body.stream is not False
        request = generation.request_for(model, stream=stream)
        if stream:
            answer = await self.stream_answer(model, request, lambda written: self.push(self._part(body, written)))
            answer = await offered.checked(answer)
            if answer.tool_calls:  # clients read none from the last part
                await self.push(self._part(body, Text(), answer.tool_calls))
            await self.push(self._part(body, Text()) | _ending(answer, started, load_seconds) | self.warnings)
        else:
            answer = await offered.checked(await self.answer(model, request))
            whole = self._part(body, Text(answer.text, answer.thinking), answer.tool_calls)
            self.write(whole | _ending(answer, started, load_seconds) | self.warnings)
        await self.release_if_asked(body)

    async def _only_load_or_unload(self, body: _Body, load: Keywords) -> None:
        if self._let_go:
            await self.release_if_asked(body)
        else:
            await self.gateway.pool.get(body.model_name, load)
        self.write(self._part(body, Text()) | {"done": True, "done_reason": "unload" if self._let_go else "load"})


def _own_options(body: _Body) -> Keywords:
    return {
        "schema": {"type": "object"} if body.format == "json" else body.format or None,
        "think": _think(body.think),
        "logprobs": body.alternatives,
    }


def _think(sent: object) -> bool | str | None:
    if sent is None:
        return None
    if isinstance(sent, str) and sent:
        return requests.think_from_effort(sent)
    return bool(sent)


def _ending(answer: Answer, started: float, load_seconds: float) -> JsonObject:
    total = time.monotonic() - started
    ending: JsonObject = {
        "done": True,
        "done_reason": answer.finish_reason,
        "total_duration": _nanoseconds(total),
        "load_duration": _nanoseconds(load_seconds),
        "prompt_eval_duration": _nanoseconds(total - load_seconds - answer.seconds),
        "eval_duration": _nanoseconds(answer.seconds),
        "prompt_eval_count": answer.usage.prompt_tokens,
        "eval_count": answer.usage.completion_tokens,
    }
    if answer.logprobs is not None:
        ending["logprobs"] = list(map(requests.logprob, answer.logprobs))
    return ending


def _nanoseconds(seconds: float) -> int:
    return max(0, round(seconds * 1e9))


class Generate(Chat):
    UNSUPPORTED = ("template", "context")

    def prompt(self, body: _Body) -> Asked | None:
        if not (body.prompt or body.images or body.suffix):
            return None
        if body.raw or body.suffix:
            if body.images or body.system:
                raise error(
                    "unsupported", "`images` and `system` cannot go with `raw` or `suffix`.", fix="Leave them out."
                )
            return with_suffix(body.prompt or "", body.suffix)
        turns: list[JsonObject] = [{"role": "user", "content": body.prompt, "images": body.images}]
        if body.system:
            turns.insert(0, {"role": "system", "content": body.system})
        return requests.read_messages(turns)

    def content(self, written: Text, calls: Sequence[FunctionCall]) -> JsonObject:
        if written.thinking:
            return {"response": written.text, "thinking": written.thinking}
        return {"response": written.text}


class Embed(OllamaRoute):
    async def respond(self, sent: JsonObject) -> None:
        started = time.monotonic()
        unsupported.refuse_unless_neutral(sent, unsupported.EMBEDDING)
        body = requests.read(sent, _ModelBody)
        request = requests.embedding(body.input, truncate=body.truncate is not False)
        load, _ = self.read_options(body)
        result = await self.embed(await self.gateway.pool.get(body.model_name, load), request)
        self.write(
            {
                "model": body.model,
                "embeddings": list(map(requests.floats, requests.packed_vectors(result, len(request.texts)))),
                "total_duration": _nanoseconds(time.monotonic() - started),
                "prompt_eval_count": result.tokens,
                **self.warnings,
            }
        )
        await self.release_if_asked(body)


class LegacyEmbeddings(OllamaRoute):
    async def respond(self, sent: JsonObject) -> None:
        body = requests.read(sent, _ModelBody)
        load, _ = self.read_options(body)
        model = await self.gateway.pool.get(body.model_name, load)
        vector = b""
        if body.prompt:
            vector = (await self.embed(model, requests.embedding(body.prompt, truncate=False))).vectors
        self.write({"embedding": requests.floats(vector), **self.warnings})
        await self.release_if_asked(body)


def _identity(name: str, path: Path) -> JsonObject:
    # Not a hash of the content, which would mean reading every model.
    return {"name": name, "model": name, "digest": digest(path, 64)}


class Tags(OllamaRoute):
    METHOD = "GET"

    async def respond(self, sent: JsonObject) -> None:
        def tags() -> list[JsonObject]:
            return [
                {
                    **_identity(m.name, m.path),
                    "modified_at": _stamp(m.path.stat().st_mtime),
                    "size": m.size,
                    "details": _details(m.architecture, m.quant),
                }
                for m in catalog.describe(model_pool.listed().values())
                if not m.broken
            ]

        self.write({"models": await asyncio.to_thread(tags)})


class Show(OllamaRoute):
    async def respond(self, sent: JsonObject) -> None:
        body = requests.read(sent, _ModelBody)
        source = await asyncio.to_thread(model_pool.look_up, body.model or body.name or "")
        info = await asyncio.to_thread(check, source.path)
        metadata = {key: None if isinstance(value, Skipped) else value for key, value in info.metadata.items()}
        capabilities = ["embedding"] if info.embeds else ["completion", "tools"]
        if source.projector or await asyncio.to_thread(beside, source.path):
            capabilities.append("vision")
        self.write(
            {
                "modified_at": _stamp(source.path.stat().st_mtime),
                "template": info.template or "",
                "system": source.chat_options.system or "",
                "details": _details(info.architecture, info.quant, info.parameters),
                "model_info": {**metadata, "general.parameter_count": info.parameters},
                "capabilities": capabilities,
            }
        )


class Running(OllamaRoute):
    METHOD = "GET"

    async def respond(self, sent: JsonObject) -> None:
        models = [
            {
                **_identity(worker.name, worker.path),
                "size": sum(device.total for device in worker.placement.devices),
                "size_vram": sum(device.total for device in worker.placement.devices if device.name != CPU),
                "context_length": worker.placement.ctx,
                "expires_at": _stamp(
                    time.time() + min(_NEVER, _NEVER if worker.expires_in is None else worker.expires_in)
                ),
                "details": {"format": "gguf"},
            }
            for worker in await asyncio.to_thread(status.statuses)
            if worker.placement and worker.path
        ]
        self.write({"models": models})


class Version(OllamaRoute):
    METHOD = "GET"

    async def respond(self, sent: JsonObject) -> None:
        self.write({"version": API_VERSION})


class Unsupported(OllamaRoute):
    METHOD = ""

    async def respond(self, sent: JsonObject) -> None:
        raise RefusalError(
            501, "", "This server does not manage models: push, create, copy and delete are not supported."
        )


class Pull(OllamaRoute):
    """Many clients pull their model at every start."""

    async def respond(self, sent: JsonObject) -> None:
        body = requests.read(sent, _ModelBody)
        try:
            await asyncio.to_thread(model_pool.look_up, body.model or body.name or "")
        except LLMError as problem:
            message = (
                f"{problem.finding.summary} This server downloads nothing: its owner can, with `jupyter llm pull`."
            )
            raise RefusalError(501, "", message) from None
        if body.stream is False:
            self.write({"status": "success"})
        else:
            await self.push({"status": "success"})


ROUTES = {
    "/api/chat": Chat,
    "/api/generate": Generate,
    "/api/embed": Embed,
    "/api/embeddings": LegacyEmbeddings,
    "/api/pull": Pull,
    "/api/tags": Tags,
    "/api/show": Show,
    "/api/ps": Running,
    "/api/version": Version,
    "/api/(?:push|create|copy|delete)": Unsupported,
}
