"""The header of a checkpoint, and how lines are added to one."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import msgspec

from ...core.findings import invalid, writing

FORMAT, VERSION = "jupyter-llm-checkpoint", 1
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode()


def read_header(file: BinaryIO, path: Path) -> bool:
    """Whether lines may follow: not if it is new, or its writer was killed as it began. Any other file is refused."""
    file.seek(0)
    line = file.readline(1000)
    if _HEADER.startswith(line):
        return False
    try:
        header = dict(json.loads(line.decode("utf-8-sig")))
    except (ValueError, TypeError):
        header = {}
    if header.get("format") != FORMAT:
        raise invalid(f"{path} is not a checkpoint in UTF-8, so it was left alone.", "Choose another file name.")
    if header.get("version") != VERSION:
        summary = f"{path} is a version {header.get('version')} checkpoint; this release reads {VERSION}."
        raise invalid(summary, "Upgrade jupyter-llm.")
    return True


def append(path: Path, rows: Mapping[str, msgspec.Struct]) -> None:
    """In one write, which keeps the lines of several writers apart. A new file is private to the user."""
    lines = "".join(json.dumps({"key": key} | msgspec.to_builtins(row)) + "\n" for key, row in rows.items())
    with writing(path), open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(_lead_in(file, path) + lines.encode())


def _lead_in(file: BinaryIO, path: Path) -> bytes:
    """What must come before a new line. Two writers may both add it, and readers pass over the second."""
    if not read_header(file, path):
        return _HEADER[file.tell() :] + b"\n"
    file.seek(-1, os.SEEK_END)
    if file.read(1) != b"\n":
        return b"\n"
    return b""
