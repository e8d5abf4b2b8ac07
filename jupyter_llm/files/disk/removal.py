"""Removing a model from our cache or the hub's, with whatever only it needed, if we made or fetched it."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...core import activity
from ...core.findings import LLMError, error, suggest, writing
from ...core.paths import expand_home
from ...core.units import format_size
from ...views.blocks import Block, Note, Table, Title
from ...views.viewable import Viewable
from .. import catalog, hub, names
from ..convert import cache
from ..hub import receipts, store
from ..hub.reference import name_and_revision
from . import usage

# Entering it gives the name of the model that has each loaded file, and no model is loaded until it is left.
LoadedFiles = Callable[[], contextlib.AbstractContextManager[Mapping[Path, str]]]
_MAX_LINKS = 40


@dataclass(frozen=True)
class Removal(Viewable):
    """What `remove` did. `freed` is in bytes, and `kept` says what was left, and for whom."""

    name: str
    freed: int
    kept: tuple[str, ...]
    _freed_by_purpose: dict[str, int] = field(repr=False)

    def _blocks(self) -> Iterable[Block]:
        yield Title(f"Removed {self.name}", f"freed {format_size(self.freed)}")
        yield Table([], [(purpose, format_size(size)) for purpose, size in self._freed_by_purpose.items()])
        yield from map(Note, self.kept)


@dataclass(frozen=True)
class _Target:
    name: str
    repo: str | None
    path: Path | None  # None for what a repository has in the cache without having a model there
    whole_repo: bool = False


def remove(text: str, loaded_files: LoadedFiles) -> Removal:
    target = _find(text)

    def waiting(holder: str) -> None:
        activity.report(f"Waiting for {holder}, which is downloading or converting it")

    with contextlib.ExitStack() as locks:
        if target.repo:
            locks.enter_context(store.lock(target.repo, waiting))
        if target.path and target.path.parent.parent == cache.root():
            locks.enter_context(cache.lock(target.path.parent, waiting))
            shutil.rmtree(target.path.parent / ".scratch", ignore_errors=True)  # left by a conversion that was killed
        entries = catalog.entries()
        return _remove(target, entries, locks.enter_context(loaded_files()))


def _find(text: str) -> _Target:
    path = Path(os.path.abspath(expand_home(text)))
    if os.path.lexists(path):
        return _target_at(path, names.stem(path.name))
    reference = hub.parse(text)
    if reference and (target := _find_in_repository(*reference)):
        return target
    entries = catalog.entries()
    named = [entry for entry in entries if entry.name == text] or catalog.resembling(entries, text)
    if len(named) > 1:
        raise _ambiguous(text, [entry.name for entry in named])
    if not named:
        removable = [entry.name for entry in entries if usage.cached_files(entry.path)]
        fix = suggest(text, removable, "Give a name from `%llm_models`.")
        raise error("model-path-unopenable", f"There is no model called {text} on this machine.", fix=fix)
    if named[0].manifest:
        raise error("model-not-removable", f"{text} is in Ollama's store.", fix=f"Run `ollama rm {named[0].name}`.")
    return _target_at(named[0].path, named[0].name)


def _target_at(path: Path, name: str) -> _Target:
    files = usage.cached_files(path)
    if not files or not files.model or path.is_dir() or not names.is_gguf_name(path.name):
        summary = f"{path} is not a model in jupyter-llm's cache or the hub's, so it was left alone."
        fix = "Delete it yourself. To remove a conversion of it, give that one's name from `%llm_models`."
        raise error("model-not-removable", summary, fix=fix)
    return _Target(name, files.repo, files.model[0])


def _find_in_repository(repo: str, selector: str | None) -> _Target | None:
    """The repository's model that the selector names. No default applies: what is deleted is never our choice."""
    models: dict[str, Path] = {}
    for spelling in reversed(store.spellings_of(repo)):  # the one typed wins
        models |= store.cached_models(spelling)
    folder = cache.hub_folder(repo)
    converted = usage.models_in(folder) if selector else usage.conversions_in(folder)
    models |= {path.name: path for path in converted}
    found = names.matching(sorted(models), selector)
    labels = [f"{repo}:{choice}" for choice in names.selectors(found)]
    if len(found) > 1:
        raise _ambiguous(repo, labels)
    if found:
        return _Target(labels[0], repo, models[found[0]], whole_repo=not selector)
    if not selector and (usage.source_weights(repo) or _partial_downloads(repo)):
        return _Target(repo, repo, None, whole_repo=True)
    if _partial_downloads(repo):
        summary = f"{repo}:{selector} is not in the cache, though an unfinished download from {repo} is."
        raise error("model-path-unopenable", summary, fix=f"See `%llm_models`; `%llm_remove {repo}` removes that.")
    return None


