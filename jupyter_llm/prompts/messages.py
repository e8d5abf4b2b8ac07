"""Checks the text and messages that callers send. Messages may be in OpenAI's shape or Ollama's."""

from __future__ import annotations

import json
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.findings import LLMError, error, invalid, suggest
from ..core.json_values import too_deep
from ..core.options.parse import MAX_IMAGES
from ..core.units import brief, shorten
from ..protocol.messages import ChatMessage, Content, FunctionCall, ImagePart, Part, Role, TextPart, text_message
from ..protocol.requests import MAX_PROMPT_CHARACTERS
from .media.reading import inline_pixels, read_inline

MAX_MESSAGES = 10_000
MAX_INLINE_PIXELS = 200_000_000
_ROLES: dict[str, Role] = {role: role for role in typing.get_args(Role)} | {"developer": "system"}
_THINKING = ("thinking", "reasoning", "reasoning_content")
_FIELDS = ("role", "content", "images", "tool_calls", "tool_call_id", "name", "tool_name", *_THINKING)
# Bookkeeping, which clients send back with a history.
_NOT_FOR_THE_MODEL = ("id", "status", "timestamp", "parsed", "annotations", "cache_control", "provider_specific_fields")
ImageReader = Callable[[Any, str], ImagePart]
_EXAMPLE = 'Write a message as {"role": "user", "content": "..."}.'


def check_length(characters: int) -> None:
    if characters > MAX_PROMPT_CHARACTERS:
        summary = f"The prompt has {characters:,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}."
        raise error("context-overflow", summary, fix="Send a part of it.")


def as_text(text: object) -> str:
    if not isinstance(text, str):
        raise invalid(f"A prompt is text, not {type(text).__name__}.", "Pass a string.")
    check_length(len(text))
    return str.__str__(text)  # a subclass, such as NumPy's, as a plain string


def check_size(messages: list[ChatMessage]) -> None:
    check_length(sum(len(message.text) for message in messages))
    _check_images(sum(len(message.images) for message in messages))


def _check_images(images: int) -> None:
    if images > MAX_IMAGES:
        raise invalid(
            f"The prompt has more than {MAX_IMAGES} images, which is the limit.",
            "Send fewer, or start a new conversation.",
        )


def as_content(question: object) -> Content:
    """Text, or a list of parts with inline images."""
    return _parts("The question", question, read_inline)


def as_messages(prompt: object, read: ImageReader = read_inline, *, limited: bool = True) -> list[ChatMessage]:
    """Plain text becomes one message from the user. Unless `read` allows more, images must be inline.

    A saved history is not `limited` to what one prompt may hold.
    """
    if isinstance(prompt, str):
        return [text_message("user", as_text(prompt))]
    if not isinstance(prompt, list | tuple) or not 0 < len(prompt) <= MAX_MESSAGES:
        raise invalid(f"A chat is text or a list of 1 to {MAX_MESSAGES:,} messages, not {brief(prompt)}.", _EXAMPLE)
    if limited:
        _check_before_decoding(prompt, read)
    return _messages(prompt, read)


def _messages(prompt: Sequence[object], read: ImageReader) -> list[ChatMessage]:
    return [_message(f"Message {number}", message, read) for number, message in enumerate(prompt, 1)]


def _check_before_decoding(prompt: Sequence[object], read: ImageReader) -> None:
    """A few bytes can stand for an image that takes a second to decode."""
    images: list[tuple[Any, str]] = []

    def note(image: Any, called: str) -> ImagePart:
        images.append((image, called))
        _check_images(len(images))
        return ImagePart(b"", 0, 0)

    check_size(_messages(prompt, note))
    pixels = sum(inline_pixels(*image) for image in images) if read is read_inline else 0
    if pixels > MAX_INLINE_PIXELS:
        summary = f"The images have {pixels // 10**6:,} megapixels; the limit is {MAX_INLINE_PIXELS // 10**6} in all."
        raise invalid(summary, "Scale them down: a model sees no more than 4 megapixels of each.")


