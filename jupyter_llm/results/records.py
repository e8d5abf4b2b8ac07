"""Results as they are stored. The structs of the wire change between releases, so these have their own."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import msgspec

from ..core.findings import Finding
from ..protocol.events import Answer, FinishReason, Usage

NO_USAGE = Usage()  # only this very object is left out of a line
_ABOUT_ONE_RUN = ("prompt-slow", "prompt-cache-unused")
_FROM_THE_CONTEXT = ("context-overflow", "input-truncated")


class _Token(msgspec.Struct, frozen=True, array_like=True):
    id: int
    piece: bytes
    control: bool
    logprob: float | None
    alternatives: tuple[_Token, ...]


class _Call(msgspec.Struct, frozen=True, array_like=True):
    name: str
    arguments: dict[str, Any]
    id: str | None


class StoredAnswer(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    text: str
    finish_reason: FinishReason | None = None  # None if that is not known
    thinking: str = ""
    usage: Usage = NO_USAGE
    findings: tuple[Finding, ...] = ()
    probabilities: tuple[float, ...] | None = None
    label_mass: float | None = None
    rough: bool = False
    logprobs: tuple[_Token, ...] | None = None
    tool_calls: tuple[_Call, ...] = ()
    context: int | None = None
    skipped_turns: int = 0
    truncating: bool = False  # its prompt might be cut for that context
    failure: Finding | None = None  # why a row has no answer. It is replayed only where nothing may be computed

    @classmethod
    def of(cls, answer: Answer) -> StoredAnswer:
        findings = tuple(_shared(found) for found in answer.findings if found.id not in _ABOUT_ONE_RUN)
        return msgspec.structs.replace(msgspec.convert(answer, cls, from_attributes=True), findings=findings)

    @classmethod
    def failed(cls, failure: Finding) -> StoredAnswer:
        return cls("", failure=failure)

    def as_answer(self) -> Answer:
        return msgspec.convert(self, Answer, from_attributes=True)

    @property
    def was_cut_by_the_context(self) -> bool:
        return any(found.id in _FROM_THE_CONTEXT for found in self.findings)

    def holds_in(self, context: int | None, *, truncating: bool = False) -> bool:
        """Whether computing it again in that context could give nothing better."""
        if self.failure or (self.skipped_turns and self.context != context):
            return False
        if not self.was_cut_by_the_context:
            return True
        return self.truncating == truncating and (context or 0) <= (self.context or 0)


class Cut(msgspec.Struct, frozen=True):
    """How a text was too long."""

    size: str
    limit: int
    context: int | None  # which set that limit


class StoredVector(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    vector: bytes  # little-endian float32. A reranker's holds its one score
    cut: Cut | None = None
    unreadable: bool = False
    findings: tuple[Finding, ...] = ()


class StoredSpans(msgspec.Struct, frozen=True, gc=False):
    """Where a text is cut into passages."""

    spans: list[tuple[int, int]]


class StoredCounts(msgspec.Struct, frozen=True, gc=False):
    """The tokens in each of some texts."""

    counts: list[int]


Record: TypeAlias = StoredAnswer | StoredVector | StoredSpans | StoredCounts
R = TypeVar("R", StoredAnswer, StoredVector, StoredSpans, StoredCounts)


def as_line(key: str, record: Record) -> dict[str, Any]:
    if isinstance(record, StoredAnswer) and record.failure:  # its evidence may quote the prompt
        record = StoredAnswer.failed(replace(record.failure, evidence=""))
    fields: dict[str, Any] = msgspec.to_builtins(record)
    return {"key": key} | fields


@functools.lru_cache(64)
def _shared(found: Finding) -> Finding:
    """One object for a finding that a million rows may have."""
    return found
