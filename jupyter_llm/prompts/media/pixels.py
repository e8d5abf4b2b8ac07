"""Makes any image what a person would see of it: upright, opaque, 8-bit RGB, and no larger than a model can use."""

from __future__ import annotations

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ...core.findings import LLMError, error, invalid
from ...core.units import MIB
from ...protocol.messages import ImagePart

MAX_PIXELS = 64_000_000
SENT_PIXELS = 2048 * 2048
_MOST_OBLONG = 50  # the engine would scale the short side of a longer strip down to nothing
_LARGEST_PNG = 2 * MIB  # beyond this it is a photograph, which JPEG suits
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")  # not those that Pillow runs another program for
_HARMLESS_INFO = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi"}
_DARK = 64
_LIGHT = 224


def opened(data: bytes, called: str) -> Image.Image:
    """Only its header has been read."""
    Image.init()
    with _decoding(called, data):
        image = Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    check_size(*image.size, called)
    return image


def from_file(data: bytes, called: str) -> ImagePart:
    image = opened(data, called)
    with _decoding(called, data):
        if _is_as_sent(image, len(data)):  # so that one which has been here before stays the same image
            return ImagePart(data, *image.size)
        if getattr(image, "is_animated", False) and image.format != "MPO":
            fix = "Send each as an image of its own. For the first alone, pass `PIL.Image.open(path)`."
            raise error("image-unreadable", f"{called} has several frames or pages, and an image is one.", fix=fix)
        image.draft(None, _sent_size(image.size))  # a JPEG decodes much faster at a smaller size
    return from_pil(image, called)


def from_array(value: Any, called: str) -> ImagePart:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as problem:
        raise invalid(f"{called} cannot be read as an array: {problem}", "Give a NumPy array.") from None
    if array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3, 4):  # channels first, as in PyTorch
        array = np.moveaxis(array, 0, 2)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not is_image or array.dtype.kind not in "buif":
        fix = "Give numbers in the shape (height, width), (height, width, 3) or (height, width, 4); several in a list."
        raise invalid(f"{called} is an array of {array.dtype} with the shape {array.shape}.", fix)
    check_size(array.shape[1], array.shape[0], called)
    return from_pil(Image.fromarray(_in_8_bits(array)), called)


def from_pil(image: Image.Image, called: str) -> ImagePart:
    check_size(*image.size, called)
    is_photograph = image.format in ("JPEG", "MPO")
    with _decoding(called):
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # it would copy the others too
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
            image = Image.fromarray(_in_8_bits(np.asarray(image)))
        image = _opaque(image)
    image = image.resize(_sent_size(image.size), Image.Resampling.LANCZOS, reducing_gap=3)
    image = _not_too_oblong(image.convert("RGB"))
    image.info = {}  # which may say where a photograph was taken
    data = b""
    if not is_photograph:
        data = _saved(image, "PNG", compress_level=3)
    if is_photograph or len(data) > _LARGEST_PNG:
        data = _saved(image, "JPEG", quality=95, subsampling=0)
    return ImagePart(data, *image.size)


def thumbnail(image: ImagePart, side: int) -> ImagePart:
    with Image.open(io.BytesIO(image.data)) as small:
        small.thumbnail((side, side))
        return ImagePart(_saved(small, "JPEG", quality=85), *small.size)


def check_size(width: int, height: int, called: str) -> None:
    if not (width and height):
        raise error("image-unreadable", f"{called} has no pixels.", fix="Check how it was cropped.")
    if width * height > MAX_PIXELS:
        raise _enormous(f"{called} has {width:,} × {height:,} pixels")


def _enormous(what: str) -> LLMError:
    summary = f"{what}; the limit is {MAX_PIXELS // 1_000_000} megapixels."
    return error("image-unreadable", summary, fix="Scale it down, or crop it.")


