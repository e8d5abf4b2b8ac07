"""What the picker's Load would do with a choice, and what it did."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ...backends.base import backend_of
from ...client.model import Model
from ...client.session import Session
from ...core.findings import finding
from ...core.options import LoadOptions
from ...core.options.declaration import Keywords
from ...core.paths import expand_home
from ...core.units import format_size
from ...files import catalog, hub, names
from ...files.companions.attach import with_companions
from ...files.resolve import preview, resolve
from ...files.source import Source
from ...manager import status
from ...manager.devices.engine_build import build_id
from ...manager.limits import within_limits
from ...manager.registry import Registry
from ...manager.replicas import is_replicated
from ...manager.reuse import Wanted
from ...protocol.placement import Placement
from ...views.blocks import Block, Callout, Note, Title
from ...views.viewable import blocks_of

_USES = {
    "embedding": "This is an embedding model, for `embed` and `index`: it cannot chat.",
    "reranker": "This is a reranker, for `rerank`: it cannot chat.",
}


def look_up(text: str) -> Source | None:
    """The model, with nothing large downloaded or made; None if that cannot be. It raises if the model is broken."""
    path = str(expand_home(text))
    if os.path.exists(path) and not names.is_gguf_name(path):  # a folder or a Modelfile may need converting
        return None
    is_on_the_hub = hub.parse(text) and not os.path.lexists(text)
    found = preview(text) if is_on_the_hub else resolve(text, headers_only=True)
    if found:
        found.describe()
    return found


def forecast(session: Session, source: Source, options: Keywords) -> Iterator[Block]:
    _, named = within_limits(source, source.load_options | LoadOptions.checked(options))
    wanted = Wanted(with_companions(source, named), build_id(), named)
    records = [worker.record for worker in Registry().workers()]
    running = [record for record in records if wanted.is_model_of(record) and record.state != "draining"]
    serving = sorted(filter(wanted.is_served_by, running), key=lambda record: -record.layout.gpu_layers)
    if serving and not is_replicated(source, named):
        yield from _sharing(source.name, serving[0].pid, options)
        return
    yield Title(source.name)
    yield from blocks_of(session.plan(source, options, quick=True))
    if serving:
        contexts = " or ".join(f"{ctx:,}" for ctx in sorted({record.layout.ctx for record in serving}))
        yield Note(f"Load shares the copies that are running, which keep their context of {contexts} tokens.")
    elif running:
        differences = " and ".join(wanted.conflicts(running[0]).values())
        yield Note(f"It is running already (pid {running[0].pid}), but Load starts it anew, because {differences}.")
    if source.remote:
        yield Note(f"Load downloads {source.name}: {format_size(source.remote.size)}.")


def _sharing(name: str, pid: int, options: Keywords) -> Iterator[Block]:
    yield Title(name, f"running already · pid {pid}")
    yield Note("Load shares the running model, and takes no more memory.")
    for worker in status.statuses():
        if worker.pid == pid and worker.placement:
            yield from blocks_of(worker.placement)
            yield from _kept_context(worker.placement, options)


def _kept_context(placement: Placement, options: Keywords) -> Iterator[Block]:
    asked = options.get("ctx")
    if isinstance(asked, int) and asked < placement.ctx:
        summary = f"The running model is shared, so it keeps its context of {placement.ctx:,} tokens."
        fix = f"To get {asked:,}, unload it first, in `%llm_monitor` or with `%llm_unload`."
        yield Callout(finding("option-not-applied", summary, fix=fix))


def loaded(session: Session, model: Model, options: Keywords) -> Iterator[Block]:
    yield from blocks_of(model)
    if isinstance(model.placement, Placement):
        yield from _kept_context(model.placement, options)
    source = backend_of(model).info.source
    kind = catalog.kind_of(source.describe()) if source else ""
    if kind in _USES:
        yield Note(_USES[kind])
    elif is_chat_default(session, model):
        yield Note("`%%chat` now talks to this model.")
    else:
        yield Note("`%%chat` now talks to a model that was loaded later.")


def is_chat_default(session: Session, model: Model) -> bool:
    return list(session.writers().values())[-1:] == [model]
