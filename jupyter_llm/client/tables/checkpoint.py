"""The finished rows of a map, kept so that running it again continues.

A row's key is a hash of everything that shaped its answer, so a stale row can never be found.
"""

from __future__ import annotations

import json
from pathlib import Path

from ...core.findings import invalid, writing

FORMAT, VERSION = "jupyter-llm-checkpoint", 1
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode()


class Checkpoint:
    """A JSON Lines file that only grows. A line torn by a kill is passed over."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.rows: dict[str, str] = {}
        with writing(path), path.open("a+b") as file:
            file.seek(0)
            last = file.readline(1000)
            if _HEADER.startswith(last):  # new, or killed as it began
                file.truncate(0)
                file.write(_HEADER + b"\n")
                return
            self._check(last)
            for last in file:
                try:
                    row = json.loads(last)
                    self.rows[row["key"]] = row["text"]
                except (ValueError, KeyError, TypeError):
                    continue
            if not last.endswith(b"\n"):
                file.write(b"\n")

    def _check(self, line: bytes) -> None:
        try:
            header = dict(json.loads(line.decode("utf-8-sig")))
        except (ValueError, TypeError):
            header = {}
        if header.get("format") != FORMAT:
            raise invalid(
                f"{self._path} is not a checkpoint in UTF-8, so it was left alone.", "Choose another file name."
            )
        if header.get("version") != VERSION:
            raise invalid(
                f"{self._path} is a version {header.get('version')} checkpoint; this release reads {VERSION}.",
                "Upgrade jupyter-llm.",
            )

    def add(self, rows: dict[str, str]) -> None:
        if rows:
            with writing(self._path), self._path.open("a", encoding="utf-8", newline="\n") as file:
                file.write("".join(json.dumps({"key": key, "text": text}) + "\n" for key, text in rows.items()))
