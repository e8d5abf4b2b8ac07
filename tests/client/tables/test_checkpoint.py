"""A stored row is never stale, and never needlessly lost."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pydantic
import pytest

import jupyter_llm as llm
from jupyter_llm.client.model import backend_of
from jupyter_llm.client.tables.checkpoint import Checkpoint, StoredRow
from jupyter_llm.client.tables.inputs.rows import Rows
from jupyter_llm.client.tables.mapping import MapRun
from tests.support.helpers import eventually, fails, ids, watch_requests
from tests.support.tiny import write_model


@pytest.fixture
def file(tmp_path):
    return tmp_path / "rows.jsonl"


@pytest.fixture
def path(tmp_path, alone):
    return write_model(tmp_path / "model.gguf", layers=1)


def lose_worker(model):
    os.kill(model.pid, signal.SIGKILL)
    eventually(lambda: not backend_of(model).connected)


def test_rows_that_the_context_cut_are_kept_until_it_grows(path, file, monkeypatch):
    table = pd.DataFrame({"text": ["a", "b" * 100]})

    def run(ctx, **options):
        model = llm.load(path, ctx=ctx)
        sent = watch_requests(model, monkeypatch)
        result = model.map("{{text}}", table, max_tokens=50, checkpoint=file, details=True, **options)
        return len(sent), {found["id"] for found in result.attrs["findings"]}, result.answer.notna().tolist()

    assert run(64, overflow="truncate") == (2, {"context-overflow", "input-truncated"}, [True, True])
    assert run(64, overflow="truncate") == (0, {"context-overflow", "input-truncated"}, [True, True])
    assert run(64) == (2, {"context-overflow"}, [True, False])
    assert run(256) == (2, {"max-tokens-reached"}, [True, True])
    assert run(512) == (0, {"max-tokens-reached"}, [True, True])


def test_findings_count_every_duplicate_and_survive_a_resume(tiny, file):
    prompts = [f"{number % 100}" for number in range(1100)]
    first, again = (tiny.map(prompts, max_tokens=1, checkpoint=file) for _ in range(2))
    assert first.findings == again.findings and first.findings[0].summary.startswith("1,100 rows")


def test_a_checkpoint_follows_the_content_not_the_file(path, file, tmp_path, monkeypatch):
    llm.load(path).map(["a", "b"], max_tokens=4, checkpoint=file)
    os.utime(path, (1, 1))
    monkeypatch.setenv("JUPYTER_LLM_CACHE_DIR", str(tmp_path / "another machine"))
    for same in (path, shutil.copy(path, tmp_path / "renamed.gguf")):
        model = llm.load(same)
        sent = watch_requests(model, monkeypatch)
        assert None not in model.map(["a", "b"], max_tokens=4, checkpoint=file) and not sent


def test_a_replaced_file_never_gets_the_old_rows(path, file, tmp_path):
    model = llm.load(path)
    old = model.map(["a", "b"], max_tokens=8, checkpoint=file)
    lose_worker(model)
    write_model(tmp_path / "new.gguf", layers=1, seed=1).replace(path)
    assert old != model.map(["a", "b"], max_tokens=8, checkpoint=file) == model.map(["a", "b"], max_tokens=8)


def test_one_map_never_mixes_two_models(path, file, tmp_path):
    model = llm.load(path)
    run = MapRun(backend_of(model), Rows(["a", "b"]), {"max_tokens": 2, "checkpoint": file})
    lose_worker(model)
    write_model(tmp_path / "new.gguf", layers=1, seed=1).replace(path)
    with fails("model-changed"):
        run.run(lambda *_: None)
    assert len(file.read_text().splitlines()) == 1


def test_a_stored_row_meets_todays_validators(tiny, file):
    allowed = {1, 2}

    class Row(pydantic.BaseModel):
        n: int = pydantic.Field(ge=1, le=2)

        @pydantic.field_validator("n")
        @classmethod
        def check(cls, n):
            assert n in allowed
            return n

    assert tiny.map(["a"], schema=Row, checkpoint=file) != [None]
    allowed.clear()
    assert ids(tiny.map(["a"], schema=Row, checkpoint=file).findings) == ["constraint-failed"]


def test_rows_of_the_first_release_are_used_and_called_unverified(tiny, file, monkeypatch):
    questions = MapRun(backend_of(tiny), Rows(["a"]), {"choices": ["x", "y"], "checkpoint": file}).questions
    with file.open("a") as lines:
        print(json.dumps({"key": questions.file_key(next(iter(questions))), "text": "y"}), file=lines)
    sent = watch_requests(tiny, monkeypatch)
    result = tiny.map(["a"], choices=["x", "y"], checkpoint=file)
    assert (result, ids(result.findings), sent) == (["y"], ["rows-unverified"], [])
    assert tiny.map(["a"], choices=["x", "y"], checkpoint=file, details=True).confidence[0] >= 0.5 and sent


_WRITER = """
import pathlib, sys
from jupyter_llm.client.tables.checkpoint import Checkpoint, StoredRow
print(flush=True)
sys.stdin.read()
checkpoint = Checkpoint(pathlib.Path(sys.argv[1]))
for number in range(100):
    checkpoint.add({f"{sys.argv[2]}{number}": StoredRow("x" * 20_000)})
    checkpoint.catch_up()
"""


def test_processes_that_begin_one_file_together_lose_nothing(file):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", _WRITER, file, name], **pipes) for name in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    header, *rows = map(json.loads, file.read_text().splitlines())
    assert header["version"] == 1 and len(rows) == len(Checkpoint(file).rows) == 300


def test_another_writers_torn_line_costs_no_other_row(file):
    checkpoint = Checkpoint(file)
    with file.open("a") as killed:
        killed.write('{"key": "torn", "te')
    checkpoint.add({"whole": StoredRow("a")})
    checkpoint.catch_up()
    assert checkpoint.rows == Checkpoint(file).rows == {"whole": StoredRow("a")}


def test_a_disk_without_locks_serves_one_writer_and_refuses_many(file, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    Checkpoint(file).add({"key": StoredRow("a")})
    assert list(Checkpoint(file).rows) == ["key"]
    with fails("cannot-write", "no file locks"):
        Checkpoint(file, shared=True)


def test_rows_are_computed_again_only_for_what_they_lack_or_on_request(tiny, file, monkeypatch):
    sent = watch_requests(tiny, monkeypatch)

    def computed(**options):
        sent.clear()
        tiny.map(["a", "b", "a"], choices=["x", "y"], checkpoint=file, **options)
        return len(sent)

    assert [computed(), computed(details=True), computed(calibrate=True), computed()] == [2, 2, 0, 0]
    assert [computed(refresh=True), computed()] == [2, 0]
    with fails("invalid-argument", "`checkpoint`"):
        tiny.map(["a"], refresh=True)
