"""From a request's text or messages to tokens that fit the context."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.findings import Finding, LLMError, error, finding, invalid
from ...core.units import count
from ...protocol.messages import ChatMessage
from ...protocol.requests import Chat, GenerationOptions, Prompt, RawText, TokenIds, Trimming
from ..engine.vocab import Vocab
from .renderers import Renderers
from .thinking import Style, style_of
from .tools import as_plain_turns

_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_PLAIN = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
# Beyond this many characters, a prompt is judged by its start before time goes into all of it.
_LONG_TEXT = 200_000
_USUAL_ANSWER = 1024  # tokens that a trimmed chat leaves free, without `max_tokens`
_NO_OPTIONS = GenerationOptions()


@dataclass
class BuiltPrompt:
    tokens: list[int]
    text: str = ""
    stop: list[str] = field(default_factory=list)
    skipped_turns: int = 0
    findings: list[Finding] = field(default_factory=list)


class Prompts:
    def __init__(self, vocab: Vocab, template: str | None, renderers: Renderers | None, ctx: int) -> None:
        self._vocab, self.ctx = vocab, ctx
        self.template = template or ""
        self.findings: list[Finding] = []
        self._stop: list[str] = []
        self._variables = {"bos_token": vocab.text(vocab.bos), "eos_token": vocab.text(vocab.eos)}
        problem = self._try(renderers) if renderers else "tokenizer.chat_template is absent"
        if renderers and not problem:
            self._renderers = renderers
            return
        if renderers:
            renderers.close()
        self.findings.append(finding("chat-template-fallback", evidence=problem))
        self.template, self._stop = (_CHATML, []) if vocab.has_control("<|im_start|>") else (_PLAIN, ["\nUser:"])
        self._renderers = Renderers(self.template)

    def _try(self, renderers: Renderers) -> str:
        try:
            text = renderers.render(
                [{"role": "user", "content": "Ping"}], {**self._variables, "add_generation_prompt": True}
            )
        except LLMError as problem:
            return problem.finding.evidence or problem.finding.summary
        return "" if "Ping" in text else "the template leaves out the user's message"

    @property
    def thinking(self) -> Style | None:
        return style_of(self.template)

    def close(self) -> None:
        self._renderers.close()

    def build(self, prompt: Prompt, options: GenerationOptions = _NO_OPTIONS, *, reserved: int = 0) -> BuiltPrompt:
        """`reserved` is how many tokens must stay free after the prompt."""
        if isinstance(prompt, Chat) and prompt.trimming:
            built = self._trimmed(prompt.messages, prompt.trimming, options)
        else:
            built = self._whole(prompt, options, bounded=True)
        if len(built.tokens) + reserved > self.ctx:
            raise self._overflow(f"{len(built.tokens):,}", len(built.tokens))
        if not built.tokens:
            raise invalid("The prompt is empty.", "Give some text.")
        return built

    def tokenize(self, prompt: Prompt) -> list[int]:
        """Whether or not it fits."""
        return self._whole(prompt, _NO_OPTIONS, bounded=False).tokens

    def _whole(self, prompt: Prompt, options: GenerationOptions, *, bounded: bool) -> BuiltPrompt:
        match prompt:
            case TokenIds(ids):
                if not all(0 <= token < self._vocab.size for token in ids):
                    raise invalid("The prompt holds a token id that this model does not have.", "Send text instead.")
                return BuiltPrompt(ids)
            case RawText(text):
                if bounded:
                    self._refuse_huge(text)
                return BuiltPrompt(self._vocab.with_bos(self._vocab.encode(text, controls=True)), text)
            case Chat():
                return self._chat(prompt, options, bounded=bounded)

    def _chat(self, chat: Chat, options: GenerationOptions, *, bounded: bool) -> BuiltPrompt:
        variables: dict[str, Any] = {**self._variables, "add_generation_prompt": not chat.closed}
        if options.think is not None:
            variables |= {"enable_thinking": options.think, "thinking": options.think}
        if options.think is False:
            variables["reasoning_effort"] = "low"
        turns = as_plain_turns(chat.messages, options.tools or [])
        text = self._renderers.render(self._vocab.shield(turns), variables)
        style = self.thinking
        if options.think is False and style and text.rstrip().endswith(style.opening):
            text += style.closing + style.gap  # this template opens the thinking whatever it is told
        if bounded:
            self._refuse_huge(text)
        return BuiltPrompt(self._vocab.encode_prompt(text), text, self._stop, findings=list(self.findings))

    def _refuse_huge(self, text: str) -> None:
        sample = max(_LONG_TEXT, 12 * self.ctx)
        if len(text) > sample and (tokens := len(self._vocab.encode(text[:sample]))) > self.ctx:
            raise self._overflow(f"about {tokens * len(text) // sample:,}", tokens * len(text) // sample)

    def _overflow(self, amount: str, tokens: int) -> LLMError:
        summary = f"The prompt has {amount} tokens, and the context holds {self.ctx:,}, the answer included."
        return error("context-overflow", summary, f"prompt={tokens} ctx={self.ctx}")

    def _trimmed(self, messages: Sequence[ChatMessage], trimming: Trimming, options: GenerationOptions) -> BuiltPrompt:
        """Without the oldest turns, if they would leave too little for the answer."""
        pinned, rest = messages[: trimming.pinned], messages[trimming.pinned :]
        starts = [index for index, message in enumerate(rest) if message.role == "user"]
        most = len(starts) - 1

        def without(turns: int) -> BuiltPrompt:
            return self._chat(Chat((*pinned, *rest[starts[turns] :])), options, bounded=turns == most)

        limit = self.ctx - min(options.max_tokens or _USUAL_ANSWER, self.ctx // 4)
        dropped, built = 0, without(0)
        if len(built.tokens) > limit:
            # Dropping a turn invalidates the cache, so drop enough that the next few turns fit too.
            shortest = len(without(most).tokens)
            target = shortest + (limit - shortest) * 3 // 4
            dropped = bisect.bisect_left(range(most), True, key=lambda turns: len(without(turns).tokens) <= target)
            built = without(dropped)
        built.skipped_turns = trimming.skipped_turns + dropped
        if built.skipped_turns:
            oldest = count(built.skipped_turns, "turn")
            summary = f"The oldest {oldest} had to be left out to fit the context of {self.ctx:,} tokens."
            built.findings.append(finding("history-trimmed", summary))
        return built
