"""The pieces into which a projector cuts an image."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from ...protocol.messages import ImagePart
from .step import EncodedTile

Embeddings = npt.NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Tile:
    """The part of an image that is encoded in one go. Many models take a whole image as one."""

    image: ImagePart
    number: int  # among its image's tiles
    positions: int  # how many the text after it moves on by
    causal: bool
    # Each embedding's coordinates if the tile began at position 0, and what they gain for each position after that.
    origin: npt.NDArray[np.int32]
    gain: npt.NDArray[np.int32]

    @property
    def length(self) -> int:
        return len(self.origin)

    @cached_property
    def digest(self) -> str:
        return f"{self.image.digest}-{self.number}"

    def placed(self, embeddings: Embeddings, start: int, position: int) -> EncodedTile:
        return EncodedTile(start, embeddings, self.origin + self.gain * position, self.causal)


Piece: TypeAlias = int | Tile  # a token of text, or a tile
