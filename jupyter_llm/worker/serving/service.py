"""A loaded model and the requests that it can serve."""

from __future__ import annotations

from collections.abc import Callable

from ...core.findings import error, invalid
from ...core.storage import digest
from ...protocol.events import Ready, Tokenized, Vocabulary
from ...protocol.record import Record
from ...protocol.requests import (
    Embed,
    Generate,
    ListVocabulary,
    ModelRequest,
    Predict,
    Prompt,
    RawText,
    Score,
    Tokenize,
)
from ..chat.prompts import Prompts
from ..chat.renderers import Renderers
from ..decoding.grammar import Grammars
from ..engine import ggml
from ..engine.measure import measure, prove
from ..engine.model import Engine
from ..engine.vocab import Vocab
from ..scheduling.loop import Loop
from ..tasks.analysis import Prediction, Scoring, describe
from ..tasks.embedding import Embedding
from ..tasks.generation import Generation, LoadedModel
from ..tasks.task import SequenceTask, Ticket


class Service:
    def __init__(self, record: Record, progress: Callable[[float], None]) -> None:
        log, layout = ggml.start(), record.layout
        engine = Engine(record.path, layout, mlock=record.named.get("mlock", False), progress=progress)
        renderers = Renderers(engine.template) if engine.template else None  # it starts up meanwhile
        engine.open(layout, record.threads)
        loading = log.take()
        placement = measure(loading, layout, engine.device_names, engine.weights_size)
        findings = prove(placement, record, loading)
        vocab = Vocab(engine.model)
        engine.warm_up(max(0, vocab.bos))
        log.quieten()
        prompts = Prompts(vocab, engine.template, renderers, layout.ctx)
        if not layout.embeds:
            findings += prompts.findings
        self._embeds = layout.embeds
        self._vocabulary_id = digest(record.files)
        self._model = LoadedModel(engine, vocab, prompts, Grammars(vocab), layout.ctx)
        self.ready = Ready(placement, tuple(findings))
        self.loop = Loop(engine, layout.ctx, layout.parallel)

    def prepare(self, request: ModelRequest, ticket: Ticket) -> None:
        """Runs off the engine's thread, as templates and tokenizing take time."""
        vocab = self._model.vocab
        match request:
            case ListVocabulary():
                ticket.close(Vocabulary(self._vocabulary_id, [vocab.piece(token) for token in range(vocab.size)]))
            case Tokenize():
                ids = self._tokenize(request.prompt)
                ticket.close(Tokenized(ids, [describe(vocab, token) for token in set(ids)]))
            case Embed():
                self.loop.submit(self._embedding(request, ticket))
            case _:
                task = self._sequence(request, ticket)
                if not task.done:  # a constraint may leave nothing to choose
                    self.loop.submit(task)

    def _tokenize(self, prompt: Prompt) -> list[int]:
        if self._embeds and isinstance(prompt, RawText):
            return self._model.vocab.encode(prompt.text, framed=True)
        return self._model.prompts.tokenize(prompt)

    def _embedding(self, request: Embed, ticket: Ticket) -> Embedding:
        model = self._model
        if not (self._embeds and model.engine.pools):
            fix = "Load one, such as `sentence-transformers/all-MiniLM-L6-v2`."
            raise error("unsupported", "This is not an embedding model.", fix=fix)
        return Embedding(ticket, request, model.engine, model.vocab, min(model.ctx, model.engine.batch_size))

    def _sequence(self, request: Generate | Score | Predict, ticket: Ticket) -> SequenceTask:
        model = self._model
        if self._embeds:
            summary = "This is an embedding model: it cannot write or predict text."
            raise error("unsupported", summary, fix="Use `model.embed`, or name a chat model.")
        if isinstance(request, Generate):
            return Generation(ticket, request, model)
        tokens = model.prompts.build(request.prompt).tokens
        if isinstance(request, Predict):
            return Prediction(ticket, tokens, request.positions, model.engine, self._vocabulary_id)
        if len(tokens) < 2:
            raise invalid("One token cannot be scored, as nothing comes before it.", "Give a longer text.")
        return Scoring(ticket, tokens, model.engine, model.vocab)

    def close(self) -> None:
        self._model.prompts.close()
        self._model.engine.close()
