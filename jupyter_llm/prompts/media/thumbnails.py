"""Small copies of the images that a model was sent."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...protocol.messages import ImagePart
from ...views.blocks import BORDER, MUTED, Block

_SIDE = 160  # as shown; twice that is kept, for dense screens


def thumbnails(images: Iterable[ImagePart]) -> Block:
    from .pixels import thumbnail  # Pillow is slow to import

    return _Thumbnails([(thumbnail(image, 2 * _SIDE), f"{image.width} × {image.height}") for image in images])


@dataclass
class _Thumbnails(Block):
    images: Sequence[tuple[ImagePart, str]]  # each with the size of its original

    def text(self) -> str:
        return " ".join(f"[image, {size}]" for _, size in self.images)

    def html(self) -> str:
        style = f"max-width:{_SIDE}px;max-height:{_SIDE}px;border:{BORDER};display:block"
        shown = [
            f'<div><img src="{image.data_url}" alt="An image that the model was sent" style="{style}">'
            f'<small style="{MUTED}">{size}</small></div>'
            for image, size in self.images
        ]
        return f'<div style="display:flex;flex-wrap:wrap;gap:8px;margin:4px 0">{"".join(shown)}</div>'
