"""Xet, the hub library's own transfer. It is read as a stream, because its downloads to a file cannot resume."""

from __future__ import annotations

import importlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from .waiting import await_chunks

if TYPE_CHECKING:
    from huggingface_hub.utils import XetFileData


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
    return await_chunks(_read(file, start, size))


def _read(file: XetFileData, start: int, size: int) -> Generator[bytes, None, None]:
    try:
        stream = _open(file, start, size)
        try:
            yield from stream
        except GeneratorExit:
            stream.cancel()
            raise
    except Exception as problem:
        raise XetError(f"{type(problem).__name__}: {problem}") from problem


def _open(file: XetFileData, start: int, size: int) -> Any:
    from huggingface_hub import constants
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

    hf_xet = importlib.import_module("hf_xet")
    headers = build_hf_headers()
    grant = http_backoff("GET", file.refresh_route, headers=headers, timeout=30)
    hf_raise_for_status(grant)
    group = hf_xet.XetSession().new_download_stream_group(
        endpoint=grant.headers[constants.HUGGINGFACE_HEADER_X_XET_ENDPOINT],
        token=grant.headers[constants.HUGGINGFACE_HEADER_X_XET_ACCESS_TOKEN],
        token_expiry_unix_secs=int(grant.headers[constants.HUGGINGFACE_HEADER_X_XET_EXPIRATION]),
        token_refresh_url=file.refresh_route,
        token_refresh_headers=headers,
    )
    info = hf_xet.XetFileInfo(file.file_hash, size)
    return group.download_stream(info, start=start, end=size)
