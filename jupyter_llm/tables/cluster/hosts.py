"""The model of a map, in the caller's process and wherever Dask takes it."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...backends.base import Backend
from ...backends.factory import backend_for
from ...core.findings import Finding, LLMError, error
from ...core.json_values import JsonObject
from ...core.runtime import scope
from ...files.fingerprint import fingerprint
from ...files.source import Source
from ...hardware import nvidia
from ...manager.devices.inventory import reachable, visibility

_ABOUT_CARDS = ("gpu", "tensor_split", "replicas")
_COPY_IT = "Copy the model's file to that path on every host, or load it from a shared disk."


class CallersModel:
    """Dask's threads use the caller's own backend. Any other process gets a recipe, which holds no key."""

    def __init__(self, name: str, backend: Backend) -> None:
        self._backend = backend
        self._shipped = ShippedModel(name, backend.recipe(), _content(backend), _grant())

    def backend(self) -> Backend:
        return self._backend

    def check(self, backend: Backend) -> None:
        self._shipped.check(backend)

    def findings(self, backend: Backend, notices: list[Finding]) -> list[Finding]:
        return notices

    def __reduce__(self) -> tuple[Any, ...]:
        shipped = self._shipped
        return ShippedModel, (shipped.name, shipped.recipe, shipped.content, shipped.grant)


@dataclass(frozen=True)
class ShippedModel:
    name: str
    recipe: JsonObject
    content: str | None  # the fingerprint of the caller's model; None if that is remote
    grant: list[object]  # the caller's

    def backend(self) -> Backend:
        """The one that this process keeps for the recipe."""
        if self.content is None:
            return backend_for(self.name, self.recipe)
        if "rpc" in self.recipe["options"] and self.grant != _grant():
            summary = f"The model runs on RPC servers, which a Dask worker on {this_host()} cannot share."
            raise error("unsupported", summary, fix="Load it without `rpc`, or use Dask's threaded scheduler.")
        # With the content, so that an earlier map's backend, which may hold an older file, is not used.
        backend = backend_for(self.name, self.recipe | {"content": self.content})
        source = backend.info.source
        if not source:  # it only replays
            return backend
        path = source.path
        if os.path.exists(path):
            self._compare(fingerprint(path, _adapter_here(source)), path)  # before a load is spent on it
        elif not self.recipe.get("reference"):
            raise error("model-path-unopenable", f"A Dask worker on {this_host()} cannot see {path}.", fix=_COPY_IT)
        self._load(backend)
        return backend

    def _load(self, backend: Backend) -> None:
        """With every option that the caller named: another card may be someone else's."""
        named = ", ".join(f"`{name}`" for name in _ABOUT_CARDS if name in self.recipe["options"])
        try:
            backend.ensure_loaded()
        except LLMError as problem:
            found = _on_this_host(problem.finding)
            if named:
                advice = f"For each Dask worker to use its own cards, load without {named}."
                found = replace(found, fix=f"{found.fix} {advice}")
            raise LLMError(found) from None

    def check(self, backend: Backend) -> None:
        """That what was loaded is the caller's model."""
        if backend.info.source:
            self._compare(_content(backend), backend.info.source.path)

    def _compare(self, content: str | None, path: Path) -> None:
        if content != self.content:
            summary = f"On {this_host()}, {path} is not the model that this map was made with."
            evidence = f"its fingerprint is {content}, not {self.content}"
            fix = f"{_COPY_IT} If you replaced it on purpose, load it again and call `map` again."
            raise error("model-changed", summary, evidence, fix)

    def findings(self, backend: Backend, notices: list[Finding]) -> list[Finding]:
        """The caller saw none of this host's load."""
        return list(map(_on_this_host, [*backend.status().findings, *notices]))


def _on_this_host(found: Finding) -> Finding:
    return replace(found, evidence=f"on {this_host()}\n{found.evidence}".strip())


def this_host() -> str:
    granted = [f"{name}={value}" for name, value in visibility().items()]
    return " with ".join([socket.gethostname(), *granted])


def _grant() -> list[object]:
    return [scope(), visibility(), reachable(nvidia.read_driver())]


def _content(backend: Backend) -> str | None:
    """The fingerprint of the model that would answer. It loads nothing."""
    source = backend.info.source
    if not source:
        return None
    if backend.status().placement:
        return backend.model_id(portable=True).weights
    if not os.path.exists(source.path):
        summary = f"There is no {source.path} here, to check each Dask worker's model against."
        raise error("model-path-unopenable", summary, fix="Load the model here with `llm.load` first.")
    return fingerprint(source.path, _adapter_here(source))


def _adapter_here(source: Source) -> Path | None:
    adapter = source.adapter
    if adapter and not os.path.exists(adapter):
        raise error("model-path-unopenable", f"{this_host()} cannot see the adapter {adapter}.", fix=_COPY_IT)
    return adapter
