"""A saved index: a checkpoint of its own, which also holds the passages of one collection."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from ..backends.base import Backend
from ..core.findings import Finding, LLMError, error, invalid
from ..core.units import count
from ..files.prefixes import NO_PREFIXES, Prefixes, with_prefix
from ..results.journal import INDEX
from ..results.keys import VectorKey
from ..results.lines import Line
from ..results.records import as_line
from ..results.released import FirstIndex, read_first_index
from ..results.store import Checkpoint, Store, group_of, only_replays, unsaved

_KEY = "index/collection"
_REPLACE_IT = "Give this one a `path` of its own. To replace what that file holds, pass `refresh=True`."


class Passage(msgspec.Struct, frozen=True, array_like=True, gc=False):
    text: str
    source: str | int
    place: str


class _Collection(msgspec.Struct, frozen=True):
    model: str  # the group of its lines
    model_name: str
    passages: list[Passage]
    prefixes: Prefixes = NO_PREFIXES  # with which they were embedded


class IndexFile:
    def __init__(self, path: Path, backend: Backend, name: str, *, refresh: bool) -> None:
        if not path.parent.is_dir():
            raise invalid(f"There is no folder {path.parent}.", "Create it, or choose another `path`.")
        self._path = path
        self._name = name
        self._refresh = refresh and not only_replays(backend)
        self.checkpoint = Checkpoint(path, format=INDEX)
        first = read_first_index(path, backend)
        if first:
            self._convert(first, backend)
        self.store = Store(backend, self.checkpoint.introduce(backend))
        line = self.checkpoint.lines.get(_KEY)
        try:
            self._saved = msgspec.convert(line, _Collection) if line else None
        except msgspec.ValidationError:
            raise invalid(f"The index {path} is damaged.", "Delete it, and it will be made again.") from None
        is_of_this_model = self._saved and self._saved.model == self.store.group
        if self.store.only_replays and not is_of_this_model:
            raise self.store.not_stored("this index")
        if self._saved and not is_of_this_model:
            self._refuse_other_model(self._saved.model_name)

    @property
    def passages(self) -> list[Passage]:
        return self._saved.passages if self._saved else []

    def check_is_same_collection(self, passages: list[Passage], folders: list[Path]) -> None:
        """It is, if most of what the file holds is still there, or came from the same files, folders or names."""
        texts = {passage.text for passage in passages}
        names = {passage.source for passage in passages if isinstance(passage.source, str)}

        def is_covered(source: str | int) -> bool:
            return source in names or any(Path(str(source)).is_relative_to(folder) for folder in folders)

        covered = set(filter(is_covered, {passage.source for passage in self.passages}))
        shared = sum(passage.text in texts or passage.source in covered for passage in self.passages)
        if self.passages and 2 * shared <= len(self.passages) and not self._refresh:
            summary = f"{self._path} holds another collection, of {count(len(self.passages), 'passage')}."
            raise invalid(summary, _REPLACE_IT)

    def save(self, passages: list[Passage], prefixes: Prefixes) -> list[Finding]:
        """Before their vectors, which are appended as they come. Passages that have gone leave the file."""
        before = self._saved.prefixes if self._saved else prefixes
        if self.store.only_replays or (passages == self.passages and prefixes == before and not self._refresh):
            return []
        group = self.store.group
        gone = _as_embedded(self.passages, before) - _as_embedded(passages, prefixes)
        obsolete = {_KEY, *(f"{group}/{VectorKey(text).digest}" for text in gone)}

        def keeps(key: str) -> bool:
            is_wanted = key.startswith((f"{group}/", "refresh/")) or not self._refresh
            return is_wanted and key not in obsolete

        try:
            self.checkpoint.lines.compact(keeps, [_line(_Collection(group, self._name, passages, prefixes))])
        except LLMError as problem:  # the work is not thrown away for a full disk
            self.checkpoint = replace(self.checkpoint, is_optional=True)
            return [unsaved("The index was", problem)]
        return []

    def _refuse_other_model(self, its_name: str) -> None:
        if not self._refresh:
            summary = f"{self._path} was made by another model, {its_name}, whose vectors mean nothing to {self._name}."
            raise invalid(summary, _REPLACE_IT)

    def _convert(self, first: FirstIndex, backend: Backend) -> None:
        if only_replays(backend):
            raise error("not-stored", f"{self._path} has no record of its model, as it is of an earlier release.")
        if not first.is_this_model_s:
            self._refuse_other_model(first.model_name)
        if not os.access(self._path.resolve().parent, os.W_OK):
            self._folder = tempfile.TemporaryDirectory()
            self.checkpoint = Checkpoint(Path(self._folder.name, self._path.name), format=INDEX)
        self.checkpoint.lines.replace(self._lines_of(first, backend) if first.is_this_model_s else [])

    def _lines_of(self, first: FirstIndex, backend: Backend) -> Iterator[Line]:
        group = group_of(backend.model_id(portable=True))
        passages = msgspec.convert(first.passages, list[Passage])
        yield _line(_Collection(group, first.model_name, passages))
        for passage, vector in zip(passages, first.vectors, strict=True):
            yield as_line(f"{group}/{VectorKey(passage.text).digest}", vector)


def _as_embedded(passages: list[Passage], prefixes: Prefixes) -> set[str]:
    return {with_prefix(prefixes.passage, passage.text) for passage in passages}


def _line(collection: _Collection) -> Line:
    fields: Line = msgspec.to_builtins(collection)
    return {"key": _KEY} | fields
