"""Which values are images. It imports none of the libraries that make them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif")
_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|....ftypavi", re.DOTALL
)
_LEAST_SIDE = 16  # a smaller array is likelier to be meant as numbers


def is_image(value: Any) -> bool:
    """Beyond doubt. A path or an array may be meant as text."""
    if isinstance(value, str | int | float):  # nearly every cell of a table
        return False
    if isinstance(value, bytes | bytearray):
        return bool(_SIGNATURE.match(value))
    if is_dataset_image(value):
        return is_image(value["bytes"]) or names_image(value["path"])
    return is_pil_image(value) or figure_of(value) is not None or _is_a(value, "IPython", "Image")


def is_array_of_pixels(value: Any) -> bool:
    if not _is_a(value, "numpy", "ndarray"):
        return False
    is_coloured = value.ndim == 3 and value.shape[2] in (3, 4)
    is_grey = value.ndim == 2 and value.dtype.name in ("uint8", "uint16")
    return bool(is_coloured or is_grey) and min(value.shape[:2]) >= _LEAST_SIDE


def names_image(value: Any) -> bool:
    """Whether it looks like the path of an image file."""
    return isinstance(value, str | os.PathLike) and str(value).rstrip().lower().endswith(_SUFFIXES)


def is_pil_image(value: Any) -> bool:
    return _is_a(value, "PIL", "Image")


def is_dataset_image(value: Any) -> bool:
    """As Hugging Face's datasets store one in a table."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def figure_of(value: Any) -> Any:
    """The matplotlib figure that it is, or is drawn in; else None."""
    if _is_a(value, "matplotlib", "Figure"):
        return value
    if _is_a(value, "matplotlib", "Axes") or _is_a(value, "seaborn", "_BaseGrid"):
        return value.figure
    return None


def _is_a(value: Any, package: str, name: str) -> bool:
    kinds = type(value).__mro__
    return any(kind.__name__ == name and str(kind.__module__).partition(".")[0] == package for kind in kinds)
