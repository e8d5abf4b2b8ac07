"""Scores texts against a query, each pair read together by a cross-encoder."""

from __future__ import annotations

from ...core.findings import error, finding
from ...files.convert.checkpoint import SECOND_SEGMENT
from ...protocol.requests import Embed
from ..engine.model import Engine, Logits
from ..engine.vocab import Vocab
from .embedding import Embedding
from .task import Ticket


class Reranking(Embedding):
    def __init__(self, ticket: Ticket, request: Embed, engine: Engine, vocab: Vocab, limit: int) -> None:
        # The engine gives every token segment 0, so a converted BERT has a second copy of its tokens for segment 1.
        self._offset = int(engine.metadata(SECOND_SEGMENT) or 0)
        self._before, self._space, self._after = _frame(request.query or "", engine.rerank_template, vocab)
        if len(self._before) + len(self._after) >= limit:
            summary = f"The query has {len(self._before):,} tokens, and with a text it may have {limit:,}."
            raise error("context-overflow", summary, fix="Shorten the query.")
        super().__init__(ticket, request, engine, vocab, limit)
        if vocab.word_pieces and not self._offset and engine.metadata("tokenizer.ggml.token_type_count") == "2":
            self._findings += (finding("segments-ignored"),)

    def _encode(self, text: str) -> list[int]:
        second = [*self._vocab.encode(self._space + text), *self._after]
        return [*self._before, *(token + self._offset for token in second)]

    def _cut(self, tokens: list[int]) -> list[int]:
        return tokens[: self._limit - len(self._after)] + tokens[len(tokens) - len(self._after) :]

    def _compute(self, batch: list[list[int]]) -> list[Logits]:
        return self._engine.embed(batch)


def _frame(query: str, template: str | None, vocab: Vocab) -> tuple[list[int], str, list[int]]:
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
