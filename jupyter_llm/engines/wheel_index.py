"""Where the engine's prebuilt wheels are."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import zlib

from ..core import activity
from ..core.engines import ENGINE, ENGINE_VERSION
from ..core.findings import error, invalid
from ..core.paths import expand_home
from . import installer

MIRROR = "JUPYTER_LLM_WHEEL_INDEX"
_LOOKING = "Looking up the prebuilt wheels"
_ARCHIVE = re.compile(rf"https?://\S+-{re.escape(ENGINE_VERSION)}\.tar\.gz")
_LONGEST_LINE = 200
_GZIP = 31
_IN_README = re.compile(rf"index-url (https?://[^\s\\]+/{ENGINE}/whl)/")


def locate() -> str:
    """The user's mirror, or else the index that the engine's own README names."""
    mirror = os.environ.get(MIRROR)
    if mirror:
        return _as_url(mirror)
    match = _IN_README.search(_installed_readme()) or _IN_README.search(_published_readme())
    if not match:
        raise error("no-prebuilt-engine", "The engine's README names no index of prebuilt wheels.")
    return match[1]


def _as_url(mirror: str) -> str:
    if re.match("(?:https?|file)://", mirror):
        return mirror.rstrip("/")
    folder = expand_home(mirror)
    if not folder.is_dir():
        raise invalid(
            f"{MIRROR} is neither a URL nor a folder.", "Correct it, or unset it to use the engine's own index."
        )
    return folder.resolve().as_uri()


def _installed_readme() -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.distribution(ENGINE).read_text("METADATA") or ""
    return ""


def _published_readme() -> str:
    """The part of its source archive that names the index. Unpacked, its paths would be too long for Windows."""
    import httpx2

    try:
        listing = installer.run([*installer.pip_command(), "index", "versions", "-vv", ENGINE], _LOOKING)
    except installer.InstallerFailed as failure:
        raise failure.explained("no-prebuilt-engine") from None
    link = _ARCHIVE.search(listing)
    if not link:
        raise error("no-prebuilt-engine", f"Your package index does not list {ENGINE} {ENGINE_VERSION}.")
    try:
        with httpx2.stream("GET", link[0], follow_redirects=True, timeout=30) as response:
            unzip = zlib.decompressobj(wbits=_GZIP)
            text = ""
            for chunk in response.raise_for_status().iter_raw():
                activity.report(_LOOKING)
                text = text[-_LONGEST_LINE:] + unzip.decompress(chunk).decode("latin-1")
                if _IN_README.search(text):
                    break
            return text
    except (httpx2.HTTPError, zlib.error) as problem:
        raise error("no-prebuilt-engine", "The engine's README could not be fetched.", str(problem)) from None
