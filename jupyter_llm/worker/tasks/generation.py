"""One answer: choosing its tokens, and knowing when it is over."""

from __future__ import annotations

import json
import time
from dataclasses import asdict, dataclass

import numpy as np

from ...core.findings import finding
from ...core.options import SAMPLING_DEFAULTS
from ...protocol.framing import Message
from ..chat import tools
from ..chat.prompts import Prompts
from ..chat.thinking import Splitter
from ..decoding.drafts import Drafter
from ..decoding.grammar import Grammar, Grammars
from ..decoding.labels import Labels
from ..decoding.transcript import Transcript
from ..engine.model import Engine, Logits, Sampler
from ..engine.vocab import Vocab
from ..scheduling.job import Chunk
from ..scheduling.scheduler import Scheduler
from .analysis import describe, log_softmax, rate
from .task import Task, Ticket


@dataclass(frozen=True)
class Parts:
    """What every request on a model shares."""

    engine: Engine
    vocab: Vocab
    prompts: Prompts
    grammars: Grammars
    ctx: int


class Generation(Task):
    """It runs free until its thinking is over. Then a grammar or a set of labels takes over, if it has one."""

    def __init__(self, ticket: Ticket, request: Message, parts: Parts) -> None:
        self._options = options = SAMPLING_DEFAULTS | request["options"]
        self._parts, self._vocab = parts, parts.vocab
        self._grammar: Grammar | None = None
        self._labels: Labels | None = None
        may_call = bool(options.get("tools")) and options.get("tool_choice") != "none"
        if may_call:
            self._grammar = parts.grammars.start("set of tools", tools.call_schema(options["tools"]))
        elif kind := next((kind for kind in ("schema", "regex") if kind in options), None):
            self._grammar = parts.grammars.start(kind, options[kind])
        elif "choices" in options:
            exhaustive = not request.get("bulk") or options["temperature"] > 0
            self._labels = Labels(
                list(map(self._vocab.encode, options["choices"])), self._vocab.endings, exhaustive=exhaustive
            )
        self._prompt = prompt = parts.prompts.build(
            request, room=max(map(len, self._labels.paths)) if self._labels else 1
        )
        super().__init__(
            ticket, list(prompt.tokens), bulk=request.get("bulk", False), exact=options.get("exact", False)
        )

        splitter = Splitter(parts.prompts.thinking if "messages" in request else None, prompt.text)
        stops = options.get("stop", []) + prompt.stop
        self._transcript = Transcript(
            self._vocab, splitter, stops, may_call=may_call, strip_space="messages" in request
        )
        self._sampler = Sampler(parts.engine, options)
        self._must_call = may_call and options.get("tool_choice") == "required"
        self._typed = not may_call and bool(self._grammar or self._labels)
        self._guided_from: int | None = None  # where the constraint took over
        self._shortcuts = request.get("shortcuts", True) and "logprobs" not in options  # a forced token has no logits
        self._streams = not (self.bulk or request.get("whole"))
        self._echo = request.get("echo", False)
        self._rated: list[Message] = []
        self._drafter = Drafter()
        self._first_token_at = 0.0
        self._extras: Message = {}
        self._steer(None)

    def propose(self, limit: int) -> None:
        if self._shortcuts and self.answering and not (self.exact or self._grammar or self._labels):
            self.draft = self._drafter.propose(self.tokens, min(limit, self._room() - 1))

    def advance(self, chunk: Chunk, rows: range, scheduler: Scheduler) -> None:
        first, self.answering = not self.answering, True
        self._first_token_at = self._first_token_at or time.monotonic()
        guesses, accepted = chunk.tokens[len(chunk.tokens) - chunk.drafted :], 0
        # Each guess is checked against a real sample, so the answer is what it would have been without them.
        for row, guess in zip(rows, [*guesses, None], strict=True):
            length = len(self.tokens)
            self._step(row, scheduler)
            if self.done or self.tokens[length:] != [guess]:
                break
            accepted += 1
        if guesses:
            scheduler.reject(self, len(guesses) - accepted)
            self._drafter.learn(len(guesses), accepted)
        if first and not self.done:
            self.flush()

    def _step(self, row: int, scheduler: Scheduler) -> None:
        logits, splitter = self._parts.engine.logits(row), self._transcript.splitter
        if self._vocab.suppressed:
            logits[self._vocab.suppressed] = -np.inf
        if splitter.phase == "undecided" and (self._typed or self._must_call):
            length = len(self.tokens)
            self._decide_on_thinking(logits)
            self._steer(None)
            if self.done or len(self.tokens) > length:  # so these logits are out of date
                return None
        logprobs, length = log_softmax(logits) if "logprobs" in self._options else None, len(self.tokens)
        answering = splitter.phase != "thinking" and not self._transcript.calling
        if self._labels and self._guided_from is not None:
            self._labels.observe(logits)
        elif self._grammar and self._guided_from is not None:
            self._take([self._grammar.pick(self._sampler, row, logits)])
        elif (token := self._sampler.sample(row, logits)) not in self._vocab.endings:
            self._take([token])
        elif splitter.phase == "thinking":  # it would end with no answer at all
            self._force(splitter.style.closing)
        else:
            return self._end("stop")
        if logprobs is not None and answering and len(self.tokens) > length:
            self._rated.append(rate(self._vocab, logprobs, self.tokens[length], self._options["logprobs"]))
        return self._steer(scheduler)

    def _decide_on_thinking(self, logits: Logits) -> None:
        """A constrained answer may think first, if that is what the model would do."""
        splitter = self._transcript.splitter
        likeliest = self._vocab.text(int(logits.argmax())).strip()
        if likeliest and splitter.style.opening.startswith(likeliest) and self._options.get("think") is not False:
            self._force(splitter.style.opening)
        else:
            self._force(splitter.style.lead)
            splitter.skip_to_answer()

    def _steer(self, scheduler: Scheduler | None) -> None:
        """Hand over to the constraint when it is due, take what it forces, and end if that is due."""
        transcript = self._transcript
        if self._guided_from is None and transcript.splitter.phase == "answer":
            if self._must_call and not transcript.calling:
                transcript.start_verbatim()
                self._force(tools.OPENING)
            if self._typed or transcript.calling:
                self._begin_guided()
        if self._guided_from is not None and self._labels:
            return self._seek_label(scheduler)
        if self._guided_from is not None and self._grammar:
            forced = self._grammar.forced() if self._shortcuts else []
            if self._take(forced) and self._grammar.complete:
                return self._end("stop")
        if transcript.stopped:
            return self._end("stop")
        return self._end("length") if self._room() <= 0 else None

    def _begin_guided(self) -> None:
        if self._transcript.calling:
            if not self._vocab.text(self.tokens[-1]).endswith("\n"):
                self._force("\n")
            self._transcript.call = ""
        else:
            if self.generated:
                self._force(self._transcript.splitter.style.gap)
            self._transcript.start_verbatim()
        self._guided_from = len(self.tokens)

    def _seek_label(self, scheduler: Scheduler | None) -> None:
        assert self._labels and self._guided_from is not None
        if (fork := self._labels.next_fork()) is not None:
            if self._guided_from + len(fork) > self._parts.ctx or self.generated >= self._max_tokens:
                return self._end("length")
            self.tokens = self.tokens[: self._guided_from] + fork
            return scheduler.requeue(self) if scheduler else None
        chosen = self._labels.choose(self._options["temperature"], self._options.get("seed"))
        self.generated += len(self._labels.paths[chosen])
        self._transcript.write(self._options["choices"][chosen])
        self._extras = {} if self.bulk else {"probabilities": self._labels.probabilities}
        return self._end("stop")

    @property
    def _max_tokens(self) -> int:
        return int(self._options.get("max_tokens", self._parts.ctx))

    def _room(self) -> int:
        return min(self._max_tokens - self.generated, self._parts.ctx - len(self.tokens))

    def _take(self, tokens: list[int]) -> bool:
        """Add as many as there is room for. Returns whether that was all."""
        for token in tokens:
            if token not in self._vocab.endings:
                if self._room() <= 0:
                    return False
                self.tokens.append(token)
                self.generated += 1
                self._transcript.add(token)
        return True

    def _force(self, text: str) -> None:
        self._take(self._vocab.encode(text, controls=True) if text else [])

    def flush(self) -> None:
        if self._streams and (written := self._transcript.take()):
            self.ticket.send({"event": "text", **written})

    def cancel(self) -> None:
        self._end("cancelled")

    def _end(self, reason: str) -> None:
        self._transcript.end(whole=reason == "stop")
        findings, prompt = list(self._prompt.findings), len(self._prompt.tokens)
        if reason == "length" and self.generated >= self._max_tokens:
            findings.append(finding("max-tokens-reached", f"The answer was cut at max_tokens={self.generated:,}."))
        elif reason == "length":
            summary = (
                f"The answer was cut: with the prompt's {prompt:,} tokens, it filled the context of "
                f"{self._parts.ctx:,}."
            )
            findings.append(finding("context-overflow", summary, severity="warning"))
        elif reason == "stop" and self._transcript.calling:
            self._extras = {"tool_calls": [json.loads(self._transcript.call)]}
        self._extras |= {"logprobs": self._rated} if "logprobs" in self._options else {}
        self._extras |= (
            {"prompt": [describe(self._vocab, token) for token in self._prompt.tokens]} if self._echo else {}
        )
        usage = {
            "prompt_tokens": prompt,
            "cached_tokens": min(self.cached or 0, prompt),
            "completion_tokens": self.generated,
        }
        self.finish(
            {
                **self._transcript.take(),
                **self._extras,
                "finish_reason": reason,
                "usage": usage,
                "steps": self.steps,
                "seconds": time.monotonic() - self._first_token_at if self._first_token_at else 0,
                "skipped_turns": self._prompt.skipped_turns,
                "findings": [asdict(found) for found in findings],
            }
        )
