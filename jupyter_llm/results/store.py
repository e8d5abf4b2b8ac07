"""The one store: a call's results, in its checkpoint if it has one, and in memory if it is stopped."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ..backends.base import Backend, ModelId
from ..backends.recorded import RecordedBackend
from ..core.findings import Finding, LLMError, as_finding, error, finding, invalid
from ..core.options import CallOptions
from ..core.replay import is_replay_only, settings
from ..core.storage import digest
from .draws import Draw
from .journal import CHECKPOINT, LOCK_SECONDS, Format
from .keys import WITH_IMAGES, Key
from .lines import Line, Lines, lines_of
from .recordings import adopt, recording_in, recording_line
from .records import R, Record, as_line
from .released import Importer

_NO_OPTIONS = CallOptions()
# What the last few unfinished calls have that no file has, by the model that they were for.
_unfinished: deque[tuple[ModelId, dict[str, Record]]] = deque(maxlen=4)


@dataclass(frozen=True)
class Checkpoint:
    """Where a call keeps its results."""

    path: Path
    refresh: bool = False
    format: Format = CHECKPOINT
    is_optional: bool = False  # nothing is said if it cannot be written

    @property
    def lines(self) -> Lines:
        return lines_of(self.path, self.format)

    def introduce(self, backend: Backend) -> Checkpoint:
        """A model that is not here takes its defaults from the file, so this comes before any request is built."""
        if isinstance(backend, RecordedBackend):
            recording = recording_in(self.lines, backend.info.origin)
            if recording:
                adopt(backend, recording)
        return self

    def refresh_together(self, notes: Iterable[Line | None]) -> None:
        """Begins the refreshes of all the parts of one table, unless they are to continue."""
        begun = list(filter(None, notes))
        self.lines.catch_up()
        if not any(_is_unfinished(self.lines, note) for note in begun):
            self.lines.append(begun, LOCK_SECONDS)


def _is_unfinished(lines: Lines, refresh: Line) -> bool:
    return "forget" in (lines.get(refresh["key"]) or {})


def checkpoint_for(backend: Backend, named: CallOptions = _NO_OPTIONS) -> Checkpoint | None:
    """The one that a call names, or else the notebook's."""
    if named.checkpoint is None:
        named |= CallOptions.checked({"checkpoint": settings.checkpoint or None})
    if named.checkpoint:
        path = named.checkpoint.absolute()  # the working folder may change meanwhile
        return Checkpoint(path, bool(named.refresh)).introduce(backend)
    if named.refresh:
        raise invalid("`refresh` needs a `checkpoint`.", "Name one, or leave it out: without one, nothing is replayed.")
    return None


def group_of(model: ModelId) -> str:
    """What the keys of its lines begin with, but for those about images."""
    return digest([model.weights, model.kv_type])


def only_replays(backend: Backend) -> bool:
    return isinstance(backend, RecordedBackend) or is_replay_only()


def unsaved(what_was: str, problem: Exception) -> Finding:
    cause = as_finding(problem)
    return finding(cause.id, f"{what_was} not stored. {cause.summary}", cause.evidence, cause.fix, "warning")


