"""What the engine is asked to do in one step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, TypeVar


@dataclass(frozen=True)
class Edit:
    """Cut `slot` to `length` tokens, having first made it a copy of `source` if there is one."""

    slot: int
    length: int
    source: int | None = None


@dataclass(frozen=True)
class Span:
    """Tokens to compute in a slot, the first of them at position `start`."""

    slot: int
    start: int
    tokens: list[int]
    outputs: int  # logits are wanted for this many tokens at its end


AnySpan = TypeVar("AnySpan", bound=Span)


@dataclass
class Step(Generic[AnySpan]):
    reset: bool = False  # empty the whole pool first
    edits: list[Edit] = field(default_factory=list)
    chunks: list[AnySpan] = field(default_factory=list)
