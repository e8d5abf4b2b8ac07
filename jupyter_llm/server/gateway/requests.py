"""The parts of a request that both APIs share, as a worker's request."""

from __future__ import annotations

import array
import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from ...client.constraints import closed
from ...client.messages import as_messages, as_text
from ...client.model import Model
from ...core import options as declared
from ...core.findings import error, invalid
from ...core.options import Options
from ...protocol.framing import Message

MAX_TEXTS = 2048


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError, IndexError, RecursionError) as problem:
        raise invalid(
            f"`{what}` is malformed ({type(problem).__name__}: {problem}).", "Follow the API's published shape."
        ) from None


def refuse(body: Message, *fields: str) -> None:
    """Fields that would change the answer if they were honoured."""
    for name in fields:
        if body.get(name):
            raise error("unsupported", f"`{name}` is not supported.", fix="Leave it out.")


def read_messages(sent: Any) -> list[Message]:
    with reading("messages"):
        plain = [{"role": "system" if m["role"] == "developer" else m["role"], "content": _content(m)} for m in sent]
        messages = as_messages(plain)
        for message, original in zip(messages, sent, strict=True):
            if calls := [call["function"] for call in original.get("tool_calls") or []]:
                message["tool_calls"] = [
                    {
                        "name": c["name"],
                        "arguments": json.loads(c["arguments"] or "{}")
                        if isinstance(c["arguments"], str)
                        else c["arguments"],
                    }
                    for c in calls
                ]
        return messages


def _content(message: Message) -> Any:
    refuse(message, "images")
    if not isinstance(content := message.get("content") or "", list):
        return content
    if any(part["type"] != "text" for part in content):
        raise error("unsupported", "Only text content is supported.", fix="Leave out images, audio and files.")
    return "\n".join(part["text"] for part in content)


def read_tools(body: Message) -> Options:
    with reading("tools"):
        functions = [tool["function"] for tool in body.get("tools") or []]
        choice = body.get("tool_choice") or "auto"
        if isinstance(choice, dict):
            functions, choice = [f for f in functions if f["name"] == choice["function"]["name"]], "required"
        if (
            choice not in ("auto", "none", "required")
            or (choice == "required" and not functions)
            or len(functions) > 128
        ):
            raise ValueError("`tool_choice` must be auto, none, required or one of up to 128 tools")
        tools = [
            {
                "name": as_text(f["name"]),
                "description": f.get("description") or "",
                "parameters": closed({"type": "object", "properties": {}, **(f.get("parameters") or {})}),
            }
            for f in functions
        ]
    return {"tools": tools, "tool_choice": choice} if tools and choice != "none" else {}


def generation(model: Model, prompt: list[Message] | str, given: Options, tools: Options) -> Message:
    named = declared.validate(declared.ROW, given)
    if "schema" in named:  # clients send their usual stop strings whatever the format, and JSON must be whole
        named.pop("stop", None)
    options = model._for_worker(named | tools)[0]
    content = {"text": as_text(prompt)} if isinstance(prompt, str) else {"messages": model._opened(prompt, None)}
    return {"op": "generate", **content, "options": options}


def embedding(sent: Any, truncate: bool) -> Message:
    texts = [sent] if isinstance(sent, str) else sent
    if (
        not isinstance(texts, list)
        or not 0 < len(texts) <= MAX_TEXTS
        or not all(isinstance(text, str) for text in texts)
    ):
        raise invalid(f"`input` must be text, or a list of 1 to {MAX_TEXTS:,} texts.", "Send text, not token ids.")
    return {"op": "embed", "texts": list(map(as_text, texts)), "truncate": truncate}


def vectors(result: Message, rows: int) -> list[array.array[float]]:
    values = array.array("f", base64.b64decode(result["vectors"]))
    return [values[start : start + len(values) // rows] for start in range(0, len(values), len(values) // rows)]


def logprob(token: Message) -> Message:
    data = bytes.fromhex(token["bytes"])
    others = {"top_logprobs": list(map(logprob, token["alternatives"]))} if "alternatives" in token else {}
    return {"token": data.decode(errors="replace"), "logprob": token["logprob"], "bytes": list(data), **others}
