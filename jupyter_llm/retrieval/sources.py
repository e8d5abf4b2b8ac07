"""What an index is made of: the passages of a folder, of files, or of texts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core import activity
from ..core.findings import Finding, invalid
from ..core.frames import row_label
from ..core.units import count
from ..prompts.documents.document import Part
from ..prompts.documents.folders import paths_in, read_all
from ..results.embedding import texts_of
from ..results.passages import PassageCutter
from .index_file import Passage

_TABLE_HEADER = re.compile(r"^\|.*\|\n(?:\| --- )+\|\n", re.MULTILINE)


@dataclass
class Collection:
    splitter: PassageCutter
    encoding: str | None
    passages: list[Passage] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def add(self, given: Any, *, without: Path | None) -> None:
        """`without` is the index's own file, which may lie in the folder."""
        paths = paths_in(given)
        if paths is None:
            self._add_texts(given)
            return
        for file, document in read_all(paths, self.encoding, self.findings, without):
            for part in document.parts:
                self._add_part(str(file), part)
            if not document.parts:
                self._add_lines(str(file), document.text)

    def _add_texts(self, given: Any) -> None:
        if not isinstance(given, Iterable):
            raise invalid(f"`index` takes a folder, files or texts, not {type(given).__name__}.", "Give one of those.")
        texts = texts_of(given.values() if isinstance(given, Mapping) else given)
        names = list(given) if isinstance(given, Mapping) else [row_label(given, row) for row in range(len(texts))]
        for number, (name, text) in enumerate(zip(names, texts, strict=True)):
            activity.report(f"Splitting {count(len(texts), 'text')}", number / len(texts))
            self._add_lines(name if type(name) is int else str(name), text)

    def _add_part(self, source: str, part: Part) -> None:
        """Each passage of a sheet repeats its header, without which the cells mean little."""
        header = _TABLE_HEADER.search(part.text) if part.place.startswith("sheet ") else None
        reserved = len(re.findall(r"\w{1,4}|\S", header[0])) if header else 0  # about its tokens
        if not header or 2 * reserved > self.splitter.tokens:
            texts = [part.text[start:end] for start, end in self.splitter.spans(part.text)]
        else:
            rows = part.text[header.end() :]
            texts = [header[0] + rows[start:end] for start, end in self.splitter.spans(rows, reserved)] or [header[0]]
        self.passages += [Passage(text, source, part.place or f"passage {n}") for n, text in enumerate(texts, 1)]

    def _add_lines(self, source: str | int, text: str) -> None:
        line = 1
        counted_to = 0
        for start, end in self.splitter.spans(text):
            line += text.count("\n", counted_to, start) - text.count("\n", start, counted_to)
            counted_to = start
            self.passages.append(Passage(text[start:end], source, f"line {line}"))
