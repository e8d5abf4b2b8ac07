"""A model as the user named it: its files, and the settings that came with it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.findings import Finding
from ..core.options import Options
from ..protocol.messages import ChatMessage
from . import names


@dataclass
class Source:
    path: Path
    name: str
    load_options: Options = field(default_factory=dict)
    chat_options: Options = field(default_factory=dict)
    messages: list[ChatMessage] = field(default_factory=list)  # example turns that open every chat
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def of(cls, path: Path) -> Source:
        first = names.parts_of(path)[0]
        return cls(first if path.exists() and first.exists() else path, names.stem(path.name))

    def identity(self) -> list[list[Any]]:
        """Equal for the same unchanged files, by whatever link they were reached."""
        present = [part for part in names.parts_of(self.path) if part.exists()]
        return [[str(part.resolve()), (status := part.stat()).st_size, status.st_mtime_ns] for part in present]
