"""The models that the gateway's clients may name, and its holds on their workers."""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass, replace
from pathlib import Path

from ...backends.base import backend_of
from ...client.model import Model
from ...client.session import Session
from ...core.findings import LLMError, error, invalid, suggest
from ...core.options.declaration import Keywords
from ...core.storage import digest
from ...core.units import shorten
from ...files import catalog
from ...files.convert.cache import mark_as_wanted
from ...files.source import Source
from ...manager.registry import Registry
from ...protocol.record import Layout, Record
from ...views.findings import emit
from .threads import in_own_thread


@dataclass(frozen=True, kw_only=True)
class _Loaded(catalog.Entry):
    layout: Layout

    def source(self) -> Source:
        """As it runs, or a fine-tune's name would be answered by its base model."""
        source = super().source()
        if self.layout.adapter:
            source.adapter = Path(self.layout.adapter)
        if self.layout.projector:
            source.projector = Path(self.layout.projector.path)
        return source


def listed(root: Path | None = None) -> dict[str, catalog.Entry]:
    """The models on this machine, and those that the user's notebooks have loaded from anywhere."""
    return _listed([worker.record for worker in Registry().workers()], root)


def _listed(records: list[Record], root: Path | None = None) -> dict[str, catalog.Entry]:
    running = [_Loaded(record.name, Path(record.path), "loaded", layout=record.layout) for record in records]
    return {entry.name: entry for entry in (*running, *catalog.entries(root)) if not os.path.isabs(entry.name)}


def versions() -> dict[str, str]:
    """By name, a digest that changes with the files that would answer."""
    records = [worker.record for worker in Registry().workers()]
    running = {record.path: record.files for record in records}
    stamps = {
        name: running.get(str(each.path)) or Source.of(each.path).stamps() for name, each in _listed(records).items()
    }
    return {name: digest([(stamp.size, stamp.modified) for stamp in files]) for name, files in stamps.items()}


def the_loaded_writer() -> str:
    """For llama-server's clients, which name no model."""
    names = {worker.record.name for worker in Registry().workers() if not worker.record.layout.embeds}
    if len(names) != 1:
        raise invalid(f"`model` is required, as {len(names)} models are loaded.", "Give a name from /v1/models.")
    return names.pop()


def look_up(name: str, root: Path | None = None) -> Source:
    """A client's text is never taken as a path or a repository."""
    entries = listed(root)
    for spelling in (name, f"{name}:latest", name.removesuffix(":latest")):
        if spelling in entries:
            source = entries[spelling].source()
            mark_as_wanted(source.path)
            return replace(source, name=spelling)
    summary = f"The model {shorten(name, 100)} was not found."
    raise error("no-model-loaded", summary, fix=suggest(name, entries, "See /v1/models."))


@dataclass(frozen=True)
class _Load:
    options: Keywords
    model: asyncio.Future[Model]


class ModelPool:
    """Used only on the event loop. Clients that wait for one load share it, and hold no thread meanwhile."""

    def __init__(self, load_options: Keywords | None = None, root: Path | None = None) -> None:
        """`load_options` apply to every model. `root` is a Jupyter server's."""
        self._root = root
        self._load_options = load_options or {}
        self._session = Session()
        self._held: dict[str, tuple[Model, Keywords]] = {}
        self._loading: dict[str, _Load] = {}

    async def get(self, name: str, options: Keywords) -> Model:
        model = self._ready(name, options)
        if model:
            return model
        source = await asyncio.to_thread(look_up, name, self._root)
        while True:
            model = self._ready(source.name, options)
            if model:
                return model
            wanted = self._merged(source.name, options)
            if source.name not in self._loading:
                self._loading[source.name] = _Load(wanted, asyncio.ensure_future(self._load(source, wanted)))
            load = self._loading[source.name]
            try:
                model = await asyncio.shield(load.model)
            except LLMError:
                if load.options == wanted:  # otherwise it may have failed for another client's options
                    raise
            if model and load.options == wanted:
                return model

    async def release(self, name: str) -> None:
        source = await asyncio.to_thread(look_up, name, self._root)
        self._held.pop(source.name, None)
        await in_own_thread(lambda: self._session.unload(source.name))

    def _ready(self, name: str, options: Keywords) -> Model | None:
        """The model, if it can be had without waiting."""
        if name not in self._held:
            return None
        model, had = self._held[name]
        status = backend_of(model).status()
        if not status.connected or options.get("ctx", 0) > (status.context or 0):
            return None
        if options.get("keep_alive") not in (None, had.get("keep_alive")):
            return None
        return model

    def _merged(self, name: str, options: Keywords) -> Keywords:
        """The context only grows, so clients that alternate between two sizes cost one reload."""
        _, had = self._held.get(name, (None, {}))
        merged = had | options
        if "ctx" in had:
            merged["ctx"] = max(had["ctx"], merged["ctx"])
        return merged

    async def _load(self, source: Source, options: Keywords) -> Model:
        try:
            model = await in_own_thread(lambda: self._session.load(source, self._load_options | options))
        finally:
            del self._loading[source.name]
        emit(model.findings)  # for whoever runs the server, and can act on them
        self._held[source.name] = model, options
        return model
