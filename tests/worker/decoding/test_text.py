import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_llm.worker.chat.thinking import style_of
from jupyter_llm.worker.decoding.stream_parser import StreamParser
from jupyter_llm.worker.decoding.text import Until
from jupyter_llm.worker.serving.lifetime import Lifetime


@given(st.lists(st.text("ab🙂", max_size=4)), st.lists(st.text("ab🙂", min_size=1, max_size=4), max_size=3))
def test_stopping_does_not_depend_on_how_text_arrives(pieces, stops):
    until, whole, out = Until(stops), "".join(pieces), ""
    for piece in pieces:
        out += "" if until.found else until.feed(piece)
    out += until.flush()
    assert out == (at_once := Until(stops)).feed(whole) + at_once.flush()
    assert not any(stop in out for stop in stops)
    assert whole.startswith(out + (until.found or ""))


@pytest.mark.parametrize("size", [1, 3, 99])
@pytest.mark.parametrize(
    ("template", "prompt", "text", "thinking", "answer"),
    [
        ("</think>", "", "\n<think>hm</think>\n\nYes </think>", "hm", "Yes </think>"),
        ("</think>", "<think>\n", "hm</think>Yes", "hm", "Yes"),
        ("</think>", "<think></think>\n", "<think>x", "", "<think>x"),
        ("</think>", "", "<thin", "", "<thin"),
        ("", "", "<think>x", "", "<think>x"),
        ("[THINK]", "", "[THINK]hm[/THINK]Yes", "hm", "Yes"),
        (
            "<|channel|>analysis",
            "",
            "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Yes",
            "hm",
            "Yes",
        ),
        ("<|channel|>analysis", "", "<|channel|>final<|message|>Yes", "", "Yes"),
    ],
)
def test_thinking_is_split_off(template, prompt, text, thinking, answer, size):
    parser = StreamParser(style_of(template), prompt)
    for at in range(0, len(text), size):
        parser.feed(text[at : at + size])
    parser.end()
    assert (parser.thinking, parser.text) == (thinking, answer)


@pytest.mark.parametrize(
    ("keep_alive", "holders", "expiry"),
    [(None, 1, 900), (None, 0, 170), (3600, 0, 3600), (30, 1, 30), (math.inf, 0, math.inf)],
)
def test_lifetime(keep_alive, holders, expiry):
    assert Lifetime(used_at=0, keep_alive=keep_alive, vanished_at=50).expiry(holders)[0] == expiry
