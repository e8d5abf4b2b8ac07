"""A real cluster on loopback. Like hosts, its workers have their own runtime folders, working folders and cards."""

import contextlib
import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
import psutil
import pydantic
import pytest
from distributed import Client, LocalCluster, Nanny

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.backends.factory import backend_for
from jupyter_llm.backends.origin import Origin
from jupyter_llm.backends.recipe import LocalRecipe
from jupyter_llm.core.options import LoadOptions
from jupyter_llm.files.source import Source
from jupyter_llm.tables.cluster.hosts import CallersModel
from tests.support import cards
from tests.support.helpers import cli, fails, ids, kill, watch_requests
from tests.support.tiny import write_model

pytestmark = pytest.mark.gpu
TABLE = pd.DataFrame({"text": [f"row {number}" for number in range(48)]}, index=range(100, 148))


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield cards.simulate(patch, tmp_path_factory.mktemp("cards") / "ledger")


@pytest.fixture(scope="module")
def client(simulated):
    """The caller has the first card, and each worker one of the others."""
    with contextlib.ExitStack() as stack:
        # Dask's own monitor calls more of NVML than is simulated.
        stack.enter_context(dask.config.set({"distributed.diagnostics.nvml": False}))
        runtimes = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in simulated[1:]]
        for runtime in runtimes:
            stack.callback(cli, "stop", "--all", "--force", env=os.environ | {"JUPYTER_LLM_RUNTIME_DIR": runtime})
        cluster = stack.enter_context(LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None))
        for card, runtime in zip(simulated[1:], runtimes, strict=True):
            environment = {"JUPYTER_LLM_RUNTIME_DIR": runtime, "CUDA_VISIBLE_DEVICES": card.uuid}
            options = {"env": environment, "nthreads": 1, "host": "127.0.0.1", "dashboard": False}
            cluster.worker_spec[card.name] = {"cls": Nanny, "options": options}
        cluster.scale(len(runtimes))
        client = stack.enter_context(Client(cluster))
        client.wait_for_workers(len(runtimes), timeout=120)
        yield client


