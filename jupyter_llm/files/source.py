"""A model as the user named it: its files, and the settings that came with it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.findings import Finding, error
from ..core.options import CallOptions, LoadOptions
from ..core.storage import FileStamp, stamps_of
from ..protocol.messages import ChatMessage
from . import names
from .check import ModelInfo, check
from .header import read_header
from .hub.remote import RemoteModel


@dataclass
class Source:
    path: Path
    name: str
    load_options: LoadOptions = field(default_factory=LoadOptions)
    chat_options: CallOptions = field(default_factory=CallOptions)
    messages: list[ChatMessage] = field(default_factory=list)  # example turns that open every chat
    findings: list[Finding] = field(default_factory=list)
    remote: RemoteModel | None = None  # if only its headers were read, and `path` is its address on the hub
    projector: Path | None = None
    adapter: Path | None = None
    has_go_template: bool = False  # of Ollama's, which cannot be run here
    chat_template: str | None = None  # in Jinja, in place of the file's own

    @classmethod
    def of(cls, path: Path) -> Source:
        first = names.parts_of(path)[0]
        return cls(first if path.exists() and first.exists() else path, names.stem(path.name))

    def stamps(self) -> list[FileStamp]:
        """Of each part, and of the adapter."""
        parts = self.remote.stamps() if self.remote else stamps_of(names.parts_of(self.path))
        if not self.adapter:
            return parts
        # Without its entry, a model whose adapter has gone would be taken for the base model.
        return parts + (stamps_of([self.adapter]) or [FileStamp(str(self.adapter), 0, 0)])

    def projector_stamp(self) -> FileStamp | None:
        """Apart from `stamps`, as answers to text do not depend on it."""
        if self.remote and self.remote.projector and not self.projector:
            return self.remote.projector.stamp()
        return next(iter(stamps_of([self.projector])), None)

    def describe(self) -> ModelInfo:
        return self._accompanied(self.remote.info if self.remote else check(self.path))

    def _accompanied(self, info: ModelInfo) -> ModelInfo:
        if self.adapter and not os.path.lexists(self.adapter):
            fix = "Load the model again. The conversion of a PEFT folder is replaced whenever that changes."
            raise error("model-path-unopenable", f"The adapter {self.adapter} has gone.", fix=fix)
        adapter = read_header(self.adapter) if self.adapter else None
        return replace(info, projector=self.projector or info.projector, adapter=adapter)

    @contextlib.contextmanager
    def for_dry_run(self) -> Iterator[ModelInfo]:
        """Its description, with parts that the engine can open, though perhaps without their weights."""
        if self.remote:
            with self.remote.stand_in() as info:
                yield self._accompanied(info)
        else:
            yield self.describe()
