"""A loaded model and the requests that it can serve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict

from ...core.findings import error, invalid
from ...protocol.framing import Message
from ...protocol.record import Record
from ..chat.prompts import Prompts
from ..chat.renderers import Renderers
from ..decoding.grammar import Grammars
from ..engine import ggml
from ..engine.measure import measure, prove
from ..engine.model import Engine
from ..engine.vocab import Vocab
from ..scheduling.loop import Loop
from ..tasks.analysis import Distributions, Scoring, describe
from ..tasks.embedding import Embedding
from ..tasks.generation import Generation, Parts
from ..tasks.task import Task, Ticket


class Service:
    def __init__(self, record: Record, progress: Callable[[float], None]) -> None:
        log, layout = ggml.start(), record.layout
        self._engine = engine = Engine(record.path, layout, mlock=record.named.get("mlock", False), progress=progress)
        renderers = Renderers(engine.template) if engine.template else None  # it starts up meanwhile
        engine.open(layout, record.threads)
        loading = log.take()
        self.placement = measure(loading, layout, engine.device_names, engine.weights_size)
        self.findings = prove(self.placement, record, loading)
        self._vocab = Vocab(engine.model)
        engine.warm_up(max(0, self._vocab.bos))
        log.quieten()
        self._prompts = Prompts(self._vocab, engine.template, renderers, layout.ctx)
        self.findings += [] if layout.embeds else self._prompts.findings
        self._layout = layout
        self._parts = Parts(engine, self._vocab, self._prompts, Grammars(self._vocab), layout.ctx)
        self.loop = Loop(engine, layout.ctx, layout.parallel)

    def describe(self) -> Message:
        return {"placement": asdict(self.placement), "findings": [asdict(found) for found in self.findings]}

    def prepare(self, request: Message, ticket: Ticket) -> None:
        """Runs off the engine's thread, as templates and tokenizing take time."""
        outcome = self._begin(request, ticket)
        if not isinstance(outcome, Task):
            ticket.close({"event": "done", **outcome})
        elif not outcome.done:  # a constraint may leave nothing to choose
            self.loop.submit(outcome)

    def _begin(self, request: Message, ticket: Ticket) -> Task | Message:
        operation, vocab, engine, layout = request["op"], self._vocab, self._engine, self._layout
        if operation == "vocabulary":
            return {"pieces": [vocab.piece(token).hex() for token in range(vocab.size)]}
        if operation == "tokenize":
            framed = layout.embeds and "text" in request
            tokens = (
                vocab.encode(request["text"], framed=True)
                if framed
                else self._prompts.whole(request, bounded=False).tokens
            )
            return {"tokens": [describe(vocab, token) for token in tokens]}
        if operation == "embed":
            if not (layout.embeds and engine.pools):
                raise error(
                    "unsupported",
                    "This is not an embedding model.",
                    fix="Load one, such as `sentence-transformers/all-MiniLM-L6-v2`.",
                )
            return Embedding(ticket, request, engine, vocab, min(layout.ctx, engine.batch_size))
        if layout.embeds:
            raise error(
                "unsupported",
                "This is an embedding model: it cannot write or predict text.",
                fix="Use `model.embed`, or name a chat model.",
            )
        if operation == "generate":
            return Generation(ticket, request, self._parts)
        tokens = self._prompts.build(request, room=0).tokens
        if operation == "distributions":
            return Distributions(ticket, tokens, request.get("rows", 1), engine)
        if len(tokens) < 2:
            raise invalid("One token cannot be scored, as nothing comes before it.", "Give a longer text.")
        return Scoring(ticket, tokens, engine, vocab)

    def close(self) -> None:
        self._prompts.close()
        self._engine.close()