def _ambiguous(text: str, choices: list[str]) -> LLMError:
    summary = f"{text} could mean {len(choices)} models, so none was removed."
    return error("model-ambiguous", summary, "\n".join(choices), f"Name one, such as `{choices[0]}`.")


def _partial_downloads(repo: str) -> list[Path]:
    return [path for spelling in store.spellings_of(repo) for path in store.partial_downloads(spelling)]


def _remove(target: _Target, entries: list[catalog.Entry], loaded: Mapping[Path, str]) -> Removal:
    to_delete, kept = _select(target, entries)
    kept += _spare_what_others_fetched(target, to_delete)
    linked = _linked_files(entries)
    _check_unused(target.name, to_delete.get(usage.MODEL, []), loaded, linked)
    for purpose, paths in list(to_delete.items()):
        files = {Path(os.path.realpath(path)) for path in paths}
        users = {loaded[file] for file in files & loaded.keys()} | {linked[file].name for file in files & linked.keys()}
        if users:
            kept.append(_kept(purpose, to_delete.pop(purpose), users))

    expected = usage.size_of(path for paths in to_delete.values() for path in paths)
    # The model goes last, so that an interrupted removal can be repeated by the same name.
    sizes = {purpose: sum(map(_delete, paths)) for purpose, paths in reversed(to_delete.items())}
    freed = sum(sizes.values())
    if freed < expected:
        kept.append(f"Kept {format_size(expected - freed)} that other files share.")
    if target.repo:
        for spelling in store.spellings_of(target.repo):
            _drop_if_empty(store.repo_folder(spelling))
    return Removal(
        target.name, freed, tuple(kept), {purpose: sizes[purpose] for purpose in to_delete if sizes[purpose]}
    )


def _spare_what_others_fetched(target: _Target, to_delete: dict[str, list[Path]]) -> list[str]:
    """Take what other programs fetched out of `to_delete`, and return a line on each kind."""
    theirs = {purpose: [path for path in paths if not _is_ours(path)] for purpose, paths in to_delete.items()}
    command = f"`hf cache rm model/{name_and_revision(target.repo or '')[0]}`"
    if theirs.get(usage.MODEL) or theirs == to_delete:
        summary = f"There is no record that jupyter-llm downloaded {target.name}, so it was left alone."
        raise error("model-not-removable", summary, fix=f"To delete all of that repository's files, run {command}.")
    lines = []
    for purpose, paths in theirs.items():
        if paths:
            to_delete[purpose] = [path for path in to_delete[purpose] if path not in paths]
            size = format_size(usage.size_of(paths))
            lines.append(f"Kept the {purpose} ({size}), which another program may have fetched. See {command}.")
    return lines


def _is_ours(path: Path) -> bool:
    if path.parent.parent == cache.root() or path.name.endswith(store.PARTIAL_SUFFIX):
        return True
    return receipts.was_fetched(path)


