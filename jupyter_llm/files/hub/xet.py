"""Xet, the hub library's own transfer. It is read as a stream, because its downloads to a file cannot resume."""

from __future__ import annotations

import importlib
import queue
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from huggingface_hub.utils import XetFileData

_TICK_SECONDS = 0.2


class XetError(Exception):
    pass


def is_available() -> bool:
    """huggingface_hub installs hf-xet only on the common processors."""
    from huggingface_hub import constants

    if constants.HF_HUB_DISABLE_XET:
        return False
    try:
        return hasattr(importlib.import_module("hf_xet"), "XetDownloadStream")
    except ImportError:
        return False


def read_from(file: XetFileData, start: int, size: int) -> Generator[bytes, None, None]:
    """The rest of a file. While none arrives it yields empty chunks, so that the caller can be stopped."""
    reader = _Reader(file, start, size)
    try:
        reader.start()
        while True:
            try:
                item = reader.items.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                item = b""
            if item is None:
                return
            if isinstance(item, Exception):
                raise XetError(f"{type(item).__name__}: {item}") from item
            yield item
    finally:
        reader.abandoned.set()


class _Reader(threading.Thread):
    """Native code waits for the network here, where it cannot hold up an interrupt."""

    def __init__(self, file: XetFileData, start: int, size: int) -> None:
        super().__init__(name="jupyter-llm download", daemon=True)
        self._file, self._offset, self._size = file, start, size
        self.items: queue.Queue[bytes | Exception | None] = queue.Queue(maxsize=2)  # None ends them
        self.abandoned = threading.Event()

    def run(self) -> None:
        try:
            stream = self._open()
            for chunk in stream:
                if not self._offer(chunk):
                    stream.cancel()
                    return
            self._offer(None)
        except Exception as problem:
            self._offer(problem)

    def _offer(self, item: bytes | Exception | None) -> bool:
        while not self.abandoned.is_set():
            try:
                self.items.put(item, timeout=_TICK_SECONDS)
            except queue.Full:
                continue
            return True
        return False

    def _open(self) -> Any:
        from huggingface_hub import constants, get_session
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

        hf_xet, headers = importlib.import_module("hf_xet"), build_hf_headers()
        grant = get_session().get(self._file.refresh_route, headers=headers, timeout=30)
        hf_raise_for_status(grant)
        group = hf_xet.XetSession().new_download_stream_group(
            endpoint=grant.headers[constants.HUGGINGFACE_HEADER_X_XET_ENDPOINT],
            token=grant.headers[constants.HUGGINGFACE_HEADER_X_XET_ACCESS_TOKEN],
            token_expiry_unix_secs=int(grant.headers[constants.HUGGINGFACE_HEADER_X_XET_EXPIRATION]),
            token_refresh_url=self._file.refresh_route,
            token_refresh_headers=headers,
        )
        file = hf_xet.XetFileInfo(self._file.file_hash, self._size)
        return group.download_stream(file, start=self._offset, end=self._size)
