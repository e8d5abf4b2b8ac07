"""Builds a request from a caller's prompt and options, over the settings of the model's Modelfile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ..backends.base import ChatDefaults
from ..core.findings import invalid
from ..core.options import COMPLETE, CallOptions
from ..protocol.messages import ChatMessage, Content, TextPart, text_message
from ..protocol.requests import Chat, GenerationOptions, RawText, Trimming
from .constraints import AnswerType, answer_type
from .media.reading import read_image
from .messages import as_messages, as_text
from .schemas.description import describe_fields
from .tools import Toolbox


@dataclass(frozen=True)
class Settings:
    """A call's options, sorted by who acts on them."""

    options: GenerationOptions
    system: str | None
    answer_type: AnswerType | None
    toolbox: Toolbox | None


def settings_for(defaults: ChatDefaults, named: CallOptions) -> Settings:
    options = (defaults.options | named).named((*COMPLETE, "think", "tool_choice"))
    typed = answer_type(named)
    if typed:
        options[typed.kind] = typed.enforced
    if named.choices is not None and named.temperature is None:  # the likeliest label, unless the caller wants a sample
        options["temperature"] = 0.0
    toolbox = None
    if named.tools is not None:
        toolbox = Toolbox(named.tools)
        options["tools"] = toolbox.descriptions
    elif named.tool_choice is not None:
        raise invalid("`tool_choice` needs `tools`.", "Pass some, or leave it out.")
    return Settings(GenerationOptions(**options), named.system, typed, toolbox)


def with_definitions(question: Content, typed: AnswerType | None) -> Content:
    """A single answer's labels are not shown, unless they come with definitions."""
    if not (typed and typed.definitions):
        return question
    return (*question, TextPart(f"\n{describe_fields(typed)}"))


def with_instruction(defaults: ChatDefaults, system: str | None, instruction: str) -> str | None:
    """The system message that applies, with that after it."""
    if not instruction:
        return system
    if system is None:
        system = defaults.options.system
    return f"{system}\n\n{instruction}" if system else instruction


def chat_for(
    defaults: ChatDefaults,
    messages: Sequence[ChatMessage],
    system: str | None = None,
    *,
    skipped_turns: int | None = None,
) -> Chat:
    """With the system message that applies, and a Modelfile's example turns, in front.

    Given `skipped_turns`, the worker may leave out old turns of `messages` too.
    """
    if messages[0].role == "system":
        if messages[0].images:
            raise invalid("The system message has an image.", "Put it in the user's message.")
        if system is None:
            system = messages[0].text
        messages = messages[1:]
    if system is None:
        system = defaults.options.system
    opening = list(defaults.messages)
    if system is not None:
        opening.insert(0, text_message("system", system))
    trimming = None if skipped_turns is None else Trimming(len(opening), skipped_turns)
    return Chat((*opening, *messages), trimming=trimming, template=defaults.template)


def text_to_inspect(defaults: ChatDefaults, prompt: object) -> RawText | Chat:
    """Raw text as it is, or messages through the chat template."""
    if isinstance(prompt, str):
        return RawText(as_text(prompt))
    chat = chat_for(defaults, as_messages(prompt, read_image))
    return replace(chat, closed=chat.messages[-1].role == "assistant")
