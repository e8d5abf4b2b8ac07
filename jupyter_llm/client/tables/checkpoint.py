"""The finished rows of a map, kept so that running it again continues.

A row's key is a hash of everything that shaped its answer. The context is not among those, as it seldom matters;
a row that it did shape says so.
"""

from __future__ import annotations

import functools
import json
import threading
from pathlib import Path

import msgspec

from ...core.findings import Finding
from ...core.storage import digest
from ...protocol.events import Answer, FinishReason
from ...protocol.messages import text_of
from ...protocol.requests import Chat, Generate
from ..constraints import AnswerType
from .journal import Bookmark, Journal

_NOT_ROWS = (b'{"key": "chat-', b'{"key": "vector-')
_REMEMBERED_MAPS = 4
_OPEN_CHECKPOINTS = 2
_FROM_THE_CONTEXT = ("context-overflow", "input-truncated")


class StoredRow(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The first release stored only the text."""

    text: str
    finish_reason: FinishReason | None = None
    findings: tuple[Finding, ...] = ()
    probabilities: tuple[float, ...] | None = None
    label_mass: float | None = None
    rough: bool = False
    context: int | None = None  # the one that cut its prompt or its answer; 0 if a server's
    truncating: bool = False  # whether its prompt might be cut for that context

    @classmethod
    def of(cls, answer: Answer, *, truncating: bool) -> StoredRow:
        findings = tuple(map(_shared, answer.findings))
        row = cls(answer.text, answer.finish_reason, findings, answer.probabilities, answer.label_mass, answer.rough)
        if any(found.id in _FROM_THE_CONTEXT for found in findings):
            return msgspec.structs.replace(row, context=answer.context or 0, truncating=truncating)
        return row


@functools.lru_cache(64)
def _shared(found: Finding) -> Finding:
    """One object for a finding that a million rows may have."""
    return found


# The rows of the last few maps that did not finish, by signature.
_unfinished: dict[str, dict[str, StoredRow]] = {}
_unfinished_lock = threading.Lock()


def map_signature(model: object, empty_row: Generate, typed: AnswerType | None) -> str:
    """All that shapes a map's answers, but for each row's prompt. Users' checkpoints depend on this exact form."""
    assert isinstance(empty_row.prompt, Chat)
    constraint = typed.constraint if typed else None
    options = msgspec.to_builtins(empty_row.options)  # those that were named
    if "schema" in options:
        options["schema"] = constraint
    messages = [
        {"role": message.role, "content": text_of(message.content, lambda image: f"<image {image.digest}>")}
        for message in empty_row.prompt.messages
    ]
    asked = {
        "op": "generate",
        "bulk": True,
        "messages": messages,
        "options": options,
    }
    if empty_row.prompt.template:
        asked["template"] = empty_row.prompt.template
    return digest([model, asked, str(constraint)])  # as text too, since the order of a schema's properties matters


def row_key(signature: str, prompt: str, repeat: int | None = None) -> str:
    key = digest([signature, prompt], 32)
    return key if repeat is None else f"{key}-{repeat}"


class RowStore:
    """The answers that a map has, by key: from an interrupted run in this process, a checkpoint, and this run."""

    def __init__(self, signature: str, path: Path | None) -> None:
        self._signature = signature
        self._checkpoint = Checkpoint(path) if path else None
        with _unfinished_lock:
            remembered = _unfinished.pop(signature, {})
        stored = self._checkpoint.rows if self._checkpoint else {}
        self.rows = stored | remembered
        self._unwritten = {key: row for key, row in remembered.items() if row != stored.get(key)}
        self.flush()

    def add(self, key: str, row: StoredRow) -> None:
        self.rows[key] = self._unwritten[key] = row

    def flush(self) -> None:
        if self._checkpoint:
            self._checkpoint.add(self._unwritten)
        self._unwritten = {}

    def keep_in_memory(self) -> None:
        with _unfinished_lock:
            _unfinished[self._signature] = self.rows
            for signature in list(_unfinished)[:-_REMEMBERED_MAPS]:
                del _unfinished[signature]

    def forget(self) -> None:
        with _unfinished_lock:
            _unfinished.pop(self._signature, None)


class PartitionStore(RowStore):
    """For one of a map's many partitions. A process reads the file once for all of them, and then only what is new."""

    def __init__(self, signature: str, path: Path | None) -> None:
        self._signature, self._checkpoint = signature, None
        self.rows, self._unwritten = {}, {}
        if path:
            with _open_checkpoints_lock:
                self._checkpoint = _open_checkpoint(path)
                self._checkpoint.catch_up()
                self.rows = dict(self._checkpoint.rows)

    def keep_in_memory(self) -> None:
        """Dask may try a partition again on any host, so only the file counts."""


class Checkpoint:
    """A JSON Lines file that only grows. A torn line is passed over, and of two with one key the later counts."""

    def __init__(self, path: Path, *, shared: bool = False) -> None:
        self._journal = Journal(path, shared=shared)
        self.rows: dict[str, StoredRow] = {}
        self._bookmark = Bookmark()
        self.catch_up()

    def catch_up(self) -> None:
        """Adds to `rows` what anyone has written since."""
        with self._journal.reading() as (file, end):
            if self._bookmark.rewind_if_replaced(file):
                self.rows = {}
            for _, line in self._bookmark.new_lines(file, end):
                if line.startswith(_NOT_ROWS):
                    continue
                try:
                    row = json.loads(line)
                    self.rows[row["key"]] = msgspec.convert(row, StoredRow)
                except (ValueError, KeyError, TypeError):
                    continue

    def add(self, rows: dict[str, StoredRow]) -> None:
        self._journal.add(rows)


_open_checkpoints_lock = threading.Lock()


@functools.lru_cache(_OPEN_CHECKPOINTS)
def _open_checkpoint(path: Path) -> Checkpoint:
    return Checkpoint(path, shared=True)
