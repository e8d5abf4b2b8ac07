"""What the bodies of both APIs share."""

from __future__ import annotations

import asyncio
import struct
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec

from ...core.findings import error, invalid
from ...core.json_values import JsonObject, JsonSchema
from ...core.schemas import validator_for
from ...core.units import brief, shorten
from ...prompts.constraints import closed
from ...prompts.messages import as_messages, as_text
from ...protocol.events import Answer, Embedded, TokenInfo
from ...protocol.messages import ChatMessage, FunctionCall, Tool
from ...protocol.requests import Embed, ToolChoice
from .unsupported import not_supported

MAX_TEXTS = 2048
MAX_TOOLS = 128
_EVIDENCE_LENGTH = 300
_EFFORTS: dict[str, bool | str] = {
    "none": False,
    "auto": True,
    "default": True,
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}
B = TypeVar("B", bound=msgspec.Struct)


class Function(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: JsonSchema | None = None


class FunctionEntry(msgspec.Struct):
    function: Function


@dataclass(frozen=True)
class OfferedTools:
    tools: list[Tool]
    choice: ToolChoice
    parallel: bool

    async def checked(self, answer: Answer) -> Answer:
        """The answer with its calls checked. A client that takes one call at a time gets only the first."""
        if not self.parallel:
            answer = msgspec.structs.replace(answer, tool_calls=answer.tool_calls[:1])
        parameters = {tool.name: tool.parameters for tool in self.tools}
        for call in answer.tool_calls:
            await asyncio.to_thread(_check_arguments, call, parameters[call.name])
        return answer


def _check_arguments(call: FunctionCall, parameters: JsonSchema) -> None:
    """Refuse arguments that break their schema, as a call's grammar cannot enforce every keyword."""
    try:
        problem = next(validator_for(parameters).iter_errors(call.arguments), None)
    except Exception:  # a malformed schema says nothing of the arguments
        return
    if problem:
        summary = f"The call of {call.name} does not fit its parameters, as `{problem.validator}` cannot be enforced."
        raise error("constraint-unsupported", summary, shorten(problem.message, _EVIDENCE_LENGTH))


class ModelBody(msgspec.Struct, kw_only=True):
    """A body that names a model. Undeclared fields are ignored, as clients send much that does not matter.

    One typed `Any` is checked by its option's declaration.
    """

    model: str | None = None

    @property
    def model_name(self) -> str:
        if self.model is None:
            raise invalid("`model` is required.", "Give a name from /v1/models.")
        return self.model


class GenerationBody(ModelBody, kw_only=True):
    messages: list[JsonObject] | None = None
    tools: list[FunctionEntry] | None = None
    tool_choice: Literal["auto", "none", "required", ""] | FunctionEntry | None = None
    parallel_tool_calls: bool | None = None
    stream: bool | None = None
    logprobs: Any = None
    top_logprobs: Any = None

    @property
    def alternatives(self) -> Any:
        """Our `logprobs` option, from a chat's two fields."""
        if not self.logprobs:
            return None
        return self.top_logprobs or 0

    @property
    def offered_tools(self) -> OfferedTools:
        functions = [entry.function for entry in self.tools or []]
        choice = self.tool_choice
        parallel = self.parallel_tool_calls
        if isinstance(choice, FunctionEntry):
            return offer(functions, "required", only=[choice.function.name], parallel=parallel)
        return offer(functions, choice or "auto", parallel=parallel)


def read(body: JsonObject, shape: type[B], subject: str = "The body") -> B:
    # Some languages write an empty object and an empty list alike.
    filled = {name: value for name, value in body.items() if value not in ([], {})}
    try:
        return msgspec.convert(filled, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as problem:
        raise invalid(f"{subject} is malformed: {problem}.", "Follow the API's published shape.") from None


def refuse(body: JsonObject, *fields: str) -> None:
    """Refuse fields that would change the answer if they were honoured."""
    for name in fields:
        if body.get(name):
            raise not_supported(name)


def read_messages(sent: list[JsonObject] | None) -> list[ChatMessage]:
    """A chat's messages. Both APIs allow one with no content."""
    return as_messages([{**message, "content": message.get("content") or ""} for message in sent or []])


def offer(
    functions: list[Function], choice: ToolChoice, *, only: list[str] | None = None, parallel: bool | None
) -> OfferedTools:
    if len(functions) > MAX_TOOLS:
        raise invalid(f"There are {len(functions):,} `tools`; the limit is {MAX_TOOLS}.", "Offer fewer.")
    if only is not None:
        unknown = set(only) - {function.name for function in functions}
        if unknown:
            summary = f"`tool_choice` names {brief(min(unknown))}, which is not among the `tools`."
            raise invalid(summary, "Name one of them.")
        functions = [function for function in functions if function.name in only]
    if choice == "required" and not functions:
        raise invalid("`tool_choice` requires a call, and there are no `tools`.", "Offer some, or leave it out.")
    no_parameters = {"type": "object", "properties": {}}
    tools = [
        Tool(as_text(f.name), f.description or "", closed(no_parameters | (f.parameters or {}))) for f in functions
    ]
    return OfferedTools(tools, choice, parallel is not False)


def think_from_effort(effort: object) -> bool | str:
    """The nearest value of our `think` option."""
    if not isinstance(effort, str) or effort.lower() not in _EFFORTS:
        raise invalid(f"The reasoning effort cannot be {brief(effort)}.", f"Give one of {', '.join(_EFFORTS)}.")
    return _EFFORTS[effort.lower()]


def _is_token_ids(sent: object) -> bool:
    """Whether the input is the token ids of one text, or of several."""
    while isinstance(sent, list) and sent:
        sent = sent[0]
        if type(sent) is int:
            return True
    return False


def are_texts(sent: list[Any]) -> bool:
    return 0 < len(sent) <= MAX_TEXTS and all(isinstance(text, str) for text in sent)


def embedding(sent: object, *, truncate: bool) -> Embed:
    if _is_token_ids(sent):
        summary = "`input` holds token ids, which come from another tokenizer and would mean other words to this model."
        fix = "Send text. With LangChain, use `OpenAIEmbeddings(check_embedding_ctx_length=False)`."
        raise invalid(summary, fix)
    texts = [sent] if isinstance(sent, str) else sent
    if not isinstance(texts, list) or not are_texts(texts):
        summary = f"`input` must be text, or a list of 1 to {MAX_TEXTS:,} texts."
        raise invalid(summary, "Send texts, in several requests if need be.")
    return Embed(list(map(as_text, texts)), truncate)


def packed_vectors(result: Embedded, rows: int) -> list[bytes]:
    size = len(result.vectors) // rows
    return [result.vectors[start : start + size] for start in range(0, len(result.vectors), size)]


def floats(packed: bytes) -> list[float]:
    return [value for (value,) in struct.iter_unpack("<f", packed)]


def logprob(token: TokenInfo) -> JsonObject:
    def entry(token: TokenInfo) -> JsonObject:
        return {"token": token.piece.decode(errors="replace"), "logprob": token.logprob, "bytes": list(token.piece)}

    return entry(token) | {"top_logprobs": list(map(entry, token.alternatives))}
