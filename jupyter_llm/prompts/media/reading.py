"""Gets an image out of a figure, an array, a file or inline data. It never fetches an address."""

from __future__ import annotations

import base64
import io
import math
import os
import re
import stat
from pathlib import Path
from typing import Any

from ...core.findings import LLMError, error, invalid
from ...core.paths import expand_home
from ...core.units import MIB, brief, format_size, shorten
from ...protocol.messages import ImagePart
from .kinds import figure_of, is_dataset_image, is_pil_image, names_image

MAX_FILE = 100 * MIB
_LEAST_DPI = 100
_ADDRESS = re.compile(r"\s*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
_BASE64_IMAGES = ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR")


def read_image(value: Any, called: str = "The image") -> ImagePart:
    """`called` is how errors name it."""
    if isinstance(value, ImagePart):
        return value
    from . import pixels  # Pillow and NumPy are slow to import

    if is_pil_image(value):
        return pixels.from_pil(value, called)
    if hasattr(value, "__array__") and not isinstance(value, str | bytes):
        return pixels.from_array(value, called)
    if isinstance(value, os.PathLike) or names_image(value):
        called = shorten(Path(value).name, 100)
    return pixels.from_file(file_content(value, called), called)


def read_inline(text: Any, called: str) -> ImagePart:
    """A data URL or bare base64, from a client that may not name our files."""
    return read_image(_inline_content(text, called), called)


def inline_pixels(text: Any, called: str) -> int:
    """How many `read_inline` would decode."""
    from .pixels import opened

    return math.prod(opened(_inline_content(text, called), called).size)


def _inline_content(text: Any, called: str) -> bytes:
    if not isinstance(text, str):
        raise invalid(f"{called} is {brief(text)}, not base64 text.", "Send it as a `data:` URL.")
    return _decoded(text, called)


def file_content(value: Any, called: str) -> bytes:
    """The bytes of an image file, for anything but a PIL image or an array."""
    if isinstance(value, bytes | bytearray | memoryview):
        return _within_limit(bytes(value), called)
    if is_dataset_image(value):
        return file_content(value["bytes"] or value["path"], called)
    if isinstance(value, str) and (_DATA_URL.match(value) or _ADDRESS.match(value) or value.startswith(_BASE64_IMAGES)):
        return _decoded(value, called)
    if isinstance(value, str | os.PathLike):
        return _read_path(value)
    figure = figure_of(value)
    if figure is not None:
        return _drawn(figure, called)
    if hasattr(value, "getvalue") and isinstance(value.getvalue(), bytes):
        return _within_limit(value.getvalue(), called)
    shown = _as_shown(value)
    if not shown:
        fix = "Give a matplotlib figure, a PIL image, an array, an image file's bytes, or its path."
        raise invalid(f"{called} is {type(value).__name__}, which is not an image.", fix)
    return file_content(shown, called)


def _as_shown(value: Any) -> bytes | str | None:
    """What a notebook would display for it."""
    for method in ("_repr_png_", "_repr_jpeg_"):
        shown = getattr(value, method, lambda: None)()
        if isinstance(shown, tuple):  # with its metadata
            shown = shown[0]
        if shown and isinstance(shown, bytes | str):
            return shown
    return None


def _decoded(text: str, called: str) -> bytes:
    if _ADDRESS.match(text):
        fix = "Download it yourself, and send the image itself: to a server, as a `data:` URL."
        raise error("unsupported", f"{called} is an address, and none is ever fetched.", fix=fix)
    start = _DATA_URL.match(text)
    encoded = "".join(text[start.end() if start else 0 :].split()).rstrip("=")
    try:
        data = base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars=b"-_", validate=True)
    except ValueError:
        fix = "Send the image file's bytes in base64, alone or as a `data:` URL."
        raise error("image-unreadable", f"{called} is not valid base64.", fix=fix) from None
    return _within_limit(data, called)


def _read_path(given: str | os.PathLike[str]) -> bytes:
    path = expand_home(given)
    if not os.path.lexists(path):
        path = expand_home(os.fspath(given).strip())
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise invalid(f"{path} is not a file.", "Name an image file.")
        if status.st_size > MAX_FILE:
            raise _too_large(status.st_size, path.name)
        return path.read_bytes()
    except (OSError, ValueError) as problem:
        reason = getattr(problem, "strerror", None) or problem
        raise invalid(f"Cannot open the image {brief(str(path))}: {reason}.", "Check its path.") from None


def _drawn(figure: Any, called: str) -> bytes:
    from .pixels import check_size

    dpi = max(figure.dpi, _LEAST_DPI)
    width, height = figure.get_size_inches() * dpi
    check_size(round(width), round(height), called)
    if not (figure.axes or figure.texts or figure.images or figure.artists or figure.patches or figure.lines):
        fix = "A notebook closes a figure at the end of its cell, so keep it in a variable: `fig, ax = plt.subplots()`."
        raise invalid(f"{called} is an empty figure.", fix)
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=dpi, bbox_inches="tight")
    return drawn.getvalue()


def _within_limit(data: bytes, called: str) -> bytes:
    if len(data) > MAX_FILE:
        raise _too_large(len(data), called)
    return data


def _too_large(size: int, called: str) -> LLMError:
    summary = f"{called} takes {format_size(size)}; the limit is {format_size(MAX_FILE)}."
    return error("image-unreadable", summary, fix="Scale it down, or crop it.")
