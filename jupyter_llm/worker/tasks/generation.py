"""One answer: choosing its tokens, and knowing when it is over."""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ...core.findings import Finding, error, finding
from ...core.options import LEAST_LABEL_MASS, Sampling
from ...protocol.events import Answer, FinishReason, TokenInfo, Usage
from ...protocol.messages import FunctionCall
from ...protocol.requests import Chat, Generate
from ..chat.prompts import BuiltPrompt, Prompts
from ..decoding.call_grammar import CallGrammar, CallGrammars
from ..decoding.drafts import Drafter
from ..decoding.grammar import Grammar, Grammars
from ..decoding.labels import Labels, LabelTrie
from ..decoding.splitter import Phase, Splitter, Triggers
from ..decoding.transcript import Transcript
from ..engine.model import Engine, Logits
from ..engine.sampler import Sampler, sampling_of
from ..engine.vocab import Vocab
from ..scheduling.job import Chunk
from ..scheduling.prompt_cache import LONG_PROMPT
from ..scheduling.scheduler import Scheduler
from .analysis import describe, log_softmax, rate
from .calling import Calling, NoMoreCalls
from .task import SequenceTask, Ticket
from .truncation import truncated

_SLOW_PROMPT_SECONDS = 5


@functools.lru_cache(8)
def _label_trie(vocab: Vocab, labels: tuple[str, ...]) -> LabelTrie:
    return LabelTrie(labels, vocab.encode_continuation)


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
        """It can shrink while an answer is being written."""
        return self.prompts.ctx