def _check_unused(
    name: str, parts: list[Path], loaded: Mapping[Path, str], linked: Mapping[Path, catalog.Entry]
) -> None:
    for part in parts:
        file = Path(os.path.realpath(part))
        if file in loaded:
            stop = f"jupyter llm stop {loaded[file]}"
            fix = f"Unload it (`%llm_unload`, or for all its holders `{stop}`), then remove it."
            raise error("model-in-use", f"{name} is loaded, so it was not removed.", fix=fix)
        if file in linked:
            summary = f"{name} was not removed, because the model {linked[file].name} is a link to it."
            raise error("model-in-use", summary, str(linked[file].path), "Delete that link first.")


def _select(target: _Target, entries: list[catalog.Entry]) -> tuple[dict[str, list[Path]], list[str]]:
    """The files to delete, by purpose, and a line on each kind that other conversions share."""
    to_delete: dict[str, list[Path]] = {}
    kept = []
    files = usage.cached_files(target.path) if target.path else None
    if files:
        listed = {entry.path: entry.name for entry in entries}
        siblings = {listed.get(path, path.stem) for path in files.siblings}
        for purpose, paths in files.by_purpose().items():
            if paths and siblings and purpose not in (usage.MODEL, usage.OLDER):
                kept.append(_kept(purpose, paths, siblings))
            else:
                to_delete[purpose] = paths
    elif target.repo:
        to_delete[usage.SOURCE] = usage.source_weights(target.repo)
    if target.repo and target.whole_repo:
        to_delete["unfinished downloads"] = _partial_downloads(target.repo)
    return to_delete, kept


def _kept(purpose: str, paths: list[Path], users: set[str]) -> str:
    return f"Kept the {purpose} ({format_size(usage.size_of(paths))}) for {', '.join(sorted(users))}."


def _linked_files(entries: list[catalog.Entry]) -> dict[Path, catalog.Entry]:
    """The models outside the caches, by the files that they are or link to."""
    users: dict[Path, catalog.Entry] = {}
    for entry in entries:
        if not usage.cached_files(entry.path):
            users |= {Path(os.path.realpath(part)): entry for part in names.parts_of(entry.path)}
    return users


def _chain(path: Path) -> list[Path]:
    """A path, and each that its links lead to in turn."""
    chain = [usage.located(path)]
    while os.path.islink(chain[-1]) and len(chain) < _MAX_LINKS:
        chain.append(usage.located(chain[-1].parent / os.readlink(chain[-1])))
    return chain


def _delete(path: Path) -> int:
    """Delete the file, and the hub's blobs behind it that nothing else links to. Returns the bytes freed."""
    first, *blobs = _chain(path)
    freed = _unlink(first)
    if first.parent.parent == cache.root().resolve():
        _unlink(cache.intermediate_mark(first))
        return freed
    for blob in blobs:
        if not _is_unused_blob(blob):
            break
        freed += _unlink(blob)
        _unlink(blob.with_name(f"{blob.name}.refs"))  # the library's list of the links to a shared blob
    return freed


def _is_unused_blob(blob: Path) -> bool:
    root = store.cache_root().resolve()
    if blob.parent.name == "blobs" and blob.parent.parent.parent == root:  # a repository's own
        links = (blob.parent.parent / "snapshots").rglob("*")
    elif blob.parent.parent == root / "blobs":  # shared between repositories
        links = root.glob("*--*/blobs/*")
    else:
        return False
    return not any(blob in _chain(link)[1:] for link in links)


def _unlink(path: Path) -> int:
    if not os.path.lexists(path):
        return 0
    with writing(path):
        status = path.lstat()
        is_link = path.is_symlink()
        path.unlink()
    if is_link or status.st_nlink > 1:  # the data has another name
        return 0
    return status.st_size


def _drop_if_empty(repo_folder: Path) -> None:
    contents = [*(repo_folder / "snapshots").rglob("*"), *(repo_folder / "blobs").glob("*")]
    if all(path.is_dir() and not path.is_symlink() for path in contents):
        shutil.rmtree(repo_folder, ignore_errors=True)
