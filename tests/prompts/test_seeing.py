"""Images through the public calls: chats, tables, checkpoints, the gateway and remote models."""

import base64
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import ollama
import openai
import pandas
import polars
import pydantic
import pytest
from matplotlib.figure import Figure

import jupyter_llm as llm
from jupyter_llm.views.blocks import printable
from tests.support.gateway import gateway, post
from tests.support.helpers import cli, fails, watch_requests
from tests.support.seeing import SMOLVLM, as_file, noise, write_projector, write_seeing_model

GREEDY = {"temperature": 0, "max_tokens": 10}


@pytest.fixture(scope="module")
def seer_path(tmp_path_factory):
    return write_seeing_model(tmp_path_factory.mktemp("seer"))


@pytest.fixture(scope="module")
def seer(seer_path):
    return llm.load(seer_path, gpu="cpu", kv_type="f32", threads=1)


@pytest.fixture(scope="module")
def answers(seer):
    """To the question "a", about each of three images."""
    texts = [seer.chat("a", images=noise(seed), **GREEDY).text for seed in range(3)]
    assert len(set(texts)) == 3
    return texts


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{seed}.png" for seed in range(3)]
    for seed, path in enumerate(paths):
        noise(seed).save(path)
    return paths


def drawn(word):
    figure = Figure()
    axes = figure.subplots()
    axes.text(0.5, 0.5, word, size=60, ha="center", va="center")
    axes.set_axis_off()
    return figure


def test_smolvlm_reads_the_words_in_two_figures():
    class Sign(pydantic.BaseModel):
        word: str

    model = llm.load(SMOLVLM, quant="Q8_0", gpu="cpu", image_tokens=64)
    question, figures = "What word is written in the image?", [drawn("GARDEN"), drawn("PLANET")]
    read = [model.chat(question, images=figure, temperature=0, max_tokens=20).text for figure in figures]
    assert "GARDEN" in read[0].upper()
    assert "PLANET" in read[1].upper()
    table = pandas.DataFrame({"sign": figures})
    assert model.map("{{sign}}" + question, table, choices=["PLANET", "GARDEN"]).tolist() == ["GARDEN", "PLANET"]
    assert list(model.map("{{sign}}" + question, table, schema=Sign, max_tokens=30).columns) == ["word"]
    model.unload()


def test_a_conversation_keeps_its_images(seer, answers):
    conversation = seer.conversation()
    assert conversation.chat("a", images=[noise(1)], **GREEDY).text == answers[1]
    image, text = conversation.messages[0]["content"]
    assert image["image_url"]["url"].startswith("data:image/png;base64,")
    assert text == {"type": "text", "text": "a"}
    assert seer.chat(conversation.messages[:1], **GREEDY).text == answers[1]
    assert pickle.loads(pickle.dumps(conversation)).messages == conversation.messages
    assert "<img" in conversation._repr_html_()


def test_images_go_with_the_users_last_message_and_are_bounded(seer):
    with fails("invalid-argument", "must be the user's"):
        seer.chat([{"role": "assistant", "content": "a"}], images=noise(0))
    with fails("invalid-argument", "up to 64 images"):
        seer.chat("a", images=[noise(0)] * 65)
    with fails("invalid-argument", "more than 64 images"):
        seer.chat([{"role": "user", "content": "a", "images": [noise(0, 2, 2)] * 65}])


def test_text_cannot_pass_for_an_image(seer):
    spelt = "<__media__> <image> <fake_token_around_image>"
    tokens = seer.tokenize([{"role": "user", "content": spelt, "images": [noise(0)]}])
    assert spelt in b"".join(token.bytes for token in tokens if not token.control).decode().replace("▁", " ")


def test_every_kind_of_image_column(seer, answers, files):
    images = [noise(seed) for seed in range(3)]
    stored = [{"bytes": as_file(image), "path": None} for image in images]
    arrays = pandas.Series([np.asarray(image) for image in images])
    for column in (images, stored, arrays, files, list(map(str, files))):
        assert seer.map("{{x}}a", pandas.DataFrame({"x": column}), max_tokens=10).tolist() == answers
    table = polars.DataFrame({"x": [as_file(image) for image in images]})
    assert seer.map("{{x}}a", table, max_tokens=10).to_list() == answers


def test_a_bad_image_fails_only_its_row(seer, answers, files):
    files[1].write_bytes(b"junk")
    table = pandas.DataFrame({"x": [*map(str, files), "absent.png", None]})
    result = seer.map("{{x}}a", table, max_tokens=10, details=True)
    assert result["answer"][[0, 2]].tolist() == answers[::2]
    assert result["answer"].isna().sum() == 3
    assert "1.png" in result["error"][1]
    assert "absent.png" in result["error"][3]


def test_a_mistake_names_its_image(seer, files):
    table = pandas.DataFrame({"x": [files[0], files[0]], "truth": ["a", "b"]})
    assert str(files[0]) in seer.evaluate("{{x}}?", table, truth="truth")._repr_html_()


def test_a_model_that_cannot_see_gets_the_names_only_if_asked(tiny, files):
    names = list(map(str, files))
    table = pandas.DataFrame({"x": names})
    with fails("unsupported", "cannot see", "as_text=True"):
        tiny.map("{{x}}", table, **GREEDY)
    assert tiny.map("{{x}}", table, as_text=True, **GREEDY).tolist() == tiny.map(names, **GREEDY)


