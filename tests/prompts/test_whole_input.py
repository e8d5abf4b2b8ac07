"""In Python, the model gets what the user gave, and the user hears of every cut."""

import asyncio
import base64
import json
import os
import pickle

import gguf
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jupyter_llm as llm
from jupyter_llm.core.paths import expand_home
from jupyter_llm.prompts.whole_text import whole_text
from tests.support.helpers import cli, fails, watch_requests
from tests.support.tiny import write_model

NUMBERS = np.arange(2000)


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    return llm.load(write_model(tmp_path_factory.mktemp("cramped") / "cramped.gguf"), ctx=256)


async def awaited(reply):
    return [piece async for piece in reply]


@pytest.mark.parametrize("read", [str, list, lambda reply: asyncio.run(awaited(reply))])
def test_an_answer_that_the_context_cut_warns_once(cramped, caplog, read):
    reply = cramped.chat("a")
    read(reply)
    assert caplog.text.count("[context-overflow]") == 1
    assert pickle.loads(pickle.dumps(reply)).text == reply.text
    assert caplog.text.count("[context-overflow]") == 1


def test_dropped_turns_warn_even_if_the_reply_is_not_read(cramped, caplog):
    conversation = cramped.conversation()
    for _ in range(3):
        conversation.chat("a" * 80, regex="b")
    assert len(conversation.messages) == 6
    assert "[history-trimmed]" in caplog.text


def test_rows_cut_by_max_tokens_warn_and_so_do_stored_ones(tiny, tmp_path, caplog):
    path = tmp_path / "rows.jsonl"
    tiny.map(["a", "b"], max_tokens=2, checkpoint=path)
    tiny.map(["a", "b"], max_tokens=2, checkpoint=path)
    assert caplog.text.count("2 rows: The answer was cut at max_tokens=2") == 2


def test_a_terminal_shows_a_warning_once_and_writes_any_script_to_a_pipe(tiny_path):
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert cli("chat", tiny_path, "a", "--regex", "日本語", env=windows).stdout == "日本語\n"
    assert cli("chat", tiny_path, "a", "--max-tokens", "2").stderr.count("max-tokens-reached") == 1


@pytest.mark.parametrize(
    "value",
    [
        NUMBERS,
        NUMBERS.reshape(40, 50),
        {"nested": [NUMBERS]},
        pd.Series(NUMBERS),
        pd.Index(NUMBERS),
        pd.array(NUMBERS),
        pd.DataFrame(NUMBERS.reshape(2, 1000)),
        pl.DataFrame({"n": NUMBERS}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_no_library_shortens_a_value(value):
    assert "1234" in whole_text(value, str)
    assert "1234" not in str(value)


def test_the_screen_s_precision_does_not_round_a_prompt():
    with np.printoptions(precision=1):
        assert whole_text(np.array([1.000000001, 0.25])).split()[0] == "[1.000000001"


def test_arrays_that_differ_in_the_middle_are_different_rows(tiny, monkeypatch):
    first = np.zeros(2000, int)
    second = first + (NUMBERS == 1000)
    requests = watch_requests(tiny, monkeypatch)
    results = tiny.map("{{x}}", pd.DataFrame({"x": [first, second, np.zeros(10**7)]}), regex="a")
    assert [request.prompt.messages[-1].text.count("1") for request in requests] == [0, 1]
    assert results.isna().tolist() == [False, False, True]


def test_a_notebook_s_long_output_is_attached_whole(tiny, tmp_path, monkeypatch):
    output = {"output_type": "stream", "text": "x" * 5000 + "END"}
    (tmp_path / "n.ipynb").write_text(
        json.dumps({"cells": [{"cell_type": "code", "source": "f()", "outputs": [output]}]})
    )
    requests = watch_requests(tiny, monkeypatch)
    assert tiny.chat("a", files=tmp_path / "n.ipynb", regex="b").text == "b"
    assert output["text"] in requests[0].prompt.messages[-1].text


def test_a_name_that_starts_with_a_tilde_is_a_file(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with fails("invalid-argument", "Cannot read ~draft.txt"):
        tiny.chat("a", files="~draft.txt")
    (tmp_path / "~draft.txt").write_text("words")
    assert tiny.chat("a", files="~draft.txt", regex="b", checkpoint="~answers.jsonl").text == "b"
    assert (tmp_path / "~answers.jsonl").exists()
    with fails("invalid-argument", "~draft.png"):
        tiny.chat("a", images="~draft.png")
    assert expand_home("~/a") == expand_home("~") / "a" != tmp_path / "~/a"
    assert expand_home("~").is_absolute()


def with_nan(path):
    tensor = next(tensor for tensor in gguf.GGUFReader(path, "r+").tensors if tensor.name == "blk.0.ffn_norm.weight")
    tensor.data[0] = np.nan
    return path


def test_nan_is_neither_returned_nor_stored(tmp_path):
    embedder = llm.load(with_nan(write_model(tmp_path / "e.gguf", metadata={"llama.pooling_type": 1})))
    with fails("not-a-number", "text 0"):
        embedder.embed(["a"], checkpoint=tmp_path / "vectors")
    assert '"vector"' not in (tmp_path / "vectors").read_text()
    writer = llm.load(with_nan(write_model(tmp_path / "w.gguf")))
    with fails("not-a-number"):
        _ = writer.chat("a", max_tokens=2).text
    with fails("not-a-number"):
        writer.score("abc")
    assert writer.map(["a"], choices=["x", "y"]) == [None]


def test_a_stored_vector_of_nan_is_computed_again(embedder_path, tmp_path):
    embedder, path = llm.load(embedder_path), tmp_path / "vectors.jsonl"
    vector = embedder.embed("a", checkpoint=path)
    good, bad = (base64.b64encode(values.tobytes()) for values in (vector, vector * np.float32("nan")))
    assert good in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(good, bad))
    assert np.allclose(embedder.embed("a", checkpoint=path), vector)
