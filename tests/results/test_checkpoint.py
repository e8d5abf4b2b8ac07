"""A stored row is never stale, and never needlessly lost."""

import errno
import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pydantic
import pytest
from PIL import Image

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.core.options import MapOptions
from jupyter_llm.results import batch, lines
from jupyter_llm.results.journal import CHECKPOINT, Journal
from jupyter_llm.results.lines import Lines
from jupyter_llm.tables.inputs.rows import Rows
from jupyter_llm.tables.mapping import start_map
from tests.support.helpers import eventually, fails, ids, kill, reporting_to, watch_requests
from tests.support.seeing import write_seeing_model
from tests.support.tiny import write_model


@pytest.fixture
def file(tmp_path):
    return tmp_path / "rows.jsonl"


@pytest.fixture
def path(tmp_path, alone):
    return write_model(tmp_path / "model.gguf", layers=1)


def lose_worker(model):
    kill(model.pid)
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
    assert first.findings == again.findings
    assert first.findings[0].summary.startswith("1,100 rows")


def test_a_checkpoint_follows_the_content_not_the_file(path, file, tmp_path, monkeypatch):
    llm.load(path).map(["a", "b"], max_tokens=4, checkpoint=file)
    os.utime(path, (1, 1))
    monkeypatch.setenv("JUPYTER_LLM_CACHE_DIR", str(tmp_path / "another machine"))
    for same in (path, shutil.copy(path, tmp_path / "renamed.gguf")):
        model = llm.load(same)
        sent = watch_requests(model, monkeypatch)
        assert None not in model.map(["a", "b"], max_tokens=4, checkpoint=file)
        assert not sent


def test_a_replaced_file_never_gets_the_old_rows(path, file, tmp_path):
    model = llm.load(path)
    old = model.map(["a", "b"], max_tokens=8, checkpoint=file)
    lose_worker(model)
    write_model(tmp_path / "new.gguf", layers=1, seed=1).replace(path)
    assert old != model.map(["a", "b"], max_tokens=8, checkpoint=file) == model.map(["a", "b"], max_tokens=8)


def test_one_map_never_mixes_two_models(path, file, tmp_path):
    model = llm.load(path)
    run = start_map(backend_of(model), Rows(["a", "b"]), MapOptions.checked({"max_tokens": 2, "checkpoint": file}))
    lose_worker(model)
    write_model(tmp_path / "new.gguf", layers=1, seed=1).replace(path)
    with fails("model-changed"):
        run.run()
    assert '"text"' not in file.read_text()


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


