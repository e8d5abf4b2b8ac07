"""The finished rows of a map, kept so that running it again continues.

A row's key is a hash of everything that shaped its answer, so a stale row can never be found.
"""

from __future__ import annotations

import json
import threading
from pathlib import Path

import msgspec

from ...core.findings import invalid, writing
from ...core.storage import digest
from ...protocol.requests import Chat, Generate
from ..constraints import AnswerType

FORMAT, VERSION = "jupyter-llm-checkpoint", 1
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode()
_REMEMBERED_MAPS = 4
# The rows of the last few maps that did not finish, by signature.
_unfinished: dict[str, dict[str, str]] = {}
_unfinished_lock = threading.Lock()


def map_signature(model: object, empty_row: Generate, typed: AnswerType | None) -> str:
    """All that shapes a map's answers, but for each row's prompt. Users' checkpoints depend on this exact form."""
    assert isinstance(empty_row.prompt, Chat)
    asked = {
        "op": "generate",
        "bulk": True,
        "messages": [{"role": message.role, "content": message.text} for message in empty_row.prompt.messages],
        "options": msgspec.to_builtins(empty_row.options),  # those that were named
    }
    constraint = typed.constraint if typed else None
    return digest([model, asked, str(constraint)])  # as text too, since the order of a schema's properties matters


def row_key(signature: str, prompt: str) -> str:
    return digest([signature, prompt], 32)


class RowStore:
    """The answers that a map has, by key: from an interrupted run in this process, a checkpoint, and this run."""

    def __init__(self, signature: str, path: Path | None) -> None:
        self._signature = signature
        self._checkpoint = Checkpoint(path) if path else None
        with _unfinished_lock:
            remembered = _unfinished.pop(signature, {})
        stored = self._checkpoint.rows if self._checkpoint else {}
        self.texts = stored | remembered
        self._unwritten = {key: text for key, text in remembered.items() if key not in stored}
        self.flush()

    def add(self, key: str, text: str) -> None:
        self.texts[key] = self._unwritten[key] = text

    def flush(self) -> None:
        if self._checkpoint:
            self._checkpoint.add(self._unwritten)
        self._unwritten = {}

    def keep_in_memory(self) -> None:
        with _unfinished_lock:
            _unfinished[self._signature] = self.texts
            for signature in list(_unfinished)[:-_REMEMBERED_MAPS]:
                del _unfinished[signature]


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
