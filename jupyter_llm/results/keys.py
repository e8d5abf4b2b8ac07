"""What a result is stored under: a digest of all that shaped it, apart from the model.

Users' checkpoints depend on these forms, so they are spelt out here and owe nothing to the structs of the wire.
The context is in none of them, as it seldom matters. A record that it did shape says so.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ..protocol.messages import ChatMessage, ImagePart
from ..protocol.requests import Generate, RawText

OPTIONS = (
    "temperature", "top_k", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty", "seed",
    "max_tokens", "stop", "schema", "choices", "regex", "logprobs", "exact", "think", "tool_choice", "grammar",
)  # fmt: skip
WITH_IMAGES = "i"  # begins a digest that depends on the projector too
_SEALED = "\0sealed "


def seal(text: str) -> str:
    """A stand-in that gives the same key as the text, so that a checkpoint need not hold a Modelfile's prompts."""
    return text if text.startswith(_SEALED) else _SEALED + _digest(text)


class AnswerKey(NamedTuple):
    request: Generate

    @property
    def digest(self) -> str:
        prompt = self.request.prompt
        has_images = not isinstance(prompt, RawText) and prompt.has_images
        return _digest(["answer", _frozen(self.request), self.request.label_detail], has_images)


@dataclass(frozen=True, eq=False)
class RowForm:
    """What the rows of one map share."""

    empty_row: Generate
    constraint: Any  # as it was declared, before it was tightened
    digest: str

    @staticmethod
    def digest_of(undescribed_row: Generate, description: object) -> str:
        """A description is apart, as it may be added to a system message that is sealed."""
        return _digest([_frozen(undescribed_row), description])


class RowKey(NamedTuple):
    form: RowForm
    prompt: str
    repeat: int | None  # in a map that samples, how many equal prompts came before it
    has_images: bool

    @property
    def digest(self) -> str:
        return _digest(["row", self.form.digest, self.prompt, self.repeat], self.has_images)


class VectorKey(NamedTuple):
    text: str
    query: str | None = None  # for a reranker's score

    @property
    def digest(self) -> str:
        return _digest(["vector", self.text, self.query])


def spans_digest(text: str, tokens: int, overlap: int) -> str:
    return _digest(["spans", text, tokens, overlap])


Key: TypeAlias = AnswerKey | RowKey | VectorKey


def _digest(value: object, has_images: bool = False) -> str:
    """Keys are not sorted, since the order of a schema's properties matters."""
    found = hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
    return WITH_IMAGES + found if has_images else found


def _frozen(request: Generate) -> dict[str, Any]:
    """What is not set is left out, so that a new option changes no key."""
    prompt = request.prompt
    options = request.options
    form = {name: getattr(options, name) for name in OPTIONS}
    form["tools"] = options.tools and [[tool.name, tool.description, tool.parameters] for tool in options.tools]
    if isinstance(prompt, RawText):
        form["text"] = prompt.text
    else:
        form["messages"] = list(map(_frozen_message, prompt.messages))
        form["template"] = prompt.template and seal(prompt.template)
        form["skipped_turns"] = prompt.trimming and prompt.trimming.skipped_turns
    return {name: value for name, value in form.items() if value is not None}


def _frozen_message(message: ChatMessage) -> list[Any]:
    parts = [part.digest if isinstance(part, ImagePart) else seal(part.text) for part in message.content]
    calls = [[call.name, call.arguments, call.id] for call in message.tool_calls]
    return [message.role, parts, calls, message.tool_call_id, message.name, message.thinking]
