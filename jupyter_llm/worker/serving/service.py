"""A loaded model and the requests that it can serve."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.findings import error, finding, invalid
from ...core.storage import digest
from ...files.fingerprint import local_fingerprint
from ...protocol.events import Counted, Ready, Tokenized, Vocabulary
from ...protocol.placement import Placement
from ...protocol.record import Record
from ...protocol.requests import (
    CountTokens,
    Embed,
    Generate,
    ListVocabulary,
    ModelRequest,
    Predict,
    RawText,
    Score,
    Tokenize,
)
from ..chat.prompts import Prompts
from ..chat.renderers import Renderers
from ..decoding.calls import CallGrammars
from ..decoding.grammar import Grammars
from ..engine import ggml
from ..engine.encoder_vocab import EncoderVocab
from ..engine.measure import measure, prove, with_draft
from ..engine.model import Engine
from ..engine.sampler import recommended_sampling
from ..engine.vocab import Vocab
from ..scheduling.encoder import Encoder
from ..scheduling.loop import Loop
from ..tasks.analysis import Prediction, Scoring, describe
from ..tasks.embedding import Embedding, Reranking
from ..tasks.generation import Generation, LoadedModel
from ..tasks.task import SequenceTask, Ticket

if TYPE_CHECKING:
    from ..engine.projector import Projector


class Service:
    def __init__(self, record: Record, progress: Callable[[float], None]) -> None:
        layout = record.layout
        self._record = record
        ggml.start(needs_cards=bool(layout.cards))
        engine = Engine(record.path, layout, mlock=bool(record.named.mlock), progress=progress)
        self._weights_log = ggml.LOG.take()
        renderers = Renderers(engine.template) if engine.template else None  # it starts up meanwhile
        self._files_version = local_fingerprint(Path(record.path), layout.adapter)
        if layout.adapter:
            engine.load_adapter(layout.adapter)
        self._projector = _load_projector(engine, record)
        self._companions_log = ggml.LOG.take()
        self._draft = Engine(layout.draft.path, layout.of_draft()) if layout.draft else None
        self._draft_log = ggml.LOG.take()
        placement = self._open(engine)
        findings = prove(placement, record, self._weights_log)
        vocab = EncoderVocab(engine) if layout.embeds else Vocab(engine.model, engine.template or "")
        engine.warm_up(max(0, vocab.bos))
        if self._draft:
            self._draft.warm_up(0)
        marks_history = not engine.rewinds or bool(engine.window)
        prompts = Prompts(
            vocab, engine.template, renderers, layout.ctx, marks_history=marks_history, projector=self._projector
        )
        if not layout.embeds:
            findings += prompts.findings
        sampling, remarks = recommended_sampling(engine)
        findings += remarks
        self._model = LoadedModel(engine, vocab, prompts, Grammars(vocab), CallGrammars(vocab), sampling)
        self.ready = Ready(placement, tuple(findings))
        encoder = Encoder(self._projector) if self._projector else None
        self.loop = Loop(engine, record, self._state_key, encoder, self._draft)

    def _state_key(self) -> str:
        """A digest of all that a sequence's state depends on, besides its tokens."""
        engine = self._model.engine
        record = self._record
        kinds_of_device = sorted({name.rstrip("0123456789") for name in engine.device_names})
        # Some models rotate positions differently once the context is larger than their original one.
        original = engine.metadata(f"{engine.metadata('general.architecture')}.rope.scaling.original_context_length")
        is_stretched = bool(original and original.isdigit() and self._model.ctx > int(original))
        return digest([self._files_version, record.engine, record.layout.kv_type, kinds_of_device, is_stretched], 32)

    def _open(self, engine: Engine) -> Placement:
        """Make the context, and measure where the model then is."""
        layout = self._record.layout
        ggml.LOG.take()
        engine.open(layout, self._record.threads)
        log = self._weights_log + ggml.LOG.take()
        placement = measure(log, layout, engine.device_names, engine.weights_size, self._companions_log)
        if self._draft:
            draft = self._draft
            draft.open(layout.of_draft(), self._record.threads)
            log = self._draft_log + ggml.LOG.take()
            placement = with_draft(
                placement, measure(log, layout.of_draft(), draft.device_names, draft.weights_size, "")
            )
        ggml.LOG.quieten()
        return placement

    def shrink(self, ctx: int, for_model: str) -> bool:
        """Make a smaller context, on the loop's thread. The weights stay, and running answers prefill again."""
        before = self._model.ctx
        if ctx >= before or not self.loop.shrink(ctx):
            return False
        self._model.prompts.ctx = ctx
        self._record.shrink_to(ctx)
        summary = f"The context shrank from {before:,} to {ctx:,} tokens, to make room for {for_model}."
        notice = finding("settings-reduced", summary, fix="To keep a context, name it with `--ctx`.", severity="info")
        self.ready = Ready(self._open(self._model.engine), (*self.ready.findings, notice))
        return True

    def prepare(self, request: ModelRequest, ticket: Ticket) -> None:
        """Answer a request or hand it to the loop. Not on the loop's thread, as templates and tokenizing take time."""
        vocab = self._model.vocab
        match request:
            case ListVocabulary():
                ticket.close(Vocabulary(self._files_version, [vocab.piece(token) for token in range(vocab.size)]))
            case Tokenize():
                ids = self._tokenize(request)
                ticket.close(Tokenized(ids, [describe(vocab, token) for token in set(ids)]))
            case CountTokens():
                ticket.close(Counted([len(self._tokenize(Tokenize(RawText(text)))) for text in request.texts]))
            case Embed():
                self.loop.submit(self._embedding(request, ticket))
            case _:
                task = self._sequence(request, ticket)
                if not task.done:  # a constraint may leave nothing to choose
                    self.loop.prompt_cache.look_up(task, self._bytes_per_token())
                    self.loop.submit(task)

    def _bytes_per_token(self) -> float:
        return sum(device.kv for device in self.ready.placement.devices) / self._model.ctx

    def _tokenize(self, request: Tokenize) -> list[int]:
        prompt = request.prompt
        if self._record.layout.embeds and isinstance(prompt, RawText):
            return self._model.vocab.encode(prompt.text, framed=True)
        return self._model.prompts.suited_to(prompt).tokenize(prompt, request.options)

    def _embedding(self, request: Embed, ticket: Ticket) -> Embedding:
        model = self._model
        limit = min(model.ctx, model.engine.batch_size)
        vocab = model.vocab
        if request.query is not None:
            if not (isinstance(vocab, EncoderVocab) and model.engine.ranks):
                fix = "Load one, such as `cross-encoder/ms-marco-MiniLM-L6-v2`."
                raise error("unsupported", "This is not a reranker.", fix=fix)
            return Reranking(ticket, request, model.engine, vocab, limit)
        self._refuse_if_reranker("embed")
        if not (isinstance(vocab, EncoderVocab) and model.engine.pools):
            fix = "Load one, such as `sentence-transformers/all-MiniLM-L6-v2`."
            raise error("unsupported", "This is not an embedding model.", fix=fix)
        return Embedding(ticket, request, model.engine, vocab, limit)

    def _refuse_if_reranker(self, work: str) -> None:
        if self._model.engine.ranks:
            summary = f"This is a reranker: it scores texts against a query, and cannot {work} them."
            raise error("unsupported", summary, fix="Use `model.rerank`, or name another model.")

    def _sequence(self, request: Generate | Score | Predict, ticket: Ticket) -> SequenceTask:
        model = self._model
        self._refuse_if_reranker("write or predict")
        if self._record.layout.embeds:
            summary = "This is an embedding model: it cannot write or predict text."
            raise error("unsupported", summary, fix="Use `model.embed`, or name a chat model.")
        if isinstance(request, Generate):
            return Generation(ticket, request, model)
        prompt = model.prompts.suited_to(request.prompt).build(request.prompt)
        if isinstance(request, Predict):
            return Prediction(ticket, prompt, request.positions, model.engine, self._files_version)
        if len(prompt.tokens) < 2:
            raise invalid("One token cannot be scored, as nothing comes before it.", "Give a longer text.")
        return Scoring(ticket, prompt, model.engine, model.vocab)

    def close(self) -> None:
        self.loop.prompt_cache.close()
        self._model.prompts.close()
        if self._projector:
            self._projector.close()
        if self._draft:
            self._draft.close()
        self._model.engine.close()


def _load_projector(engine: Engine, record: Record) -> Projector | None:
    if not record.layout.projector:
        return None
    from ..engine.projector import Projector  # an engine may have been built without it

    is_reduced = any(found.id == "images-reduced" for found in record.findings)
    return Projector(engine, record.layout.projector, record.threads, is_reduced=is_reduced)
