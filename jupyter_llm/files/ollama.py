"""Reads Ollama's model store in place."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.findings import error
from ..core.storage import read_text
from ..core.units import MIB
from . import modelfile
from .source import Source


def stores() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    usual = ("~/.ollama/models", "/usr/share/ollama/.ollama/models", "/var/lib/ollama/models")
    return [Path(os.path.expanduser(store)) for store in ([chosen] if chosen else usual)]


def name_of(manifest: Path) -> str:
    host, owner, model, tag = manifest.parts[-4:]
    return f"{host}/{owner}/{model}:{tag}".removeprefix("registry.ollama.ai/").removeprefix("library/")


def _layers(manifest: Path) -> Iterator[tuple[str, Path]]:
    for layer in json.loads(read_text(manifest, MIB))["layers"] or []:
        if re.fullmatch(r"sha256[:-][0-9a-zA-Z]+", layer["digest"]):
            yield (
                layer["mediaType"].rpartition(".")[2],
                manifest.parents[4] / "blobs" / layer["digest"].replace(":", "-"),
            )


def _instructions(kind: str, blob: Path) -> Iterator[tuple[str, str, Any]]:
    if kind == "system":
        yield "SYSTEM", "", read_text(blob, MIB)
    elif kind == "params":
        yield from (("PARAMETER", key, value) for key, value in json.loads(read_text(blob, MIB)).items())
    elif kind == "messages":
        yield from (("MESSAGE", m["role"], m["content"]) for m in json.loads(read_text(blob, MIB)))
    elif kind == "adapter":
        yield "ADAPTER", "", ""


def weights(manifest: Path) -> Path | None:
    """None for a cloud model, which has none here."""
    return next((blob for kind, blob in _guarded(manifest) if kind == "model"), None)


def _guarded(manifest: Path) -> list[tuple[str, Path]]:
    try:
        return list(_layers(manifest))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise error(
            "invalid-metadata", f"Ollama's manifest {manifest} is corrupt.", fix="Pull the model again."
        ) from None


def read(manifest: Path, name: str) -> Source:
    source = replace(Source.of(weights(manifest) or manifest), name=name)
    try:
        instructions = [entry for layer in _guarded(manifest) for entry in _instructions(*layer)]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise error("invalid-metadata", f"The settings of {name} are corrupt.", fix="Pull the model again.") from None
    return modelfile.apply(source, instructions)
