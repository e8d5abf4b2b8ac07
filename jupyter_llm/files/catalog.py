"""The models already on this machine, found in place."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.findings import Finding, LLMError
from ..core.paths import expand_home
from ..core.storage import digest, read_memo, write_memo
from ..core.units import format_size, shorten
from ..views.blocks import Block, Callout, Note, Table
from ..views.viewable import Listing
from . import names, ollama
from .check import ModelInfo, check, is_reranker
from .convert import cache
from .disk import usage
from .hub import store as hub_store
from .source import Source

_MAX_FOLDERS = 5000  # for each place, so that a home folder as the working folder stays quick
_MEMO = "catalog-3"
_MAX_REMEMBERED = 5000
_BROKEN_SHOWN = 5
HUB_CACHE = "Hugging Face cache"
WORKING_FOLDER = "working folder"
SERVER_ROOT = "server's root folder"


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    origin: str
    manifest: Path | None = None

    def source(self) -> Source:
        return ollama.read(self.manifest, self.name) if self.manifest else Source.of(self.path)


@dataclass(frozen=True)
class FoundModel:
    """A model that `load` accepts by `name`. If it is broken, `finding` says how.

    `kind` is chat, embedding or reranker.
    `disk` adds to `size` the `extras`: cached files that it was made from, which other conversions may share.
    """

    name: str
    path: Path
    origin: str
    size: int = 0
    quant: str = ""
    architecture: str = ""
    context: int = 0
    embeds: bool = False
    finding: Finding | None = None
    extras: dict[str, int] = field(default_factory=dict, hash=False)  # bytes by purpose
    kind: str = ""

    @property
    def disk(self) -> int:
        return self.size + sum(self.extras.values())

    @property
    def broken(self) -> bool:
        return self.finding is not None


def _row(model: FoundModel) -> tuple[str, ...]:
    architecture = f"broken: {model.finding.id}" if model.finding else model.architecture
    disk = format_size(model.disk)
    if model.extras:
        disk += ", with " + " and ".join(f"{format_size(size)} {purpose}" for purpose, size in model.extras.items())
    return model.name, model.kind, format_size(model.size), model.quant, architecture, model.origin, disk


class FoundModels(Listing[FoundModel]):
    def __init__(self, models: Iterable[FoundModel] = (), disk_notes: Iterable[str] = ()) -> None:
        super().__init__(models)
        self._disk_notes = list(disk_notes)

    def _blocks(self) -> Iterable[Block]:
        if self:
            columns = ["Model", "Kind", "Size", "Quantisation", "Architecture", "Found in", "On disk"]
            yield Table(columns, list(map(_row, self)))
        else:
            yield Note("No models found. `%llm_load` fetches a small one; `JUPYTER_LLM_MODELS` adds folders.")
        yield from map(Note, self._disk_notes)
        yield from [Callout(model.finding) for model in self if model.finding][:_BROKEN_SHOWN]


def _walk(root: Path, depth: int) -> Iterator[Path]:
    """The files under a folder, shallowest first, passing over what cannot be read."""
    queue = [(root, 0)]
    seen = set[str]()
    for folder, level in queue:
        try:
            if (real := os.path.realpath(folder)) in seen or len(seen) >= _MAX_FOLDERS:
                continue
            seen.add(real)
            children = sorted(os.scandir(folder), key=lambda child: child.name)
        except OSError:
            continue
        for child in children:
            if child.name.startswith("."):
                continue
            if not os.path.isdir(child):
                yield Path(child)
            elif level < depth:
                queue.append((Path(child), level + 1))


def _folder_entries(root: Path, origin: str, depth: int) -> Iterator[Entry]:
    for model in names.models_among(path.relative_to(root).as_posix() for path in _walk(root, depth)):
        yield Entry(names.stem(os.path.basename(model)), root / model, origin)


def _hub_entries() -> Iterator[Entry]:
    for repo in hub_store.cached_repos():
        for revision in hub_store.revisions_of(repo):
            yield from (Entry(label, path, HUB_CACHE) for label, path in hub_store.labelled_models(revision).items())


def _ollama_entries() -> Iterator[Entry]:
    for store in ollama.stores():
        for manifest in _walk(store / "manifests", depth=3):
            if manifest.relative_to(store).match("manifests/*/*/*/*"):  # host, owner, model and tag
                try:
                    blob = ollama.weights(manifest)
                except LLMError:
                    blob = manifest  # listed as broken
                if blob:
                    yield Entry(ollama.name_of(manifest), blob, "Ollama", manifest)


def _all_entries(server_root: Path | None) -> Iterator[Entry]:
    for folder in filter(None, os.environ.get("JUPYTER_LLM_MODELS", "").split(os.pathsep)):
        yield from _folder_entries(Path(os.path.abspath(expand_home(folder.strip()))), "JUPYTER_LLM_MODELS", depth=6)
    if server_root:  # a level deeper, as notebooks are in its folders
        yield from _folder_entries(server_root, SERVER_ROOT, depth=2)
    elif os.path.isdir(".") and os.stat(".").st_nlink:
        yield from _folder_entries(Path.cwd(), WORKING_FOLDER, depth=1)
    yield from _folder_entries(cache.root(), "converted", depth=1)
    yield from _hub_entries()
    for folder in ("~/.lmstudio/models", "~/.cache/lm-studio/models"):
        yield from _folder_entries(expand_home(folder), "LM Studio", depth=3)
    yield from _ollama_entries()


def entries(server_root: Path | None = None) -> list[Entry]:
    """Each model once, under a name of its own: where two share one, the later is named by its path.

    A Jupyter server gives its root, which takes the place of the working folder.
    """
    by_name: dict[str, Entry] = {}
    seen = set()
    for entry in _all_entries(server_root):
        if (place := entry.manifest or entry.path) not in seen:
            seen.add(place)
            unique = replace(entry, name=str(entry.path)) if entry.name in by_name else entry
            by_name[unique.name] = unique
    return list(by_name.values())


def find(name: str) -> Entry | None:
    known = entries()
    exact = [entry for entry in known if entry.name == name]
    return next(iter(exact + resembling(known, name)), None)


def resembling(known: list[Entry], name: str) -> list[Entry]:
    """The models that have this name but for its case or tag, or else have a file of this name."""
    folded = name.casefold()
    loose = [e for e in known if folded in (e.name.casefold(), e.name.casefold().removesuffix(":latest"))]
    return loose or [e for e in known if folded in (e.path.name.casefold(), names.stem(e.path.name).casefold())]


def describe(listed: Iterable[Entry]) -> FoundModels:
    """The models' descriptions. Headers are read once; after that, only their files' sizes and times."""
    remembered = read_memo(_MEMO) or {}
    found = []
    fresh = {}
    cached = []
    for entry in listed:
        try:
            stamps = Source.of(entry.path).stamps()
        except OSError:
            stamps = []
        key = digest([entry.path, stamps])
        facts = remembered.get(key) or _describe(entry.path, sum(size for _, size, _ in stamps))
        problem = facts["finding"] and Finding(**facts["finding"])
        if not problem or problem.id != "model-path-unopenable":  # permissions change without a trace
            fresh[key] = facts
        extras = {}
        files = usage.cached_files(entry.path)
        if files:
            extras = {purpose: size for purpose, size in files.sizes().items() if purpose != usage.MODEL}
            cached += [path for paths in files.by_purpose().values() for path in paths]
        found.append(FoundModel(entry.name, entry.path, entry.origin, **{**facts, "finding": problem}, extras=extras))
    if fresh.keys() - remembered.keys():
        write_memo(_MEMO, dict(list((remembered | fresh).items())[-_MAX_REMEMBERED:]))
    return FoundModels(found, _disk_notes(cached))


def _disk_notes(cached: list[Path]) -> Iterator[str]:
    if cached:
        total = format_size(usage.size_of(cached))
        yield f"The cached models take {total} in all, counting shared files once. `%llm_remove NAME` frees space."
    for repo in hub_store.cached_repos():
        size = usage.size_of(hub_store.partial_downloads(repo))
        if size:
            yield f"An unfinished download from {repo} takes {format_size(size)}. Pulling it again resumes it."


def _describe(path: Path, size: int) -> dict[str, Any]:
    try:
        info = check(path)
    except LLMError as problem:
        return {"size": size, "finding": asdict(problem.finding)}
    facts = {"quant": info.quant, "architecture": shorten(info.architecture, 40), "context": info.context}
    return {**facts, "size": size, "embeds": info.embeds, "kind": kind_of(info), "finding": None}


def kind_of(info: ModelInfo) -> str:
    if not info.embeds:
        return "chat"
    return "reranker" if is_reranker(info) else "embedding"