class Store:
    """For one call, on one model. Its keys are the digests of `keys`."""

    def __init__(self, backend: Backend, checkpoint: Checkpoint | None) -> None:
        self._backend = backend
        self.only_replays = only_replays(backend)
        self.lines = checkpoint.lines if checkpoint else None
        self.local_model = backend.model_id(portable=False)
        self._model = backend.model_id(portable=True) if checkpoint else self.local_model
        self.group = group_of(self._model)
        self._image_group = digest(self._model)
        self._importer: Importer | None = None
        if self.lines and not self.only_replays:
            self._importer = Importer.of(self.lines, backend, self._model)
        self._refreshes = bool(checkpoint and checkpoint.refresh and not self.only_replays)
        self._records: dict[str, Record] = {}  # all that the call has had
        self._unwritten: dict[str, Record] = {}
        self._notes: list[Line] = []  # to be written before those
        self._generation: int | None = None  # of the file, when it last had all of `_records`
        self._draw: Draw | None = None
        self.draw_number: int | None = None  # if the caller has taken it
        self._refresh_key = ""

    @property
    def in_no_file(self) -> dict[str, Record]:
        return self._unwritten if self.lines else self._records

    @property
    def has_same_model(self) -> bool:
        return self._backend.model_id(portable=False) == self.local_model

    def digest_of(self, key: Key) -> str:
        """Whatever an earlier release stored for it is taken over here."""
        found = key.digest
        if self._importer and self.lines and not self._refreshes and not self.lines.knows(self._line_key(found)):
            record = self._importer.find(key)
            if record:
                self._notes += self._importer.claim()
                self.add(found, record)
        return found

    def drawn(self, keys: list[str]) -> list[str]:
        """For a call that samples without a seed: the nth such call gets keys of its own."""
        if not self.lines:
            return keys
        number = self.draw_number
        if number is None:
            self._draw = Draw(digest([self.lines.path, self.group, keys]))
            number = self._draw.number
        return [key and f"{key}#{number}" for key in keys] if number else keys

    def begin(self, keys: list[str]) -> None:
        """A refresh first forgets all of its keys, so that no later call can mix its results with stale ones."""
        if not self.lines or self.only_replays:
            return
        note = self.forgetting(keys)
        is_unfinished = _is_unfinished(self.lines, note)
        if is_unfinished or self._refreshes:
            self._refresh_key = note["key"]
        if is_unfinished:
            self._refreshes = False
        elif self._refreshes:
            self._notes.append(note)
            _forget_in_memory(self.local_model, keys)

    def forgetting(self, keys: list[str]) -> Line:
        """The line that begins a refresh. One with only its key ends it."""
        stale = map(self._line_key, dict.fromkeys(filter(None, keys)))
        return {"key": f"refresh/{digest([self.group, keys], 32)}", "forget": list(stale)}

    def find(self, keys: list[str], kind: type[R]) -> dict[str, R]:
        found: dict[str, Record] = {}
        if self.lines and not self._refreshes:
            for place, line in self.lines.read(map(self._line_key, keys)):
                with contextlib.suppress(msgspec.ValidationError):
                    found[keys[place]] = msgspec.convert(line, kind)
        for model, records in list(_unfinished):
            if model == self.local_model and not self._refreshes:
                self._unwritten |= {key: record for key in keys if (record := records.get(key))}
        found |= {key: self._unwritten[key] for key in keys if key in self._unwritten}
        self._records |= found
        return {key: record for key, record in found.items() if isinstance(record, kind)}

    def add(self, key: str, record: Record) -> None:
        """A failure never takes the place of what the call found."""
        if key not in self._records or not getattr(record, "failure", None):
            self._records[key] = self._unwritten[key] = record

    def flush(self, patience: float = LOCK_SECONDS, *, always: bool = False) -> None:
        """It also puts back what the call has had, if the file was deleted or replaced. `always` tests the file."""
        if not self.lines or self.only_replays:
            return
        self.lines.catch_up()
        generation = self.lines.generation
        recording = []
        if generation != self._generation:
            lost = [key for key in self._records if not self.lines.knows(self._line_key(key))]
            self._unwritten |= {key: self._records[key] for key in lost}
            line = recording_line(self._backend, self._model)
            recording = [] if line == self.lines.get(line["key"]) else [line]
        if always or recording or self._notes or self._unwritten:
            records = (as_line(self._line_key(key), record) for key, record in self._unwritten.items())
            self.lines.append(itertools.chain(recording, self._notes, records), patience)
        self._generation = generation
        self._notes = []
        self._unwritten = {}

    def end(self) -> None:
        """The call has all of its results. A flush must follow."""
        _forget_in_memory(self.local_model, self._records)
        if self._refresh_key:
            self._notes.append({"key": self._refresh_key})

    def give_back_draw(self) -> None:
        if self._draw:
            self._draw.give_back()

    def not_stored(self, what: str) -> LLMError:
        """For a request that may not be computed."""
        if not self.lines:
            summary = f"Only stored results may be used, and no checkpoint is named for {what}."
            fix = "Give it the `checkpoint` that holds its result, or turn off `replay_only`."
            return error("not-stored", summary, fix=fix)
        evidence = ""
        if not self.lines.path.exists():
            evidence = f"there is no {self.lines.path}"
        elif not recording_in(self.lines, self._backend.info.origin):
            evidence = f"it has no record of {self._backend.info.name}, loaded with these options"
        summary = f"Only stored results may be used, and {self.lines.path.name} has none for {what}."
        return error("not-stored", summary, evidence)

    def _line_key(self, key: str) -> str:
        return f"{self._image_group if key.startswith(WITH_IMAGES) else self.group}/{key}"


def _forget_in_memory(local_model: ModelId, keys: Iterable[str]) -> None:
    for entry in list(_unfinished):
        model, records = entry
        if model == local_model:
            for key in keys:
                records.pop(key, None)
        if not records:
            with contextlib.suppress(ValueError):  # another thread was first
                _unfinished.remove(entry)


def keep_in_memory(stores: Iterable[Store]) -> None:
    """So that the call that they belong to continues, even without a file."""
    by_model: dict[ModelId, dict[str, Record]] = {}
    for store in stores:
        by_model.setdefault(store.local_model, {}).update(store.in_no_file)
    for model, kept in by_model.items():
        if kept:
            _forget_in_memory(model, kept)
            _unfinished.append((model, kept))
