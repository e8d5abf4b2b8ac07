"""The models that the gateway's clients may name, and its holds on their workers."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ...client.model import Model
from ...client.session import SessionManager
from ...core.findings import error, suggest
from ...core.options import Options
from ...core.units import shorten
from ...files import catalog
from ...files.source import Source
from ...manager.registry import Registry


class ModelPool:
    def __init__(self) -> None:
        self._session = SessionManager()
        self._held: dict[str, tuple[Model, Options]] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def listed(self) -> dict[str, catalog.Entry]:
        """The models on this machine, and those that the user's notebooks have loaded from anywhere."""
        running = [catalog.Entry(w.record.name, Path(w.record.path), "loaded") for w in Registry().workers()]
        return {entry.name: entry for entry in (*running, *catalog.entries()) if not os.path.isabs(entry.name)}

    def source(self, name: object) -> Source:
        """Only ever by looking the name up: a client's text is never taken as a path or a repository."""
        listed = self.listed()
        entry = next(
            (listed[n] for n in (str(name), f"{name}:latest", str(name).removesuffix(":latest")) if n in listed), None
        )
        if not entry:
            raise error(
                "no-model-loaded",
                f"The model {shorten(str(name), 100)} was not found.",
                fix=suggest(str(name), listed, "See /v1/models."),
            )
        return replace(entry.source(), name=entry.name)

    def ready(self, name: object, options: Options) -> Model | None:
        """The model if it can be had without waiting."""
        model, had = self._held.get(str(name), (None, {}))
        if not model or not model._link.lease.connection.usable or options.get("ctx", 0) > model.placement.ctx:
            return None
        return model if options.get("keep_alive") in (None, had.get("keep_alive")) else None

    def get(self, name: object, options: Options) -> Model:
        source = self.source(name)
        with self._locks[source.name]:
            if model := self.ready(source.name, options):
                return model
            # The context only grows, so clients that alternate between two sizes cost one reload.
            had = self._held.get(source.name, (None, {}))[1]
            merged = had | options | ({"ctx": max(had["ctx"], options.get("ctx", 0))} if "ctx" in had else {})
            model = self._session._load(source, merged)
            self._held[source.name] = model, merged
            return model

    def release(self, name: object) -> None:
        self._held.pop(found := self.source(name).name, None)
        self._session._unload(found)
