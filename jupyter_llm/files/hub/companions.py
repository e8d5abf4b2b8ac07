"""Getting a projector or an adapter that is named by its repository."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path

from ...core.findings import error
from .. import names
from ..convert import peft
from . import store
from .download import download
from .errors import hub_errors
from .repository import downloading, list_files


def fetch_projector(repo: str, selector: str | None, model: str) -> Path:
    """`model` is the name of the file that it is for."""

    def choose(files: Collection[str]) -> list[str]:
        if selector:
            return names.matching(list(filter(names.is_projector, files)), selector)[:1]
        return names.projectors_for(model, files, published_together=True)[:1]

    return _fetch(repo, choose, "projector for this model")


def fetch_adapter(repo: str, selector: str | None) -> Path:
    """A GGUF, or a file of a PEFT folder."""

    def choose(files: Collection[str]) -> list[str]:
        if not selector and peft.CONFIG in files and peft.WEIGHTS in files:
            return [peft.CONFIG, peft.WEIGHTS]
        found = names.matching(names.models_among(files), selector)
        if len(found) > 1:
            fix = f"Choose one, such as `{repo}:{names.selectors(found)[0]}`."
            raise error("model-ambiguous", f"{repo} has {len(found)} GGUF files.", "\n".join(found), fix)
        return found

    return _fetch(repo, choose, "adapter in GGUF or safetensors")


def _fetch(repo: str, choose: Callable[[Collection[str]], list[str]], what: str) -> Path:
    for spelling in store.spellings_of(repo):
        cached = store.cached_files(spelling)
        chosen = choose(cached)
        if chosen:
            return cached[chosen[-1]]
    with downloading(repo), hub_errors(repo):
        paths = [download(repo, name) for name in choose(list_files(repo))]
    if not paths:
        raise error("hub-not-found", f"{repo} has no {what}.", fix="Check the name, or give a file's path.")
    return paths[-1]
