"""The hub's cache. It is read directly, so a cached model needs no network."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from ...core.paths import expand_home
from ...core.storage import cache_dir, digest, locked
from .. import names

PARTIAL_SUFFIX = ".resumable"


def cache_root() -> Path:
    environ = os.environ
    home = environ.get("HF_HOME") or Path(environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return expand_home(environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE") or Path(home, "hub"))


def cached_repos() -> list[str]:
    try:
        folders = sorted(name for name in os.listdir(cache_root()) if name.startswith("models--"))
    except OSError:
        return []
    return list(map(repo_in, folders))


def spellings_of(repo: str) -> list[str]:
    """The hub ignores case, but its cache has a folder for each way that a name was typed. This one comes first."""
    cached = [spelling for spelling in cached_repos() if spelling.lower() == repo.lower()]
    return sorted(cached, key=lambda spelling: spelling != repo)


def repo_in(folder: str) -> str:
    return folder.removeprefix("models--").replace("--", "/", 1)


def repo_folder(repo: str) -> Path:
    return cache_root() / f"models--{repo.replace('/', '--')}"


def snapshots(repo: str) -> list[Path]:
    """The cached revisions, newest first."""
    try:
        return sorted((repo_folder(repo) / "snapshots").iterdir(), key=lambda path: -path.stat().st_mtime)
    except OSError:
        return []


def repo_of(path: Path) -> str | None:
    """The repository, if the file is in the cache."""
    if not path.is_relative_to(cache_root()):
        return None
    return repo_in(path.relative_to(cache_root()).parts[0])


def cached_files(repo: str) -> dict[str, Path]:
    """By their names in the repository, each from the newest revision that has it."""
    found: dict[str, Path] = {}
    for snapshot in snapshots(repo):
        for path in snapshot.rglob("*"):
            found.setdefault(path.relative_to(snapshot).as_posix(), path)
    return found


def cached_models(repo: str) -> dict[str, Path]:
    """The repository's GGUF models of which some part is in the cache."""
    found: dict[str, Path] = {}
    for snapshot in snapshots(repo):
        for name in names.models_among(path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")):
            found.setdefault(name, snapshot / name)
    return found


def partial_downloads(repo: str) -> list[Path]:
    return sorted((repo_folder(repo) / "blobs").glob(f"*{PARTIAL_SUFFIX}"))


def lock(repo: str, waiting: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
    """Held while the repository's files are downloaded or removed."""
    return locked(cache_dir() / "locks" / f"{digest(repo.lower())}.lock", waiting=waiting)