def _message(called: str, message: object, read: ImageReader) -> ChatMessage:
    if not isinstance(message, Mapping):
        raise invalid(f"{called} is {type(message).__name__}, not a dictionary.", _EXAMPLE)
    _refuse_unknown_fields(called, message)
    role = str(message.get("role")).strip().lower()
    if role not in _ROLES:
        raise invalid(f"{called} has the role {shorten(role, 40)}.", suggest(role, _ROLES))
    calls = _calls(called, message.get("tool_calls") or [])
    content = message.get("content")
    images = _listed_images(called, message.get("images"), read)
    if content is None and (calls or images):
        content = ""
    thinking = next((message[field] for field in _THINKING if isinstance(message.get(field), str)), "")
    return ChatMessage(
        role=_ROLES[role],
        content=(*images, *_parts(called, content, read)),
        tool_calls=calls,
        tool_call_id=_optional_text(message.get("tool_call_id")),
        name=_optional_text(message.get("name") or message.get("tool_name")),
        thinking=as_text(thinking) if calls else "",  # any other is left out of the prompt
    )


def _refuse_unknown_fields(called: str, message: Mapping[Any, Any]) -> None:
    for field, value in message.items():
        is_empty = value is None or (isinstance(value, str | list | tuple | dict) and not value)
        if is_empty or field in _FIELDS or field in _NOT_FOR_THE_MODEL:
            continue
        if field == "audio":
            raise _unsupported(f"{called} has `{field}`")
        raise invalid(f"{called} has the unknown field `{shorten(str(field), 40)}`.", suggest(str(field), _FIELDS))


def _unsupported(what: str) -> LLMError:
    return error("unsupported", f"{what}, but only text and images are supported.", fix="Leave out audio and files.")


def _optional_text(value: object) -> str | None:
    return None if value is None else str(value)


def _listed_images(called: str, images: object, read: ImageReader) -> list[ImagePart]:
    """Ollama's, which stand before the text."""
    if images is None:
        return []
    if not isinstance(images, list | tuple):
        raise invalid(f"The `images` of {called.lower()} are not a list.", "Put them in one.")
    return [read(image, f"Image {number} of {called.lower()}") for number, image in enumerate(images, 1)]


def _parts(called: str, content: object, read: ImageReader) -> Content:
    if isinstance(content, str):
        return (TextPart(as_text(content)),)
    if not isinstance(content, list | tuple) or not all(isinstance(part, Mapping) for part in content):
        raise invalid(f"{called} has no text as its `content`.", _EXAMPLE)
    return tuple(_part(called, part, read) for part in content)


def _part(called: str, part: Mapping[Any, Any], read: ImageReader) -> Part:
    kind = part.get("type")
    if kind == "text":
        return TextPart(as_text(part.get("text")))
    if kind not in ("image_url", "image"):  # OpenAI's, and transformers'
        raise _unsupported(f"{called} has a part of type {brief(kind)}")
    image = part.get(kind)
    if isinstance(image, Mapping) and "url" in image:
        image = image["url"]
    return read(image, f"An image in {called.lower()}")


def _calls(called: str, calls: Any) -> tuple[FunctionCall, ...]:
    try:
        return tuple(map(_call, calls))
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        fix = 'Write each as {"function": {"name": "...", "arguments": {...}}}.'
        raise invalid(f"{called} has malformed `tool_calls`.", fix) from None


def _call(call: Any) -> FunctionCall:
    function = call.get("function", call)
    written = function.get("arguments") or "{}"
    arguments = json.loads(written if isinstance(written, str) else json.dumps(written))
    if not isinstance(arguments, dict) or too_deep(arguments):
        raise ValueError
    return FunctionCall(as_text(function["name"]), arguments, _optional_text(call.get("id")))
