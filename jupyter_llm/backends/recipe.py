"""What it takes to get a model again, here or in another process."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..core.json_values import JsonObject
from ..core.options import CallOptions, LoadOptions
from ..files.resolve import resolve
from ..files.source import Source
from ..protocol.messages import text_message
from .base import ChatDefaults, Info
from .origin import Origin


@dataclass(frozen=True)
class LocalRecipe:
    source: Source
    options: LoadOptions  # the load options that were named
    origin: Origin
    reference: str | None = None  # the repository or catalogue name that it was loaded by; None for a path
    quant: str | None = None

    @property
    def info(self) -> Info:
        source = self.source
        defaults = ChatDefaults(source.chat_options, source.messages, source.chat_template)
        return Info(source.name, self.origin, defaults, source)

    def found_here(self) -> LocalRecipe:
        """Another machine keeps the same repository at another path, or has yet to fetch it."""
        if not self.reference or os.path.lexists(self.source.path):
            return self
        found = resolve(self.reference, self.quant, options=self.options)
        return replace(self, source=replace(found, chat_template=self.source.chat_template))

    def as_data(self) -> JsonObject:
        source = self.source
        return {
            "kind": "local",
            "path": str(source.path),
            "name": source.name,
            "chat_options": source.chat_options.named(),
            "messages": [[message.role, message.text] for message in source.messages],
            "options": self.options.named(),
            "reference": self.reference,
            "quant": self.quant,
            "origin": list(self.origin),
            "projector": source.projector and str(source.projector),
            "adapter": source.adapter and str(source.adapter),
            "chat_template": source.chat_template,
        }

    @classmethod
    def from_data(cls, data: JsonObject) -> LocalRecipe:
        messages = [text_message(role, text) for role, text in data["messages"]]
        source = Source(
            Path(data["path"]), data["name"], chat_options=CallOptions(**data["chat_options"]), messages=messages
        )
        source.chat_template = data["chat_template"]
        if data.get("projector"):
            source.projector = Path(data["projector"])
        if data.get("adapter"):
            source.adapter = Path(data["adapter"])
        return cls(source, LoadOptions(**data["options"]), Origin(*data["origin"]), data["reference"], data["quant"])


@dataclass(frozen=True)
class RemoteRecipe:
    urls: list[str]
    model: str
    parallel: int
    origin: Origin
    version: str | None = None  # as the user named it
    description: str | None = None  # the latest of the model by its server
    doubted: Sequence[str] = ()  # the addresses that have yet to list the model

    @property
    def info(self) -> Info:
        return Info(self.model, self.origin, addresses=frozenset(self.urls))

    def as_data(self) -> JsonObject:
        return asdict(self) | {"kind": "servers", "origin": list(self.origin)}

    @classmethod
    def from_data(cls, data: JsonObject) -> RemoteRecipe:
        fields = {name: value for name, value in data.items() if name != "kind"}
        fields["origin"] = Origin(*data["origin"])
        return cls(**fields)
