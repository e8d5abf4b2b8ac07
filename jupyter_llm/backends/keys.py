"""The key in the environment, which goes only to an address that it was given for."""

from __future__ import annotations

import os
import posixpath
import urllib.parse

from ..core.findings import invalid

KEY_VARIABLE = "JUPYTER_LLM_API_KEY"
URL_VARIABLE = "JUPYTER_LLM_API_URL"
_PORTS = {"http": 80, "https": 443}


def key_in_environment() -> str | None:
    return os.environ.get(KEY_VARIABLE) or None


def is_listed(url: str) -> bool:
    """Whether it is at or under an address that the environment's key is for."""
    place = _place(url)
    for listed in os.environ.get(URL_VARIABLE, "").replace(",", " ").split():
        try:
            allowed = _place(listed)
        except (ValueError, KeyError):
            fix = "Give addresses like `https://host:8000/v1`, between commas."
            raise invalid(f"`{URL_VARIABLE}` holds something that is not an address.", fix) from None
        if place[: len(allowed)] == allowed:
            return True
    return False


def _place(url: str) -> list[object]:
    """With the steps of the path, as a hub's users share one host."""
    parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
    steps = posixpath.normpath(urllib.parse.unquote(parts.path) or "/").split("/")
    return [parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme], *filter(None, steps)]
