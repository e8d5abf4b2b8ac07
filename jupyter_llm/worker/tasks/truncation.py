"""Makes a prompt fit the context by cutting a row's fields or tools' results, the longest first."""

from __future__ import annotations

import bisect

from msgspec.structs import replace

from ...core.findings import LLMError, finding
from ...protocol.messages import ChatMessage, Part, TextPart
from ...protocol.requests import Chat, GenerationOptions
from ..chat.prompts import USUAL_ANSWER, BuiltPrompt, Prompts

_CHARACTERS_A_TOKEN = 32  # at the very most
_KEPT_ENDING = 100  # a result may end with an instruction


def truncated(prompts: Prompts, chat: Chat, options: GenerationOptions, label_tokens: int | None) -> BuiltPrompt:
    """The prompt, cut to fit. If the instruction alone is too long, that is an error as usual."""
    free = _answer_tokens(prompts.ctx, options, label_tokens)

    def fitting(characters: int) -> BuiltPrompt | None:
        try:
            return prompts.build(_cut(chat, characters), options, reserved=free)
        except LLMError as problem:
            if problem.finding.id != "context-overflow":
                raise
            return None

    results = [len(message.text) for message in chat.messages if message.role == "tool" and chat.cuts_results]
    longest = max([*results, *(end - start for start, end in chat.fields)], default=0)
    built = fitting(longest)
    if built:
        return built
    plausible = min(longest, _CHARACTERS_A_TOKEN * prompts.ctx)
    kept = bisect.bisect_left(range(plausible), True, key=lambda characters: not fitting(characters)) - 1
    built = fitting(kept) if kept > 0 else None
    if not built:  # no cut leaves the answer that much, so the row takes its chance whole
        return prompts.build(chat, options, reserved=label_tokens or 1)
    evidence = f"{longest:,} characters were cut to {kept:,}, for a context of {prompts.ctx:,} tokens"
    summary = "A tool's result was cut to fit the context, so the model did not see all of it." if results else ""
    built.findings.append(finding("input-truncated", summary, evidence))
    return built


def _answer_tokens(ctx: int, options: GenerationOptions, label_tokens: int | None) -> int:
    if label_tokens and not options.think:
        return label_tokens
    if options.max_tokens:
        return min(options.max_tokens, ctx // 2)
    return min(USUAL_ANSWER, ctx // 4)


def _cut(chat: Chat, characters: int) -> Chat:
    """The chat with no field or result longer than `characters`."""
    if chat.cuts_results:
        return replace(chat, messages=tuple(_cut_result(message, characters) for message in chat.messages))
    *earlier, last = chat.messages
    content: list[Part] = []
    offset = 0  # of the part, in the message's text
    for part in last.content:
        if not isinstance(part, TextPart):
            content.append(part)
            continue
        text = part.text
        for start, end in reversed(chat.fields):
            if offset <= start and end <= offset + len(part.text):
                text = text[: min(end, start + characters) - offset] + text[end - offset :]
        content.append(TextPart(text))
        offset += len(part.text)
    return Chat((*earlier, ChatMessage(last.role, tuple(content))))


def _cut_result(message: ChatMessage, characters: int) -> ChatMessage:
    text = message.text
    if message.role != "tool" or len(text) <= characters + _KEPT_ENDING:
        return message
    left_out = len(text) - characters - _KEPT_ENDING
    cut = f"{text[:characters]}\n({left_out:,} characters are left out here.)\n{text[-_KEPT_ENDING:]}"
    return replace(message, content=(TextPart(cut),))
