import json
import math
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_llm.protocol import codec, framing
from jupyter_llm.protocol.events import Failed, Report
from jupyter_llm.protocol.messages import text_message
from jupyter_llm.protocol.requests import MAX_PROMPT_CHARACTERS, Chat, Generate, GenerationOptions, Hold, Holder, Status
from tests.support.helpers import worker_of

ANY_TEXT = st.text(st.characters(exclude_categories=()))


def through_the_wire(request):
    return codec.decode_request(json.loads(codec.encode_request(1, request)[4:]))


@given(ANY_TEXT, st.integers())
def test_any_text_and_number_arrive_as_they_left(text, number):
    request = Generate(Chat((text_message("user", text),)), GenerationOptions(stop=[text], schema={text: number}))
    assert through_the_wire(request) == request


def test_an_endless_keep_alive_arrives():
    assert through_the_wire(Hold(Holder("a", "b", "c"), math.inf)).keep_alive == math.inf


@pytest.mark.parametrize("character", ["🦜", "\0"])
def test_the_longest_prompt_fits_a_frame(character):
    chat = Chat((text_message("user", character * MAX_PROMPT_CHARACTERS),))
    assert len(codec.encode_request(1, Generate(chat, GenerationOptions()))) < framing.MAX_REQUEST


MESSAGE = {"role": "user", "content": [{"type": "TextPart", "text": "a"}]}


@pytest.mark.parametrize(
    ("sent", "named"),
    [
        ({"type": "Rerank"}, "Rerank"),
        ({"type": "Score", "prompt": {"type": "RawText", "text": "ab"}, "adapter": "x"}, "adapter"),
        ({"type": "Tokenize", "prompt": {"type": "Chat", "messages": [MESSAGE | {"images": ["x"]}]}}, "images"),
        ({"type": "Tokenize", "prompt": {"type": "TokenIds", "ids": ["1"]}}, "ids"),
    ],
)
def test_a_worker_refuses_what_it_does_not_know_and_carries_on(tiny, sent, named):
    record = worker_of(tiny).record
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(record.address)
        reader = framing.handshake(sock, record.secret, as_worker=False)
        sock.sendall(framing.encode({"id": 1, "request": sent}) + codec.encode_request(2, Status()))
        events = {}
        while 2 not in events:
            number, events[number] = codec.decode_event(reader.read(framing.MAX_EVENT))
    assert isinstance(events[1], Failed)
    assert named in events[1].finding.summary
    assert isinstance(events[2], Report)
