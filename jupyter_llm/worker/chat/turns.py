"""Our messages as the dictionaries that chat templates read."""

from __future__ import annotations

import itertools
import json
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from ...core.json_values import JsonObject
from ...protocol.messages import ChatMessage, FunctionCall, Tool

# For a template with no tools of its own. It is the format of Qwen and Hermes, which other models can follow.
_INSTRUCTION = """You can call these functions:
<tools>
%s
</tools>
When one would help, reply only with a call, in this form:
<tool_call>
{"name": "function_name", "arguments": {"parameter": "value"}}
</tool_call>"""


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _turn(message: ChatMessage) -> JsonObject:
    turn: JsonObject = {"role": message.role, "content": message.text}
    if message.name:
        turn["name"] = message.name
    return turn


def plain_call(call: FunctionCall) -> str:
    return f"<tool_call>\n{_json({'name': call.name, 'arguments': call.arguments})}\n</tool_call>"


def as_plain_turns(messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> list[JsonObject]:
    """The turns with tools, calls and results written into the text, which any template accepts."""
    turns: list[JsonObject] = []
    for _, message, results in _with_results(messages):
        turn = _turn(message)
        if message.role == "tool":
            turn = {"role": "user", "content": ""}
            results = [message, *results]
        turn["content"] = "\n".join(filter(None, [turn["content"], *map(plain_call, message.tool_calls)]))
        responses = [f"<tool_response>\n{result.text}\n</tool_response>" for result in results]
        if turn["role"] == "user":
            turns.append(turn | {"content": "\n".join(filter(None, [turn["content"], *responses]))})
        elif responses:
            turns += [turn, {"role": "user", "content": "\n".join(responses)}]
        else:
            turns.append(turn)
    if tools:
        instruction = _INSTRUCTION % "\n".join(_json(msgspec.to_builtins(tool)) for tool in tools)
        if turns[0]["role"] == "system":
            instruction = f"{turns.pop(0)['content']}\n\n{instruction}"
        turns.insert(0, {"role": "system", "content": instruction})
    return turns


def as_native_tools(tools: Sequence[Tool]) -> list[JsonObject]:
    return [{"type": "function", "function": msgspec.to_builtins(tool)} for tool in tools]


def as_native_turns(
    messages: Sequence[ChatMessage], *, arguments_as_text: bool, one_at_a_time: bool = False, keep_ids: bool = False
) -> list[JsonObject]:
    """The turns in OpenAI's shape. Results are in their calls' order and name them, as templates go by either."""
    ids = (f"call{number:05d}" for number in itertools.count())  # Mistral's templates insist on nine characters
    last_question = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    turns: list[JsonObject] = []
    for index, message, results in _with_results(messages):
        turn = _turn(message)
        if not message.tool_calls:
            turns += [turn, *map(_turn, results)]
            continue
        if message.thinking and index > last_question:  # it is still working on that question
            turn |= {"reasoning_content": message.thinking, "thinking": message.thinking}
        calls = []
        answers = []
        for call, result in _paired(message.tool_calls, results):
            call_id = call.id if keep_ids else next(ids)
            arguments = _json(call.arguments) if arguments_as_text else call.arguments
            calls.append({"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
            answers.append([_turn(each) | {"name": call.name, "tool_call_id": call_id} for each in result])
        if not one_at_a_time:
            turns += [turn | {"tool_calls": calls}, *itertools.chain(*answers)]
            continue
        for written, answer in zip(calls, answers, strict=True):
            turns += [turn | {"tool_calls": [written]}, *answer]
            turn = {"role": "assistant", "content": ""}
    return turns


def _with_results(messages: Sequence[ChatMessage]) -> list[tuple[int, ChatMessage, list[ChatMessage]]]:
    """Each message, numbered, with the tools' results that follow it."""
    groups: list[tuple[int, ChatMessage, list[ChatMessage]]] = []
    for index, message in enumerate(messages):
        if message.role == "tool" and groups:
            groups[-1][2].append(message)
        else:
            groups.append((index, message, []))
    return groups


def _paired(
    calls: Sequence[FunctionCall], results: list[ChatMessage]
) -> Iterator[tuple[FunctionCall, list[ChatMessage]]]:
    """Each call with its results, by id or else in order. The last call gets any that are left over."""
    by_id: dict[str | None, list[ChatMessage]] = {call.id: [] for call in calls}
    if None in by_id or len(by_id) < len(calls):
        by_id = {}
    unclaimed: deque[ChatMessage] = deque()
    for result in results:
        by_id.get(result.tool_call_id, unclaimed).append(result)
    for number, call in enumerate(calls, 1):
        own = by_id.get(call.id, [])
        if number == len(calls):
            own += unclaimed
        elif unclaimed and not own:
            own.append(unclaimed.popleft())
        yield call, own
