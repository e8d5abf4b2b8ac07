import dataclasses
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.core.options import MapOptions
from jupyter_llm.tables.inputs.rows import Rows
from jupyter_llm.tables.mapping import start_map
from jupyter_llm.worker.serving.admission import MAX_REQUESTS
from tests.support.helpers import eventually, fails, ids, kill, reporting_to, status_of, watch_requests
from tests.support.tiny import write_model

PROMPTS = [f"row {number}" for number in range(120)]
SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "minimum": 0, "maximum": 9},
        "ok": {"type": "boolean"},
        "tag": {"enum": ["a", "b"]},
    },
    "required": ["n", "ok", "tag"],
}


@pytest.fixture
def sent(tiny, monkeypatch):
    return watch_requests(tiny, monkeypatch)


def interrupted(model, prompts, **options):
    run = start_map(backend_of(model), Rows(prompts), MapOptions.checked(options))

    def stop_half_way(stage, fraction):
        if fraction > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reporting_to(stop_half_way, run.run)
    return run.result()


def test_results_keep_their_order(tiny):
    assert tiny.map(PROMPTS[:20], max_tokens=3) == [
        tiny.chat(p, temperature=0, max_tokens=3).text for p in PROMPTS[:20]
    ]
    assert tiny.map([]) == []


def test_pandas_keeps_its_index_and_gets_nullable_types(tiny):
    frame = pd.DataFrame({"my text": ["a", None, "c", "d"], 5: [1.0, 2.0, np.nan, 4.0]}, index=list("zzyx"))
    result = tiny.map("{{ my text }} {{5}}", frame, schema=SCHEMA)
    assert list(result.index) == list("zzyx")
    assert list(map(str, result.dtypes)) == ["Int64", "boolean", "string"]
    assert result.isna().all(axis=1).tolist() == [False, True, True, False]
    assert tiny.map(frame["my text"], choices=[True, False]).dtype == "boolean"
    assert list(tiny.map("{{5}}", frame.head(0), schema=SCHEMA).columns) == ["n", "ok", "tag"]


def test_polars(tiny):
    frame = pl.DataFrame({"text": ["a", None]})
    result = tiny.map("{{text}}", frame, schema=SCHEMA)
    assert result.dtypes == [pl.Int64, pl.Boolean, pl.String]
    assert result.row(1) == (None, None, None)
    assert tiny.map("{{text}}", frame, choices=["x"]).to_list() == ["x", None]


def test_values_go_in_once_as_they_are():
    frame = pd.DataFrame(
        {"a": ["{{b}}", "x"], "b": [1, 2], "c": [0.5, 1.5], "when": pd.to_datetime(["2020-01-01", None])}
    )
    rows = Rows('{{a}} {{b}} {{c}} {"k": {{"j": 1}}} {{when}}', frame)
    assert [cells and rows.template.fill(cells) for cells in rows.cells()] == [
        '{{b}} 1 0.5 {"k": {{"j": 1}}} 2020-01-01 00:00:00',
        None,
    ]
    with fails("invalid-argument", "`when`"):
        Rows("{{wehn}}", frame)
    with fails("invalid-argument", "map(template, df)"):
        Rows("just text")


def test_failing_rows_are_reported_and_the_rest_go_on(tiny, caplog):
    @dataclasses.dataclass
    class Flag:
        on: bool

    results = tiny.map(["a", "b" * 9000, "c"], schema=Flag)
    assert [type(result) for result in results] == [Flag, type(None), Flag]
    assert ids(results.findings) == ["context-overflow"]
    assert "rows: 1" in caplog.text
    assert ids(tiny.map(["a"], schema=SCHEMA, max_tokens=2).findings) == ["answer-incomplete"]
    with fails("constraint-unsupported"):
        tiny.map(PROMPTS, regex="(")


def test_equal_prompts_are_computed_once_when_greedy(tiny, sent):
    assert len(set(tiny.map(["a"] * 100, max_tokens=8))) == len(sent) == 1
    assert len(set(tiny.map(["a"] * 5, max_tokens=8, temperature=2, seed=1))) == 5


def test_running_again_continues(tiny, sent):
    partial = interrupted(tiny, PROMPTS, max_tokens=2)
    sent.clear()
    whole = tiny.map(PROMPTS, max_tokens=2)
    assert len(sent) == partial.count(None)
    assert None not in whole
    assert all(before in (None, after) for before, after in zip(partial, whole, strict=True))


