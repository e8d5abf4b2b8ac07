"""Putting models on this machine's disk, and taking them off it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..core import options as declared
from ..core.findings import Finding, error
from ..core.options.declaration import Keywords, validate
from ..core.signatures import given, public_call
from ..core.units import format_size
from ..engines.first_use import setting_up_engine
from ..files import catalog
from ..files.disk import removal, usage
from ..files.disk.removal import Removal
from ..files.resolve import name_as_text, resolve
from ..manager.registry import Registry
from ..views.blocks import Block, Callout, Note, Title
from ..views.findings import emit
from ..views.progress import progress_bar
from ..views.viewable import Viewable
from .session import SourceName

PULL = {"quant": declared.LOAD["quant"]}


@dataclass(frozen=True)
class PulledModel(Viewable):
    """A model that `load` accepts by `name`, with no network. `disk` adds to `size` what it was made from."""

    name: str
    path: Path
    size: int
    disk: int
    findings: tuple[Finding, ...]

    def _blocks(self) -> Iterable[Block]:
        yield Title(self.name, f"ready to load · {format_size(self.size)}")
        yield Note(str(self.path))
        if self.disk > self.size:
            yield Note(f"With the files that it was made from, it takes {format_size(self.disk)}.")
        yield from map(Callout, self.findings)


@public_call(PULL)
def pull(source: SourceName, *, quant: str | None = None) -> PulledModel:
    """Download a model, convert it if need be, and check its file, without loading it.

    Parameters
    ----------
    source
        `owner/repo[:QUANT]`, or anything else that `load` takes.

    Examples
    --------
    >>> llm.pull("HuggingFaceTB/SmolLM2-135M-Instruct", quant="Q8_0").name
    'SmolLM2-135M-Instruct-Q8_0'
    """
    options = given(PULL, locals())
    with progress_bar():
        pulled = pull_model(source, options)
    emit(pulled.findings)
    return pulled


@public_call()
def remove(name: SourceName) -> Removal:
    """Delete a model from jupyter-llm's cache or the hub's, with the files that only it needed. `freed` is in bytes.

    It deletes only what jupyter-llm made or downloaded, and refuses a model that is loaded.

    Parameters
    ----------
    name
        A name from `models()`, or `owner/repo[:QUANT]`.

    Examples
    --------
    >>> spare = llm.pull("HuggingFaceTB/SmolLM2-135M-Instruct", quant="Q5_0")
    >>> llm.remove(spare.name).freed >= spare.size
    True
    """
    with progress_bar():
        return remove_model(name)


@setting_up_engine
def pull_model(source: SourceName, options: Keywords) -> PulledModel:
    found = resolve(source, validate(PULL, options).get("quant"))
    info = found.describe()
    listed = [entry.name for entry in catalog.entries() if entry.path == found.path]
    name = listed[0] if listed else str(found.path)
    files = usage.cached_files(found.path)
    disk = sum(files.sizes().values()) if files else info.size
    return PulledModel(name, found.path, info.size, disk, (*found.findings, *info.findings))


def remove_model(name: SourceName) -> Removal:
    return removal.remove(name_as_text(name), _loaded_files)


@contextlib.contextmanager
def _loaded_files() -> Iterator[Mapping[Path, str]]:
    registry = Registry()
    registry.await_repairs()
    with registry.lock():
        loaded: dict[Path, str] = {}
        for worker in registry.live():
            envelope = worker.envelope()  # not its typed record, so that other versions' workers count too
            try:
                files = [*envelope["record"]["files"], *envelope["record"].get("draft_files", ())]
                loaded |= {Path(path): envelope["name"] for path, *_ in files}
            except (KeyError, TypeError):
                if envelope:  # else it has just exited
                    summary = (
                        f"The worker {envelope.get('name')} is of another version, and may have this model loaded."
                    )
                    raise error("model-in-use", summary) from None
        yield loaded