@pytest.fixture(scope="module")
def model(simulated, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", simulated[0].uuid)
        return llm.load(write_model(tmp_path_factory.mktemp("models") / "small.gguf", layers=1))


def in_parts(table, partitions=4):
    return dd.from_pandas(table, npartitions=partitions)


def test_each_worker_runs_the_model_on_its_own_card(client, model, simulated):
    options = {"max_tokens": 4, "exact": True, "temperature": 1, "seed": 5}
    table = pd.concat([TABLE[:12]] * 2, ignore_index=True)
    computed = model.map("{{text}}", in_parts(table), **options).compute()
    pd.testing.assert_series_equal(computed, model.map("{{text}}", table, **options))
    used = client.run(lambda: [status.pid for status in llm.ps()])
    holders = [{process.pid for process in device.processes} for device in cards.cuda_cards()]
    assert holders[0] == {model.pid}
    assert sorted(map(sorted, holders[1:])) == sorted(used.values())
    assert all(len(pids) == 1 for pids in used.values())


def test_a_named_card_is_used_or_the_map_fails(client, model, simulated):
    pinned = llm.load(model.path, gpu=0)
    with pytest.raises(llm.LLMError, match="load without `gpu`") as refused:
        pinned.map("{{text}}", in_parts(TABLE), max_tokens=1).compute()
    assert "CUDA_VISIBLE_DEVICES" in refused.value.finding.evidence


def test_nothing_listens_beyond_loopback(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    listening = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


def test_findings_reach_the_caller_when_the_rows_do_not(client, model, tmp_path, caplog):
    table = in_parts(TABLE.assign(text=["a", "b", "c" * 9000] * 16))
    options = {"choices": ["x", "y"], "calibrate": True, "exact": True}
    lazy = model.map("{{text}}", table, **options)
    table.assign(answer=lazy).to_parquet(tmp_path / "out")
    found = {found.id: found for found in lazy.findings}
    assert found["context-overflow"].evidence.startswith(f"rows: {', '.join(map(str, range(102, 148, 3)))}")
    assert "16 rows failed" in caplog.text
    assert "rows-left-out" not in found
    expected = model.map("{{text}}", table.compute(), **options)
    assert pd.read_parquet(tmp_path / "out").answer.equals(expected)


def deadly_schema(victim, file, killed):
    caller = os.getpid()

    class Row(pydantic.BaseModel):
        word: str = pydantic.Field(pattern="^[a-z]{6}$")

        @pydantic.model_validator(mode="after")
        def kill_once(self):
            """This runs on a Dask worker as each answer arrives."""
            if os.getpid() != caller and len(file.read_text().splitlines()) > 4:
                with contextlib.suppress(FileExistsError):
                    killed.touch(exist_ok=False)
                    kill(os.getpid() if victim == "Dask's worker" else llm.ps()[0].pid)
            return self

    return Row


@pytest.mark.parametrize("victim", ["Dask's worker", "the model's worker"])
def test_a_death_in_the_middle_costs_no_row(client, model, tmp_path, monkeypatch, victim):
    file, killed = tmp_path / "rows.jsonl", tmp_path / "killed"
    monkeypatch.chdir(tmp_path)  # the workers are elsewhere
    options = {"schema": deadly_schema(victim, file, killed), "exact": True}
    computed = model.map("{{text}}", in_parts(TABLE), checkpoint="rows.jsonl", **options).compute()
    assert killed.exists()
    assert computed.word.nunique() > 1
    pd.testing.assert_frame_equal(computed, model.map("{{text}}", TABLE, **options))
    keys = [json.loads(line)["key"] for line in file.read_text().splitlines() if '"text"' in line]
    assert len(keys) == len(set(keys)) == len(TABLE)
    sent = watch_requests(model, monkeypatch)
    assert model.map("{{text}}", TABLE, checkpoint=file, **options).equals(computed)
    assert not sent
    client.wait_for_workers(2, timeout=120)


def test_a_checkpoint_that_a_worker_cannot_see_is_an_error(client, model, tmp_path):
    lazy = model.map("{{text}}", in_parts(TABLE), max_tokens=1, checkpoint=tmp_path / "rows.jsonl")
    (tmp_path / "rows.jsonl").unlink()  # as on a host that has a folder of that name on a disk of its own
    with fails("cannot-write", "cannot see the checkpoint", "every host"):
        lazy.compute()
    assert not (tmp_path / "rows.jsonl").exists()


def test_another_file_at_the_models_path_never_answers(client, model, tmp_path):
    aside = Path(shutil.move(model.path, tmp_path / "aside.gguf"))  # the caller's worker still has it open
    try:
        with fails("model-path-unopenable", "cannot see", "every host"):
            model.map("{{text}}", in_parts(TABLE), max_tokens=1).compute()
        write_model(model.path, layers=1, seed=1)
        with fails("model-changed", "not the model that this map was made with"):
            model.map("{{text}}", in_parts(TABLE), max_tokens=1).compute()
    finally:
        aside.replace(model.path)


def test_a_worker_with_no_card_says_that_it_runs_on_the_cpu(model, monkeypatch):
    shipped = pickle.loads(pickle.dumps(CallersModel(model.name, backend_of(model))))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    backend = shipped.backend()
    assert "gpu-not-visible" in ids(shipped.findings(backend, []))
    assert backend.status().placement.gpu_layers == 0
    backend.unload()


def test_named_cards_and_replicas_stand_under_any_grant(simulated, tiny_path, monkeypatch):
    named = {"gpu": ["0", "1"], "replicas": 2, "ctx": 512}
    backend = backend_for(
        "copies", LocalRecipe(Source.of(tiny_path), LoadOptions(**named), Origin.of(tiny_path, named)).as_data()
    )
    shipped = pickle.loads(pickle.dumps(CallersModel("copies", backend)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    with pytest.raises(llm.LLMError, match="load without `gpu`, `replicas`"):
        shipped.backend()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    assert shipped.backend().recipe()["options"] == named
    shipped.backend().unload()
