"""The hub's cache. It is read directly, so a cached model needs no network."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from ...core.paths import expand_home
from ...core.storage import cache_dir, digest, locked
from .. import names
from .reference import MAIN, at_revision, name_and_revision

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


def revisions_of(name: str) -> list[str]:
    """The repository at each revision that it has in the cache, so that each snapshot is in one of them."""
    return list(dict.fromkeys([name, *(_revision_holding(name, each) for each in all_snapshots(name))]))


def _revision_holding(name: str, snapshot: Path) -> str:
    if snapshot in snapshots(name):
        return name
    refs = {commit: ref for ref, commit in _refs(name).items()}
    return at_revision(name, refs.get(snapshot.name, snapshot.name))


def spellings_of(repo: str) -> list[str]:
    """The hub ignores case, but its cache has a folder for each way that a name was typed. This one comes first."""
    name, revision = name_and_revision(repo)
    cached = [spelling for spelling in cached_repos() if spelling.lower() == name.lower()]
    return [at_revision(spelling, revision) for spelling in sorted(cached, key=lambda spelling: spelling != name)]


def repo_in(folder: str) -> str:
    return folder.removeprefix("models--").replace("--", "/", 1)


def repo_folder(repo: str) -> Path:
    name, _ = name_and_revision(repo)
    return cache_root() / f"models--{name.replace('/', '--')}"


def all_snapshots(repo: str) -> list[Path]:
    """Of any revision, newest first."""
    try:
        return sorted((repo_folder(repo) / "snapshots").iterdir(), key=lambda path: -path.stat().st_mtime)
    except OSError:
        return []


def _refs(repo: str) -> dict[str, str]:
    """The commit that each branch or tag was at when it was last fetched."""
    folder = repo_folder(repo) / "refs"
    refs = {}
    for path in sorted(folder.rglob("*")):
        with contextlib.suppress(OSError, ValueError):
            refs[path.relative_to(folder).as_posix()] = path.read_text().strip()
    return refs


def snapshots(repo: str) -> list[Path]:
    """This revision's. Main also has those that it was at before, as a cached model is never updated by itself."""
    _, revision = name_and_revision(repo)
    refs = _refs(repo)
    every = all_snapshots(repo)
    found = [snapshot for snapshot in every if snapshot.name == refs.get(revision, revision)]
    if revision == MAIN and MAIN in refs:
        moved = (repo_folder(repo) / "refs" / MAIN).stat().st_mtime
        found += [each for each in every if each.name not in refs.values() and each.stat().st_mtime <= moved]
    return found


def note_pin(repo: str) -> None:
    """The hub's library keeps no ref for a commit, whose snapshot could then pass for an earlier main."""
    _, revision = name_and_revision(repo)
    folder = repo_folder(repo)
    if (folder / "snapshots" / revision).is_dir():
        (folder / "refs").mkdir(exist_ok=True)
        (folder / "refs" / revision).write_text(revision)


def repo_of(path: Path) -> str | None:
    """The repository and its revision, if the file is in the cache."""
    if not path.is_relative_to(cache_root()):
        return None
    place = path.relative_to(cache_root()).parts[:3]
    return _revision_holding(repo_in(place[0]), cache_root().joinpath(*place))


def cached_files(repo: str) -> dict[str, Path]:
    """By their names in the repository, each from the newest snapshot that has it."""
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


def labelled_models(repo: str) -> dict[str, Path]:
    """Those, each by the shortest name that loads it."""
    cached = cached_models(repo)
    labels = [f"{repo}:{selector}" for selector in names.selectors(list(cached))]
    return dict(zip(labels, cached.values(), strict=True))


def partial_downloads(repo: str) -> list[Path]:
    return sorted((repo_folder(repo) / "blobs").glob(f"*{PARTIAL_SUFFIX}"))


def lock(repo: str, waiting: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
    """Held while the repository's files are downloaded or removed."""
    name, _ = name_and_revision(repo)
    return locked(cache_dir() / "locks" / f"{digest(name.lower())}.lock", waiting=waiting)
