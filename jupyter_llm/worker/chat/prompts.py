"""From a request's text or messages to tokens that fit the context."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field
from typing import Any

from ...core.findings import Finding, LLMError, error, finding, invalid
from ...core.units import count
from ...protocol.framing import Message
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


@dataclass
class Prompt:
    tokens: list[int]
    text: str = ""
    stop: list[str] = field(default_factory=list)
    skipped_turns: int = 0
    findings: list[Finding] = field(default_factory=list)


class Prompts:
    def __init__(self, vocab: Vocab, template: str | None, renderers: Renderers | None, ctx: int) -> None:
        self._vocab, self._ctx = vocab, ctx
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

    def build(self, request: Message, *, room: int = 1) -> Prompt:
        """`room` is how many tokens must stay free after the prompt."""
        prompt = self.whole(request)
        if request.get("trim") is not None and len(prompt.tokens) + self._answer_room(request) > self._ctx:
            prompt = self._trimmed(request)
        if len(prompt.tokens) + room > self._ctx:
            raise self._overflow(f"{len(prompt.tokens):,}", len(prompt.tokens))
        if not prompt.tokens:
            raise invalid("The prompt is empty.", "Give some text.")
        return prompt

    def whole(self, request: Message, *, bounded: bool = True) -> Prompt:
        if "ids" in request:
            if not all(type(token) is int and 0 <= token < self._vocab.size for token in request["ids"]):
                raise invalid("The prompt holds a token id that this model does not have.", "Send text instead.")
            return Prompt(request["ids"])
        bounded = bounded and request.get("trim") is None
        if "messages" in request:
            return self._chat(request, request["messages"], bounded)
        if bounded:
            self._refuse_huge(request["text"])
        return Prompt(self._vocab.with_bos(self._vocab.encode(request["text"], controls=True)), request["text"])

    def _chat(self, request: Message, messages: list[dict[str, Any]], bounded: bool = False) -> Prompt:
        variables: dict[str, Any] = {**self._variables, "add_generation_prompt": not request.get("closed")}
        if (think := request.get("options", {}).get("think")) is not None:
            variables |= {"enable_thinking": think, "thinking": think} | ({} if think else {"reasoning_effort": "low"})
        turns = as_plain_turns(messages, request.get("options", {}).get("tools", []))
        text = self._renderers.render(self._vocab.shield(turns), variables)
        if think is False and (style := self.thinking) and text.rstrip().endswith(style.opening):
            text += style.closing + style.gap  # this template opens the thinking whatever it is told
        if bounded:
            self._refuse_huge(text)
        return Prompt(self._vocab.encode_prompt(text), text, self._stop, findings=list(self.findings))

    def _refuse_huge(self, text: str) -> None:
        sample = max(_LONG_TEXT, 12 * self._ctx)
        if len(text) > sample and (tokens := len(self._vocab.encode(text[:sample]))) > self._ctx:
            raise self._overflow(f"about {tokens * len(text) // sample:,}", tokens * len(text) // sample)

    def _overflow(self, amount: str, tokens: int) -> LLMError:
        summary = f"The prompt has {amount} tokens, and the context holds {self._ctx:,}, the answer included."
        return error("context-overflow", summary, f"prompt={tokens} ctx={self._ctx}")

    def _answer_room(self, request: Message) -> int:
        return int(min(request["options"].get("max_tokens", 1024), self._ctx // 4))

    def _trimmed(self, request: Message) -> Prompt:
        """Without the oldest turns. `trim` is how many were left out last time."""
        messages = request["messages"]
        starts = [index for index, message in enumerate(messages) if message["role"] == "user"] or [0]

        def without(turns: int) -> Prompt:
            return self._chat(request, messages[: starts[0]] + messages[starts[turns] :], turns == len(starts) - 1)

        # Dropping a turn invalidates the cache, so keep the last cut if it will do, and else make room for several.
        limit, turns = self._ctx - self._answer_room(request), min(request["trim"], len(starts) - 1)
        if (not turns and len(starts) > 1) or len((prompt := without(turns)).tokens) > limit:
            latest = len(without(len(starts) - 1).tokens)
            target = latest + (limit - latest) * 3 // 4
            turns = bisect.bisect_left(range(len(starts) - 1), True, key=lambda n: len(without(n).tokens) <= target)
            prompt = without(turns)
        prompt.skipped_turns = turns
        if turns:
            summary = (
                f"The oldest {count(turns, 'turn')} had to be left out to fit the context of {self._ctx:,} tokens."
            )
            prompt.findings.append(finding("history-trimmed", summary))
        return prompt
