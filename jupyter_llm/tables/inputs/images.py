"""The images in a table's cells."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterable
from typing import Any

from ...core.findings import Finding, LLMError
from ...core.frames import is_missing
from ...core.paths import expand_home
from ...prompts.media.kinds import is_array_of_pixels, is_dataset_image, names_image
from ...prompts.media.reading import file_content, read_image
from ...protocol.messages import ImagePart

_SAMPLED_CELLS = 20


class ImageCell(str):
    """As text, it is a digest of the image, so a row's key follows what the image shows and not where it is."""

    caption: str
    _content: bytes | ImagePart | Finding  # the very bytes that the digest is of

    @classmethod
    def of(cls, value: Any) -> ImageCell:
        """An image that cannot be read fails only its own row, when that is asked."""
        content: bytes | ImagePart | Finding
        try:
            if isinstance(value, str | bytes | os.PathLike) or is_dataset_image(value):
                content = data = file_content(value, "The image")  # not decoded, as the checkpoint may have this row
            else:
                content = read_image(value)
                data = content.data
        except LLMError as problem:
            content = problem.finding
            data = content.summary.encode(errors="replace")
        cell = cls(f"<image {hashlib.sha256(data).hexdigest()}>")
        cell.caption = str(value) if names_image(value) else "[image]"
        cell._content = content
        return cell

    def read(self) -> ImagePart:
        if isinstance(self._content, Finding):
            raise LLMError(self._content)
        return read_image(self._content, os.path.basename(self.caption) if names_image(self.caption) else "The image")


def for_people(cells: Iterable[str]) -> str:
    return " | ".join(cell.caption if isinstance(cell, ImageCell) else cell for cell in cells)


def _sample(column: Iterable[Any]) -> list[Any]:
    return list(itertools.islice((value for value in column if not is_missing(value)), _SAMPLED_CELLS))


def has_pictures(column: Iterable[Any]) -> bool:
    """Whether one of its first cells is an array of pixels, or the path of an image file that exists."""
    return any(
        is_array_of_pixels(value) or (names_image(value) and os.path.isfile(expand_home(value)))
        for value in _sample(column)
    )


def names_pictures(column: Iterable[Any]) -> bool:
    """Whether most of its first cells look like such paths. In the wrong folder, none of them exists."""
    sample = _sample(column)
    return 2 * sum(map(names_image, sample)) > len(sample)


def holds_text(column: Iterable[Any]) -> bool:
    return any(isinstance(value, str) for value in _sample(column))
