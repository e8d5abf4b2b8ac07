"""Images in the worker: what the engine's own helper computes, whatever is cached, batched or paused."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jupyter_llm as llm
from jupyter_llm.prompts.media.reading import read_image
from jupyter_llm.worker.chat.template import compile_template, render
from jupyter_llm.worker.engine.tiles import Tile
from jupyter_llm.worker.scheduling.encoder import Encoder
from jupyter_llm.worker.tasks.task import SequenceTask, Ticket
from tests.support.helpers import eventually, fails, status_of
from tests.support.seeing import PROJECTORS, noise, write_seeing_model

GREEDY = {"temperature": 0, "max_tokens": 12}


@pytest.fixture(scope="module", params=list(PROJECTORS))
def model(request, tmp_path_factory):
    path = write_seeing_model(tmp_path_factory.mktemp("seer"), request.param)
    loaded = llm.load(path, gpu="cpu", ctx=512, parallel=4, threads=1, kv_type="f32")
    yield loaded
    loaded.unload()


def message(*parts):
    content = [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image", "image": p} for p in parts]
    return [{"role": "user", "content": content}]


def probabilities(model, *parts):
    tokens = sorted(model.next_tokens(message(*parts)), key=lambda token: token.id)
    return np.array([token.probability for token in tokens])


def by_the_engine(model, folder, *parts):
    files = []
    for image in (part for part in parts if not isinstance(part, str)):
        files.append(folder / f"{len(files)}.png")
        image.save(files[-1])
    content = "".join(part if isinstance(part, str) else "<__media__>" for part in parts)
    prompt = f"<|im_start|>user\n{content}<|im_end|>\n<|im_start|>assistant\n"
    projector = next(model.path.parent.glob("mmproj*"))
    command = [sys.executable, Path(__file__).with_name("mtmd_reference.py"), model.path, projector, prompt, *files]
    return np.exp(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))


def test_it_computes_what_the_engines_helper_does(model, tmp_path):
    wide, tall = noise(1, 208, 112), noise(2, 64, 96)
    parts = ["look ", wide, " and ", tall, " what is it"]
    expected = by_the_engine(model, tmp_path, *parts)
    assert probabilities(model, *parts) == pytest.approx(expected, abs=1e-3)
    # Each of these leaves a cache that the next must cut back, after an image or before one.
    for other in (
        ["look ", wide, " and ", tall, " what was it"],
        ["look ", wide, " and ", noise(3, 64, 96), " what is it"],
    ):
        assert abs(probabilities(model, *other) - expected).max() > 1e-3
        assert probabilities(model, *parts) == pytest.approx(expected, abs=1e-3)


def test_a_second_question_reuses_the_image_and_another_image_does_not(model):
    conversation = model.conversation()
    first = conversation.chat("what is it", images=noise(4), **GREEDY).usage
    assert conversation.chat("and why", **GREEDY).usage.cached_tokens > first.prompt_tokens - 20
    other = model.chat("what is it", images=noise(5), **GREEDY)
    assert other.usage.prompt_tokens == first.prompt_tokens
    assert other.usage.cached_tokens < 30
    assert other.text == model.chat("what is it", images=noise(5), exact=True, **GREEDY).text


def test_many_at_once_in_a_small_pool_answer_as_they_do_alone(model):
    asked = [(f"say {'ab' * number}", noise(number % 3, 160, 128)) for number in range(8)]
    replies = [model.chat(text, images=image, temperature=0, max_tokens=60) for text, image in asked]
    together = [reply.text for reply in replies]
    assert sum(reply.usage.prompt_tokens + 60 for reply in replies[:4]) > model.placement.ctx
    alone = [model.chat(text, images=image, temperature=0, max_tokens=60, exact=True).text for text, image in asked]
    assert together == alone


def test_odd_shapes_do_not_harm_the_worker(model):
    pid = model.pid
    for width, height in ((1, 1), (1, 3000), (5000, 2)):
        assert model.chat("a", images=noise(0, width, height), **GREEDY).usage.completion_tokens == 12
    assert model.pid == pid


def test_what_cannot_be_done_with_an_image_is_refused(model, tiny):
    with fails("unsupported", "cannot be scored"):
        model.score(message("a", noise(0), "b"))
    with fails("context-overflow"):
        model.chat("a", images=[noise(0)] * 40).text  # noqa: B018
    with fails("unsupported", "no projector", "SmolVLM"):
        tiny.chat("a", images=noise(0)).text  # noqa: B018


def test_answers_and_stop_do_not_wait_for_an_image(tmp_path):
    """One tile, which takes the encoder far longer than all the rest of this test takes."""
    path = write_seeing_model(tmp_path, "mrope", width=256, layers=60)
    model = llm.load(path, gpu="cpu", image_tokens=1024, threads=1)
    looking = model.chat("a", images=noise(0, 512, 512), max_tokens=1)
    eventually(lambda: status_of(model).running)
    assert model.chat("b", max_tokens=100).usage.completion_tokens == 100
    assert status_of(model).running == 1
    looking.cancel()
    assert (looking.finish_reason, looking.text) == ("cancelled", "")
    assert model.chat("b", max_tokens=5).usage.completion_tokens == 5
    model.unload()


def test_a_tile_is_encoded_once_wherever_it_stands():
    class Counting:
        calls = 0

        def encode(self, tile, pause):
            self.calls += 1
            return np.full((tile.length, 2), self.calls, np.float32)

    projector, seen = Counting(), []
    encoder, coordinates = Encoder(projector), np.zeros((3, 4), np.int32)
    for seed in (0, 1, 0):
        tile = Tile(read_image(noise(seed)), 0, 3, True, coordinates, coordinates)
        task = SequenceTask(Ticket(print, print), [-1, -1, -1, 5], {0: tile})
        encoder.encode_for(task, lambda: True)
        seen.append(task.tile.embeddings[0, 0])
    assert seen == [1, 2, 1]


def test_a_template_that_reads_only_lists_of_parts_gets_them():
    source = "{% for m in messages %}{% for p in m.content %}{% if p.type == 'text' %}[{{ p.text }}]{% endif %}"
    template = compile_template(source + "{% endfor %}{% endfor %}")
    assert render(template, [{"role": "user", "content": "hello"}], {}) == "[hello]"
