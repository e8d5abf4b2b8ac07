"""Paths as users type them."""

from __future__ import annotations

import os
from pathlib import Path


def expand_home(given: str | os.PathLike[str]) -> Path:
    """`~name` is a user's home only if there is such a home, and no file of that name, such as `~draft.txt`."""
    path = Path(given)
    first = "".join(path.parts[:1])
    if first != "~" and (not first.startswith("~") or "\0" in first or os.path.lexists(first)):
        return path
    if first == "~" or os.path.isdir(os.path.expanduser(first)):
        return Path(os.path.expanduser(path))
    return path
