"""Ollama's API."""

from __future__ import annotations

import json
import time
from datetime import datetime, timezone
from pathlib import Path

from ...client.model import Model
from ...core import options as declared
from ...core.options import Options
from ...core.storage import digest
from ...files import catalog, modelfile
from ...files.check import check
from ...files.header import Skipped
from ...manager import status
from ...protocol.framing import Message
from ...protocol.placement import CPU
from . import requests
from .route import RefusalError, Route

# Clients test this for features, so it is the release whose API is followed.
API_VERSION = "0.12.11"
_NEVER = 100 * 365 * 86400


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def _details(architecture: str, quant: str, parameters: int = 0) -> Message:
    size = "" if not parameters else f"{parameters / 1e9:.1f}B" if parameters >= 1e9 else f"{parameters / 1e6:.0f}M"
    return {
        "parent_model": "",
        "format": "gguf",
        "family": architecture,
        "families": [architecture],
        "parameter_size": size,
        "quantization_level": quant,
    }


class OllamaRoute(Route):
    _let_go = False

    def error_body(self, refusal: RefusalError) -> Message:
        return {"error": refusal.message}

    def frame(self, message: Message) -> str:
        return json.dumps(message) + "\n"

    def read_options(self, body: Message) -> tuple[Options, Options]:
        """The load options and the sampling options. Where a model goes is for its owner to say, not a client."""
        named, ignored = declared.validate(declared.LOAD, {"keep_alive": body.get("keep_alive")}), []
        with requests.reading("options"):
            for key, value in (body.get("options") or {}).items():
                ours = None if key in ("num_gpu", "num_thread") else modelfile.translate(key, value)
                named |= ours or {}
                ignored += [key] * (ours is None and value is not None)
        if ignored:
            self.set_header("X-Ignored-Options", json.dumps(ignored)[:500])
        if named.get("keep_alive") == 0:  # this client letting go must not hurry the worker's other holders
            del named["keep_alive"]
            self._let_go = True
        return {n: v for n, v in named.items() if n in declared.LOAD}, {
            n: v for n, v in named.items() if n not in declared.LOAD
        }

    async def release_if_asked(self, body: Message) -> None:
        if self._let_go:
            await self.blocking(self.gateway.pool.release, body.get("model"))


class Chat(OllamaRoute):
    def prompt(self, body: Message) -> list[Message] | str | None:
        return requests.read_messages(body["messages"]) if body.get("messages") else None

    def content(self, event: Message) -> Message:
        message = {
            "role": "assistant",
            "content": event.get("text", ""),
            **({"thinking": event["thinking"]} if "thinking" in event else {}),
        }
        calls = [{"function": call} for call in event.get("tool_calls", [])]
        return {"message": message | ({"tool_calls": calls} if calls else {})}

    async def respond(self, body: Message) -> None:
        started, (load, sampling), prompt = time.monotonic(), self.read_options(body), self.prompt(body)

        def answer(event: Message) -> Message:
            message = {
                "model": body.get("model"),
                "created_at": _stamp(time.time()),
                **self.content(event),
                "done": "finish_reason" in event,
            }
            message |= {"done_reason": event["finish_reason"]} if message["done"] else {}
            message |= {"logprobs": list(map(requests.logprob, event["logprobs"]))} if "logprobs" in event else {}
            if usage := event.get("usage"):
                total = time.monotonic() - started
                seconds = {
                    "total": total,
                    "load": loaded - started,
                    "prompt_eval": total - (loaded - started) - event["seconds"],
                    "eval": event["seconds"],
                }
                message |= {f"{name}_duration": max(0, round(value * 1e9)) for name, value in seconds.items()}
                message |= {"prompt_eval_count": usage["prompt_tokens"], "eval_count": usage["completion_tokens"]}
            return message

        if prompt is None:  # which asks only to load it, or to unload it
            await (self.release_if_asked(body) if self._let_go else self.model(body, load))
            return self.write(answer({"finish_reason": "unload" if self._let_go else "load"}))
        model, loaded = await self.model(body, load), time.monotonic()
        request = self._request(model, prompt, body, sampling)
        if body.get("stream") is False:
            self.write(answer(await self.result(model, request)))
        else:
            async for event in self.events(model, request):
                if event["event"] == "done" and event.keys() & {
                    "text",
                    "thinking",
                    "tool_calls",
                }:  # clients read none from the last
                    await self.push(
                        answer({key: event.pop(key) for key in ("text", "thinking", "tool_calls") if key in event}),
                        "application/x-ndjson",
                    )
                await self.push(answer(event), "application/x-ndjson")
        return await self.release_if_asked(body)

    def _request(self, model: Model, prompt: list[Message] | str, body: Message, sampling: Options) -> Message:
        options = {
            "schema": {"type": "object"} if body.get("format") == "json" else body.get("format") or None,
            "think": None if body.get("think") is None else bool(body["think"]),
            "logprobs": (body.get("top_logprobs") or 0) if body.get("logprobs") else None,
        }
        return requests.generation(model, prompt, sampling | options, requests.read_tools(body))


