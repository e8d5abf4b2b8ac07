"""What an index is made of: the passages of a folder, of files, or of texts."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..backends.base import Backend
from ..core import activity
from ..core.findings import Finding, LLMError, finding, invalid
from ..core.frames import row_label
from ..core.options import IndexOptions
from ..core.paths import expand_home
from ..core.units import brief, count, shorten
from ..prompts.documents import read_document
from ..protocol.events import Counted
from ..protocol.requests import CountTokens
from ..results.keys import spans_digest
from ..results.records import StoredSpans
from ..results.store import Store
from ..results.stream import call
from .embedding import texts_of
from .index_file import Passage
from .splitting import Span, split

DEFAULT_TOKENS = 200
MAX_FILES = 100_000
_CHARACTERS_AT_ONCE = 500_000
_NOT_DOCUMENTS = ("__pycache__", "node_modules")
_LIKE_A_PATH = re.compile(r"\S{1,1000}\.(txt|md|rst|pdf|csv|py|ipynb)", re.IGNORECASE)


class PassageCutter:
    """Cuts texts into passages by a model's tokens. The cuts are stored, so a replay needs no tokenizer."""

    def __init__(self, backend: Backend, store: Store, named: IndexOptions) -> None:
        self._backend = backend
        self._store = store
        self._tokens = named.tokens or DEFAULT_TOKENS
        self._overlap = named.overlap or 0

    def spans(self, text: str) -> list[Span]:
        key = spans_digest(text, self._tokens, self._overlap)
        stored = self._store.find([key], StoredSpans).get(key)
        if not stored:
            if self._store.only_replays:
                raise self._store.not_stored(f"the passages of {brief(text)}")
            stored = StoredSpans(list(split(text, self._counted, self._tokens, self._overlap)))
            self._store.add(key, stored)
        return [Span(*span) for span in stored.spans]

    def save(self) -> None:
        with contextlib.suppress(LLMError):  # they are quick to make again
            self._store.flush()

    def _counted(self, texts: list[str]) -> list[int]:
        submit = self._backend.submit
        return [size for some in _batches(texts) for size in call(submit, CountTokens(some), Counted).counts]


def _batches(texts: list[str]) -> Iterator[list[str]]:
    first = characters = 0
    for number, text in enumerate(texts, 1):
        characters += len(text) + 8
        if characters > _CHARACTERS_AT_ONCE or number == len(texts):
            yield texts[first:number]
            first = number
            characters = 0


@dataclass
class Collection:
    splitter: PassageCutter
    passages: list[Passage] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def add(self, given: Any, *, without: Path | None) -> None:
        """`without` is the index's own file, which may lie in the folder."""
        paths = paths_in(given)
        if paths is None:
            self._add_texts(given)
            return
        folders = set(filter(Path.is_dir, paths))
        files = [(file, path in folders) for path in paths for file in _files(path) if file.absolute() != without]
        skipped = []
        for number, (file, in_a_folder) in enumerate(dict.fromkeys(files)):
            activity.report(f"Reading {count(len(files), 'file')}", number / len(files))
            try:
                document = read_document(file)
            except LLMError as problem:
                if not in_a_folder:
                    raise
                skipped.append(problem.finding.summary)
                continue
            self.findings += document.findings
            if document.pages:
                self._add_pages(str(file), document.pages)
            else:
                self._add(str(file), document.text, has_lines=file.suffix.lower() != ".ipynb")
        if skipped:
            summary = f"{count(len(skipped), 'file')} could not be indexed."
            self.findings.append(finding("files-skipped", summary, shorten("\n".join(skipped), 1000)))

    def _add_texts(self, given: Any) -> None:
        if not isinstance(given, Iterable):
            raise invalid(f"`index` takes a folder, files or texts, not {type(given).__name__}.", "Give one of those.")
        texts = texts_of(given.values() if isinstance(given, Mapping) else given)
        names = list(given) if isinstance(given, Mapping) else [row_label(given, row) for row in range(len(texts))]
        for number, (name, text) in enumerate(zip(names, texts, strict=True)):
            activity.report(f"Splitting {count(len(texts), 'text')}", number / len(texts))
            self._add(name if type(name) is int else str(name), text)

    def _add_pages(self, source: str, pages: Mapping[int, str]) -> None:
        for number, page in pages.items():
            spans = self.splitter.spans(page)
            self.passages += [Passage(page[start:end], source, f"page {number}") for start, end in spans]

    def _add(self, source: str | int, text: str, *, has_lines: bool = True) -> None:
        line = 1
        counted_to = 0
        for number, (start, end) in enumerate(self.splitter.spans(text), 1):
            line += text.count("\n", counted_to, start) - text.count("\n", start, counted_to)
            counted_to = start
            place = f"line {line}" if has_lines else f"passage {number}"
            self.passages.append(Passage(text[start:end], source, place))


def paths_in(given: Any) -> list[Path] | None:
    """None if these are texts. A mistyped path must never be indexed as a text of one word."""
    if isinstance(given, str | os.PathLike):
        return [expand_home(given)]
    if not isinstance(given, list):
        return None
    are_paths = [isinstance(item, os.PathLike) or _names_a_file(item) for item in given]
    if not any(are_paths):
        return None
    if not all(isinstance(item, str | os.PathLike) and "\n" not in str(item) for item in given):
        raise invalid("`index` takes files or texts, not both.", "Give texts as a dictionary of names and texts.")
    return [expand_home(item) for item in given]


def _names_a_file(item: object) -> bool:
    if not isinstance(item, str) or len(item) > 1000:
        return False
    is_spelt_as_one = bool(re.search(r"[/\\]|\.\w", item))  # so that the text "data" is not the folder of that name
    return bool(_LIKE_A_PATH.fullmatch(item)) or (is_spelt_as_one and os.path.exists(expand_home(item)))


def _files(path: Path) -> Iterable[Path]:
    """Of a folder, all but the hidden ones, in order."""
    if not os.path.isdir(path):
        return [path]
    found: list[Path] = []
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_DOCUMENTS]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
        if len(found) > MAX_FILES:
            raise invalid(f"{path} holds over {MAX_FILES:,} files.", "Name a smaller folder, or list the files.")
    return sorted(found)
