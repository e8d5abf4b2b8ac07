"""What notebooks are called now. A kernel knows only the name that it started with, so its server leaves word."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from ..core.runtime import runtime_dir, scope
from ..core.storage import write_atomically
from ..protocol.requests import Holder


def _file() -> Path:
    return runtime_dir() / f"{scope()}.names"


def _read() -> dict[str, str]:
    try:
        return dict(json.loads(_file().read_text(encoding="utf-8")))
    except (OSError, ValueError):
        return {}


def _identity(pid: int) -> str:
    """Unlike a pid, no later process has it. Empty if the process has gone."""
    try:
        return f"{pid} {psutil.Process(pid).create_time():.0f}"
    except psutil.Error:
        return ""


def publish(names: Mapping[int, str]) -> None:
    """One server's notebooks, by their kernels' pids. Those of the user's other servers stay."""
    known = _read()
    living = {key: name for key, name in known.items() if _identity(int(key.split()[0])) == key}
    current = living | {key: name for pid, name in names.items() if (key := _identity(pid))}
    if current != known:
        with contextlib.suppress(OSError):
            write_atomically(_file(), json.dumps(current))


def labels_of(holders: Iterable[Holder]) -> tuple[str, ...]:
    """One for each client."""
    names = _read()
    labels = {}
    for holder in holders:
        pid = holder.client.rpartition("-")[2]
        name = names.get(_identity(int(pid))) if names and pid.isdecimal() else None
        labels[holder.client] = f"{name} (pid {pid})" if name else holder.label
    return tuple(labels.values())