class Generation(SequenceTask):
    """It samples freely until its thinking is over, or a call begins. Then a grammar or a set of labels takes over."""

    def __init__(self, ticket: Ticket, request: Generate, model: LoadedModel) -> None:
        options = request.options
        if options.think is None and (request.bulk or options.choices):  # rows and labels are wanted at once
            options = replace(options, think=False)
        self._request = request
        self._options = options
        self._model = model
        self._vocab = model.vocab
        self._sampling = sampling_of(options, model.sampling)
        self._max_tokens = options.max_tokens or model.ctx
        self._prompts = model.prompts.suited_to(request.prompt)
        self._calling: Calling | None = None
        self._no_calls: NoMoreCalls | None = None
        triggers = Triggers()
        if options.tools and options.tool_choice != "none":
            self._calling = Calling(options, self._prompts.format, model.call_grammars)
            triggers = self._calling.triggers
        if options.tools and options.tool_choice == "none":
            self._no_calls = NoMoreCalls(options.tools, self._prompts.format, self._vocab)
            triggers = self._no_calls.triggers
        self._grammar = self._start_grammar()
        self._labels = self._start_labels()
        self._shortcuts = request.shortcuts and options.logprobs is None  # a forced token has no logits

        self._prompt = self._build_prompt()
        super().__init__(ticket, list(self._prompt.tokens), self._prompt.tiles, exact=bool(options.exact))
        if not (self.bulk or self.exact):
            self.history_length = self._prompt.history_length

        opens_answer = isinstance(request.prompt, Chat) and not request.prompt.continues
        style = self._prompts.format.style if opens_answer else None
        self._splitter = Splitter(style, self._prompt.text, triggers)
        stops = [*(options.stop or []), *self._prompt.stop]
        self._transcript = Transcript(self._vocab, self._splitter, stops, strip_space=opens_answer)
        self._sampler = Sampler(model.engine.vocabulary_size, self._sampling)
        self._drafter = Drafter()
        self._constrained_from: int | None = None  # the position at which the constraint took over
        self._logprobs: list[TokenInfo] = []
        self._first_token_at: float | None = None
        self._steps = 0
        self._settle()

    def _start_grammar(self) -> Grammar | None:
        if self._calling:
            return None
        if self._options.schema is not None:
            return self._model.grammars.for_schema(self._options.schema)
        if self._options.regex is not None:
            return self._model.grammars.for_regex(self._options.regex)
        if self._options.grammar is not None:
            return self._model.grammars.for_gbnf(self._options.grammar)
        return None

    def _start_labels(self) -> Labels | None:
        choices = self._options.choices
        if self._grammar or self._calling or not choices:
            return None
        return Labels(_label_trie(self._vocab, tuple(choices)), self._request.label_detail)

    def _build_prompt(self) -> BuiltPrompt:
        prompt = self._request.prompt
        prompts = self._prompts
        label_tokens = self._labels.trie.depth if self._labels else None
        if isinstance(prompt, Chat) and (prompt.fields or prompt.cuts_results):
            return truncated(prompts, prompt, self._options, label_tokens)
        return prompts.build(prompt, self._options, reserved=label_tokens or 1)

    @property
    def _is_constrained_throughout(self) -> bool:
        """But for its thinking."""
        return bool(self._grammar or self._labels or (self._calling and self._calling.leaves_no_free_text))

    def propose(self, limit: int) -> None:
        if self._shortcuts and self.answering and not (self.exact or self._grammar or self._labels or self._calling):
            self.draft = self._drafter.propose(self.tokens, min(limit, self._tokens_left() - 1))

    @property
    def can_look_ahead(self) -> bool:
        """A greedy answer seldom needs a mask."""
        return bool(self._grammar) and self._constrained_from is not None and not self._sampler.greedy

    def look_ahead(self) -> None:
        if self._grammar:
            self._grammar.mask()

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
            self._drafter.learn(len(guesses), accepted)
        if self.done:
            return
        if self._labels and self._constrained_from is not None:
            scheduler.rewind(self)  # its tokens now lead along another spelling
        if is_first:
            self.flush()

    def _sample_along(self, rows: range, guesses: list[int]) -> int:
        """Each guess is checked against a real sample, so the answer is what it would have been without them."""
        accepted = 0
        for row, guess in zip(rows, [*guesses, None], strict=True):
            length = len(self.tokens)
            self._use_logits(row)
            if self.done or self.tokens[length:] != [guess]:
                break
            accepted += 1
        return accepted

    def _use_logits(self, row: int) -> None:
        logits = self._model.engine.logits(row)
        if self._vocab.suppressed:
            logits[self._vocab.suppressed] = -np.inf
        length = len(self.tokens)
        if self._splitter.may_start_thinking and self._is_constrained_throughout:
            self._decide_on_thinking(logits)
            self._settle()
            if self.done or len(self.tokens) > length:  # so these logits are out of date
                return

        alternatives = self._options.logprobs
        in_answer = self._splitter.phase not in (Phase.THINKING, Phase.CALL)
        logprobs = None
        if alternatives is not None and in_answer:
            logprobs = log_softmax(logits)
        self._choose(logits)
        if self.done:
            return
        if logprobs is not None and len(self.tokens) > length:
            self._logprobs.append(rate(self._vocab, logprobs, self.tokens[length], alternatives or 0))
        self._settle()

    def _choose(self, logits: Logits) -> None:
        constrained = self._constrained_from is not None
        if constrained and self._labels:
            self._labels.observe(log_softmax(logits))
        elif constrained and self._grammar:
            self._append([self._grammar.pick(self._sampler, logits)])
        elif constrained and self._calling and self._calling.grammar:
            self._continue_calls(self._calling.grammar, logits)
        else:
            self._sample_freely(logits)

    def _continue_calls(self, grammar: CallGrammar, logits: Logits) -> None:
        token = grammar.pick(self._sampler, logits)
        if token is not None:
            self._append([token])
        if token is None or grammar.complete:
            self._end("stop")

    def _sample_freely(self, logits: Logits) -> None:
        token = self._sampler.sample(logits)
        if self._no_calls and self._transcript.is_blank and self._splitter.phase is not Phase.THINKING:
            while not self._no_calls.may_open_answer(token):
                logits[token] = -np.inf
                token = self._sampler.sample(logits)
        if token not in self._vocab.endings:
            self._append([token])
        elif self._splitter.phase is Phase.THINKING:  # it would end with no answer at all
            self._close_thinking()
        else:
            self._end("stop")

    def _close_thinking(self) -> None:
        self._force(self._splitter.style.closing)
        if not (self._calling or self._is_constrained_throughout):
            self._force(self._splitter.message_start + self._splitter.style.lead)

    def _decide_on_thinking(self, logits: Logits) -> None:
        """A constrained answer may think first, if that is what the model would do."""
        opening = self._splitter.message_start + self._splitter.style.opening
        likeliest = self._vocab.text(int(logits.argmax())).strip()
        if likeliest and opening.lstrip().startswith(likeliest) and self._options.think is not False:
            self._force(opening)
        else:
            self._start_constraint()

    def _settle(self) -> None:
        """Do all that needs no logits: hand over to the constraint, take what it forces, and end if that is due."""
        if self._options.think is False and self._splitter.phase is Phase.THINKING:
            self._close_thinking()
        if self._no_calls and self._splitter.phase is Phase.CALL:  # what came before it is the answer
            self._end("stop")
            return
        if self._constrained_from is None and self._is_constraint_due():
            self._start_constraint()
        constrained = self._constrained_from is not None
        if constrained and self._labels:
            self._follow_next_spelling(self._labels)
        elif self._transcript.stopped or (constrained and self._grammar and self._take_forced_tokens(self._grammar)):
            self._end("stop")
        elif self._tokens_left() <= 0:
            self._end("length")

    def _is_constraint_due(self) -> bool:
        phase = self._splitter.phase
        if phase is Phase.CALL:
            return True
        return self._is_constrained_throughout and phase is not Phase.THINKING and not self._splitter.may_start_thinking

    def _start_constraint(self) -> None:
        splitter = self._splitter
        if self._calling and splitter.phase is Phase.CALL:  # by the model's own choice
            self._calling.catch_up(splitter.call)
        else:
            if splitter.has_thought:
                self._force(splitter.style.gap)
            if splitter.phase is Phase.UNDECIDED:
                self._force(splitter.message_start + ("" if self._calling else splitter.style.lead))
            stops = self._options.stop if self._request.stops_constraint else None
            self._transcript.start_verbatim(Phase.CALL if self._calling else Phase.ANSWER, stops or [])
        self._constrained_from = len(self.tokens)

    def _take_forced_tokens(self, grammar: Grammar) -> bool:
        """Returns whether the answer is now complete."""
        if self._shortcuts and not self._append(grammar.forced()):
            return False
        return grammar.complete or self._transcript.stopped

    def _follow_next_spelling(self, labels: Labels) -> None:
        assert self._constrained_from is not None
        spelling = labels.next_tokens()
        if spelling is None:
            chosen = labels.choose(self._sampling.temperature, self._sampling.seed)
            self.generated += labels.trie.lengths[chosen]
            self._transcript.write(labels.trie.labels[chosen])
            self._end("stop")
        elif self._constrained_from + len(spelling) > self._model.ctx or self.generated >= self._max_tokens:
            self._end("length")
        else:
            self.tokens = self.tokens[: self._constrained_from] + spelling

    def _tokens_left(self) -> int:
        return min(self._max_tokens - self.generated, self._model.ctx - len(self.tokens))

    def _append(self, tokens: list[int]) -> bool:
        """Add as many as the limits allow. Returns whether that was all."""
        for token in tokens:
            if token in self._vocab.endings:
                continue
            if self._tokens_left() <= 0:
                return False
            self.tokens.append(token)
            self.generated += 1
            self._transcript.add(token)
        return True

    def _force(self, text: str) -> None:
        if text:
            self._append(self._vocab.encode_continuation(text, controls=True))

    def flush(self) -> None:
        if not self._request.stream:
            return
        written = self._transcript.take()
        if written.text or written.thinking:
            self.ticket.send(written)

    def cancel(self) -> None:
        self._end("cancelled")

    def _end(self, reason: FinishReason) -> None:
        self._transcript.end(whole=reason == "stop")
        prompt = self._prompt
        findings = [*prompt.findings, *self.findings]
        if self._was_slow_to_read():
            findings.append(finding("prompt-slow", f"Reading the prompt took {self.reading_seconds:.0f} s."))
        if reason == "length":
            findings.append(self._limit_met())
        calls: tuple[FunctionCall, ...] = ()
        rest = self._transcript.take()
        if self._calling and self._splitter.call:
            calls, text = self._calling.read(self._splitter.call, reason)
            rest = replace(rest, text=rest.text + text)
        elif self._splitter.call and self._transcript.is_blank and reason == "stop":
            raise error("tool-call-malformed", "The model would only make calls, where it had to answer.")
        answer = Answer(
            finish_reason=reason,
            text=rest.text,
            thinking=rest.thinking,
            usage=Usage(len(prompt.tokens), min(self.cached or 0, len(prompt.tokens)), self.generated),
            seconds=time.monotonic() - self._first_token_at if self._first_token_at else 0,
            steps=self._steps,
            context=self._model.ctx,
            skipped_turns=prompt.skipped_turns,
            tool_calls=calls,
            logprobs=None if self._options.logprobs is None else tuple(self._logprobs),
            prompt=tuple(describe(self._vocab, token) for token in prompt.tokens) if self._request.echo else None,
            findings=tuple(findings),
        )
        if self._labels and reason == "stop":
            answer = self._with_labels(answer, self._labels)
        self.finish(answer)

    def _with_labels(self, answer: Answer, labels: Labels) -> Answer:
        findings = answer.findings
        if labels.mass < LEAST_LABEL_MASS and len(labels.trie.labels) > 1 and not self.bulk:  # a map sums its rows up
            fix = "End the prompt by naming the labels, or put a few solved examples before it."
            findings += (finding("labels-unlikely", evidence=f"label_mass={labels.mass:.2g}", fix=fix),)
        probabilities = None if self._request.label_detail == "winner" else tuple(labels.probabilities)
        return replace(
            answer, probabilities=probabilities, label_mass=labels.mass, rough=labels.rough, findings=findings
        )

    def _was_slow_to_read(self) -> bool:
        """And a prompt cache, which is off, would spare that."""
        if self.bulk or self.exact or self.tiles or self.ticket.prompt_cache or self.findings:
            return False
        return len(self._prompt.tokens) >= LONG_PROMPT and self.reading_seconds > _SLOW_PROMPT_SECONDS

    def _limit_met(self) -> Finding:
        if self.generated >= self._max_tokens:
            return finding("max-tokens-reached", f"The answer was cut at max_tokens={self.generated:,}.")
        prompt = len(self._prompt.tokens)
        ctx = self._model.ctx
        summary = f"The answer was cut: with the prompt's {prompt:,} tokens, it filled the context of {ctx:,}."
        return finding("context-overflow", summary, severity="warning")
