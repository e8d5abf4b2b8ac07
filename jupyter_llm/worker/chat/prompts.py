"""From a request's text or messages to tokens that fit the context."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import msgspec

from ...core.findings import Finding, LLMError, error, finding, invalid
from ...core.json_values import JsonObject
from ...core.options.parse import GENERIC_TEMPLATE
from ...core.sequences import common_prefix
from ...core.units import count
from ...protocol.messages import ChatMessage, Tool
from ...protocol.requests import Chat, Gap, GenerationOptions, Prompt, RawText, TokenIds, Trimming
from ..engine.tiles import Tile
from ..engine.vocab import Vocab
from .chat_format import ChatFormat, thinking_variables
from .images import MarkedChat
from .infill import infill_tokens
from .renderers import Renderers
from .turns import as_plain_turns

if TYPE_CHECKING:
    from ..engine.projector import Projector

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
_SAMPLED_CHARACTERS_A_TOKEN = 12
USUAL_ANSWER = 1024  # tokens that a trimmed prompt leaves free, without `max_tokens`
_END_OF_TEXT = "qendoftext"
_KEPT_TEMPLATES = 4  # each has a process
_TEMPLATE_FIX = (
    f"Load another GGUF of the model, or name a template with `--chat-template FILE`. `--chat-template "
    f"{GENERIC_TEMPLATE}` accepts a generic one, and `model.complete` needs none."
)
_NO_OPTIONS = GenerationOptions()


@dataclass
class BuiltPrompt:
    tokens: list[int]
    text: str = ""
    stop: list[str] = field(default_factory=list)
    skipped_turns: int = 0
    history_length: int = 0  # the tokens before the opening of the answer, which the next turn will share
    findings: list[Finding] = field(default_factory=list)
    tiles: dict[int, Tile] = field(default_factory=dict)  # by the index of their first token


class Prompts:
    def __init__(
        self,
        vocab: Vocab,
        template: str | None,
        renderers: Renderers | None,
        ctx: int,
        *,
        marks_history: bool,
        projector: Projector | None = None,
    ) -> None:
        """`marks_history` is for a model whose cache cannot be rewound to where a turn's answer began."""
        self._vocab = vocab
        self.ctx = ctx
        self.marks_history = marks_history
        self._projector = projector
        self.findings: list[Finding] = []
        self._stop: list[str] = []
        self._variables = {"bos_token": vocab.text(vocab.bos), "eos_token": vocab.text(vocab.eos)}
        self._with_template = functools.lru_cache(_KEPT_TEMPLATES)(self._build_with_template)
        self._failure: Finding | None = None
        if renderers:
            self._renderers = renderers
            problem = self._template_problem()
            if problem:
                renderers.close()
                summary = "The chat template does not work."
                self._failure = finding("chat-template-failed", summary, problem, _TEMPLATE_FIX)
                self.findings.append(replace(self._failure, severity="warning"))
        elif not template:
            self.findings.append(finding("chat-template-fallback", evidence="tokenizer.chat_template is absent"))
        if self._failure or not (template and renderers):
            if vocab.has_control("<|im_start|>"):
                template = _CHATML
            else:
                template = _PLAIN
                self._stop = ["\nUser:"]
            self._renderers = Renderers(template)
        self.format = ChatFormat(template, self._render, set(filter(None, map(vocab.text, vocab.endings))))

    def suited_to(self, prompt: Prompt) -> Prompts:
        """The builder for a prompt: this one, unless it is a chat that brings its own template."""
        if not (isinstance(prompt, Chat) and prompt.template):
            return self
        other = self._with_template(prompt.template)
        other.ctx = self.ctx
        return other

    def _build_with_template(self, template: str) -> Prompts:
        renderers = None if template == GENERIC_TEMPLATE else Renderers(template)
        return Prompts(
            self._vocab, template, renderers, self.ctx, marks_history=self.marks_history, projector=self._projector
        )

    def _template_problem(self) -> str:
        try:
            text = self._render([{"role": "user", "content": "Ping"}], {"add_generation_prompt": True})
        except LLMError as problem:
            return problem.finding.evidence or problem.finding.summary
        return "" if "Ping" in text else "the template leaves out the user's message"

    def _render(self, turns: list[JsonObject], variables: JsonObject) -> str:
        return self._renderers.render(turns, self._variables | variables)

    def close(self) -> None:
        self._renderers.close()

    def build(self, prompt: Prompt, options: GenerationOptions = _NO_OPTIONS, *, reserved: int = 0) -> BuiltPrompt:
        """The prompt's tokens. It is refused unless `reserved` tokens stay free after it."""
        if isinstance(prompt, Chat) and prompt.trimming:
            built = self._trimmed(prompt.messages, prompt.trimming, options)
        else:
            built = self._whole(prompt, options, bounded=True)
        if len(built.tokens) + reserved > self.ctx:
            raise self._overflow(len(built.tokens))
        if not built.tokens:
            raise invalid("The prompt is empty.", "Give some text.")
        return built

    def tokenize(self, prompt: Prompt, options: GenerationOptions = _NO_OPTIONS) -> list[int]:
        """The prompt's tokens, whether or not they fit."""
        return self._whole(prompt, options, bounded=False).tokens

    def _whole(self, prompt: Prompt, options: GenerationOptions, *, bounded: bool) -> BuiltPrompt:
        match prompt:
            case TokenIds(ids):
                if not all(0 <= token < self._vocab.size for token in ids):
                    raise invalid("The prompt holds a token id that this model does not have.", "Send text instead.")
                return BuiltPrompt(ids)
            case RawText(text, Gap() as gap):
                if bounded:
                    self._refuse_huge("".join([*(other for _, other in gap.other_files), text, gap.suffix]))
                return BuiltPrompt(infill_tokens(self._vocab, text, gap), text)
            case RawText(text):
                if bounded:
                    self._refuse_huge(text)
                return BuiltPrompt(self._vocab.with_bos(self._vocab.encode(text, controls=True)), text)
            case Chat():
                return self._chat(prompt, options, bounded=bounded)

    def _chat(self, chat: Chat, options: GenerationOptions, *, bounded: bool) -> BuiltPrompt:
        if self._failure:
            raise LLMError(self._failure)
        findings = list(self.findings)
        marked = MarkedChat(chat.messages, self._vocab, self._projector)
        # They are shielded before any markers of our own are put among them.
        shielded = self._vocab.shield(msgspec.to_builtins((marked.messages, options.tools or [])))
        messages, tools = msgspec.convert(shielded, tuple[tuple[ChatMessage, ...], list[Tool]])
        variables = thinking_variables(options.think) | {"add_generation_prompt": not (chat.closed or chat.continues)}
        if tools or any(message.tool_calls or message.role == "tool" for message in messages):
            calls = self.format.calls
            turns, listed = calls.turns(messages, tools)
            variables["tools"] = listed or None
            if tools and calls.note:
                findings.append(calls.note)
        else:
            turns = as_plain_turns(messages, [])
        if isinstance(options.think, str) and not self.format.takes_effort:
            summary = f"This model's template takes no effort, so `think={options.think}` only allows thinking."
            findings.append(finding("option-not-applied", summary, fix="Use `think=True`."))

        text = self._continued(turns, variables) if chat.continues else self._render(turns, variables)
        if options.think is False and variables["add_generation_prompt"]:
            text += self._skip_thinking(text, may_call=bool(tools) and options.tool_choice != "none")
        if bounded:
            self._refuse_huge(text)
        tokens, tiles = marked.encode(text)
        findings += marked.findings
        built = BuiltPrompt(tokens, text, self._stop, findings=findings, tiles=tiles)
        if self.marks_history and variables["add_generation_prompt"]:
            history = self._render(turns, variables | {"add_generation_prompt": False})
            built.history_length = common_prefix(marked.encode(history)[0], tokens)
        return built

    def _continued(self, turns: list[JsonObject], variables: JsonObject) -> str:
        """The rendering up to the end of the last message's text, whatever the template writes after that."""
        *earlier, last = turns
        if last["role"] != "assistant" or last.get("tool_calls"):
            raise invalid("Only an assistant's text can be continued.", "End the messages with one.")
        text = self._render([*earlier, last | {"content": last["content"] + _END_OF_TEXT}], variables)
        if _END_OF_TEXT not in text:
            raise error("chat-template-failed", "The template leaves out the message that was to be continued.")
        return text.rpartition(_END_OF_TEXT)[0]

    def _skip_thinking(self, prompt: str, *, may_call: bool) -> str:
        """The text that skips the thinking, which many templates open whatever they are told."""
        style = self.format.style
        ending = prompt.rstrip()
        if not style or (style.lead and ending.endswith(style.lead.strip())):
            return ""
        added = style.closing + style.gap if ending.endswith(style.opening.strip()) else ""
        if style.lead and not may_call:  # a call is a message of its own, in place of the text
            if not (ending + added).endswith(style.next_message):
                added += style.next_message
            added += style.lead
        return added

    def _refuse_huge(self, text: str) -> None:
        sample = max(_LONG_TEXT, _SAMPLED_CHARACTERS_A_TOKEN * self.ctx)
        if len(text) > sample and (tokens := len(self._vocab.encode(text[:sample]))) > self.ctx:
            raise self._overflow(tokens * len(text) // sample, "about ")

    def _overflow(self, tokens: int, about: str = "") -> LLMError:
        summary = f"The prompt has {about}{tokens:,} tokens, and the context holds {self.ctx:,}, the answer included."
        return error("context-overflow", summary, f"prompt={tokens} ctx={self.ctx}")

    def _trimmed(self, messages: Sequence[ChatMessage], trimming: Trimming, options: GenerationOptions) -> BuiltPrompt:
        """The prompt without its oldest turns, if they would leave too little for the answer."""
        pinned = messages[: trimming.pinned]
        rest = messages[trimming.pinned :]
        starts = [index for index, message in enumerate(rest) if message.role == "user"]
        most = len(starts) - 1

        def without(turns: int) -> BuiltPrompt:
            return self._chat(Chat((*pinned, *rest[starts[turns] :])), options, bounded=turns == most)

        limit = self.ctx - min(options.max_tokens or USUAL_ANSWER, self.ctx // 4)
        dropped = 0
        built = without(0)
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
