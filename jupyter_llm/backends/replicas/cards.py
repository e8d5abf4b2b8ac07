"""A model with a whole copy on each of several cards, or groups of cards."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.cancellation import Cancellation
from ...core.findings import Finding, as_finding, root_first
from ...core.json_values import JsonObject
from ...core.progress import Progress, silent
from ...core.storage import digest
from ...files.source import Source
from ...manager.registry import Registry
from ...manager.replicas import Replication, unequal_contexts
from ...protocol.events import Cancelled, Failed, Notice, Reloading
from ...protocol.placement import Placement, combined
from ...protocol.requests import Holder, ModelRequest
from ..base import Handler, Submit
from ..local import LocalBackend
from ..recipe import LocalRecipe
from .balancer import Balancer
from .loading import AbandonedError, load_together, until


class _Copy(LocalBackend):
    @property
    def label(self) -> str:
        return self.placement.where

    def is_to_blame(self, failure: Finding) -> bool:
        if failure.id == "model-unloaded":
            return False
        return failure.id in ("worker-crashed", "worker-unresponsive") or failure == self.failure


@dataclass(frozen=True)
class _Loaded:
    copies: list[_Copy]
    balancer: Balancer
    findings: list[Finding]  # of the choice of cards


class ReplicasBackend:
    """Its cards are chosen once, by `load` or at first use. From then on each copy outlives its workers."""

    addresses: frozenset[str] = frozenset()

    def __init__(self, recipe: LocalRecipe, holder: Holder) -> None:
        self._recipe, self._holder = recipe, holder
        self._loading = threading.Lock()
        self._loaded: _Loaded | None = None
        self._unloads = 0

    def load(self, progress: Progress, *, automatic: bool = False) -> None:
        """All of the copies, or none."""
        recipe = self._recipe = self._recipe.found_here(progress)
        # Two notebooks that chose at the same moment might take different cards.
        with Registry().turn(f"replicas-{digest(str(recipe.source.path))[:16]}"):
            chosen = Replication(recipe.source, recipe.options, self._holder, progress, automatic=automatic)
            chosen.check()
            copies = [
                _Copy(replace(recipe, options=copy.options), self._holder, copy.membership) for copy in chosen.copies
            ]
            load_together(copies, progress, automatic=automatic)
        balancer = Balancer(self._holder.name, copies, [copy.submit for copy in copies])
        self._loaded = _Loaded(copies, balancer, chosen.findings)

    @property
    def source(self) -> Source:
        return self._recipe.source

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def pid(self) -> int:
        return min(copy.pid for copy in self._present())

    @property
    def placement(self) -> Placement:
        return combined([copy.placement for copy in self._present()])

    @property
    def findings(self) -> list[Finding]:
        loaded = self._once_loaded()
        of_copies = dict.fromkeys(found for copy in self._present() for found in copy.findings)
        return root_first([*loaded.balancer.findings, *loaded.findings, *unequal_contexts(self.placement), *of_copies])

    @property
    def headline(self) -> str:
        present = self._present()
        if len(present) == 1:
            return present[0].headline
        how = "loaded" if any(copy.started for copy in present) else "already loaded"
        return f"{how} as {self.placement.where} · pids {', '.join(str(copy.pid) for copy in present)}"

    @property
    def context(self) -> int | None:
        return self.placement.ctx if self._loaded else None

    @property
    def identity(self) -> object:
        return self._newest().identity

    @property
    def image_identity(self) -> object:
        return self._newest().image_identity

    @property
    def file_identity(self) -> object:
        return self._newest().file_identity

    @property
    def concurrency(self) -> int:
        return sum(copy.concurrency for copy in self._once_loaded().copies)

    @property
    def held(self) -> bool:
        return any(copy.held for copy in self._copies)

    @property
    def connected(self) -> bool:
        return any(copy.connected for copy in self._copies)

    @property
    def occupies_memory(self) -> bool:
        return self._loading.locked() or any(copy.occupies_memory for copy in self._copies)

    def recipe(self) -> JsonObject:
        return self._recipe.as_data()

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        if self._loaded:
            self._loaded.balancer.submit(request, handler, cancellation)
            return
        handler(Reloading())
        arguments = (request, handler, cancellation, self._unloads)
        threading.Thread(target=self._load_and_submit, args=arguments, name="jupyter-llm loader", daemon=True).start()

    def open_batch(self) -> Submit:
        loaded, identity = self._once_loaded(), self.identity
        for copy in loaded.copies:
            if copy.is_outdated and copy.identity != identity:  # one table must not come from two models
                copy.unload()
        return loaded.balancer.open_batch([copy.open_batch() for copy in loaded.copies])

    def unload(self) -> None:
        self._unloads += 1
        for copy in self._copies:
            copy.unload()

    @property
    def _copies(self) -> list[_Copy]:
        return self._loaded.copies if self._loaded else []

    def _present(self) -> list[_Copy]:
        """The copies that have a worker. If none has, all of them, which then say where they last were."""
        copies = self._once_loaded().copies
        return [copy for copy in copies if copy.connected] or copies

    def _newest(self) -> _Copy:
        """If the file has been replaced, a copy that would answer from the new one."""
        copies = self._once_loaded().copies
        return next((copy for copy in copies if not copy.is_outdated), copies[0])

    def _once_loaded(self, progress: Progress = silent) -> _Loaded:
        """A model that was unpickled has no copies until now."""
        while not self._loaded:
            with self._loading:
                if not self._loaded:
                    self.load(progress, automatic=True)
        return self._loaded

    def _load_and_submit(
        self, request: ModelRequest, handler: Handler, cancellation: Cancellation, unloads: int
    ) -> None:
        try:
            loaded = self._once_loaded(until(lambda: cancellation.requested))
            handler(Notice(tuple(self.findings)))
            loaded.balancer.submit(request, handler, cancellation)
        except AbandonedError:
            handler(Cancelled())
        except Exception as problem:
            handler(Failed(as_finding(problem)))
        if self._unloads != unloads:  # it was unloaded meanwhile; the answer still finishes
            for copy in self._copies:
                copy.unload()
