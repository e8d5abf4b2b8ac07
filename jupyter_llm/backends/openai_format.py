"""A worker's requests in OpenAI's terms, and its answers back in a worker's."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from ..core.findings import error, finding
from ..core.options import Options
from ..core.units import shorten
from ..protocol.framing import Message

_STANDARD = ("temperature", "top_p", "seed", "max_tokens", "stop", "presence_penalty", "frequency_penalty")
_EXTRA = ("top_k", "min_p", "repeat_penalty")  # llama-server and our gateway take these; others may not


def as_message(message: Message) -> Message:
    calls = [
        {
            "id": call.get("id") or f"call_{n}",
            "type": "function",
            "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])},
        }
        for n, call in enumerate(message.get("tool_calls", []))
    ]
    return {**message, "tool_calls": calls} if calls else message


def _schema(options: Options) -> Message | None:
    """Servers agree only on JSON Schema, so a label or a pattern travels as an object's one property."""
    if "choices" not in options and "regex" not in options:
        return options.get("schema")
    rule = {"enum": options["choices"]} if "choices" in options else {"pattern": f"^({options['regex']})$"}
    return {
        "type": "object",
        "properties": {"answer": {"type": "string", **rule}},
        "required": ["answer"],
        "additionalProperties": False,
    }


def as_body(request: Message, model: str) -> Message:
    options, chat = request["options"], "messages" in request
    if options.get("exact") or request.get("echo") or (not chat and (_schema(options) or "logprobs" in options)):
        what = (
            "`exact`"
            if options.get("exact")
            else "`--show-prompt`"
            if chat
            else "`complete` with a constraint or `logprobs`"
        )
        raise error(
            "unsupported", f"{what} is not available on a remote model.", fix="Leave it out, or load the model here."
        )
    body = {"model": model, "stream": True, "stream_options": {"include_usage": True}}
    body |= {name: options[name] for name in (*_STANDARD, *_EXTRA) if name in options}
    body |= {"messages": list(map(as_message, request["messages"]))} if chat else {"prompt": request["text"]}
    if schema := _schema(options):
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    if "tools" in options:
        body["tools"] = [{"type": "function", "function": tool} for tool in options["tools"]]
        body["tool_choice"] = options.get("tool_choice", "auto")
    if "logprobs" in options:
        body |= {"logprobs": True, "top_logprobs": options["logprobs"]}
    if "think" in options:
        body["chat_template_kwargs"] = {"enable_thinking": options["think"]}
    return body


def _token(entry: Message) -> Message:
    data = bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode(errors="replace")
    return {
        "id": entry.get("id", -1),
        "bytes": data.hex(),
        "logprob": entry["logprob"],
        "alternatives": list(map(_token, entry.get("top_logprobs") or [])),
    }


def as_events(chunks: Iterable[Any], request: Message) -> Iterator[Message]:
    options = request["options"]
    held_back = bool(request.get("bulk") or "choices" in options or "regex" in options)
    text, reason, usage, rated, calls = "", None, Message(), list[Message](), dict[int, Message]()
    for chunk in chunks:
        usage = chunk.get("usage") or usage
        for choice in (chunk.get("choices") or [])[:1]:
            delta, reason = choice.get("delta") or {}, choice.get("finish_reason") or reason
            text += (piece := delta.get("content") or choice.get("text") or "")
            rated += map(_token, (choice.get("logprobs") or {}).get("content") or [])
            for part in delta.get("tool_calls") or []:
                call = calls.setdefault(
                    part.get("index", len(calls)), {"id": part.get("id"), "name": "", "arguments": ""}
                )
                for key in ("name", "arguments"):
                    call[key] += part.get("function", {}).get(key) or ""
            thinking = delta.get("reasoning_content") or delta.get("reasoning")
            if (piece or thinking) and not request.get("bulk"):
                yield {"event": "text", "text": "" if held_back else piece, "thinking": thinking}
    if not reason:
        raise ConnectionError("the answer broke off")
    whole = reason in ("stop", "tool_calls")
    if ("logprobs" in options and text and not rated) or (
        options.get("tool_choice") == "required" and whole and not calls
    ):
        raise error(
            "unsupported",
            f"The server ignored `{'logprobs' if 'logprobs' in options else 'tool_choice'}`.",
            fix="Leave it out, or use another server.",
        )
    text = _verified(text, options) if whole else text
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    yield {
        "event": "done",
        "text": text if held_back else "",
        "finish_reason": "stop" if whole else "length",
        "usage": {
            "cached_tokens": cached,
            **{key: usage.get(key) or 0 for key in ("prompt_tokens", "completion_tokens")},
        },
        "tool_calls": [
            {**call, "arguments": json.loads(call["arguments"] or "{}")} for call in calls.values() if whole
        ],
        "logprobs": rated,
        "findings": list(map(asdict, _remarks(options, usage, whole))),
    }


def _remarks(options: Options, usage: Message, whole: bool) -> Iterator[Any]:
    if unsure := [f"`{name}`" for name in (*_EXTRA, "think") if name in options]:
        summary = f"OpenAI's API has no {' or '.join(unsure)}, so the server may have ignored what was sent."
        yield finding("option-not-applied", summary, fix="See the server's documentation.")
    if not whole and usage.get("completion_tokens") == options.get("max_tokens", -1):
        yield finding("max-tokens-reached")
    elif not whole:
        yield finding(
            "context-overflow",
            "The server cut the answer, at its context or a limit of its own.",
            severity="warning",
            fix="Shorten the prompt, or name `max_tokens`.",
        )


def _verified(text: str, options: Options) -> str:
    """A server may accept a constraint and not enforce it."""
    if not (schema := _schema(options)):
        return text
    import jsonschema
    from referencing import Registry

    try:
        # An empty registry, as the default one would fetch a schema's remote references.
        jsonschema.Draft202012Validator(schema, registry=Registry()).validate(value := json.loads(text))
    except (ValueError, re.error, jsonschema.ValidationError):
        raise error(
            "constraint-failed",
            "The server did not enforce the constraint.",
            shorten(text, 200),
            "Use a server with structured output.",
        ) from None
    return text if "schema" in options else str(value["answer"])