KILLED_MAP = """
import contextlib, os, signal, sys, jupyter_llm as llm
from jupyter_llm.client import model

from jupyter_llm.core import activity
def die_part_way(stage, fraction):
    if fraction > 0.3:
        os._exit(9)

model.progress_bar = lambda: activity.running(die_part_way)
llm.load(sys.argv[1]).map([f"row {number}" for number in range(120)], max_tokens=2, checkpoint=sys.argv[2])
"""


def test_a_checkpoint_survives_a_kill_and_is_never_stale(tiny, sent, tmp_path):
    path = tmp_path / "rows.jsonl"
    command = [sys.executable, "-c", KILLED_MAP, tiny.path, path]
    assert subprocess.run(command).returncode == 9
    stored = path.read_text().count('"text"')
    assert 0.3 * len(PROMPTS) < stored < len(PROMPTS)
    path.write_bytes(path.read_bytes() + b'{"key": "torn')

    def computed(prompts=PROMPTS, **options):
        sent.clear()
        tiny.map(prompts, checkpoint=path, **{"max_tokens": 2, **options})
        return len(sent)

    assert [computed(), computed(), computed([*PROMPTS[:5], "new"])] == [len(PROMPTS) - stored, 0, 1]
    assert [computed(PROMPTS[:5], max_tokens=3), computed(PROMPTS[:5], system="s")] == [5, 5]
    other = llm.load(write_model(tmp_path / "other.gguf", seed=1))
    assert other.map(PROMPTS[:5], max_tokens=2, checkpoint=path) == other.map(PROMPTS[:5], max_tokens=2)


def test_another_file_is_not_taken_for_a_checkpoint(tiny, tmp_path):
    (path := tmp_path / "data.csv").write_text("a,b\n")
    with fails("invalid-argument", "left alone"):
        tiny.map(["a"], checkpoint=path)
    assert path.read_text() == "a,b\n"


def test_a_map_outlives_its_worker(tiny):
    run, pid = start_map(backend_of(tiny), Rows(PROMPTS), MapOptions.checked({"max_tokens": 4})), tiny.pid
    reporting_to(
        lambda stage, fraction: fraction > 0.1 and tiny.pid == pid and status_is_alive(pid) and kill(pid),
        run.run,
    )
    assert None not in run.result()
    assert "worker-restarted" in ids(run.report.findings)


def status_is_alive(pid):
    return any(status.pid == pid for status in llm.ps())


def test_a_chat_overtakes_a_map(tiny):
    rows = threading.Thread(target=tiny.map, args=(PROMPTS[:40],), kwargs={"max_tokens": 150})
    rows.start()
    eventually(lambda: status_of(tiny).waiting)
    assert tiny.chat("a", max_tokens=2).finish_reason == "length"
    assert status_of(tiny).waiting
    rows.join()


def test_rows_that_share_a_long_prefix_are_asked_together_and_come_back_in_order(tiny, monkeypatch):
    table = pd.DataFrame([(letter * 200, question) for question in "xyz" for letter in "cab"], columns=["text", "ask"])
    sent = watch_requests(tiny, monkeypatch)
    answers = tiny.map("Read this. " * 30 + "{{text}} {{ask}}", table, max_tokens=4, exact=True)
    assert [request.prompt.messages[-1].text[-3] for request in sent] == list("cccaaabbb")
    alone = [tiny.map(["Read this. " * 30 + " ".join(row)], max_tokens=4, exact=True)[0] for row in table.values]
    assert answers.tolist() == alone


def test_a_row_costs_only_its_result(tiny):
    def peak(rows):
        tracemalloc.start()
        tiny.map("x" * 2000 + "{{n}}", pd.DataFrame({"n": range(rows)}), choices=["a", "b"])
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(20)  # the first map also pays for imports and caches
    # Socket buffers move a peak by some 100 kB, so it takes this many rows to measure one.
    assert (peak(2100) - peak(100)) / 2000 < 600


def test_the_rows_of_many_maps_wait_and_leave_room_for_a_chat(tiny):
    def run(number):
        return tiny.map([f"{number} {row}" for row in range(100)], max_tokens=4)

    with ThreadPoolExecutor(32) as pool:
        maps = [pool.submit(run, number) for number in range(32)]
        eventually(lambda: status_of(tiny).waiting > MAX_REQUESTS, 120)
        assert tiny.chat("a", max_tokens=1).finish_reason == "length"
    assert [done.result().count(None) for done in maps] == [0] * 32