class Generate(Chat):
    def prompt(self, body: Message) -> list[Message] | str | None:
        requests.refuse(body, "suffix", "images", "template", "context")
        if not body.get("prompt"):
            return None
        turns = [
            {"role": role, "content": body[key]}
            for role, key in (("system", "system"), ("user", "prompt"))
            if body.get(key)
        ]
        messages = requests.read_messages(turns)
        return messages[-1]["content"] if body.get("raw") else messages

    def content(self, event: Message) -> Message:
        return {"response": event.get("text", ""), **({"thinking": event["thinking"]} if "thinking" in event else {})}


class Embed(OllamaRoute):
    async def respond(self, body: Message) -> None:
        requests.refuse(body, "dimensions")
        started, request = time.monotonic(), requests.embedding(body.get("input"), body.get("truncate") is True)
        result = await self.result(await self.model(body, self.read_options(body)[0]), request)
        embeddings = [vector.tolist() for vector in requests.vectors(result, len(request["texts"]))]
        duration = round((time.monotonic() - started) * 1e9)
        self.write(
            {
                "model": body["model"],
                "embeddings": embeddings,
                "total_duration": duration,
                "prompt_eval_count": result["tokens"],
            }
        )
        await self.release_if_asked(body)


def _identity(name: str, path: Path) -> Message:
    # Not a hash of the content, which would mean reading every model.
    return {"name": name, "model": name, "digest": digest(path, 64)}


class Tags(OllamaRoute):
    METHOD = "GET"

    async def respond(self, body: Message) -> None:
        def tags() -> list[Message]:
            return [
                {
                    **_identity(m.name, m.path),
                    "modified_at": _stamp(m.path.stat().st_mtime),
                    "size": m.size,
                    "details": _details(m.architecture, m.quant),
                }
                for m in catalog.describe(self.gateway.pool.listed().values())
                if not m.broken
            ]

        self.write({"models": await self.blocking(tags)})


class Show(OllamaRoute):
    async def respond(self, body: Message) -> None:
        source = await self.blocking(self.gateway.pool.source, body.get("model") or body.get("name"))
        info = await self.blocking(check, source.path)
        metadata = {key: None if isinstance(value, Skipped) else value for key, value in info.metadata.items()}
        self.write(
            {
                "modified_at": _stamp(source.path.stat().st_mtime),
                "template": info.template or "",
                "system": source.chat_options.get("system", ""),
                "details": _details(info.architecture, info.quant, info.parameters),
                "model_info": {**metadata, "general.parameter_count": info.parameters},
                "capabilities": ["embedding"] if info.embeds else ["completion", "tools"],
            }
        )


class Running(OllamaRoute):
    METHOD = "GET"

    async def respond(self, body: Message) -> None:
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
            for worker in await self.blocking(status.statuses)
            if worker.placement and worker.path
        ]
        self.write({"models": models})


class Version(OllamaRoute):
    METHOD = "GET"

    async def respond(self, body: Message) -> None:
        self.write({"version": API_VERSION})


class Unsupported(OllamaRoute):
    METHOD = ""

    async def respond(self, body: Message) -> None:
        raise RefusalError(
            501, "", "This server does not manage models: pull, push, create, copy and delete are not supported."
        )


ROUTES = {
    "/api/chat": Chat,
    "/api/generate": Generate,
    "/api/embed": Embed,
    "/api/tags": Tags,
    "/api/show": Show,
    "/api/ps": Running,
    "/api/version": Version,
    "/api/(?:pull|push|create|copy|delete)": Unsupported,
}
