"""The models that one caller holds. Front ends use this; users get its facade, `SessionManager`."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path

from ..backends.base import Backend
from ..backends.local import LocalBackend
from ..backends.recipe import LocalRecipe
from ..backends.remote import DEFAULT_PARALLEL, RemoteBackend
from ..backends.replicas.cards import ReplicasBackend
from ..backends.replicas.servers import ServersBackend, urls_in
from ..core import options as declared
from ..core.findings import LLMError, error, suggest
from ..core.json_values import JsonObject
from ..core.options import Options
from ..core.paths import expand_home
from ..core.progress import Progress, silent
from ..core.storage import digest
from ..files.companions.attach import with_companions
from ..files.resolve import resolve
from ..files.source import Source
from ..files.templates import with_template
from ..manager import status
from ..manager.acquire import Acquisition
from ..manager.replicas import Replication, is_replicated
from ..protocol.placement import Plan
from ..protocol.requests import Holder
from .model import Model, backend_of

SourceName = str | os.PathLike[str]


class Session:
    """It only knows its models by name. Whether each is loaded is for its backend to say."""

    def __init__(self) -> None:
        self._id = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._models: list[weakref.ref[Model]] = []  # in order of loading
        self._latest: dict[str, Model] = {}  # keeps the last of each name, for the magics, with no variable needed
        self._unpickled: dict[str, Model] = {}
        self._embeds: weakref.WeakKeyDictionary[Model, bool] = weakref.WeakKeyDictionary()

    def load(self, source: SourceName | Source, options: Options, progress: Progress = silent) -> Model:
        recipe, holder = self._prepare(source, options, progress)
        backend = _local_backend(recipe, holder)
        backend.load(progress)
        return self._remember(Model(holder.name, backend))

    def connect(self, url: str | Sequence[str], api_key: str | None, options: Options) -> Model:
        named = declared.validate(declared.CONNECT, options)
        urls, model, parallel = urls_in(url), named.get("model"), named.get("parallel", DEFAULT_PARALLEL)
        backend: Backend
        if len(urls) == 1:
            backend = RemoteBackend.connect(urls[0], model, api_key, parallel)
        else:
            backend = ServersBackend.connect(urls, model, api_key, parallel)
        return self._remember(Model(named.get("name", backend.source.name), backend))

    def plan(
        self, source: SourceName | Source, options: Options, progress: Progress = silent, *, quick: bool = False
    ) -> Plan:
        recipe, holder = self._prepare(source, options, progress, headers_only=True)
        if is_replicated(recipe.source, recipe.options):
            return Replication(recipe.source, recipe.options, holder, progress, quick=quick).plan()
        return Acquisition(recipe.source, recipe.options, holder, progress).plan(quick=quick)

    def ps(self) -> status.Statuses:
        return status.statuses(thorough=True)

    def backend_for(self, name: str, recipe: JsonObject) -> Backend:
        """For an unpickled model. It is kept, or a pool's process would load the model again for each task."""
        key = digest([name, recipe])
        with self._lock:
            if key not in self._unpickled:
                backend: Backend
                if recipe["kind"] == "remote":
                    backend = RemoteBackend.from_recipe(recipe)
                elif recipe["kind"] == "servers":
                    backend = ServersBackend.from_recipe(recipe)
                else:
                    backend = _local_backend(LocalRecipe.from_data(recipe), self._holder(name))
                self._unpickled[key] = Model(name, backend)
                self._models.insert(0, weakref.ref(self._unpickled[key]))  # it does not take over the magics
            return backend_of(self._unpickled[key])

    def held(self) -> dict[str, Model]:
        """The latest of each name among those that are not unloaded, in order of loading."""
        found: dict[str, Model] = {}
        for model in self._alive():
            if backend_of(model).held:
                found.pop(model.name, None)
                found[model.name] = model
        return found

    def find(self, name: str | None = None) -> Model:
        """The model of that name, or else the one loaded last and not unloaded since."""
        held = self.held()
        if name is None:
            if not held:
                raise error("no-model-loaded")
            return list(held.values())[-1]
        by_folded_name = {known.casefold(): model for known, model in held.items()}
        model = held.get(name) or by_folded_name.get(name.casefold())
        if not model:
            summary = f"No model called {name} is loaded in this kernel."
            fix = suggest(name, held, f"Load it first: `%llm_load {name}`.")
            raise error("no-model-loaded", summary, f"loaded: {', '.join(held) or 'none'}", fix)
        return model

    def find_writer(self, name: str | None = None) -> Model:
        """Like `find`, but the default is the last of the models that write text."""
        if name is not None or not self.held():
            return self.find(name)
        writers = self.writers()
        if not writers:
            summary = "No model that writes text is loaded in this kernel."
            raise error("no-model-loaded", summary, f"only for embedding or reranking: {', '.join(self.held())}")
        return list(writers.values())[-1]

    def writers(self) -> dict[str, Model]:
        """The held models, less embedding models and rerankers. A server does not say which kind its model is."""
        return {name: model for name, model in self.held().items() if not self._only_embeds(model)}

    def _only_embeds(self, model: Model) -> bool:
        if model.path and model not in self._embeds:
            with contextlib.suppress(LLMError):  # such as an unpickled model, whose file is elsewhere here
                self._embeds[model] = backend_of(model).source.describe().embeds
        return self._embeds.get(model, False)

    def unload(self, name: str) -> bool:
        """Let go of every model of that name. Returns whether that freed its memory."""
        backends = [backend_of(model) for model in self._alive() if model.name == name]
        for backend in backends:
            backend.unload()
        return not any(backend.occupies_memory for backend in backends)

    def _alive(self) -> list[Model]:
        with self._lock:
            models = [model for model in (reference() for reference in self._models) if model]
            self._models = list(map(weakref.ref, models))
        return models

    def _remember(self, model: Model) -> Model:
        with self._lock:
            self._models = [reference for reference in self._models if reference()]
            self._models.append(weakref.ref(model))
            self._latest[model.name] = model
        return model

    def _prepare(
        self, source: SourceName | Source, options: Options, progress: Progress, *, headers_only: bool = False
    ) -> tuple[LocalRecipe, Holder]:
        named = declared.validate(declared.LOAD, options)
        quant, reference = named.pop("quant", None), None
        if isinstance(source, Source):
            found = with_companions(source, named, progress)
        else:
            found = resolve(source, quant, progress, headers_only=headers_only, options=named)
            if isinstance(source, str) and not os.path.lexists(expand_home(source.strip())):
                reference = source
        found = with_template(found, named.pop("chat_template", None))
        holder = self._holder(named.pop("name", found.name))
        return LocalRecipe(found, found.load_options | named, reference, quant), holder

    def _holder(self, name: str) -> Holder:
        return Holder(f"{self._id}-{os.getpid()}", f"{_program()} (pid {os.getpid()})", name)


def _local_backend(recipe: LocalRecipe, holder: Holder) -> LocalBackend | ReplicasBackend:
    if is_replicated(recipe.source, recipe.options):
        return ReplicasBackend(recipe, holder)
    return LocalBackend(recipe, holder)


def _program() -> str:
    """The notebook or script that this is."""
    program = os.environ.get("JPY_SESSION_NAME") or "".join(sys.argv[:1])
    return "python" if program in ("", "-c") else Path(program).name


DEFAULT = Session()