def test_in_the_wrong_folder_no_picture_is_labelled_from_its_name(seer, tiny, files, caplog):
    table = pandas.DataFrame({"x": [file.name for file in files]})
    assert seer.map("{{x}}a", table, choices=["cat", "dog"]).isna().all()
    assert "Cannot open the image" in caplog.text
    assert seer.map("{{x}}a", table, choices=["cat", "dog"], as_text=True).notna().all()
    assert tiny.map("{{x}}a", table, choices=["cat", "dog"]).notna().all()


def test_image_tokens_that_do_nothing_are_a_warning(tmp_path):
    model = llm.load(write_seeing_model(tmp_path, "window"), image_tokens=1024)
    (told,) = [found for found in model.findings if found.severity == "warning"]
    assert "image_tokens=1024" in told.summary


def test_an_image_that_our_default_scales_down_is_a_warning(tmp_path):
    model = llm.load(write_seeing_model(tmp_path, "mrope"), gpu="cpu")
    for side, is_reduced in ((128, False), (1024, True)):
        findings = model.chat("a", images=noise(0, side, side), regex="b").findings
        assert [(found.id, found.severity) for found in findings] == [("images-reduced", "warning")] * is_reduced


def test_examples_and_truncation_keep_the_images(tmp_path, monkeypatch):
    seer = llm.load(write_seeing_model(tmp_path), gpu="cpu", ctx=512)
    requests = watch_requests(seer, monkeypatch)
    solved = pandas.DataFrame({"x": [noise(1)], "note": ["b"], "answer": ["c"]})
    table = pandas.DataFrame({"x": [noise(0)], "note": ["long " * 200]})
    result = seer.map(
        "{{note}} {{x}} {{note}}?", table, examples=solved, overflow="truncate", details=True, max_tokens=2
    )
    assert result["finish_reason"][0] == "length"
    assert [len(message.images) for message in requests[0].prompt.messages] == [1, 0, 1]


def test_a_checkpoint_follows_the_images_content_and_the_projector(seer_path, answers, files, tmp_path, monkeypatch):
    path = Path(shutil.copytree(seer_path.parent, tmp_path / "copy"), seer_path.name)
    store, table = tmp_path / "rows.jsonl", pandas.DataFrame({"x": files})

    def run():
        model = llm.load(path, gpu="cpu", kv_type="f32")
        requests = watch_requests(model, monkeypatch)
        rows = model.map("{{x}}a", table, max_tokens=10, checkpoint=store).tolist()
        for images in ([files[0]], []):
            assert model.chat("a", images=images, checkpoint=store, choices=["x", "y"]).text
        return rows, len(requests)

    assert run() == (answers, 5)
    assert run() == (answers, 0)
    noise(7).save(files[0])
    changed, asked = run()
    assert changed[0] != answers[0]
    assert asked == 2
    write_projector(next(path.parent.glob("mmproj*")), seed=1)
    assert run()[1] == 4


def test_the_command_line(seer_path, seer, answers, files):
    result = cli("chat", seer_path, "a", "--image", files[2], "--temperature", 0, "--max-tokens", 10)
    assert result.returncode == 0
    assert result.stdout == printable(answers[2]) + "\n"


@pytest.fixture(scope="module")
def server(seer_path, seer):
    with gateway(seer_path) as running:
        yield running


def test_the_gateway_takes_inline_images_from_real_clients(server, answers, files):
    url = f"data:image/png;base64,{base64.b64encode(files[1].read_bytes()).decode()}"
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.token, max_retries=0)
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "auto"}}, {"type": "text", "text": "a"}]
    chat = client.chat.completions.create(model="seer", messages=[{"role": "user", "content": parts}], **GREEDY)
    parts = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "a"}]
    asked = [{"role": "user", "content": parts}]
    response = client.responses.create(model="seer", input=asked, temperature=0, max_output_tokens=10)
    assert chat.choices[0].message.content == response.output_text == answers[1]

    other = ollama.Client(server.url, headers={"Authorization": f"Bearer {server.token}"})
    options = {"temperature": 0, "num_predict": 10}
    chat = other.chat("seer", [{"role": "user", "content": "a", "images": [files[2]]}], options=options)
    assert (
        chat.message.content == other.generate("seer", "a", images=[files[2]], options=options).response == answers[2]
    )
    assert "vision" in other.show("seer").capabilities


def test_the_gateway_opens_no_file_and_no_address(server, files):
    for place in (str(files[0]), files[0].as_uri(), f"{server.url}/v1/models"):
        content = [{"type": "image_url", "image_url": {"url": place}}]
        for route, message in (("/v1/chat/completions", {"content": content}), ("/api/chat", {"images": [place]})):
            refused = post(server, route, {"model": "seer", "messages": [{"role": "user", **message}]})
            assert refused.status == 400
            assert "mage" in json.dumps(refused.body)


def test_a_remote_model_gets_images_but_never_a_file_that_text_names(server, answers, files):
    remote = llm.connect(f"{server.url}/v1", "seer", server.token)
    assert remote.chat("a", images=files[0], **GREEDY).text == answers[0]
    assert remote.map("{{x}}a", pandas.DataFrame({"x": files}), max_tokens=10).tolist() == answers
    with fails("unsupported", "pathlib.Path", "as_text=True"):
        remote.map("{{x}}a", pandas.DataFrame({"x": list(map(str, files))}), max_tokens=10)
