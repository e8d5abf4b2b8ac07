"""Takes a chat's images through its template: as markers in the text, which then give way to their tiles."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...core.findings import Finding, error, finding, invalid
from ...core.options import BATCH
from ...protocol.messages import ChatMessage, ImagePart, TextPart, text_of
from ..engine.step import IMAGE_TOKEN
from ..engine.tiles import Tile
from ..engine.vocab import Vocab

if TYPE_CHECKING:
    from ..engine.projector import Projector

_SECRET = f"qimage{os.urandom(8).hex()}"  # so that no message can spell a marker
_MARKER = re.compile(rf"{_SECRET}n(\d+)q")
_REDUCED = "An image was scaled down further than the model needs, so it may have missed fine detail."
_HOW_TO_SEE = (
    "Load one that has, such as `HuggingFaceTB/SmolVLM-256M-Instruct` or `ggml-org/gemma-3-4b-it-GGUF`. "
    "If this one should, name its `mmproj` file, or its repository, with `--projector`. "
    "If the image is in an earlier turn, start a new conversation."
)


class MarkedChat:
    def __init__(self, messages: Sequence[ChatMessage], vocab: Vocab, projector: Projector | None) -> None:
        self._vocab = vocab
        self._projector = projector
        self._images: list[ImagePart] = []
        self.findings: list[Finding] = []
        self.messages = tuple(map(self._marked, messages))
        if self._images and not projector:
            raise error("unsupported", "This model cannot see images, as it has no projector.", fix=_HOW_TO_SEE)

    def _marked(self, message: ChatMessage) -> ChatMessage:
        if not message.images:
            return message
        return replace(message, content=(TextPart(text_of(message.content, self._marker)),))

    def _marker(self, image: ImagePart) -> str:
        self._images.append(image)
        return f"{_SECRET}n{len(self._images) - 1}q"

    def encode(self, rendered: str) -> tuple[list[int], dict[int, Tile]]:
        """The tokens of the template's output, and its tiles by the index of their first token."""
        if not (self._images and self._projector):
            return self._vocab.encode_prompt(rendered), {}
        first, *rest = _MARKER.split(rendered)
        numbers = list(map(int, rest[::2]))
        texts = rest[1::2]
        if set(numbers) != set(range(len(self._images))):
            summary = "The model's template leaves out a message that has an image."
            raise error("chat-template-failed", summary, fix="Put the image in the user's message.")
        tokens = self._vocab.encode_prompt(first)
        tiles = {}
        images = [self._images[number] for number in numbers]
        for image, pieces, text in zip(images, self._projector.lay_out(images), texts, strict=True):
            if self._projector.loses_detail(image, pieces):
                self.findings = [finding("images-reduced", _REDUCED, severity="warning")]
            for piece in pieces:
                if isinstance(piece, Tile):
                    _check_fits_batch(piece)
                    tiles[len(tokens)] = piece
                    tokens += [IMAGE_TOKEN] * piece.length
                else:
                    tokens.append(piece)
            tokens += self._vocab.encode_rendered(text)
        if tokens[-1] == IMAGE_TOKEN:
            raise invalid("A prompt cannot end in an image.", "Put some text after it.")
        return tokens, tiles


def _check_fits_batch(tile: Tile) -> None:
    if not tile.causal and tile.length > BATCH:
        summary = f"This model must read an image's {tile.length:,} tokens at once, and a batch holds {BATCH}."
        raise error("unsupported", summary, fix=f"Load it with `--image-tokens {BATCH}`.")
