"""One answer: choosing its tokens, and knowing when it is over."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ...core.findings import Finding, finding
from ...core.options import Sampling
from ...core.sequences import common_prefix
from ...protocol.events import Answer, FinishReason, TokenInfo, Usage
from ...protocol.requests import Chat, Generate
from ..chat.prompts import BuiltPrompt, Prompts
from ..decoding.calls import CallGrammars, Calls, NoCalls
from ..decoding.decoder import Constraint, Decoder, FreeText
from ..decoding.grammar import Grammars
from ..decoding.guesser import Guesser
from ..decoding.labels import Labels
from ..decoding.output import Output
from ..decoding.stream_parser import Phase, StreamParser
from ..engine.model import Engine, Logits
from ..engine.sampler import Sampler, log_softmax, sampling_of
from ..engine.vocab import Vocab
from ..scheduling.prompt_cache import LONG_PROMPT
from ..scheduling.scheduler import Scheduler
from ..scheduling.sequence import Chunk
from .analysis import describe, rate
from .task import SequenceTask, Ticket
from .truncation import truncated

_SLOW_PREFILL_SECONDS = 5


@dataclass(frozen=True)
class LoadedModel:
    """What every request on a model shares."""

    engine: Engine
    vocab: Vocab
    prompts: Prompts
    grammars: Grammars
    call_grammars: CallGrammars
    sampling: Sampling  # its defaults

    @property
    def ctx(self) -> int:
        """The size of the context, which can shrink while an answer is being written."""
        return self.prompts.ctx


class Generation(SequenceTask):
    """An answer. It is free text until its thinking is over or a call begins, and then its constraint takes over."""

    def __init__(self, ticket: Ticket, request: Generate, model: LoadedModel) -> None:
        options = request.options
        if options.think is None and (request.bulk or options.choices):  # rows and labels are wanted at once
            options = replace(options, think=False)
        self._request = request
        self._options = options
        self._model = model
        self._vocab = model.vocab
        self._shortcuts = request.shortcuts and options.logprobs is None  # a forced token has no logits
        sampling = sampling_of(options, model.sampling)
        prompts = model.prompts.suited_to(request.prompt)

        self._decoder: Decoder = FreeText()
        self._constraint: Constraint | None
        if options.tools and options.tool_choice != "none":
            self._constraint = Calls(options, prompts.format, model.call_grammars)
            triggers = self._constraint.triggers
        else:
            if options.tools:
                self._decoder = NoCalls(options.tools, prompts.format)
            triggers = self._decoder.triggers
            self._constraint = model.grammars.start(request)
            if options.choices and not self._constraint:
                self._constraint = Labels(request, model.vocab, sampling)

        self._prompt = self._build_prompt(prompts)
        super().__init__(ticket, list(self._prompt.tokens), self._prompt.tiles, exact=bool(options.exact))
        if not (self.bulk or self.exact):
            self.history_length = self._prompt.history_length

        opens_answer = isinstance(request.prompt, Chat) and not request.prompt.continues
        style = prompts.format.style if opens_answer else None
        stops = options.stop or []
        self._parser = StreamParser(style, self._prompt.text, triggers)
        self._output = Output(
            model.vocab,
            self._parser,
            self.tokens,
            max_tokens=options.max_tokens or model.ctx,
            ctx=lambda: model.ctx,
            stops=[*stops, *self._prompt.stop],
            constrained_stops=stops if request.stops_constraint else [],
            strip_space=opens_answer,
        )
        self._sampler = Sampler(model.engine.vocabulary_size, sampling)
        self._logprobs: list[TokenInfo] = []
        self._first_token_at: float | None = None
        self._steps = 0
        self._decoder.start(self._output)
        self._settle()

    def _build_prompt(self, prompts: Prompts) -> BuiltPrompt:
        prompt = self._request.prompt
        reserved = self._constraint.reserved_tokens if self._constraint else None
        if isinstance(prompt, Chat) and (prompt.fields or prompt.cuts_results):
            return truncated(prompts, prompt, self._options, reserved)
        return prompts.build(prompt, self._options, reserved=reserved or 1)

    @property
    def generated(self) -> int:
        return self._output.generated

    @property
    def room_for_guesses(self) -> int:
        if not self._shortcuts or self.exact or (self._constraint and self._constraint.backtracks):
            return 0
        return max(0, self._output.tokens_left - 1)

    def guesser(self) -> Guesser:
        return Guesser(self._model.engine.vocabulary_size, self._vocab.endings, self._decoder.copy_of_matcher())

    @property
    def can_look_ahead(self) -> bool:
        return self._decoder.can_look_ahead and not self._sampler.greedy  # a greedy answer seldom needs a mask

    def look_ahead(self) -> None:
        self._decoder.look_ahead()

    def advance(self, chunk: Chunk, rows: range, scheduler: Scheduler) -> None:
        is_first = not self.answering
        if is_first:
            self.answering = True
            self._first_token_at = time.monotonic()
        self._steps += 1
        guesses = chunk.tokens[len(chunk.tokens) - chunk.drafted :]
        accepted = self._sample_along(rows, guesses)
        if guesses:
            scheduler.reject(self, len(guesses) - accepted)
        if self.done:
            return
        if self._decoder.backtracks:
            scheduler.rewind(self)
        if is_first:
            self.flush()

    def _sample_along(self, rows: range, guesses: list[int]) -> int:
        """How many guesses were right. Each is checked against a real sample, so they never change the answer."""
        accepted = 0
        while True:
            length = len(self.tokens)
            self._use_logits(rows[accepted])
            written = self.tokens[length:]  # several, if the token forced others
            right = common_prefix(written, guesses[accepted:])
            if self.done:
                return accepted
            accepted += right
            if not written or right < len(written):
                return accepted

    def _use_logits(self, row: int) -> None:
        logits = self._model.engine.logits(row)
        if self._vocab.suppressed:
            logits[self._vocab.suppressed] = -np.inf
        length = len(self.tokens)
        if self._constraint and self._constraint.covers_answer and self._parser.may_start_thinking:
            self._think_or_start(self._constraint, logits)
            self._settle()
            if self.done or len(self.tokens) > length:  # so these logits are out of date
                return

        alternatives = self._options.logprobs
        phase = self._parser.phase
        logprobs = None
        if alternatives is not None and phase not in (Phase.THINKING, Phase.CALL):
            logprobs = log_softmax(logits)
        token = self._decoder.pick(self._sampler, logits)
        if phase is Phase.THINKING and token in self._vocab.endings:  # it would end with no answer at all
            self._close_thinking()
        elif token is not None:
            self._output.append([token])
            if logprobs is not None and len(self.tokens) > length:
                self._logprobs.append(rate(self._vocab, logprobs, token, alternatives or 0))
        self._settle()

    def _close_thinking(self) -> None:
        self._output.force(self._parser.style.closing)
        if not self._constraint:
            self._output.force(self._parser.message_start + self._parser.style.lead)

    def _think_or_start(self, constraint: Constraint, logits: Logits) -> None:
        """Let a constrained answer think first, if that is what the model would do."""
        opening = self._parser.message_start + self._parser.style.opening
        likeliest = self._vocab.text(int(logits.argmax())).strip()
        if likeliest and opening.lstrip().startswith(likeliest) and self._options.think is not False:
            self._output.force(opening)
        else:
            self._hand_over(constraint)

    def _hand_over(self, constraint: Constraint) -> None:
        self._decoder = constraint
        constraint.start(self._output)

    def _settle(self) -> None:
        """Do all that needs no logits: hand over to the constraint, take what it forces, and end if that is due."""
        if self._options.think is False and self._parser.phase is Phase.THINKING:
            self._close_thinking()
        constraint = self._constraint
        if constraint and constraint is not self._decoder and constraint.is_due(self._output):
            self._hand_over(constraint)
        if self._output.stopped or self._take_forced_tokens():
            self._end("stop")
        elif self._decoder.is_out_of_room:
            self._end("length")

    def _take_forced_tokens(self) -> bool:
        """Returns whether the answer is now complete."""
        if self._shortcuts and not self._output.append(self._decoder.forced()):
            return False
        return self._decoder.complete or self._output.stopped

    def flush(self) -> None:
        if not self._request.stream:
            return
        written = self._output.take()
        if written.text or written.thinking:
            self.ticket.send(written)

    def cancel(self) -> None:
        self._end("cancelled")

    def _end(self, reason: FinishReason) -> None:
        self._output.end(whole=reason == "stop")
        prompt = self._prompt
        findings = [*prompt.findings, *self.findings]
        if self._would_gain_from_prompt_cache():
            findings.append(finding("prompt-slow", f"Reading the prompt took {self.prefill_seconds:.0f} s."))
        if reason == "length":
            findings.append(self._limit_finding())
        rest = self._output.take()
        answer = Answer(
            finish_reason=reason,
            text=rest.text,
            thinking=rest.thinking,
            usage=Usage(len(prompt.tokens), min(self.cached or 0, len(prompt.tokens)), self.generated),
            seconds=time.monotonic() - self._first_token_at if self._first_token_at else 0,
            stopped_at=self._output.stopped_at,
            steps=self._steps,
            context=self._model.ctx,
            skipped_turns=prompt.skipped_turns,
            logprobs=None if self._options.logprobs is None else tuple(self._logprobs),
            prompt=tuple(describe(self._vocab, token) for token in self._shown_tokens())
            if self._request.echo
            else None,
            findings=tuple(findings),
        )
        self.finish(self._decoder.finish(answer))

    def _shown_tokens(self) -> list[int]:
        """The prompt, and what the answer was made to begin with."""
        opening = self._request.label_opening
        return self._prompt.tokens + (self._vocab.encode_continuation(opening) if opening else [])

    def _would_gain_from_prompt_cache(self) -> bool:
        if self.bulk or self.exact or self.tiles or self.ticket.prompt_cache or self.findings:
            return False
        return len(self._prompt.tokens) >= LONG_PROMPT and self.prefill_seconds > _SLOW_PREFILL_SECONDS

    def _limit_finding(self) -> Finding:
        if self.generated >= self._output.max_tokens:
            return finding("max-tokens-reached", f"The answer was cut at max_tokens={self.generated:,}.")
        prompt = len(self._prompt.tokens)
        ctx = self._model.ctx
        summary = f"The answer was cut: with the prompt's {prompt:,} tokens, it filled the context of {ctx:,}."
        return finding("context-overflow", summary, severity="warning")
