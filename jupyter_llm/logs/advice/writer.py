"""Which tool wrote a log, in which version and situation."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..parse.facts import Fact, number_in
from ..rules.tools import SIGNATURES
from .situation import Situation

OURS = "jupyter-llm"
_PRECEDENCE = {signature: index for index, signature in enumerate([*SIGNATURES, ""])}


@dataclass
class Writer:
    signature: str = ""
    version: str = ""
    situation: Situation = field(default_factory=Situation)

    def note(self, fact: Fact) -> None:
        if _PRECEDENCE[fact.kind] < _PRECEDENCE[self.signature]:
            self.signature = fact.kind
            self.version = ""
        if fact.kind == self.signature:
            self.version = fact["version"] or self.version  # the latest, if it was updated on the way

    @property
    def tool(self) -> str:
        """The tool's name. Empty if the log has only lines that they all share."""
        return self.signature.partition("/")[0]

    @property
    def is_ollama(self) -> bool:
        """Whether Ollama wrote the log beyond doubt, and is not only mentioned in it."""
        return self.signature == "Ollama"

    def is_older_than(self, version: tuple[int, ...]) -> bool:
        own = tuple(number_in(part) for part in self.version.split(".") if part)
        return any(own) and own < version  # a build from source may call itself 0.0.0

    def __str__(self) -> str:
        if self.tool == "llama.cpp" and self.version:
            return f"llama.cpp b{self.version}"
        return f"{self.tool} {self.version}".strip() or "the log does not say"
