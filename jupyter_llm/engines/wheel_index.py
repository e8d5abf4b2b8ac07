"""Where the engine's prebuilt wheels are."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import tempfile
from pathlib import Path

from ..core.engines import ENGINE, ENGINE_VERSION
from ..core.findings import error, invalid
from ..core.paths import expand_home
from . import installer

MIRROR = "JUPYTER_LLM_WHEEL_INDEX"
_IN_README = re.compile(r"index-url (https?://[^\s\\]+/whl)/")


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
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        describe = ["install", "--dry-run", "--no-deps", "--ignore-installed", "--report", str(report)]
        command = [*installer.pip_command(), *describe, f"{ENGINE}=={ENGINE_VERSION}"]
        try:
            installer.run(command, "Looking up the prebuilt wheels")
        except installer.InstallerFailed as failure:
            raise failure.explained("no-prebuilt-engine") from None
        return report.read_text(encoding="utf-8")
