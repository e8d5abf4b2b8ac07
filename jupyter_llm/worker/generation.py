"""One answer: sampling, stopping, and streaming."""

from __future__ import annotations

import time
from dataclasses import asdict

import numpy as np

from ..core.findings import finding
from ..core.options import SAMPLING_DEFAULTS
from ..core.protocol import Message
from .engine import Engine, Sampler
from .prompts import Prompt
from .scheduler import Chunk, Scheduler
from .task import Task, Ticket
from .text import Until, utf8_decoder
from .vocab import Vocab


class Generation(Task):
    def __init__(self, ticket: Ticket, request: Message, prompt: Prompt, engine: Engine, vocab: Vocab, ctx: int) -> None:
        self._options = options = SAMPLING_DEFAULTS | request["options"]
        super().__init__(ticket, list(prompt.tokens), bulk=request.get("bulk", False))
        self._prompt, self._engine, self._vocab, self._ctx = prompt, engine, vocab, ctx
        self._sampler = Sampler(engine, options)
        self._decoder, self._until_stop = utf8_decoder(), Until(options.get("stop", []) + prompt.stop)
        self._strip_space = "messages" in request
        self._unsent = ""
        self._first_token_at = 0.0

    def advance(self, chunk: Chunk, rows: range, scheduler: Scheduler) -> None:
        logits = self._engine.logits(rows[0])
        logits[self._vocab.suppressed] = -np.inf
        token = self._sampler.sample(rows[0], logits)
        first, self.answering = not self.answering, True
        if first:
            self._first_token_at = time.monotonic()
        if token in self._vocab.endings:
            return self._end("stop")
        self.tokens.append(token)
        self.generated += 1
        if token not in self._vocab.control:
            self._write(self._decoder.decode(self._vocab.piece(token)))
        if self._until_stop.found:
            return self._end("stop")
        if self.generated >= self._options.get("max_tokens", self._ctx) or len(self.tokens) >= self._ctx:
            return self._end("length")
        return self.flush() if first else None

    def _write(self, text: str) -> None:
        if self._strip_space and text:  # SentencePiece starts an answer with a space
            text, self._strip_space = text.removeprefix(" "), False
        self._unsent += self._until_stop.feed(text)

    def flush(self) -> None:
        if self._unsent and not self.bulk:
            self.ticket.send({"event": "text", "text": self._unsent})
            self._unsent = ""

    def cancel(self) -> None:
        self._end("cancelled")

    def _end(self, reason: str) -> None:
        if not self._until_stop.found:
            self._write(self._decoder.decode(b"", final=reason == "stop"))  # half a character at a cut is dropped
            self._unsent += self._until_stop.flush()
        findings, prompt = list(self._prompt.findings), len(self._prompt.tokens)
        if reason == "length" and self.generated >= self._options.get("max_tokens", self._ctx):
            findings.append(finding("max-tokens-reached", f"The answer was cut at max_tokens={self.generated:,}."))
        elif reason == "length":
            summary = f"The answer was cut: with the prompt's {prompt:,} tokens, it filled the context of {self._ctx:,}."
            findings.append(finding("context-overflow", summary, severity="warning"))
        usage = {"prompt_tokens": prompt, "cached_tokens": min(self.cached or 0, prompt), "completion_tokens": self.generated}
        self.finish({
            "text": self._unsent,
            "finish_reason": reason,
            "usage": usage,
            "seconds": time.monotonic() - self._first_token_at if self._first_token_at else 0,
            "skipped_turns": self._prompt.skipped_turns,
            "findings": [asdict(found) for found in findings],
        })
