"""A loaded model and the requests that it can serve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict

from ..core.findings import invalid
from ..core.protocol import Message
from ..core.runtime import Record
from . import backends
from .engine import Engine
from .generation import Generation, Parts
from .grammar import Grammars
from .loop import Loop
from .measure import measure, prove
from .prompts import Prompts
from .renderers import Renderers
from .scheduler import Chunk, Job, Step
from .task import Ticket
from .vocab import Vocab


class Service:
    def __init__(self, record: Record, progress: Callable[[float], None]) -> None:
        log, layout = backends.start(), record.layout
        self._engine = engine = Engine(record.path, layout, mlock=record.named.get("mlock", False), progress=progress)
        renderers = Renderers(engine.template) if engine.template else None  # it starts up meanwhile
        engine.open(layout, record.threads)
        loading = log.take()
        self.placement = measure(loading, layout, engine.device_names, engine.weights_size)
        self.findings = prove(self.placement, record, loading)
        self._vocab = Vocab(engine.model)
        # A GPU without kernels for this build, or a CPU without its instructions, fails only when it computes.
        engine.run(Step(chunks=[Chunk(Job([]), 0, 0, [max(0, self._vocab.bos)], 1)]))
        engine.run(Step(reset=True))
        log.quieten()
        self._prompts = Prompts(self._vocab, engine.template, renderers, layout.ctx)
        self.findings += self._prompts.findings
        self._parts = Parts(engine, self._vocab, self._prompts, Grammars(self._vocab), layout.ctx)
        self.loop = Loop(engine, layout.ctx, layout.parallel)

    def describe(self) -> Message:
        return {"placement": asdict(self.placement), "findings": [asdict(found) for found in self.findings]}

    def prepare(self, request: Message, ticket: Ticket) -> None:
        """Runs off the engine's thread, as templates and tokenizing take time."""
        if request["op"] != "generate":
            raise invalid(f"The worker has no operation {request['op']}.")
        task = Generation(ticket, request, self._parts)
        if not task.done:  # a constraint may leave nothing to choose
            self.loop.submit(task)

    def close(self) -> None:
        self._prompts.close()
        self._engine.close()
