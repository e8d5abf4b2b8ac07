"""The files in our cache and the hub's that each model accounts for."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ...core.findings import LLMError
from .. import names
from ..convert import cache, checkpoint
from ..hub import store

MODEL = "model"
OLDER = "older revisions"
SOURCE = "source weights"


@dataclass(frozen=True)
class CachedFiles:
    """A model's files, by their paths in the caches. In the hub's, those are links to blobs."""

    model: list[Path]
    repo: str | None = None
    older: list[Path] = field(default_factory=list)  # the same file in other revisions of the repository
    # Shared by all the conversions of a checkpoint, or all the downloads from a repository:
    projector: list[Path] = field(default_factory=list)
    intermediate: list[Path] = field(default_factory=list)
    source: list[Path] = field(default_factory=list)
    siblings: list[Path] = field(default_factory=list)  # the other models that the user asked for

    def by_purpose(self) -> dict[str, list[Path]]:
        return {
            MODEL: self.model,
            OLDER: self.older,
            f"intermediate {cache.UNQUANTISED}": self.intermediate,
            "projector": self.projector,
            SOURCE: self.source,
        }

    def sizes(self) -> dict[str, int]:
        """Bytes by purpose. A blob that serves two counts for the first."""
        counted: list[Path] = []
        sizes: dict[str, int] = {}
        for purpose, paths in self.by_purpose().items():
            counted += paths
            size = size_of(counted) - sum(sizes.values())
            if size:
                sizes[purpose] = size
        return sizes


def size_of(paths: Iterable[Path]) -> int:
    """The files' total size. Each counts once, by however many links it is reached."""
    total = 0
    for path in set(map(os.path.realpath, paths)):
        with contextlib.suppress(OSError):
            total += os.path.getsize(path)
    return total


def cached_files(path: Path) -> CachedFiles | None:
    """The files that a model accounts for. None if it is in neither cache."""
    place = located(path)
    if place.parent.parent == cache.root().resolve():
        return _of_conversion(cache.root() / place.parent.name / place.name)
    root = store.cache_root().resolve()
    if place.is_relative_to(root):
        folder, *inner = place.relative_to(root).parts
        if folder.startswith("models--") and len(inner) > 2 and inner[0] == "snapshots":
            repo = store.repo_of(store.cache_root().joinpath(folder, *inner)) or ""
            return _of_download(repo, commit=inner[1], name="/".join(inner[2:]))
    return None


def located(path: Path) -> Path:
    """Where the file or link itself is, however its folder was reached."""
    return Path(os.path.realpath(path.parent), path.name)


def models_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.gguf") if not names.is_projector(path.name))


def conversions_in(folder: Path) -> list[Path]:
    """The conversions that the user asked for, or if there is none, the intermediate one."""
    files = models_in(folder)
    return [path for path in files if not cache.intermediate_mark(path).exists()] or files


def source_weights(repo: str) -> list[Path]:
    """The checkpoint's files that a conversion reads. Other libraries' files are not ours to count."""
    files: list[Path] = []
    for spelling in store.spellings_of(repo):
        for snapshot in store.snapshots(spelling):
            with contextlib.suppress(LLMError):  # a corrupt index
                files += filter(os.path.lexists, checkpoint.files_of(snapshot))
    return files


def _of_conversion(path: Path) -> CachedFiles:
    others = [other for other in models_in(path.parent) if other != path]
    intermediate = [other for other in others if cache.intermediate_mark(other).exists()]
    siblings = [other for other in others if other not in intermediate]
    repo = cache.repo_of(path.parent)
    source = source_weights(repo) if repo else []
    projector = [other for other in path.parent.glob("mmproj-*.gguf") if other != path]
    return CachedFiles([path], repo, projector=projector, intermediate=intermediate, source=source, siblings=siblings)


def _of_download(repo: str, commit: str, name: str) -> CachedFiles:
    files = CachedFiles([], repo)
    for snapshot in store.snapshots(repo):
        parts = filter(os.path.lexists, names.parts_of(snapshot / name))
        if snapshot.name == commit:
            files.model.extend(parts)
        else:
            files.older.extend(parts)
    cached = store.cached_files(repo)
    used = names.projectors_for(name, cached, published_together=True)
    if used and not names.is_projector(name):
        files.projector.append(cached[used[0]])
        for other in names.models_among(cached):
            shares_projector = used[0] in names.projectors_for(other, cached, published_together=True)
            if shares_projector and other != names.part_names(name)[0]:
                files.siblings.append(cached.get(other, Path(other)))
    return files
