"""Models on the Hugging Face hub. The cache is read directly, so a cached model needs no network."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from ..core.findings import LLMError, error, writing
from ..core.progress import Progress
from ..core.storage import cache_dir, digest, locked
from ..core.units import MIB, format_size
from . import names
from .convert import checkpoint

_PREFIX = r"(?:https?://)?(?:hf\.co|huggingface\.co)/|hf://"
_REFERENCE = re.compile(
    rf"(?P<prefix>{_PREFIX})?(?P<repo>\w[\w.-]*/\w[\w.-]*)"
    r"(?:/?|:(?P<selector>[\w./-]+)|/(?:blob|resolve)/main/(?P<file>[^?]+)(?:\?.*)?)",
    re.ASCII,
)
_ATTEMPTS = 4


def parse(source: str) -> tuple[str, str | None] | None:
    """The repository and the selector in `owner/repo[:QUANT]`, or in a hub address."""
    match = _REFERENCE.fullmatch(source)
    if not match:
        return None
    selector = match["selector"] or match["file"]
    # A mistyped path must not be sent to the hub.
    if not (match["prefix"] or selector) and (names.is_gguf_name(source) or os.path.isdir(source.split("/")[0])):
        return None
    return match["repo"], selector


def cache_root() -> Path:
    environ = os.environ
    home = environ.get("HF_HOME") or Path(environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return Path(environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")).expanduser()


def _repo_folder(repo: str) -> Path:
    return cache_root() / f"models--{repo.replace('/', '--')}"


def _snapshots(repo: str) -> list[Path]:
    """The cached revisions, newest first."""
    try:
        return sorted((_repo_folder(repo) / "snapshots").iterdir(), key=lambda path: -path.stat().st_mtime)
    except OSError:
        return []


def cached_models(repo: str) -> dict[str, Path]:
    """The repository's GGUF models of which some part is in the cache."""
    found: dict[str, Path] = {}
    for snapshot in _snapshots(repo):
        for name in names.models_among(path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")):
            found.setdefault(name, snapshot / name)
    return found


def fetch(repo: str, selector: str | None, progress: Progress) -> Path:
    """A GGUF's first part, or a folder with a checkpoint to convert."""
    if ready := _from_cache(repo, selector):
        return ready
    lock = cache_dir() / "locks" / f"{digest(repo.lower())}.lock"
    with locked(lock, waiting=lambda holder: progress(f"Waiting for {holder}, which is downloading {repo}", None)):
        if ready := _from_cache(repo, selector):
            return ready
        progress(f"Asking the hub for {repo}", None)
        with _hub_errors(repo):
            return _download_model(repo, selector, progress)


def _from_cache(repo: str, selector: str | None) -> Path | None:
    cached = cached_models(repo)
    chosen = names.matching(sorted(cached), selector)
    if len(chosen) == 1 and all(part.exists() for part in names.parts_of(cached[chosen[0]])):
        return cached[chosen[0]]
    return None if cached else next(filter(checkpoint.is_complete, _snapshots(repo)), None)


def _download_model(repo: str, selector: str | None, progress: Progress) -> Path:
    from huggingface_hub import HfApi

    listed = [file.rfilename for file in HfApi().model_info(repo, timeout=30).siblings or []]
    if models := names.models_among(listed):
        parts = names.part_names(names.choose(models, selector, repo, "hub-not-found"))
        if missing := [part for part in parts if part not in listed]:
            raise error(
                "split-part-missing",
                f"{repo} lacks {', '.join(missing)}.",
                fix="Choose another quantisation.",
            )
        return [_download(repo, part, progress) for part in parts][0]  # noqa: RUF015
    if "config.json" not in listed or not {checkpoint.WEIGHTS, checkpoint.INDEX} & set(listed):
        raise error("conversion-unsupported", f"{repo} holds neither GGUF nor safetensors weights.")
    checkpoint.check_quant(selector)
    folder = _download(repo, "config.json", progress).parent
    checkpoint.read_config(folder, repo)  # refuses other architectures before gigabytes are fetched
    for name in checkpoint.SMALL_FILES:
        if name in listed:
            _download(repo, name, progress)
    for weights in checkpoint.weight_files(folder):  # last, so that their presence means completeness
        _download(repo, weights.name, progress)
    return folder


def _download(repo: str, name: str, progress: Progress) -> Path:
    """huggingface_hub discards an interrupted download, so large files are put in its cache from here."""
    import huggingface_hub as hf
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    progress(f"Downloading {name}", None)
    if name.lower().endswith((".gguf", ".safetensors")):
        url = hf.hf_hub_url(repo, name)
        remote = hf.get_hf_file_metadata(url, timeout=30)
        if remote.size and remote.etag and re.fullmatch(r"[\w-]+", remote.etag):
            blob = _repo_folder(repo) / "blobs" / remote.etag
            if not blob.exists():
                _download_blob(url, blob, remote.size, f"Downloading {name} ({format_size(remote.size)})", progress)
    shown = not are_progress_bars_disabled()
    try:
        if shown:
            disable_progress_bars()
        return Path(hf.hf_hub_download(repo, name, cache_dir=cache_root()))
    finally:
        if shown:
            enable_progress_bars()


def _download_blob(url: str, blob: Path, size: int, stage: str, progress: Progress) -> None:
    partial = blob.with_name(f"{blob.name}.resumable")
    with writing(partial):
        blob.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    if (needed := size - partial.stat().st_size) > (free := shutil.disk_usage(blob.parent).free):
        raise error("disk-full", f"The download needs {format_size(needed)}; {blob.parent} has {format_size(free)}.")
    failures = 0
    while (have := partial.stat().st_size) < size:
        try:
            _append(url, partial, lambda done: progress(stage, done / size))
        except Exception as problem:
            if not _is_network_error(problem) or (failures := failures + 1) >= _ATTEMPTS:
                raise
        else:
            if partial.stat().st_size == have:
                raise error("hub-unreachable", "The hub sent no data.", url)
    if partial.stat().st_size != size or (len(blob.name) == 64 and _sha256(partial, size, progress) != blob.name):
        partial.unlink()
        raise error("truncated-file", "The download does not match the hub's checksum.", url, "Load again.")
    partial.replace(blob)


def _append(url: str, partial: Path, report: Callable[[int], None]) -> None:
    from huggingface_hub import constants, get_session
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

    have = partial.stat().st_size
    headers = {
        **build_hf_headers(),
        "Accept-Encoding": "identity",
        **({"Range": f"bytes={have}-"} if have else {}),
    }
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=timeout) as response:
        hf_raise_for_status(response)
        with writing(partial), partial.open("ab" if response.status_code == 206 else "wb") as out:
            for chunk in response.iter_bytes():
                out.write(chunk)
                report(out.tell())


