"""Finding and checking the projector that lets a model see images."""

from __future__ import annotations

import os
from pathlib import Path

from ...core.findings import error
from .. import names
from ..check import check_length
from ..header import Header
from ..hub import store

# These pad an image to suit its place in the prompt, which a tile that is encoded once and reused cannot follow.
_ALIGNED_TYPES = ("deepseek4v",)


def beside(model: Path) -> Path | None:
    """In the model's folder, or anywhere in its repository's part of the hub's cache."""
    repo = store.repo_of(model)
    files = store.cached_files(repo) if repo else _files_in(model.parent)
    found = names.projectors_for(model.name, files, published_together=bool(repo))
    return files[found[0]] if found else None


def _files_in(folder: Path) -> dict[str, Path]:
    try:
        return {name: folder / name for name in os.listdir(folder)}
    except OSError:
        return {}


def check_projector(header: Header) -> None:
    name = header.path.name
    metadata = header.metadata
    if metadata.get("general.architecture") != "clip":
        evidence = f"general.architecture = {metadata.get('general.architecture')}"
        raise error("projector-unusable", f"{name} is not a projector.", evidence)
    check_length(header)
    if not metadata.get("clip.has_vision_encoder"):
        raise error("projector-unusable", f"{name} is a projector for sound, which is not supported.")
    kind = metadata.get("clip.vision.projector_type", metadata.get("clip.projector_type"))
    if kind in _ALIGNED_TYPES:
        raise error("projector-unusable", f"Projectors of the type {kind} are not supported.", fix="Use another model.")
