import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_llm.protocol import framing


@given(st.lists(st.dictionaries(st.text(), st.text() | st.integers(), max_size=3), max_size=5), st.integers(1, 9))
def test_frames_survive_any_fragmentation(messages, size):
    data = b"".join(map(framing.encode, messages))
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    reader = framing.FrameReader(type("Socket", (), {"recv": lambda self, _: next(pieces)})())
    assert [reader.read(framing.MAX_REQUEST) for _ in messages] == messages


@pytest.mark.parametrize(
    ("secret", "as_worker", "accepted"), [("key", False, True), ("guess", False, False), ("key", True, False)]
)
def test_both_sides_must_know_the_secret(secret, as_worker, accepted):
    near, far = socket.socketpair()
    with near, far, ThreadPoolExecutor() as pool:
        sides = [
            pool.submit(framing.handshake, near, "key", as_worker=True),
            pool.submit(framing.handshake, far, secret, as_worker=as_worker),
        ]
        assert [side.exception() is None for side in sides] == [accepted] * 2
