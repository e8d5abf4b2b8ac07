"""What the engine is asked to do in one step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
import numpy.typing as npt

IMAGE_TOKEN = -1  # stands in a prompt for each embedding of an image


@dataclass(frozen=True)
class Edit:
    """Cut `slot` to `length` tokens, having first made it a copy of `source` if there is one."""

    slot: int
    length: int
    source: int | None = None
    lag: int = 0  # as for a run of tokens that would start there


@dataclass(frozen=True, eq=False)
class EncodedTile:
    """A piece of an image as the model reads it, in its place in a prompt."""

    start: int
    embeddings: npt.NDArray[np.float32]
    coordinates: npt.NDArray[np.int32]  # four for each embedding, in the engine's order
    causal: bool  # if not, its embeddings attend to each other, and must be computed together


@dataclass(frozen=True)
class TokenRun:
    """Tokens to compute in a slot, the first of them at index `start`. They are all text, or all within one tile."""

    slot: int
    start: int
    tokens: list[int]
    outputs: int  # logits are wanted for this many tokens at its end
    # How far the engine's positions are behind the indexes, as in some models a tile takes fewer than its tokens.
    lag: int = field(default=0, kw_only=True)
    tile: EncodedTile | None = field(default=None, kw_only=True)


AnyRun = TypeVar("AnyRun", bound=TokenRun)


@dataclass
class Step(Generic[AnyRun]):
    reset: bool = False  # empty the whole pool first
    edits: list[Edit] = field(default_factory=list)
    chunks: list[AnyRun] = field(default_factory=list)
