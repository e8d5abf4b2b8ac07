"""The models that one caller holds. Front ends use this; users get its facade, `SessionManager`."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..backends import factory
from ..backends.base import Backend, Info, backend_of
from ..backends.endpoint import Endpoint
from ..backends.origin import Origin
from ..backends.recipe import LocalRecipe
from ..backends.recorded import RecordedBackend
from ..backends.replicas.servers import connect, urls_in
from ..core.findings import LLMError, error, suggest
from ..core.options import ConnectOptions, LoadOptions
from ..core.options.declaration import Keywords
from ..core.paths import expand_home
from ..core.replay import VARIABLE, is_replay_only
from ..engines.first_use import setting_up_engine
from ..files.companions.attach import with_companions
from ..files.resolve import name_as_text, resolve
from ..files.source import Source
from ..files.templates import with_template
from ..manager import status
from ..manager.acquire import Acquisition
from ..manager.limits import within_limits
from ..manager.replicas import Replication, is_replicated
from ..protocol.placement import Plan
from ..protocol.requests import Holder
from ..results.recordings import adopt, recording_nearby
from .model import Model

SourceName = str | os.PathLike[str]


class Session:
    """It only knows its models by name. Whether each is loaded is for its backend to say."""

    def __init__(self, *, is_default: bool = False) -> None:
        self._id = factory.DEFAULT_SESSION if is_default else os.urandom(8).hex()
        self._lock = threading.Lock()
        self._models: list[weakref.ref[Model]] = []  # in order of loading
        self._latest: dict[str, Model] = {}  # keeps the last of each name, for the magics, with no variable needed
        self._unpickled = factory.unpickled if is_default else {}

    @setting_up_engine
    def load(self, source: SourceName | Source, options: Keywords) -> Model:
        named = LoadOptions.checked(options)
        origin = Origin.of(_as_text(source), options)
        if is_replay_only():
            return self._replaying(Info(Path(_as_text(source)).name.removesuffix(".gguf"), origin), named.name)
        with _naming_stored_results(origin):
            recipe, holder = self._prepare(source, named, origin)
            backend = factory.local_backend(recipe, holder)
            backend.load()
        return self._remember(holder.name, backend)

    def connect(self, url: str | Sequence[str], api_key: str | None, options: Keywords) -> Model:
        named = ConnectOptions.checked(options)
        urls = urls_in(url)
        addresses = [Endpoint(each, api_key).url for each in urls]
        origin = Origin.of(addresses[0], named.named())
        if is_replay_only():
            name = named.model or addresses[0]
            return self._replaying(Info(name, origin, addresses=frozenset(addresses)), named.name)
        with _naming_stored_results(origin):
            backend = connect(urls, api_key, named, origin)
        return self._remember(named.name or backend.info.name, backend)

    def _replaying(self, info: Info, name: str | None) -> Model:
        """It succeeds even with no record at hand, as a later call may name a checkpoint that has one."""
        backend = RecordedBackend(info)
        nearby = recording_nearby(info.origin)
        if nearby:
            adopt(backend, nearby[1])
        return self._remember(name or backend.info.name, backend)

    def plan(self, source: SourceName | Source, options: Keywords, *, quick: bool = False) -> Plan:
        origin = Origin.of(_as_text(source), options)
        recipe, holder = self._prepare(source, LoadOptions.checked(options), origin, headers_only=True)
        if is_replicated(recipe.source, recipe.options):
            return Replication(recipe.source, recipe.options, holder, quick=quick).plan()
        return Acquisition(recipe.source, recipe.options, holder).plan(quick=quick)

    def ps(self) -> status.Statuses:
        return status.statuses(thorough=True)

    def held(self) -> dict[str, Model]:
        """The latest of each name among those that are not unloaded, in order of loading."""
        found: dict[str, Model] = {}
        for model in self._alive():
            if backend_of(model).status().held:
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
        return {name: model for name, model in self.held().items() if not backend_of(model).status().embeds}

    def unload(self, name: str) -> bool:
        """Let go of every model of that name. Returns whether that freed its memory."""
        backends = [backend_of(model) for model in self._alive() if model.name == name]
        for backend in backends:
            backend.unload()
        return not any(backend.occupies_memory() for backend in backends)

    def _alive(self) -> list[Model]:
        with self._lock:
            models = [model for model in (reference() for reference in self._models) if model]
            self._models = list(map(weakref.ref, models))
        unpickled = [Model(each.name, backend_of(each)) for each in list(self._unpickled.values())]
        return [*unpickled, *models]  # those do not take over the magics

    def _remember(self, name: str, backend: Backend) -> Model:
        model = Model(name, backend)
        with self._lock:
            self._models = [reference for reference in self._models if reference()]
            self._models.append(weakref.ref(model))
            self._latest[model.name] = model
        return model

    def _prepare(
        self, source: SourceName | Source, named: LoadOptions, origin: Origin, *, headers_only: bool = False
    ) -> tuple[LocalRecipe, Holder]:
        reference = None
        if isinstance(source, Source):
            found = with_companions(source, named)
        else:
            found = resolve(source, named.quant, headers_only=headers_only, options=named)
            if isinstance(source, str) and not os.path.lexists(expand_home(source.strip())):
                reference = source
        found = with_template(found, named.chat_template)
        found, limited = within_limits(found, found.load_options | named)
        for_worker = replace(limited, quant=None, chat_template=None, name=None)
        recipe = LocalRecipe(found, for_worker, origin, reference, named.quant)
        return recipe, factory.holder_for(self._id, named.name or found.name)


def _as_text(source: SourceName | Source) -> str:
    return str(source.path) if isinstance(source, Source) else name_as_text(source)


@contextlib.contextmanager
def _naming_stored_results(origin: Origin) -> Iterator[None]:
    try:
        yield
    except LLMError as problem:
        nearby = recording_nearby(origin)
        if not nearby:
            raise
        settings = f"`%config LLMMagics.replay_only = True` or `{VARIABLE}=1`"
        advice = f"To use its results in {nearby[0]} without it, set {settings}."
        raise LLMError(replace(problem.finding, fix=f"{problem.finding.fix} {advice}".strip())) from None


DEFAULT = Session(is_default=True)
