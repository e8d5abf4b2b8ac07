"""The models already on this machine, found in place."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..core.findings import Finding, LLMError
from ..core.storage import digest, read_memo, write_memo
from ..core.units import format_size, shorten
from ..views.blocks import Block, Callout, Note, Table
from ..views.viewable import Listing
from . import hub, names, ollama
from .check import check
from .convert import cache
from .source import Source

_MAX_FOLDERS = 5000  # for each place, so that a home folder as the working folder stays quick
_MEMO = "catalog-1"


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
    """A model that `load` accepts by `name`. If it is broken, `finding` says how."""

    name: str
    path: Path
    origin: str
    size: int = 0
    quant: str = ""
    architecture: str = ""
    context: int = 0
    embeds: bool = False
    finding: Finding | None = None

    @property
    def broken(self) -> bool:
        return self.finding is not None


class FoundModels(Listing[FoundModel]):
    def _blocks(self) -> Iterable[Block]:
        if not self:
            yield Note("No models found. `%llm_load` fetches a small one; `JUPYTER_LLM_MODELS` adds folders.")
            return
        rows = [
            (
                m.name,
                format_size(m.size),
                m.quant,
                f"broken: {m.finding.id}" if m.finding else m.architecture,
                m.origin,
            )
            for m in self
        ]
        yield Table(["Model", "Size", "Quantisation", "Architecture", "Found in"], rows)
        yield from (Callout(m.finding) for m in [m for m in self if m.broken][:5] if m.finding)


def _walk(root: Path, depth: int) -> Iterator[Path]:
    """The files under a folder, shallowest first, passing over what cannot be read."""
    queue, seen = [(root, 0)], set[str]()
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
    for model in names.models_among(map(str, _walk(root, depth))):
        yield Entry(names.stem(os.path.basename(model)), Path(model), origin)


def _hub_entries() -> Iterator[Entry]:
    try:
        folders = sorted(name for name in os.listdir(hub.cache_root()) if name.startswith("models--"))
    except OSError:
        return
    for folder in folders:
        repo = folder.removeprefix("models--").replace("--", "/", 1)
        cached = hub.cached_models(repo)
        for path, selector in zip(cached.values(), names.selectors(list(cached)), strict=True):
            yield Entry(f"{repo}:{selector}", path, "Hugging Face cache")


def _ollama_entries() -> Iterator[Entry]:
    for store in ollama.stores():
        for manifest in _walk(store / "manifests", 3):
            if len(manifest.relative_to(store).parts) == 5:
                try:
                    blob = ollama.weights(manifest)
                except LLMError:
                    blob = manifest  # listed as broken
                if blob:
                    yield Entry(ollama.name_of(manifest), blob, "Ollama", manifest)


def _all_entries() -> Iterator[Entry]:
    for folder in filter(None, os.environ.get("JUPYTER_LLM_MODELS", "").split(os.pathsep)):
        yield from _folder_entries(Path(os.path.abspath(os.path.expanduser(folder.strip()))), "JUPYTER_LLM_MODELS", 6)
    if os.path.isdir(".") and os.stat(".").st_nlink:
        yield from _folder_entries(Path.cwd(), "working folder", 1)
    yield from _folder_entries(cache.root(), "converted", 1)
    yield from _hub_entries()
    for folder in ("~/.lmstudio/models", "~/.cache/lm-studio/models"):
        yield from _folder_entries(Path(os.path.expanduser(folder)), "LM Studio", 3)
    yield from _ollama_entries()


def entries() -> list[Entry]:
    """Each model once, under a name of its own: where two share one, the later is named by its path."""
    by_name: dict[str, Entry] = {}
    seen = set()
    for entry in _all_entries():
        if (place := entry.manifest or entry.path) not in seen:
            seen.add(place)
            unique = replace(entry, name=str(entry.path)) if entry.name in by_name else entry
            by_name[unique.name] = unique
    return list(by_name.values())


def find(name: str) -> Entry | None:
    known, folded = entries(), name.casefold()
    exact = [entry for entry in known if entry.name == name]
    loose = [e for e in known if folded in (e.name.casefold(), e.name.casefold().removesuffix(":latest"))]
    by_file = [e for e in known if folded in (e.path.name.casefold(), names.stem(e.path.name).casefold())]
    return next(iter(exact + loose + by_file), None)


def describe(listed: Iterable[Entry]) -> FoundModels:
    """Headers are read once; after that a model costs only a look at its files' sizes and times."""
    remembered = read_memo(_MEMO) or {}
    found, fresh = FoundModels(), {}
    for entry in listed:
        try:
            identity = Source.of(entry.path).identity()
        except OSError:
            identity = []
        key = digest([entry.path, identity])
        facts = remembered.get(key) or _describe(entry.path, sum(size for _, size, _ in identity))
        problem = facts["finding"] and Finding(**facts["finding"])
        if not problem or problem.id != "model-path-unopenable":  # permissions change without a trace
            fresh[key] = facts
        found.append(FoundModel(entry.name, entry.path, entry.origin, **{**facts, "finding": problem}))
    if fresh.keys() - remembered.keys():
        write_memo(_MEMO, dict(list((remembered | fresh).items())[-5000:]))
    return found


def _describe(path: Path, size: int) -> dict[str, Any]:
    try:
        info = check(path)
    except LLMError as problem:
        return {"size": size, "finding": asdict(problem.finding)}
    facts = {"quant": info.quant, "architecture": shorten(info.architecture, 40), "context": info.context}
    return {**facts, "size": size, "embeds": info.embeds, "finding": None}
