"""Embeds texts, as many to a batch as fit."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np

from ...core.findings import error, finding
from ...core.units import count, shorten
from ...files.convert.checkpoint import SPLIT_DIFFERENTLY
from ...protocol.framing import Message
from ..engine.model import EMBEDDED_AT_ONCE, Engine, Logits
from ..engine.vocab import Vocab
from .analysis import packed
from .task import Task, Ticket


class Embedding(Task):
    """It keeps no cache, so it has no need of the scheduler."""

    scheduled = False

    def __init__(self, ticket: Ticket, request: Message, engine: Engine, vocab: Vocab, limit: int) -> None:
        super().__init__(ticket, [])
        self._engine = engine
        self._texts = [vocab.encode(text, framed=True) or [max(0, vocab.eos)] for text in request["texts"]]
        self._vectors: list[Logits] = []
        self._findings = []
        if vocab.word_pieces and any(map(SPLIT_DIFFERENTLY.search, request["texts"])):
            self._findings.append(asdict(finding("tokenizer-differs")))
        if long := {request.get("first", 0) + n: len(t) for n, t in enumerate(self._texts) if len(t) > limit}:
            evidence = shorten(", ".join(f"text {number} has {size:,}" for number, size in long.items()), 400)
            summary = f"{count(len(long), 'text')} had more than the {limit:,} tokens that the model takes"
            if not request["truncate"]:
                raise error("context-overflow", f"{summary}.", evidence, "Split them, or pass `truncate=True`.")
            self._findings.append(
                asdict(
                    finding("context-overflow", f"{summary}, and lost the rest.", evidence, "Split them.", "warning")
                )
            )
            self._texts = [
                t if len(t) <= limit else [*t[: limit - 1], t[-1]] for t in self._texts
            ]  # keeps the end token

    def work(self) -> None:
        batch: list[list[int]] = []
        for tokens in self._texts[len(self._vectors) :][:EMBEDDED_AT_ONCE]:
            if batch and sum(map(len, batch)) + len(tokens) > min(512, self._engine.batch_size):
                break
            batch.append(tokens)
        self._vectors += [vector / max(float(np.linalg.norm(vector)), 1e-12) for vector in self._engine.embed(batch)]
        if len(self._vectors) == len(self._texts):
            self.finish(
                {"vectors": packed(self._vectors), "tokens": sum(map(len, self._texts)), "findings": self._findings}
            )
