"""huggingface_hub discards an interrupted download, so large files are put in its cache from here."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import re
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

from ...core import activity
from ...core.findings import error, writing
from ...core.replay import is_replay_only, never_stored
from ...core.units import MIB, format_size
from . import receipts, store, xet
from .errors import hub_errors
from .reference import name_and_revision
from .waiting import await_call, await_chunks

if TYPE_CHECKING:
    from huggingface_hub import HfFileMetadata

_ATTEMPTS = 4
_LARGEST_PLAIN = 50 * 1000**3  # the hub serves larger files only through Xet
_SHA256_DIGITS = 64


def download(repo: str, name: str) -> Path:
    if is_replay_only():
        raise never_stored(f"Downloading {repo}")
    had = {snapshot / name for snapshot in store.all_snapshots(repo) if (snapshot / name).exists()}
    path = _download(repo, name)
    store.note_pin(repo)
    if path not in had:
        receipts.note_fetched(path)
    return path


def _download(repo: str, name: str) -> Path:
    stage = f"Downloading {name}"
    activity.report(stage)
    if not name.lower().endswith((".gguf", ".safetensors")):
        return _hub_download(repo, name)
    url = url_of(repo, name)
    remote = file_metadata(url, stage)
    if not (remote.size and remote.etag and re.fullmatch(r"[\w-]+", remote.etag)):
        return _hub_download(repo, name)
    blob = store.repo_folder(repo) / "blobs" / remote.etag
    if not blob.exists() and not (store.repo_folder(repo) / f"snapshots/{remote.commit_hash}/{name}").exists():
        _Transfer(repo, name, remote, blob).run()
    path = _hub_download(repo, name)
    if not path.is_symlink():  # where links cannot be made, the library has copied it
        blob.unlink(missing_ok=True)
    return path


def url_of(repo: str, name: str) -> str:
    from huggingface_hub import hf_hub_url

    repo_id, revision = name_and_revision(repo)
    return hf_hub_url(repo_id, name, revision=revision)


def file_metadata(url: str, stage: str) -> HfFileMetadata:
    from huggingface_hub import get_hf_file_metadata

    return await_call(lambda: get_hf_file_metadata(url, timeout=30, retry_on_errors=True), stage)


def _hub_download(repo: str, name: str) -> Path:
    """If the file's blob is in the cache, this only links to it."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    shown = not are_progress_bars_disabled()
    try:
        if shown:
            disable_progress_bars()
        repo_id, revision = name_and_revision(repo)
        fetch = functools.partial(hf_hub_download, repo_id, name, revision=revision, cache_dir=store.cache_root())
        return Path(await_call(fetch, f"Downloading {name}"))
    finally:
        if shown:
            enable_progress_bars()


def read_range(repo: str, url: str, start: int, end: int) -> Generator[bytes, None, None]:
    """A file's bytes from `start` up to `end`, over plain HTTP. While none arrives it yields empty chunks."""
    fruitless = 0
    while start < end:
        fruitless += 1
        if fruitless > _ATTEMPTS:
            raise error("hub-unreachable", "The hub keeps breaking off, and sends no more of the file.", url)
        with hub_errors(repo), contextlib.closing(await_chunks(_read_range(url, start, end))) as chunks:
            for chunk in chunks:
                if chunk:
                    fruitless = 0
                start += len(chunk)
                yield chunk


def _read_range(url: str, start: int, end: int) -> Generator[bytes, None, None]:
    import httpx2
    from huggingface_hub import constants
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

    headers = {**build_hf_headers(), "Accept-Encoding": "identity", "Range": f"bytes={start}-{end - 1}"}
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with http_stream_backoff("GET", url, headers=headers, follow_redirects=True, timeout=timeout) as response:
        hf_raise_for_status(response)
        position = start if response.status_code == 206 else 0  # a mirror may ignore the range
        # The caller asks again for what a dropped connection left out.
        with contextlib.suppress(httpx2.TransportError):
            for chunk in response.iter_bytes():
                yield chunk[max(0, start - position) :]
                position += len(chunk)
                if position >= end:
                    return


class _Transfer:
    """Xet and plain HTTP append to the same partial file, so either resumes what the other began."""

    def __init__(self, repo: str, name: str, remote: HfFileMetadata, blob: Path) -> None:
        self._repo = repo
        self._url = url_of(repo, name)
        self._name = name
        self._blob = blob
        self._size = remote.size or 0
        self._xet_file = remote.xet_file_data
        self._partial = blob.with_name(blob.name + store.PARTIAL_SUFFIX)

    def run(self) -> None:
        self._prepare()
        without_xet = self._try_xet()
        if self._missing() > 0:
            if self._xet_file and self._size > _LARGEST_PLAIN:
                summary = f"{self._name} is over 50 GB, which the hub serves only through Xet."
                fix = "Install or upgrade `hf-xet`, unset `HF_HUB_DISABLE_XET`, check the connection, and try again."
                raise error("hub-unreachable", summary, without_xet, fix)
            self._append(read_range(self._repo, self._url, self._size - self._missing(), self._size))
        if self._missing() or (len(self._blob.name) == _SHA256_DIGITS and self._checksum() != self._blob.name):
            self._partial.unlink()
            raise error("truncated-file", "The download does not match the hub's checksum.", self._url, "Load again.")
        self._partial.replace(self._blob)

    def _missing(self) -> int:
        return self._size - self._partial.stat().st_size

    def _prepare(self) -> None:
        folder = self._blob.parent
        with writing(self._partial):
            folder.mkdir(parents=True, exist_ok=True)
            self._partial.touch()
        needed = self._missing()
        free = shutil.disk_usage(folder).free
        if needed > free:
            summary = f"The download needs {format_size(needed)}; {folder} has {format_size(free)}."
            raise error(
                "disk-full", summary, fix="Free some space (see `%llm_models`, `%llm_remove`), or move `HF_HOME`."
            )

    def _try_xet(self) -> str:
        """If Xet does not finish the file, the reason."""
        if not self._xet_file or self._missing() <= 0:
            return ""
        if not xet.is_available():
            return "hf-xet is absent, too old or disabled"
        try:
            self._append(xet.read_from(self._xet_file, self._partial.stat().st_size, self._size))
        except xet.XetError as problem:
            logging.getLogger("jupyter_llm").warning(
                "Xet failed on %s, which leaves plain HTTP: %s", self._name, problem
            )
            return str(problem)
        return "the transfer ended early"

    def _append(self, chunks: Generator[bytes, None, None]) -> None:
        stage = f"Downloading {self._name} ({format_size(self._size)})"
        with contextlib.closing(chunks), writing(self._partial), self._partial.open("ab") as out:
            for chunk in chunks:
                out.write(chunk)
                activity.report(stage, out.tell() / self._size)

    def _checksum(self) -> str:
        checksum = hashlib.sha256()
        with self._partial.open("rb") as file:
            for chunk in iter(lambda: file.read(16 * MIB), b""):
                checksum.update(chunk)
                activity.report("Verifying the download", file.tell() / self._size)
        return checksum.hexdigest()
