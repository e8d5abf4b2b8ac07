"""The messages of a chat, and the tools that they may call."""

from __future__ import annotations

from typing import Literal, TypeAlias

from ..core.json_values import JsonObject, JsonSchema
from .base import Tagged, Typed

Role = Literal["system", "user", "assistant", "tool"]


class TextPart(Tagged, frozen=True):
    text: str


Part: TypeAlias = TextPart  # another medium is another member of this union


class Tool(Typed, frozen=True):
    name: str
    description: str
    parameters: JsonSchema


class FunctionCall(Typed, frozen=True):
    """A model's request to run a tool."""

    name: str
    arguments: JsonObject
    id: str | None = None


class ChatMessage(Typed, frozen=True):
    role: Role
    content: tuple[Part, ...]
    tool_calls: tuple[FunctionCall, ...] = ()
    tool_call_id: str | None = None  # the call that a tool's result answers
    name: str | None = None  # of the speaker, or of the tool
    thinking: str = ""  # that led to its calls

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content)


def text_message(role: Role, text: str) -> ChatMessage:
    return ChatMessage(role, (TextPart(text),))
