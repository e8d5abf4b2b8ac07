"""Whatever a user has for an image becomes what a person would see of it."""

import base64
import io
import random
import struct
import zlib

import numpy as np
import pytest
from IPython.display import Image as Shown
from matplotlib.figure import Figure
from PIL import Image

from jupyter_llm import LLMError
from jupyter_llm.prompts.media import pixels
from jupyter_llm.prompts.media.pixels import SENT_PIXELS
from jupyter_llm.prompts.media.reading import read_image, read_inline
from jupyter_llm.prompts.messages import as_messages
from tests.support.helpers import fails
from tests.support.seeing import as_file, noise


def seen(value):
    part = read_image(value)
    image = Image.open(io.BytesIO(part.data))
    assert (image.mode, image.size) == ("RGB", (part.width, part.height))
    return np.asarray(image)


def test_every_way_to_give_an_image_gives_the_same_pixels(tmp_path):
    image, path = noise(0), tmp_path / "grüße 図.PNG"
    data, array = as_file(image), np.asarray(image)
    path.write_bytes(data)
    encoded = base64.b64encode(data).decode()
    ways = [image, array, array / 255, array.astype(int), array.transpose(2, 0, 1), data, io.BytesIO(data), path]
    ways += [f" {path} ", encoded, f"data:image/png;base64,{encoded}", Shown(data), {"bytes": data, "path": None}]
    ways += [as_file(image, kind, lossless=True) for kind in ("BMP", "TIFF", "WEBP")]
    for way in ways:
        assert (seen(way) == array).all()


def test_a_figure_and_its_axes_are_drawn():
    figure = Figure()
    axes = figure.subplots()
    axes.bar([0], [1], color="#ff0000")
    assert (seen(figure) == seen(axes)).all()
    assert (seen(figure) == [255, 0, 0]).all(axis=2).mean() > 0.5
    with fails("invalid-argument", "empty figure"):
        read_image(Figure())


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_a_rotated_photograph_is_upright_and_loses_its_location(kind):
    lying = Image.new("RGB", (80, 40), "white")
    lying.paste("black", (0, 0, 40, 40))
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "somewhere"
    data = as_file(lying, kind, exif=exif)
    for given in (data, Image.open(io.BytesIO(data))):
        upright = seen(given)
        assert upright.shape == (80, 40, 3)
        assert upright[:30].max() < 10
        assert upright[50:].min() > 245
        assert b"somewhere" not in read_image(given).data


@pytest.mark.parametrize(("ink", "page"), [(0, 255), (255, 0)])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_ink_on_nothing_stays_visible(mode, ink, page):
    drawing = Image.new("RGBA", (20, 20), (ink, ink, ink, 0))
    drawing.paste((ink, ink, ink, 255), (0, 0, 10, 20))
    pixels = seen(as_file(drawing.convert(mode)))
    assert (pixels[:, :10] == ink).all()
    assert (pixels[:, 10:] == page).all()


@pytest.mark.parametrize(
    ("values", "kind", "shades"),
    [
        ([0, 128, 255], np.uint8, [0, 128, 255]),
        ([0, 32896, 65535], np.uint16, [0, 128, 255]),
        ([0, 2056, 4095], np.uint16, [0, 128, 255]),
        ([0, 0.2, 1], np.float32, [0, 51, 255]),
        ([-4, np.nan, 16], np.float64, [0, 0, 255]),
        ([0, 1, 5], np.int64, [0, 51, 255]),
        ([False, True, True], bool, [0, 255, 255]),
    ],
)
def test_greys_of_any_depth_keep_their_order(values, kind, shades):
    array = np.array([values] * 3, kind)
    assert seen(array)[0].tolist() == [[shade] * 3 for shade in shades]
    if kind in (np.uint8, np.uint16):
        for file in ("PNG", "TIFF"):
            assert (seen(as_file(Image.fromarray(array), file)) == seen(array)).all()


@pytest.mark.parametrize("size", [(4000, 3000), (30_000, 3), (90, 60)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_what_is_sent_is_bounded_and_survives_another_reading(size, kind):
    sent = read_image(as_file(Image.new("L", size, 90), kind))
    assert sent.width * sent.height <= SENT_PIXELS
    assert sent.width <= 50 * sent.height
    assert read_inline(sent.data_url, "It") == sent


def png_claiming(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


@pytest.mark.parametrize(
    ("value", "cause", "phrase"),
    [
        (png_claiming(9000, 9000), "image-unreadable", "64 megapixels"),
        (png_claiming(90_000, 90_000), "image-unreadable", "64 megapixels"),
        (np.broadcast_to(0, (90_000, 90_000)), "image-unreadable", "64 megapixels"),
        (Figure(figsize=(900, 900)), "image-unreadable", "64 megapixels"),
        (as_file(noise(0))[:500], "image-unreadable", "damaged or incomplete"),
        (as_file(noise(0), "JPEG")[:900], "image-unreadable", "damaged or incomplete"),
        (b"", "image-unreadable", "empty"),
        (b"<svg></svg>", "image-unreadable", "SVG"),
        (b"%PDF-1.7", "image-unreadable", "PDF"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "image-unreadable", "known format"),
        (np.zeros((0, 4)), "image-unreadable", "no pixels"),
        (np.zeros((2, 8, 8, 3)), "invalid-argument", "(2, 8, 8, 3)"),
        ("no such.png", "invalid-argument", "no such.png"),
        (".", "invalid-argument", "not a file"),
        ("http://127.0.0.1:9/cat.png", "unsupported", "ever fetched"),
        (3, "invalid-argument", "is int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_image_is_named(value, cause, phrase):
    with fails(cause, phrase):
        read_image(value)


def test_an_inline_image_never_names_a_file(tmp_path):
    noise(0).save(tmp_path / "private.png")
    with fails("image-unreadable"):
        read_inline(str(tmp_path / "private.png"), "It")


def test_further_frames_are_not_dropped():
    film = as_file(noise(0), "GIF", save_all=True, append_images=[noise(1)])
    with fails("image-unreadable", "several frames", "PIL.Image.open"):
        seen(film)
    assert seen(Image.open(io.BytesIO(film))).shape == (64, 96, 3)


@pytest.mark.parametrize("mode", ["1", "L"])
def test_a_large_grey_image_is_scaled_as_its_colour_copy_is(mode):
    grey = noise(0, 2600, 1800).convert(mode)
    assert read_image(grey) == read_image(grey.convert("RGB"))


def test_too_many_images_or_pixels_are_refused_before_any_is_decoded(monkeypatch):
    monkeypatch.setattr(pixels, "from_file", lambda *_: pytest.fail("an image was decoded"))
    blank = base64.b64encode(as_file(Image.new("1", (8000, 8000)))).decode()
    with fails("invalid-argument", "more than 64 images"):
        as_messages([{"role": "user", "images": [blank]}] * 65)
    with fails("invalid-argument", "256 megapixels"):
        as_messages([{"role": "user", "images": [blank] * 4}])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
def test_a_damaged_file_is_read_or_refused(kind):
    dice, whole = random.Random(kind), as_file(noise(0, 12, 8), kind)
    for _ in range(60):
        data = bytearray(whole[: dice.choice([None, dice.randrange(len(whole))])] or whole)
        for _ in range(dice.randrange(4)):
            data[dice.randrange(len(data))] = dice.randrange(256)
        try:
            assert seen(bytes(data)).size
        except LLMError as problem:
            assert problem.finding.id == "image-unreadable"
