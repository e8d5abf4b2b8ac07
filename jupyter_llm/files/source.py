"""A model as the user named it: its files, and the settings that came with it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.findings import Finding
from ..core.options import Options
from ..protocol.messages import ChatMessage
from . import names
from .check import ModelInfo, check
from .hub.remote import RemoteModel


@dataclass
class Source:
    path: Path
    name: str
    load_options: Options = field(default_factory=dict)
    chat_options: Options = field(default_factory=dict)
    messages: list[ChatMessage] = field(default_factory=list)  # example turns that open every chat
    findings: list[Finding] = field(default_factory=list)
    remote: RemoteModel | None = None  # if only its headers were read, and `path` is its address on the hub

    @classmethod
    def of(cls, path: Path) -> Source:
        first = names.parts_of(path)[0]
        return cls(first if path.exists() and first.exists() else path, names.stem(path.name))

    def identity(self) -> list[list[Any]]:
        """Equal for the same unchanged files, by whatever link they were reached."""
        if self.remote:
            return self.remote.identity()
        present = [part for part in names.parts_of(self.path) if part.exists()]
        return [[str(part.resolve()), (status := part.stat()).st_size, status.st_mtime_ns] for part in present]

    def describe(self) -> ModelInfo:
        if self.remote:
            return self.remote.info
        return check(self.path)

    @contextlib.contextmanager
    def for_dry_run(self) -> Iterator[ModelInfo]:
        """Its description, with parts that the engine can open, though perhaps without their weights."""
        if self.remote:
            with self.remote.stand_in() as info:
                yield info
        else:
            yield check(self.path)
