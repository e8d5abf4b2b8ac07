"""Checks the text and messages that callers send."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..core.findings import error, invalid, suggest
from ..core.units import shorten
from ..protocol.framing import MAX_PROMPT_CHARACTERS, Message

_ROLES = ("system", "user", "assistant", "tool")
MAX_MESSAGES = 10_000


def check_length(characters: int) -> None:
    if characters > MAX_PROMPT_CHARACTERS:
        summary = f"The prompt has {characters:,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}."
        raise error("context-overflow", summary, fix="Send a part of it.")


def as_text(text: object) -> str:
    if not isinstance(text, str):
        raise invalid(f"A prompt is text, not {type(text).__name__}.", "Pass a string.")
    check_length(len(text))
    return text


def as_messages(prompt: object) -> list[Message]:
    """A copy of the messages; plain text becomes one from the user."""
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list | tuple) or not 0 < len(prompt) <= MAX_MESSAGES:
        summary = f"A chat is text or a list of 1 to {MAX_MESSAGES:,} messages, not {shorten(repr(prompt), 60)}."
        raise invalid(summary, 'Write a message as {"role": "user", "content": "..."}.')
    messages = [_message(number, message) for number, message in enumerate(prompt, 1)]
    check_length(sum(len(message["content"]) for message in messages))
    return messages


def _message(number: int, message: Any) -> Message:
    if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
        raise invalid(
            f"Message {number} has no text as its `content`.",
            'Write it as {"role": "user", "content": "..."}.',
        )
    role = str(message.get("role")).strip().lower()
    if role not in _ROLES:
        raise invalid(f"Message {number} has the role {shorten(role, 40)}.", suggest(role, _ROLES))
    return {"role": role, "content": message["content"]}


def opened(
    messages: list[Message], system: str | None, default_system: str | None, examples: Iterable[Message]
) -> list[Message]:
    """With the system message that applies, and a Modelfile's example turns, in front."""
    own = messages[0]["content"] if messages[0]["role"] == "system" else None
    chosen = next((text for text in (system, own, default_system) if text is not None), None)
    start = [] if chosen is None else [{"role": "system", "content": chosen}]
    return [*start, *examples, *messages[own is not None :]]
