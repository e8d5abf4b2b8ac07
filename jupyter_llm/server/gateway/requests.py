"""What the bodies of both APIs share, and the requests that they become."""

from __future__ import annotations

import struct
from typing import Any, Literal, TypeVar

import msgspec

from ...client.constraints import closed
from ...client.model import Model, backend_of
from ...client.requests.generation import chat_for, settings_for
from ...client.requests.messages import as_messages, as_text
from ...core import options as declared
from ...core.findings import error, invalid
from ...core.json_values import JsonObject, JsonSchema
from ...core.options import Options
from ...protocol.events import Embedded, TokenInfo
from ...protocol.messages import ChatMessage, Tool
from ...protocol.requests import Embed, Generate, RawText

MAX_TEXTS = 2048
MAX_TOOLS = 128
B = TypeVar("B", bound=msgspec.Struct)


class Function(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: JsonSchema | None = None


class FunctionEntry(msgspec.Struct):
    function: Function


class ModelBody(msgspec.Struct, kw_only=True):
    """Clients send much that does not bear on the answer, so a field that is not declared is ignored.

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
    stream: bool | None = None
    logprobs: Any = None
    top_logprobs: Any = None

    @property
    def alternatives(self) -> Any:
        """Our `logprobs` option, from a chat's two fields."""
        if not self.logprobs:
            return None
        return self.top_logprobs or 0


def read(body: JsonObject, shape: type[B]) -> B:
    # Some languages write an empty object and an empty list alike.
    filled = {name: value for name, value in body.items() if value not in ([], {})}
    try:
        return msgspec.convert(filled, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as problem:
        raise invalid(f"The body is malformed: {problem}.", "Follow the API's published shape.") from None


def refuse(body: JsonObject, *fields: str) -> None:
    """Fields that would change the answer if they were honoured."""
    for name in fields:
        if body.get(name):
            raise error("unsupported", f"`{name}` is not supported.", fix="Leave it out.")


def read_messages(sent: list[JsonObject] | None) -> list[ChatMessage]:
    """Both APIs allow a message with no content."""
    return as_messages([{**message, "content": message.get("content") or ""} for message in sent or []])


def _offered_tools(body: GenerationBody) -> tuple[list[Tool], bool]:
    """With whether one must be called."""
    functions = [entry.function for entry in body.tools or []]
    choice = body.tool_choice
    if isinstance(choice, FunctionEntry):
        functions = [function for function in functions if function.name == choice.function.name]
    required = choice == "required" or isinstance(choice, FunctionEntry)
    if (required and not functions) or len(functions) > MAX_TOOLS:
        summary = f"There may be up to {MAX_TOOLS} `tools`, and `tool_choice` must be one of them."
        raise invalid(summary, "Follow the API's published shape.")
    if choice == "none":
        return [], False
    no_parameters = {"type": "object", "properties": {}}
    tools = [
        Tool(as_text(f.name), f.description or "", closed(no_parameters | (f.parameters or {}))) for f in functions
    ]
    return tools, required


def generation(
    model: Model, prompt: list[ChatMessage] | str, given: Options, body: GenerationBody, *, stream: bool
) -> Generate:
    named = declared.validate(declared.ROW, given)
    if "schema" in named:  # clients send their usual stop strings whatever the format, and JSON must be whole
        named.pop("stop", None)
    source = backend_of(model).source
    options = settings_for(source, named).options
    tools, required = _offered_tools(body)
    if tools and "schema" in named:
        raise invalid("`schema` cannot be combined with `tools`.", "Leave out one of them.")
    if tools:
        options = msgspec.structs.replace(options, tools=tools, tool_choice="required" if required else "auto")
    if isinstance(prompt, str):
        return Generate(RawText(as_text(prompt)), options, stream=stream)
    return Generate(chat_for(source, prompt), options, stream=stream)


def embedding(sent: object, *, truncate: bool) -> Embed:
    texts = [sent] if isinstance(sent, str) else sent
    is_texts = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
    if not isinstance(texts, list) or not is_texts or not 0 < len(texts) <= MAX_TEXTS:
        raise invalid(f"`input` must be text, or a list of 1 to {MAX_TEXTS:,} texts.", "Send text, not token ids.")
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