def _sha256(path: Path, size: int, progress: Progress) -> str:
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(16 * MIB):
            checksum.update(chunk)
            progress("Verifying the download", file.tell() / size)
    return checksum.hexdigest()


def _is_network_error(problem: Exception) -> bool:
    # By name, as the HTTP library differs between releases of huggingface_hub.
    return any(kind.__name__ == "RequestError" for kind in type(problem).__mro__)


@contextlib.contextmanager
def _hub_errors(repo: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except LLMError:
        raise
    except errors.GatedRepoError:
        raise error("hub-gated", f"{repo} is gated.", f"https://huggingface.co/{repo}") from None
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError, errors.HFValidationError):
        raise error("hub-not-found", f"The hub has no {repo} that you may read, and no file has that path.") from None
    except errors.HfHubHTTPError as problem:
        status = problem.response.status_code
        cause = "hub-not-found" if status in (401, 403, 404) else "hub-unreachable"
        raise error(cause, f"The hub refused {repo} with status {status}.") from None
    except Exception as problem:
        offline = (errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError, errors.FileMetadataError)
        if isinstance(problem, (*offline, json.JSONDecodeError)) or _is_network_error(problem):
            cached = ", ".join(names.selectors(sorted(cached_models(repo))))
            evidence = f"{type(problem).__name__}: {problem}" + (f"\nin the cache: {cached}" if cached else "")
            raise error("hub-unreachable", f"Cannot get {repo} from the hub or the cache.", evidence) from None
        with writing(cache_root()):
            raise
