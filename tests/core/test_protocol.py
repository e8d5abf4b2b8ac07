import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_llm.core import protocol, runtime
from jupyter_llm.core.findings import finding
from jupyter_llm.core.view import Callout, Card, Table, Title
from tests.support.helpers import fails


@given(st.lists(st.dictionaries(st.text(), st.text() | st.integers(), max_size=3), max_size=5), st.integers(1, 9))
def test_frames_survive_any_fragmentation(messages, size):
    data = b"".join(map(protocol.encode, messages))
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    reader = protocol.FrameReader(type("Socket", (), {"recv": lambda self, _: next(pieces)})())
    assert [reader.read() for _ in messages] == messages


@pytest.mark.parametrize(
    ("secret", "as_worker", "accepted"), [("key", False, True), ("guess", False, False), ("key", True, False)]
)
def test_both_sides_must_know_the_secret(secret, as_worker, accepted):
    near, far = socket.socketpair()
    with near, far, ThreadPoolExecutor() as pool:
        sides = [
            pool.submit(protocol.handshake, near, "key", as_worker=True),
            pool.submit(protocol.handshake, far, secret, as_worker=as_worker),
        ]
        assert [side.exception() is None for side in sides] == [accepted] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")
def test_the_runtime_folder_must_be_private(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_LLM_RUNTIME_DIR", str(tmp_path))
    tmp_path.chmod(0o755)
    assert runtime.runtime_dir().stat().st_mode & 0o777 == 0o700
    tmp_path.chmod(0o777)
    with fails("runtime-dir-unsafe", "writable by other users"):
        runtime.runtime_dir()
    monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
    with fails("runtime-dir-unsafe", "another user"):
        runtime.runtime_dir()


def test_each_batch_job_has_its_own_workers(monkeypatch):
    outside = runtime.scope()
    monkeypatch.setenv("SLURM_JOB_ID", "17")
    assert runtime.scope() != outside


def test_views_escape_what_files_say():
    hostile = '<img src=x onerror="a()">`<b>`\x1b[2J'
    card = Card(
        Title(hostile, hostile),
        Table([hostile], [[hostile]]),
        Callout(finding("not-a-gguf", hostile, hostile, hostile)),
    )
    assert "<img" not in card._repr_html_() and "&lt;img" in card._repr_html_()
    assert "\x1b" not in str(card)
