"""From a body in Anthropic's API to a request for an answer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from ....core.findings import LLMError, error
from ....core.json_values import JsonObject, JsonSchema
from ....core.units import brief
from ....protocol.requests import ToolChoice
from .. import requests
from ..generation import Generation, can_be_continued

_TOOL_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}


class _Source(msgspec.Struct):
    type: str
    media_type: str = ""
    data: str = ""


class _Block(msgspec.Struct):
    type: str
    text: str = ""
    thinking: str = ""
    source: _Source | None = None
    id: str | None = None
    name: str = ""
    input: JsonObject = {}
    tool_use_id: str | None = None
    content: str | list[_Block] = ""
    is_error: bool | None = None


class _Message(msgspec.Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]


class _Tool(msgspec.Struct):
    name: str
    type: str | None = None
    description: str | None = None
    input_schema: JsonSchema | None = None


class _ToolChoice(msgspec.Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(msgspec.Struct):
    type: Literal["enabled", "disabled", "adaptive"] = "disabled"
    budget_tokens: int | None = None


class _Format(msgspec.Struct):
    type: Literal["json_schema"]
    schema: JsonSchema


class _OutputConfig(msgspec.Struct):
    format: _Format | None = None
    effort: str | None = None


class Body(requests.ModelBody, kw_only=True):
    messages: list[_Message]
    system: str | list[_Block] | None = None
    max_tokens: Any = None
    temperature: Any = None
    top_k: Any = None
    top_p: Any = None
    stop_sequences: list[str] | None = None
    stream: bool | None = None
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    thinking: _Thinking | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None  # its earlier place


def generation_of(sent: JsonObject, body: Body) -> Generation:
    requests.refuse(sent, "container", "mcp_servers")
    turns = [turn for message in body.messages for turn in _turns(message)]
    if body.system:
        turns.insert(0, {"role": "system", "content": _parts(_blocks(body.system))})
    messages = requests.read_messages(turns)
    output = body.output_config or _OutputConfig()
    form = output.format or body.output_format
    think: bool | str = (body.thinking or _Thinking()).type != "disabled"
    if think and output.effort:
        think = requests.think_from_effort(output.effort)
    options = {name: getattr(body, name) for name in ("max_tokens", "temperature", "top_k", "top_p")}
    options |= {"stop": body.stop_sequences, "think": think, "schema": form and form.schema}
    return Generation.checked(sent, messages, options, _offered_tools(body), continues=can_be_continued(messages))


def _blocks(content: str | list[_Block]) -> list[_Block]:
    return [_Block("text", content)] if isinstance(content, str) else content


def _turns(message: _Message) -> Iterator[JsonObject]:
    """Tools' results are blocks of the user's message here, and messages of their own to a template."""
    calls = []
    thinking = ""
    said = []
    for block in _blocks(message.content):
        if block.type == "tool_result":
            parts = _parts(_blocks(block.content))
            if block.is_error:
                parts.insert(0, {"type": "text", "text": "The call failed:"})
            yield {"role": "tool", "tool_call_id": block.tool_use_id, "content": parts}
        elif block.type == "tool_use":
            calls.append({"id": block.id, "function": {"name": block.name, "arguments": block.input}})
        elif block.type in ("thinking", "redacted_thinking"):
            thinking += block.thinking
        else:
            said.append(block)
    if said or calls:
        yield {"role": message.role, "content": _parts(said), "tool_calls": calls, "thinking": thinking}


def _parts(blocks: list[_Block]) -> list[JsonObject]:
    parts: list[JsonObject] = []
    for block in blocks:
        source = block.source or _Source("")
        match block.type, source.type:
            case "text", _:
                parts.append({"type": "text", "text": block.text})
            case "document", "text":
                parts.append({"type": "text", "text": source.data})
            case "image", "base64":
                parts.append(
                    {"type": "image_url", "image_url": {"url": f"data:{source.media_type};base64,{source.data}"}}
                )
            case _:
                raise _unsupported(
                    f"A block of the type {brief(f'{block.type} {source.type}'.strip())}",
                    "Send text, or an image in base64.",
                )
    return parts


def _offered_tools(body: Body) -> requests.OfferedTools:
    functions = []
    for tool in body.tools or []:
        if tool.type not in (None, "custom"):
            raise _unsupported(
                f"A tool of the type {brief(tool.type)}", "Offer it with an `input_schema`, and run it yourself."
            )
        functions.append(requests.Function(tool.name, tool.description, tool.input_schema))
    choice = body.tool_choice or _ToolChoice()
    only = [choice.name] if choice.type == "tool" else None
    return requests.offer(
        functions, _TOOL_CHOICES[choice.type], only=only, parallel=not choice.disable_parallel_tool_use
    )


def _unsupported(what: str, fix: str) -> LLMError:
    return error("unsupported", f"{what} is not supported.", fix=fix)
