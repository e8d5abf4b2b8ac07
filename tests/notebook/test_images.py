"""Plots in `%%chat`, in a real kernel."""

import base64
import io
import json

import pytest
from PIL import Image

from tests.support.kernel import Kernel
from tests.support.seeing import noise, write_seeing_model

PLOT = "fig, ax = plt.subplots(); ax.set_facecolor({!r})"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plots")
    kernel = Kernel(cwd=str(folder))
    kernel.folder = folder
    kernel.ok(f"%llm_load '{write_seeing_model(folder)}' --gpu cpu\nimport matplotlib.pyplot as plt")
    yield kernel
    kernel.close()


def ask(kernel, flags, question="Why?"):
    """What was sent, with each image as the colour at its centre; and the cell."""
    cell = kernel.ok(f"%%chat --new --max-tokens 1 {flags}\n{question}")
    kernel.ok("%llm_history --out h")
    content = kernel.value("h")[0]["content"]
    return [part.get("text") or centre(part["image_url"]["url"]) for part in content], cell


def centre(url):
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    return image.getpixel((image.width // 2, image.height // 2))


def test_the_last_plot_a_variable_and_a_file(kernel):
    assert "no plot to send" in kernel.run("%%chat --image\nWhy?").traceback
    kernel.ok(PLOT.format("red") + "; red = fig")
    kernel.ok(PLOT.format("blue"))
    noise(0).save(kernel.folder / "a b.png")
    sent, cell = ask(kernel, "--image --image red --image 'a b.png'")
    assert sent == [(0, 0, 255), (255, 0, 0), noise(0).getpixel((48, 32)), "Why?"]
    assert cell.shown("text/html").count('<img src="data:image/jpeg') == 3
    assert "[image, 96 × 64]" in cell.shown()
    assert ask(kernel, "--image", "")[0] == [(0, 0, 255), "Describe the image."]


def test_a_field_is_sent_in_its_place(kernel):
    kernel.ok(PLOT.format("lime") + "; import numpy as np; pixels = np.zeros((20, 20, 3), 'uint8'); small = np.eye(2)")
    sent, _ = ask(kernel, "", "Is {{fig}} like {{ pixels }} or {{small.shape}}?")
    assert sent == ["Is ", (0, 255, 0), " like ", (0, 0, 0), " or (2, 2)?"]
    assert "cannot hold an image" in kernel.run("%%chat --system {{fig}}\nWhy?").traceback


def test_a_saved_history_has_its_images(kernel):
    kernel.ok(PLOT.format("red"))
    ask(kernel, "", "{{fig}}")
    before = kernel.value("h")
    kernel.ok("%llm_history --save seen.json\n%llm_history --clear\n%llm_history --load seen.json")
    assert "<img" in kernel.ok("%llm_history").shown("text/html")
    kernel.ok("%llm_history --out h")
    assert kernel.value("h") == before
    assert json.loads((kernel.folder / "seen.json").read_bytes())["version"] == 2


def test_a_model_that_cannot_see_says_so(kernel, tiny_path):
    kernel.ok(f"%llm_load '{tiny_path}' --gpu cpu\n" + PLOT.format("red"))
    cell = kernel.run("%%chat --new\n{{fig}}")
    assert "SmolVLM" in cell.traceback
    assert "<img" not in cell.shown("text/html")
