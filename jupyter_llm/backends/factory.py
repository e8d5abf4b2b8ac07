"""The backend for a recipe, and those that this process keeps for models that were unpickled."""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path

from ..core.json_values import JsonObject
from ..core.replay import is_replay_only
from ..core.storage import digest
from ..manager.replicas import is_replicated
from ..protocol.requests import Holder
from .base import Backend, Handle, backend_of
from .local import LocalBackend
from .recipe import LocalRecipe, RemoteRecipe
from .recorded import RecordedBackend
from .replicas.cards import Cards
from .replicas.copies import Copies
from .replicas.servers import reconnect

DEFAULT_SESSION = os.urandom(8).hex()
# They are kept, or a pool's process would load the model again for each task.
unpickled: dict[str, Handle] = {}
_lock = threading.Lock()


def holder_for(session: str, name: str) -> Holder:
    program = os.environ.get("JPY_SESSION_NAME") or "".join(sys.argv[:1])
    label = "python" if program in ("", "-c") else Path(program).name
    return Holder(f"{session}-{os.getpid()}", f"{label} (pid {os.getpid()})", name)


def local_backend(recipe: LocalRecipe, holder: Holder) -> LocalBackend | Copies:
    if is_replicated(recipe.source, recipe.options):
        return Copies(Cards(recipe, holder), holder.name)
    return LocalBackend(recipe, holder)


def backend_for(name: str, data: JsonObject) -> Backend:
    key = digest([name, data, is_replay_only()])
    with _lock:
        if key not in unpickled:
            unpickled[key] = Handle(name, _from_recipe(name, data))
        return backend_of(unpickled[key])


def _from_recipe(name: str, data: JsonObject) -> Backend:
    if data["kind"] == "recorded":
        return RecordedBackend.from_recipe(data)
    recipe = LocalRecipe.from_data(data) if data["kind"] == "local" else RemoteRecipe.from_data(data)
    if is_replay_only():
        return RecordedBackend(recipe.info)
    if isinstance(recipe, RemoteRecipe):
        return reconnect(recipe)
    return local_backend(recipe, holder_for(DEFAULT_SESSION, name))
