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
from ...protocol.requests import Chat, GenerationOptions, Prompt, RawText, TokenIds, Trimming
from ..engine.tiles import Tile
from ..engine.vocab import Vocab
from .chat_format import ChatFormat, thinking_variables
from .images import MarkedChat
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
USUAL_ANSWER = 1024  # tokens that a trimmed prompt leaves free, without `max_tokens`
_END_OF_TEXT = "qendoftext"
_KEPT_TEMPLATES = 4  # each has a process
_NAME_ONE = (
    f"Load another GGUF of the model, or name a template with `--chat-template FILE`. `--chat-template "
    f"{GENERIC_TEMPLATE}` accepts a generic one, and `model.complete` needs none."
)
_Content = tuple[tuple[ChatMessage, ...], list[Tool]]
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
        self._with_template = functools.lru_cache(_KEPT_TEMPLATES)(self._another)
        self._failure: Finding | None = None
        if renderers:
            self._renderers = renderers
            problem = self._try()
            if problem:
                renderers.close()
                self._failure = finding("chat-template-failed", "The chat template does not work.", problem, _NAME_ONE)
                self.findings.append(replace(self._failure, severity="warning"))
        elif not template:
            self.findings.append(finding("chat-template-fallback", evidence="tokenizer.chat_template is absent"))
        if self._failure or not (template and renderers):
            template, self._stop = (_CHATML, []) if vocab.has_control("<|im_start|>") else (_PLAIN, ["\nUser:"])
            self._renderers = Renderers(template)
        self.format = ChatFormat(template, self._render, set(filter(None, map(vocab.text, vocab.endings))))

    def suited_to(self, prompt: Prompt) -> Prompts:
        """These, unless it is a chat that brings its own template."""
        if not (isinstance(prompt, Chat) and prompt.template):
            return self
        other = self._with_template(prompt.template)
        other.ctx = self.ctx
        return other

    def _another(self, template: str) -> Prompts:
        renderers = None if template == GENERIC_TEMPLATE else Renderers(template)
        return Prompts(
            self._vocab, template, renderers, self.ctx, marks_history=self.marks_history, projector=self._projector
        )

    def _try(self) -> str:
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
        if self._failure:
            raise LLMError(self._failure)
        findings = list(self.findings)
        tools = options.tools or []
        marked = MarkedChat(chat.messages, self._vocab, self._projector)
        messages, tools = self._shielded((marked.messages, tools))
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
            text += self._past_thinking(text, may_call=bool(tools) and options.tool_choice != "none")
        if bounded:
            self._refuse_huge(text)
        tokens, tiles = marked.encode(text)
        findings += marked.findings
        built = BuiltPrompt(tokens, text, self._stop, findings=findings, tiles=tiles)
        if self.marks_history and variables["add_generation_prompt"]:
            history = self._render(turns, variables | {"add_generation_prompt": False})
            built.history_length = common_prefix(marked.encode(history)[0], tokens)
        return built

    def _shielded(self, content: _Content) -> _Content:
        """Before any markers of our own are put among them."""
        shielded: _Content = msgspec.convert(self._vocab.shield(msgspec.to_builtins(content)), _Content)
        return shielded

    def _continued(self, turns: list[JsonObject], variables: JsonObject) -> str:
        """Up to the end of the last message's text, whatever the template writes after that."""
        *earlier, last = turns
        if last["role"] != "assistant" or last.get("tool_calls"):
            raise invalid("Only an assistant's text can be continued.", "End the messages with one.")
        text = self._render([*earlier, last | {"content": last["content"] + _END_OF_TEXT}], variables)
        if _END_OF_TEXT not in text:
            raise error("chat-template-failed", "The template leaves out the message that was to be continued.")
        return text.rpartition(_END_OF_TEXT)[0]

    def _past_thinking(self, prompt: str, *, may_call: bool) -> str:
        """Many templates open the thinking whatever they are told, or leave it to the model."""
        style = self.format.style
        ending = prompt.rstrip()
        if not style or (style.lead and ending.endswith(style.lead.strip())):
            return ""
        added = style.closing + style.gap if ending.endswith(style.opening.strip()) else ""
        if style.lead and not may_call:  # a call is a message of its own, in place of the text
            added += style.lead if (ending + added).endswith(style.next_message) else style.next_message + style.lead
        return added

    def _refuse_huge(self, text: str) -> None:
        sample = max(_LONG_TEXT, 12 * self.ctx)
        if len(text) > sample and (tokens := len(self._vocab.encode(text[:sample]))) > self.ctx:
            raise self._overflow(f"about {tokens * len(text) // sample:,}", tokens * len(text) // sample)

    def _overflow(self, amount: str, tokens: int) -> LLMError:
        summary = f"The prompt has {amount} tokens, and the context holds {self.ctx:,}, the answer included."
        return error("context-overflow", summary, f"prompt={tokens} ctx={self.ctx}")

    def _trimmed(self, messages: Sequence[ChatMessage], trimming: Trimming, options: GenerationOptions) -> BuiltPrompt:
        """Without the oldest turns, if they would leave too little for the answer."""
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
