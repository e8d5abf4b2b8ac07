"""Which of a repository's files are the model, and getting them or only their headers."""

from __future__ import annotations

import urllib.parse
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from ...core import activity
from ...core.findings import Finding, error
from ...core.replay import is_replay_only, never_stored
from ...core.storage import digest, read_memo, write_memo
from .. import names
from ..convert import checkpoint
from . import store
from .download import download
from .errors import hub_errors
from .reference import MAIN, name_and_revision
from .remote import RemoteModel, read_headers
from .waiting import await_call


@dataclass(frozen=True)
class Located:
    path: Path  # a GGUF's first part, or a folder with a checkpoint to convert
    findings: list[Finding] = field(default_factory=list)
    remote: RemoteModel | None = None  # if it is still on the hub, and `path` is only its address


@dataclass(frozen=True)
class _ChosenFiles:
    parts: list[str]
    projector: str | None
    findings: list[Finding]


def fetch(repo: str, selector: str | None) -> Located:
    ready = _from_cache(repo, selector)
    if ready:
        return ready
    with downloading(repo):
        ready = _from_cache(repo, selector)
        if ready:
            return ready
        with hub_errors(repo):
            files = list_files(repo)
            choice = _choose_gguf(repo, files, selector)
            if not choice:
                return Located(_download_checkpoint(repo, files, selector))
            if choice.projector:  # first, as a model that is in the cache is not looked up again
                download(repo, choice.projector)
            paths = [download(repo, part) for part in choice.parts]
            return Located(paths[0], choice.findings)


def downloading(repo: str) -> AbstractContextManager[None]:
    return store.lock(repo, lambda holder: activity.report(f"Waiting for {holder}, which is downloading {repo}"))


def peek(repo: str, selector: str | None) -> Located | None:
    """The GGUF that `fetch` would give, with no weights downloaded. None for a checkpoint that can be converted."""
    ready = _from_cache(repo, selector)
    if ready and ready.path.is_dir():
        return None
    if ready:
        return ready
    with hub_errors(repo):
        files = list_files(repo)
        choice = _choose_gguf(repo, files, selector)
        if not choice:
            _vet_checkpoint(repo, files, selector)
            return None
        remote = read_headers(repo, choice.parts, choice.projector)
    return Located(remote.info.parts[0], choice.findings, remote)


def _from_cache(repo: str, selector: str | None) -> Located | None:
    for spelling in store.spellings_of(repo):
        found = _from_repo_folder(spelling, selector)
        if found:
            return found
    return None


def _from_repo_folder(repo: str, selector: str | None) -> Located | None:
    cached = store.cached_models(repo)
    if not cached:
        folder = next(filter(checkpoint.is_complete, store.snapshots(repo)), None)
        return Located(folder) if folder else None
    # What the hub last listed tells whether a cached file is the one that was asked for, or only resembles it.
    known = names.models_among([*cached, *(read_memo(_listing_memo(repo)) or [])])
    candidates = [name for name in names.matching(known, selector) if name in cached]
    chosen = names.preferred(candidates, selector)
    if len(chosen) != 1 or not all(part.exists() for part in names.parts_of(cached[chosen[0]])):
        return None
    return Located(cached[chosen[0]], names.explain_choice(chosen[0], known, selector, repo))


def _listing_memo(repo: str) -> str:
    return f"hub-listing-1-{digest(repo.lower())}"


def list_files(repo: str) -> list[str]:
    if is_replay_only():
        raise never_stored(f"Fetching {repo}")
    stage = f"Asking the hub for {repo}"
    activity.report(stage)
    files = await_call(lambda: _ask_for_files(repo), stage)
    write_memo(_listing_memo(repo), names.models_among(files))
    return files


def _ask_for_files(repo: str) -> list[str]:
    """`HfApi.model_info` never tries again. A machine with no network at all is still told so at once."""
    import httpx2
    from huggingface_hub import constants
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

    name, revision = name_and_revision(repo)
    url = f"{constants.ENDPOINT}/api/models/{name}"
    if revision != MAIN:
        url += f"/revision/{urllib.parse.quote(revision, safe='')}"
    dropped = (httpx2.ReadError, httpx2.ReadTimeout, httpx2.WriteError, httpx2.RemoteProtocolError)
    response = http_backoff("GET", url, headers=build_hf_headers(), timeout=30, retry_on_exceptions=dropped)
    hf_raise_for_status(response)
    return [file["rfilename"] for file in response.json().get("siblings") or []]


def _choose_gguf(repo: str, files: list[str], selector: str | None) -> _ChosenFiles | None:
    """None if the repository has no GGUF model."""
    models = names.models_among(files)
    ggufs = list(filter(names.is_gguf_name, files))
    if selector and names.called(ggufs, selector) and not names.matching(models, selector):
        summary = f"{names.called(ggufs, selector)[0]} is a draft head or another companion to a model, not a model."
        raise error("not-a-model", summary, f"models in {repo}: {', '.join(names.selectors(models)) or 'none'}")
    if not models:
        return None
    chosen = names.choose(models, selector, repo, "hub-not-found")
    parts = names.part_names(chosen)
    missing = [part for part in parts if part not in files]
    if missing:
        raise error("split-part-missing", f"{repo} lacks {', '.join(missing)}.", fix="Choose another quantisation.")
    projectors = names.projectors_for(chosen, files, published_together=True)
    return _ChosenFiles(parts, next(iter(projectors), None), names.explain_choice(chosen, models, selector, repo))


def _vet_checkpoint(repo: str, files: list[str], quant: str | None) -> Path:
    """Refuses what cannot be converted before gigabytes are fetched. Returns the folder that has its config."""
    if "config.json" not in files or not {checkpoint.WEIGHTS, checkpoint.INDEX} & set(files):
        if any(map(names.is_gguf_name, files)):
            raise error("not-a-model", f"{repo} holds only draft heads or other companions to a model.")
        raise error("conversion-unsupported", f"{repo} holds neither GGUF nor safetensors weights.")
    checkpoint.check_quant(quant)
    folder = download(repo, "config.json").parent
    config = checkpoint.read_config(folder, repo)
    if "tokenizer.json" not in files:
        raise checkpoint.refuse("it lacks tokenizer.json")
    if checkpoint.needs_pooling_file(config):
        for name in (checkpoint.POOLING, "modules.json"):
            if name in files:
                download(repo, name)
        checkpoint.read_pooling(folder)
    download(repo, "tokenizer.json")  # last, as it can be megabytes
    checkpoint.check_tokenizer(folder, config)
    return folder


def _download_checkpoint(repo: str, files: list[str], quant: str | None) -> Path:
    folder = _vet_checkpoint(repo, files, quant)
    for name in checkpoint.small_files(folder):
        if name in files:
            download(repo, name)
    for weights in checkpoint.weight_files(folder):  # last, so that their presence means completeness
        download(repo, weights.name)
    return folder
