"""An answer as a response of `/v1/responses`, and as the events that build it. There is no I/O here."""

from __future__ import annotations

import itertools
import json
import os
import time

from ....core.json_values import JsonObject
from ....protocol.events import Answer, Text, Usage
from ....protocol.messages import FunctionCall
from .. import requests


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


class _MessageItem:
    """An output item with one part, whose text grows."""

    ID_PREFIX = "msg"
    PART = "output_text"

    def __init__(self, index: int) -> None:
        self.id = _new_id(self.ID_PREFIX)
        self.index = index
        self.pieces: list[str] = []
        self.logprobs: list[JsonObject] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def location(self) -> JsonObject:
        return {"item_id": self.id, "output_index": self.index, "content_index": 0}

    def logprob_fields(self) -> JsonObject:
        return {"logprobs": self.logprobs}

    def part(self) -> JsonObject:
        return {"type": self.PART, "text": self.text, "annotations": [], **self.logprob_fields()}

    def item(self, status: str, content: list[JsonObject]) -> JsonObject:
        return {"type": "message", "id": self.id, "role": "assistant", "status": status, "content": content}


class _ReasoningItem(_MessageItem):
    ID_PREFIX = "rs"
    PART = "reasoning_text"

    def logprob_fields(self) -> JsonObject:
        return {}

    def part(self) -> JsonObject:
        return {"type": self.PART, "text": self.text}

    def item(self, status: str, content: list[JsonObject]) -> JsonObject:
        return {"type": "reasoning", "id": self.id, "summary": [], "status": status, "content": content}


class ResponseWriter:
    """A response and its events, built as the answer comes. It repeats the request's `settings`."""

    def __init__(self, settings: JsonObject) -> None:
        self._head = {"id": _new_id("resp"), "object": "response", "created_at": int(time.time()), **settings}
        self._output: list[JsonObject] = []
        self._open: _MessageItem | None = None
        self._thoughts: list[str] = []
        self._events: list[JsonObject] = []
        self._numbers = itertools.count()
        self._emit("response.created", response=self._response("in_progress"))
        self._emit("response.in_progress", response=self._response("in_progress"))

    @property
    def thinking(self) -> str:
        return "".join(self._thoughts)

    def take_events(self) -> list[JsonObject]:
        events = self._events
        self._events = []
        return events

    def write(self, written: Text) -> None:
        if written.thinking:
            self._thoughts.append(written.thinking)
            self._extend(_ReasoningItem, written.thinking)
        if written.text:
            self._extend(_MessageItem, written.text)

    def finish(self, answer: Answer, reasoning_tokens: int) -> JsonObject:
        """The whole response, once the last events have been added."""
        status = "incomplete" if answer.finish_reason == "length" else "completed"
        if status == "completed" and not answer.tool_calls:
            self._opened(_MessageItem)  # an agent that finds no message asks again
        if self._open and answer.logprobs:
            self._open.logprobs = list(map(requests.logprob, answer.logprobs))
        self._close(status)
        for call in answer.tool_calls:
            self._add_call(call)
        response = self._response(status) | {"usage": _usage(answer.usage, reasoning_tokens)}
        if status == "completed":
            response["completed_at"] = int(time.time())
        else:
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        self._emit(f"response.{status}", response=response)
        return response

    def fail(self, problem: JsonObject) -> None:
        self._close("incomplete")
        # The schema has these fields at the top, and OpenAI's own client raises only for an `error` object.
        self._emit("error", code=problem["code"], message=problem["message"], param=None, error=problem)
        failure = {"code": "server_error", "message": problem["message"]}
        self._emit("response.failed", response=self._response("failed") | {"error": failure})

    def _response(self, status: str) -> JsonObject:
        unknown = {"error": None, "incomplete_details": None, "usage": None}
        return {**self._head, "status": status, "output": list(self._output), **unknown}

    def _emit(self, kind: str, **fields: object) -> None:
        self._events.append({"type": kind, "sequence_number": next(self._numbers), **fields})

    def _extend(self, kind: type[_MessageItem], text: str) -> None:
        item = self._opened(kind)
        item.pieces.append(text)
        self._emit(f"response.{item.PART}.delta", **item.location, delta=text, **item.logprob_fields())

    def _opened(self, kind: type[_MessageItem]) -> _MessageItem:
        if self._open and type(self._open) is kind:
            return self._open
        self._close("completed")
        item = self._open = kind(len(self._output))
        self._emit("response.output_item.added", output_index=item.index, item=item.item("in_progress", []))
        self._emit("response.content_part.added", **item.location, part=item.part())
        return item

    def _close(self, status: str) -> None:
        item = self._open
        self._open = None
        if not item:
            return
        self._emit(f"response.{item.PART}.done", **item.location, text=item.text, **item.logprob_fields())
        self._emit("response.content_part.done", **item.location, part=item.part())
        self._keep(item.item(status, [item.part()]))

    def _add_call(self, call: FunctionCall) -> None:
        arguments = json.dumps(call.arguments)
        index = len(self._output)
        item = {"type": "function_call", "id": _new_id("fc"), "call_id": _new_id("call"), "name": call.name}
        location = {"item_id": item["id"], "output_index": index}
        started = item | {"arguments": "", "status": "in_progress"}
        self._emit("response.output_item.added", output_index=index, item=started)
        self._emit("response.function_call_arguments.delta", **location, delta=arguments)
        self._emit("response.function_call_arguments.done", **location, name=call.name, arguments=arguments)
        self._keep(item | {"arguments": arguments, "status": "completed"})

    def _keep(self, item: JsonObject) -> None:
        self._emit("response.output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)


def _usage(usage: Usage, reasoning_tokens: int) -> JsonObject:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": min(reasoning_tokens, usage.completion_tokens)},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
