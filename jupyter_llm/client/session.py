"""The session manager: the way in to everything else."""

from __future__ import annotations

import os
import sys
import weakref
from pathlib import Path
from typing import Any

from ..backends.local import Link
from ..core import options as declared
from ..core.findings import error, known_keywords, suggest
from ..core.options import Options
from ..core.progress import Progress, silent
from ..files.resolve import resolve
from ..files.source import Source
from ..manager import status
from ..manager.acquire import Acquisition
from ..protocol.framing import Message
from ..protocol.placement import Plan
from .model import Model
from .progress import log_warnings, progress_bar

SourceName = str | os.PathLike[str]


class SessionManager:
    """Finds, starts and retires this user's workers. All managers, in all processes, see the same ones."""

    def __init__(self) -> None:
        self._id = os.urandom(8).hex()
        self._latest: dict[str, Model] = {}  # by name, in order of loading
        self._all: weakref.WeakSet[Model] = weakref.WeakSet()

    def load(self, source: SourceName, **options: Any) -> Model:
        """Load a model, or share the worker that already has it. Warnings are logged, and kept in `findings`."""
        with progress_bar() as progress:
            model = self._load(source, options, progress)
        log_warnings(model.findings)
        return model

    def plan(self, source: SourceName, **options: Any) -> Plan:
        """Where `load` would put a model, without loading its weights. If it would refuse, `findings` says why."""
        with progress_bar() as progress:
            return self._plan(source, options, progress)

    def ps(self) -> status.Statuses:
        """Every worker of this user, with its measured placement."""
        return status.statuses()

    def _prepare(
        self, source: SourceName | Source, options: Options, progress: Progress
    ) -> tuple[Source, Options, Message]:
        named = declared.validate(declared.LOAD, options)
        found = source if isinstance(source, Source) else resolve(source, named.pop("quant", None), progress)
        notebook = os.environ.get("JPY_SESSION_NAME") or (
            sys.argv[0] if sys.argv and sys.argv[0] not in ("", "-c") else "python"
        )
        label = f"{Path(notebook).name} (pid {os.getpid()})"
        holder = {
            "client": f"{self._id}-{os.getpid()}",
            "label": label,
            "name": named.pop("name", found.name),
        }
        return found, found.load_options | named, holder

    def _plan(self, source: SourceName, options: Options, progress: Progress = silent, quick: bool = False) -> Plan:
        return Acquisition(*self._prepare(source, options, progress), progress).plan(quick=quick)

    def _load(self, source: SourceName | Source, options: Options, progress: Progress = silent) -> Model:
        found, named, holder = self._prepare(source, options, progress)
        return self._remember(Model(holder["name"], Link(found, named, holder, progress)))

    def _remember(self, model: Model) -> Model:
        self._latest.pop(model.name, None)
        self._latest[model.name] = model
        self._all.add(model)
        return model

    def _find(self, name: str | None = None) -> Model:
        """The model of that name, or else the one loaded last and not unloaded since."""
        held = {key: model for key, model in self._latest.items() if not model._link.unloaded}
        if name is None and held:
            return next(reversed(held.values()))
        for fold in (str, str.casefold):
            if match := next((model for key, model in held.items() if name and fold(key) == fold(name)), None):
                return match
        if name is None:
            raise error("no-model-loaded")
        fix = suggest(name, held, f"Load it first: `%llm_load {name}`.")
        raise error(
            "no-model-loaded",
            f"No model called {name} is loaded in this kernel.",
            f"loaded: {', '.join(held) or 'none'}",
            fix,
        )

    def _unload(self, name: str) -> bool:
        """Let go of every model of that name that was loaded here. Returns whether that freed its memory."""
        models = [model for model in self._all if model.name == name]
        self._latest.pop(name, None)
        for model in models:
            model.unload()
        return all(model._link.gone for model in models)


DEFAULT = SessionManager()


def load(source: SourceName, **options: Any) -> Model:
    """Load a GGUF file, a folder, a Modelfile, `owner/repo[:QUANT]`, or a name from `models()`."""
    return DEFAULT.load(source, **options)


def plan(source: SourceName, **options: Any) -> Plan:
    """Where `load` would put a model, without loading its weights."""
    return DEFAULT.plan(source, **options)


@known_keywords
def ps() -> status.Statuses:
    """Every loaded model of this user, with its measured placement."""
    return DEFAULT.ps()