_WRITER = """
import pathlib, sys
from jupyter_llm.results.lines import Lines
from jupyter_llm.results.journal import CHECKPOINT
print(flush=True)
sys.stdin.read()
lines = Lines(pathlib.Path(sys.argv[1]), CHECKPOINT)
for number in range(100):
    lines.append([{"key": f"rows/{sys.argv[2]}{number}", "text": "x" * 20_000}])
    lines.catch_up()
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
    assert header["version"] == 1
    assert len(rows) == len(Lines(file, CHECKPOINT).keys_in("rows")) == 300


def test_another_writers_torn_line_costs_no_other_row(file):
    reader = Lines(file, CHECKPOINT)
    reader.append([{"key": "rows/old", "text": "a"}])
    with file.open("a") as killed:
        killed.write('{"key": "rows/old", "te')
    reader.catch_up()
    reader.append([{"key": "rows/new", "text": "b"}])
    for each in (reader, Lines(file, CHECKPOINT)):
        assert [line["text"] for _, line in each.read(each.keys_in("rows"))] == ["a", "b"]


def test_a_disk_without_locks_serves_one_writer_and_refuses_many(file, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    Lines(file, CHECKPOINT).append([{"key": "rows/a"}])
    assert Lines(file, CHECKPOINT).keys_in("rows") == ["rows/a"]
    with fails("cannot-write", "no file locks"):
        Journal(file, shared=True).append()


def test_rows_are_computed_again_only_for_what_they_lack_or_on_request(tiny, file, monkeypatch):
    sent = watch_requests(tiny, monkeypatch)

    def computed(**options):
        sent.clear()
        tiny.map(["a", "b", "a"], choices=["x", "y"], describe=False, checkpoint=file, **options)
        return len(sent)

    assert [computed(), computed(details=True), computed(calibrate=True), computed()] == [2, 2, 0, 0]
    assert [computed(refresh=True), computed()] == [2, 0]
    with fails("invalid-argument", "`checkpoint`"):
        tiny.map(["a"], refresh=True)


MANY = [f"row {number}" for number in range(200)]
SAMPLED = {"regex": "[a-z]{8}", "temperature": 1}


def run_until(model, action, **options):
    """The action is taken once, when some of the rows are finished and some are not yet sent."""
    run, pending = start_map(backend_of(model), Rows(MANY), MapOptions.checked(options)), [action]
    reporting_to(lambda stage, fraction: fraction and pending and pending.pop()(), run.run)
    return run.result()


def stop():
    raise KeyboardInterrupt


def test_a_checkpoint_that_is_deleted_during_a_map_ends_up_whole(tiny, file, monkeypatch):
    first = run_until(tiny, file.unlink, max_tokens=2, checkpoint=file)
    sent = watch_requests(tiny, monkeypatch)
    assert tiny.map(MANY, max_tokens=2, checkpoint=shutil.copy(file, file.with_name("copy"))) == first
    assert not sent


def test_a_locked_checkpoint_is_named_and_costs_no_row(tiny, file, monkeypatch, caplog):
    fcntl = pytest.importorskip("fcntl")
    monkeypatch.setattr(batch, "LOCK_SECONDS", 0.05)
    stored = tiny.map(["a"], max_tokens=2, checkpoint=file)
    with file.open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert "lock-timeout" not in ids(tiny.map(["a"], max_tokens=2, checkpoint=file).findings)
        result = tiny.map(["a", "b"], max_tokens=2, checkpoint=file)
    assert result[0] == stored[0]
    assert "lock-timeout" in ids(result.findings)
    assert f"keeps {file} locked" in caplog.text
    sent = watch_requests(tiny, monkeypatch)
    assert tiny.map(["a", "b"], max_tokens=2, checkpoint=file) == result
    assert (sent, file.read_text().count('"text"')) == ([], 2)


def test_a_complete_checkpoint_is_only_read(tiny, file, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    first = tiny.map(["a", "b"], max_tokens=2, checkpoint=file)
    monkeypatch.setattr(Journal, "_mend", refuse)  # root may write to any file
    again = tiny.map(["a", "b"], max_tokens=2, checkpoint=file)
    assert (again, again.findings) == (first, first.findings)
    with fails("cannot-write"):
        tiny.map(["a", "c"], max_tokens=2, checkpoint=file)


def test_a_later_map_parses_only_its_own_lines(tiny, file, monkeypatch):
    tiny.map(MANY, max_tokens=1, checkpoint=file)
    parsed, parse = [], lines._parsed
    monkeypatch.setattr(lines, "_parsed", lambda data: parsed.append(data) or parse(data))
    tiny.map(MANY[:1], max_tokens=1, checkpoint=file)
    assert 1 <= len(parsed) <= 3


@pytest.mark.parametrize("refresh", [True, False])
def test_a_stopped_refresh_continues_and_leaves_no_stale_row(tiny, file, monkeypatch, refresh):
    options = {"max_tokens": 1, "checkpoint": file}
    tiny.map(MANY, **options)
    with pytest.raises(KeyboardInterrupt):
        run_until(tiny, stop, refresh=True, **options)
    refreshed = file.read_text().count('"text"') - len(MANY)
    sent = watch_requests(tiny, monkeypatch)
    tiny.map(MANY, refresh=refresh, **options)
    assert 0 < len(sent) == len(MANY) - refreshed < len(MANY)
    sent.clear()
    tiny.map(MANY, refresh=True, **options)
    assert len(sent) == len(MANY)


def test_each_sampling_of_a_map_is_its_own_and_a_stopped_one_continues(tiny, file):
    with pytest.raises(KeyboardInterrupt):
        run_until(tiny, stop, checkpoint=file, **SAMPLED)
    samples = [tiny.map(MANY, checkpoint=file, **SAMPLED) for _ in range(2)]
    assert samples[0] != samples[1]
    assert file.read_text().count('"text"') == 2 * len(MANY)
    elsewhere = shutil.copy(file, file.with_name("copy"))
    assert [tiny.map(MANY, checkpoint=elsewhere, **SAMPLED) for _ in range(2)] == samples


def test_an_evaluation_says_what_it_replayed(tiny, file):
    table = pd.DataFrame({"text": ["a", "b"], "label": ["x", "y"]})
    first, again = (tiny.evaluate("{{text}}", table, truth="label", checkpoint=file) for _ in range(2))
    assert (ids(first.findings), ids(again.findings)) == ([], ["answer-replayed"])
    assert "2 answers" in str(again)


def test_no_answer_is_stored_under_another_picture(tmp_path, file, monkeypatch):
    model, picture = llm.load(write_seeing_model(tmp_path / "seer")), tmp_path / "a.png"
    Image.new("RGB", (32, 32), "red").save(picture)
    compute = batch.Batch.compute

    def repaint_and_compute(*arguments):
        Image.new("RGB", (32, 32), "blue").save(picture)
        compute(*arguments)

    monkeypatch.setattr(batch.Batch, "compute", repaint_and_compute)
    result = model.map("{{image}}", pd.DataFrame({"image": [picture]}), max_tokens=2, checkpoint=file, details=True)
    assert "changed during the map" in result.error[0]
    assert "finish_reason" not in file.read_text()


def test_a_file_that_is_edited_under_its_worker_never_gets_the_old_rows(path, file, monkeypatch):
    model = llm.load(path)
    model.map(["a"], max_tokens=2, checkpoint=file)
    sent = watch_requests(model, monkeypatch)
    os.utime(path, (1, 1))
    model.map(["a"], max_tokens=2, checkpoint=file)
    assert not sent
    with path.open("r+b") as weights:
        weights.seek(-200, os.SEEK_END)
        weights.write(b"\1\2")
    model.map(["a"], max_tokens=2, checkpoint=file)
    assert len(sent) == 1
    assert "usage" not in file.read_text()