@contextlib.contextmanager
def _decoding(called: str, data: bytes = b"") -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit is lower
            yield
    except Image.DecompressionBombError:
        raise _enormous(f"{called} is enormous") from None
    except UnidentifiedImageError:
        raise _unknown(called, data) from None
    except LLMError:
        raise
    except Exception as problem:  # Pillow's decoders raise a dozen kinds for a damaged file
        raise error("image-unreadable", f"{called} is damaged or incomplete.", str(problem)) from None


def _unknown(called: str, data: bytes) -> LLMError:
    start = data[:1024].lstrip().lower()
    if start.startswith(b"%pdf"):
        return error("image-unreadable", f"{called} is a PDF.", fix="Attach its text as a file, or save a page as PNG.")
    kind = f"not in a known format ({', '.join(_FORMATS)})"
    if not data:
        kind = "empty"
    elif b"<svg" in start:
        kind = "an SVG drawing, not pixels"
    elif start[4:10] == b"ftyphe":
        kind = "in the HEIC format, which is not read"
    return error("image-unreadable", f"{called} is {kind}.", f"it starts with {data[:16]!r}")


def _is_as_sent(image: Image.Image, size: int) -> bool:
    is_compact = image.format == "JPEG" or (image.format == "PNG" and size <= _LARGEST_PNG)
    if not is_compact or image.mode != "RGB" or _sent_size(image.size) != image.size:
        return False
    image.load()  # a PNG's EXIF may follow its pixels
    return image.info.keys() <= _HARMLESS_INFO and max(image.size) <= _MOST_OBLONG * min(image.size)


def _sent_size(size: tuple[int, int]) -> tuple[int, int]:
    width, height = size
    longest = max(size)
    area = max(width * height, longest * math.ceil(longest / _MOST_OBLONG))  # once it is padded
    if area <= SENT_PIXELS:
        return size
    scale = math.sqrt(SENT_PIXELS / area) * 0.99  # so that rounding and padding stay within the limit
    return max(1, int(width * scale)), max(1, int(height * scale))


def _not_too_oblong(image: Image.Image) -> Image.Image:
    least = math.ceil(max(image.size) / _MOST_OBLONG)
    if min(image.size) >= least:
        return image
    padded = Image.new("RGB", (max(image.width, least), max(image.height, least)), "white")
    padded.paste(image)
    return padded


def _opaque(image: Image.Image) -> Image.Image:
    """On white, or on black if it was drawn for a dark page."""
    if not image.has_transparency_data:
        return image.convert("L" if image.mode in ("1", "L") else "RGB")  # grey is scaled in a quarter of the time
    image = image.convert("RGBA")
    visible = image.getchannel("A").point([0] * 128 + [255] * 128)
    shades = image.convert("L").histogram(visible)
    is_light = any(shades[_LIGHT:]) and not any(shades[:_DARK])
    page = Image.new("RGBA", image.size, "black" if is_light else "white")
    return Image.alpha_composite(page, image).convert("RGB")


def _in_8_bits(array: npt.NDArray[Any]) -> npt.NDArray[np.uint8]:
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    values = array.astype(np.float32)
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise invalid("The image has no finite value.", "Check how it was computed.")
    black, white = _range_of(array, float(finite.min()), float(finite.max()))
    shades = np.nan_to_num((values - black) * (255 / (white - black)))
    result: npt.NDArray[np.uint8] = np.ascontiguousarray(shades.clip(0, 255).round(), np.uint8)
    return result


def _range_of(array: npt.NDArray[Any], lowest: float, highest: float) -> tuple[float, float]:
    """The values that stand for black and for white."""
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:  # cameras often fill only 12 of the bits
        return 0, next(white for white in (255, 4095, 65535) if highest <= white)
    if lowest >= 0 and highest <= 1:
        return 0, 1
    if lowest >= 0 and highest <= 255 and (array.ndim == 3 or lowest == highest):
        return 0, 255
    if lowest == highest:
        return lowest - 1, lowest + 1
    return lowest, highest  # measurements, shown as `imshow` would


def _saved(image: Image.Image, kind: str, **settings: int) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()
