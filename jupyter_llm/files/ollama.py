"""Reads Ollama's model store in place."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.findings import LLMError, error
from ..core.paths import expand_home
from ..core.storage import read_text
from ..core.units import MIB
from . import modelfile
from .source import Source

_LIBRARY = "registry.ollama.ai"
# What the engine says of a layout that it does not expect.
_LAYOUT_CAUSES = ("engine-too-old-for-model", "missing-tensors", "invalid-metadata")


def stores() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    usual = ("~/.ollama/models", "/usr/share/ollama/.ollama/models", "/var/lib/ollama/models")
    return [expand_home(store) for store in ([chosen] if chosen else usual)]


def name_of(manifest: Path) -> str:
    host, owner, model, tag = manifest.parts[-4:]
    return f"{host}/{owner}/{model}:{tag}".removeprefix(f"{_LIBRARY}/").removeprefix("library/")


@contextlib.contextmanager
def _parsing(summary: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError):
        raise error("invalid-metadata", summary, fix="Pull the model again.") from None


def _layers(manifest: Path) -> Iterator[tuple[str, Path]]:
    """The kind and the blob of each layer."""
    with _parsing(f"Ollama's manifest {manifest} is corrupt."):
        for layer in json.loads(read_text(manifest, MIB))["layers"] or []:
            if re.fullmatch(r"sha256[:-][0-9a-zA-Z]+", layer["digest"]):
                kind = layer["mediaType"].rpartition(".")[2]
                yield kind, manifest.parents[4] / "blobs" / layer["digest"].replace(":", "-")


def _instructions(kind: str, blob: Path) -> Iterator[tuple[str, str, Any]]:
    if kind == "system":
        yield "SYSTEM", "", read_text(blob, MIB)
    elif kind == "params":
        yield from (("PARAMETER", key, value) for key, value in json.loads(read_text(blob, MIB)).items())
    elif kind == "messages":
        yield from (("MESSAGE", m["role"], m["content"]) for m in json.loads(read_text(blob, MIB)))
    elif kind == "template":
        yield "TEMPLATE", "", read_text(blob, MIB)
    elif kind == "adapter":
        yield "ADAPTER", "", blob


def weights(manifest: Path) -> Path | None:
    """The blob of the model's weights. None for a cloud model, which has none here."""
    blobs = [blob for kind, blob in _layers(manifest) if kind == "model"]
    return blobs[0] if blobs else None


def read(manifest: Path, name: str) -> Source:
    source = replace(Source.of(weights(manifest) or manifest), name=name)
    layers = list(_layers(manifest))
    source.projector = next((blob for kind, blob in layers if kind == "projector"), None)
    with _parsing(f"The settings of {name} are corrupt."):
        instructions = [entry for layer in layers for entry in _instructions(*layer)]
    return modelfile.apply(source, instructions)


@contextlib.contextmanager
def explaining_refusals(path: Path) -> Iterator[None]:
    """Reword the engine's refusal of a file in Ollama's own layout, which no newer engine would read either."""
    try:
        yield
    except LLMError as refusal:
        if refusal.finding.id in _LAYOUT_CAUSES and _is_from_library(path):
            raise error("ollama-only-model", evidence=refusal.finding.evidence) from None
        raise


def _is_from_library(path: Path) -> bool:
    """Whether the file is from Ollama's library. Those that Ollama pulled from the hub are ordinary ones."""
    blob = path.resolve()
    for manifest in (blob.parent.parent / "manifests" / _LIBRARY).glob("*/*/*"):
        with contextlib.suppress(LLMError):
            if weights(manifest) == blob:
                return True
    return False
