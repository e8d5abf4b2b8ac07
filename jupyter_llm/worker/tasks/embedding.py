"""Embeds or reranks texts, as many to a batch as fit."""

from __future__ import annotations

import numpy as np

from ...core.findings import Finding, LLMError, error, finding
from ...core.options import BATCH
from ...files.convert.checkpoint import SECOND_SEGMENT
from ...protocol.events import Embedded, LongTexts, unreadable_texts
from ...protocol.requests import Embed
from ..engine.encoder_vocab import EncoderVocab
from ..engine.model import EMBEDDED_AT_ONCE, Engine, Logits
from .analysis import packed
from .task import Task, Ticket

# So many characters for each token that the model takes are nearly always more than enough to fill it.
_CHARACTERS_A_TOKEN = 32


class Embedding(Task):
    """A request for vectors. It keeps no cache, so it has no need of the scheduler."""

    def __init__(self, ticket: Ticket, request: Embed, engine: Engine, vocab: EncoderVocab, limit: int) -> None:
        super().__init__(ticket)
        self._engine = engine
        self._vocab = vocab
        self._limit = limit
        self._number_of = request.number_of
        self._texts: list[list[int]] = []
        self._vectors: list[Logits] = []
        too_long: dict[int, str] = {}
        self._unreadable: dict[int, str] = {}
        for position, text in enumerate(request.texts):
            own, whole = self._tokenize(text)
            tokens = self._framed(own)
            if not vocab.can_read(text[: _CHARACTERS_A_TOKEN * limit], own):
                self._unreadable[request.number_of(position)] = text
            if len(tokens) > limit:
                size = f"about {len(tokens) * len(text) // whole:,}" if whole < len(text) else f"{len(tokens):,}"
                too_long[request.number_of(position)] = size
                tokens = self._cut(tokens)
            self._texts.append(tokens)
        if self._unreadable and not request.allow_unknown:
            raise LLMError(unreadable_texts(self._unreadable))
        self._truncated = LongTexts(limit, too_long) if too_long else None
        if self._truncated and not request.truncate:
            raise LLMError(self._truncated.as_finding(truncated=False))
        self._findings: tuple[Finding, ...] = ()

    def _tokenize(self, text: str) -> tuple[list[int], int]:
        """A text's own tokens, or for a whole book more than enough of them; and how many characters they cover."""
        start = text[: _CHARACTERS_A_TOKEN * self._limit]
        if len(start) < len(text):
            tokens = self._encode(start)
            if len(tokens) > 2 * self._limit:  # so a word that the cut has split is far past the limit
                return tokens, len(start)
        return self._encode(text), len(text)

    def _encode(self, text: str) -> list[int]:
        return self._vocab.encode(text)

    def _framed(self, tokens: list[int]) -> list[int]:
        return self._vocab.framed(tokens) or [max(0, self._vocab.eos)]

    def _cut(self, tokens: list[int]) -> list[int]:
        return [*tokens[: self._limit - 1], tokens[-1]]  # keeps the end token

    def _compute(self, batch: list[list[int]]) -> list[Logits]:
        with np.errstate(all="ignore"):  # a vector of zeros becomes NaN, and is refused like one
            return [vector / np.linalg.norm(vector) for vector in self._engine.embed(batch)]

    def embed_next_batch(self) -> int:
        """Embed as many texts as fit in a batch. Returns how many tokens that was."""
        batch: list[list[int]] = []
        for tokens in self._texts[len(self._vectors) :][:EMBEDDED_AT_ONCE]:
            if batch and sum(map(len, batch)) + len(tokens) > min(BATCH, self._engine.batch_size):
                break
            batch.append(tokens)
        for vector in self._compute(batch):
            if not np.isfinite(vector).all():
                text = self._number_of(len(self._vectors))
                raise error("not-a-number", f"The model computed NaN, infinity or all zeros for text {text}.")
            self._vectors.append(vector)
        if len(self._vectors) == len(self._texts):
            self.finish(
                Embedded(
                    packed(self._vectors),
                    sum(map(len, self._texts)),
                    self._truncated,
                    self._findings,
                    tuple(self._unreadable),
                )
            )
        return sum(map(len, batch))


class Reranking(Embedding):
    """Scores texts against a query, each pair read together by a cross-encoder."""

    def __init__(self, ticket: Ticket, request: Embed, engine: Engine, vocab: EncoderVocab, limit: int) -> None:
        # The engine gives every token segment 0, so a converted BERT has a second copy of its tokens for segment 1.
        self._offset = int(engine.metadata(SECOND_SEGMENT) or 0)
        self._before, self._space, self._after = _frame(request.query or "", engine.rerank_template, vocab)
        query = request.query or ""
        if not (request.allow_unknown or vocab.can_read(query, vocab.encode(query))):
            raise error("text-unreadable", "The model cannot read the query: it does not know most of the characters.")
        if len(self._before) + len(self._after) >= limit:
            summary = f"The query has {len(self._before):,} tokens, and with a text it may have {limit:,}."
            raise error("context-overflow", summary, fix="Shorten the query.")
        super().__init__(ticket, request, engine, vocab, limit)
        if vocab.word_pieces and not self._offset and engine.metadata("tokenizer.ggml.token_type_count") == "2":
            self._findings += (finding("segments-ignored"),)

    def _encode(self, text: str) -> list[int]:
        return self._vocab.encode(self._space + text)

    def _framed(self, tokens: list[int]) -> list[int]:
        return [*self._before, *(token + self._offset for token in [*tokens, *self._after])]

    def _cut(self, tokens: list[int]) -> list[int]:
        return tokens[: self._limit - len(self._after)] + tokens[len(tokens) - len(self._after) :]

    def _compute(self, batch: list[list[int]]) -> list[Logits]:
        return self._engine.embed(batch)


def _frame(query: str, template: str | None, vocab: EncoderVocab) -> tuple[list[int], str, list[int]]:
    """The tokens before a text, a space that belongs to its first word, and the tokens after it."""
    if template:
        before, _, after = (part.replace("{query}", vocab.shield(query)) for part in template.partition("{document}"))
        space = " " if before.endswith(" ") else ""
        closing = vocab.encode_prompt(after)[int(vocab.adds_bos) :]
        return vocab.encode_prompt(before.removesuffix(space)), space, closing
    opening = vocab.encode(query, framed=True)
    closing = vocab.encode("", framed=True)[int(vocab.adds_bos or vocab.word_pieces) :]
    if vocab.separator is not None and not vocab.word_pieces:  # for BERT, that is what closed the query
        opening.append(vocab.separator)
    return opening, "", closing
