import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import jupyter_llm as llm
from jupyter_llm.client.session import Session
from jupyter_llm.core.runtime import runtime_dir
from jupyter_llm.manager import connection
from jupyter_llm.protocol import framing
from tests.support.helpers import KILLED, cli, eventually, fails, gone, ids, kill, reporting_to, status_of, worker_of
from tests.support.tiny import write_model

pytestmark = pytest.mark.usefixtures("alone")


def leftovers():
    return {path.name for path in runtime_dir().iterdir()} - {"registry.lock", "planning.lock", "replicas.lock"}


def elsewhere(path, **options):
    """A load by someone else, such as another notebook."""
    return llm.SessionManager().load(path, **options)


def test_eight_threads_share_one_worker_and_overlap(tiny_path):
    options = [{}, {"mlock": True}, {"threads": 1}, {"parallel": 16}] * 2
    with ThreadPoolExecutor(8) as pool:
        models = list(pool.map(lambda named: llm.load(tiny_path, **named), options))
    models.append(llm.load(tiny_path, ctx=512, parallel=2))
    assert len({model.pid for model in models}) == len(llm.ps()) == 1
    assert "option-not-applied" in ids(models[-1].findings)
    replies = [model.chat("a") for model in models]
    assert all(next(iter(reply)) for reply in replies)
    assert status_of(models[0]).running == 9


def test_the_last_unload_frees_everything(tiny_path):
    mine, theirs = llm.load(tiny_path), elsewhere(tiny_path)
    family = [mine.pid, *(child.pid for child in psutil.Process(mine.pid).children())]
    mine.unload()
    assert theirs.chat("a", max_tokens=1).finish_reason == "length"
    theirs.unload()
    assert not any(map(psutil.pid_exists, family))
    assert not leftovers()
    assert ids(mine.chat("a", regex="b").findings) == ["worker-restarted"]


def test_a_larger_context_replaces_the_worker_without_cutting_an_answer(tiny_path):
    first = elsewhere(tiny_path, ctx=512, kv_type="q8_0")
    old, running = first.pid, first.chat("a", max_tokens=400)
    next(iter(running))
    second = llm.load(tiny_path, ctx=1024)
    assert running.usage.completion_tokens == 400
    assert "`ctx` changed from 512 to 1024" in str(second.findings[0])
    assert ids(first.chat("a", regex="b").findings) == ["reload-on-option-change"]
    assert first.pid == second.pid
    assert [status.pid for status in llm.ps()] == [second.pid]
    assert "ctx" in llm.ps()[0].reload_reason
    eventually(lambda: gone(old))


def test_other_differences_replace_only_what_is_mine(tiny_path):
    mine = llm.load(tiny_path)
    changed = llm.load(tiny_path, kv_type="q8_0")
    assert [status.pid for status in llm.ps()] == [changed.pid] != [mine.pid]
    other = elsewhere(tiny_path, kv_type="f16")
    assert other.pid != changed.pid
    assert len(llm.ps()) == 2


def test_a_changed_file_is_loaded_again(tmp_path):
    before = llm.load(path := write_model(tmp_path / "m.gguf"))
    os.replace(write_model(tmp_path / "new.gguf", seed=1), path)
    assert before.chat("a", max_tokens=1).finish_reason == "length"
    assert "its file changed" in str(llm.load(path).findings[0])


def test_a_killed_worker_is_reported_and_replaced(tiny_path):
    model = llm.load(tiny_path)
    reply = model.chat("a")
    next(iter(reply))
    kill(model.pid)
    with fails("worker-crashed", KILLED):
        _ = reply.text
    assert ids(model.chat("a", regex="b").findings) == ["worker-restarted"]
    kill(model.pid)  # with nothing running, nothing is lost
    assert model.chat("a", regex="b").text == "b"
    model.unload()
    assert not leftovers()


def test_a_suspended_worker_is_reported_and_can_be_stopped(tiny_path, monkeypatch):
    monkeypatch.setattr(connection, "SILENT_SECONDS", 3)
    model = llm.load(tiny_path)
    psutil.Process(model.pid).suspend()
    with fails("worker-unresponsive", f"jupyter llm stop {model.pid}"):
        list(model.chat("a"))
    assert cli("stop", model.pid).returncode == 0
    assert gone(model.pid)


def test_silent_and_suspended_clients_stall_nobody(tiny_path):
    model = llm.load(tiny_path, threads=1)
    code = (
        f"import jupyter_llm as j, os; m = j.load({str(tiny_path)!r}); r = m.chat('a'); next(iter(r)); "
        "os.kill(os.getpid(), 19)"
    )
    with (
        socket.socket(socket.AF_UNIX) as silent,
        socket.socket(socket.AF_UNIX) as rude,
        subprocess.Popen([sys.executable, "-c", code]) as paused,
    ):
        for peer in (silent, rude):
            peer.connect(worker_of(model).record.address)
        rude.sendall(b"\xff" * 64)
        eventually(lambda: psutil.Process(paused.pid).status() == psutil.STATUS_STOPPED)
        assert elsewhere(tiny_path).chat("a", max_tokens=50).usage.completion_tokens == 50
        paused.kill()
    eventually(lambda: not status_of(model).running)


def test_keep_alive(tiny_path):
    model = llm.load(tiny_path, keep_alive=1)
    eventually(lambda: gone(model.pid))
    assert "keep_alive" in model.chat("a", regex="b").findings[0].summary
    assert status_of(llm.load(tiny_path, keep_alive="forever")).expires_in is None


def test_a_cancelled_load_leaves_nothing(tiny_path):
    def cancel(stage, fraction):
        if stage.startswith("Loading"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reporting_to(cancel, Session().load, tiny_path, {})
    eventually(lambda: not leftovers())


def test_a_very_long_runtime_path(tiny_path, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_LLM_RUNTIME_DIR", str(tmp_path / ("é" * 100)))
    model = llm.load(tiny_path)
    folder = os.path.dirname(worker_of(model).record.address)
    assert model.chat("a", regex="b").text == "b"
    assert os.stat(folder).st_mode & 0o777 == 0o700
    model.unload()
    assert not os.path.exists(folder)


def test_a_worker_of_another_version_is_left_alone(tiny_path):
    old = llm.load(tiny_path)
    record = worker_of(old).files.path("json")
    record.write_text(record.read_text().replace(f'"protocol": {framing.VERSION}', '"protocol": 1'))
    assert llm.load(tiny_path).pid != old.pid
    assert {status.state for status in llm.ps()} == {"ready", "incompatible"}
    assert cli("stop", "--all").returncode == 0
    assert not llm.ps()


def test_the_working_folder_cannot_shadow_the_worker_s_imports(tiny_path, tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert llm.load(tiny_path).chat("a", regex="b").text == "b"


@pytest.mark.parametrize("removed", ["folder", "sock", "json", "lock", "log"])
def test_a_worker_outlives_a_cleaner(tiny_path, removed):
    model = llm.load(tiny_path)
    pid, files = model.pid, worker_of(model).files
    for _ in range(2):
        if removed == "folder":
            shutil.rmtree(files.folder)
        else:
            files.path(removed).unlink()
        assert [(status.pid, status.state) for status in llm.ps()] == [(pid, "ready")]
        eventually(lambda: all(files.path(suffix).exists() for suffix in ("sock", "json", "lock", "log")))
    assert elsewhere(tiny_path).pid == pid
    assert model.chat("a", regex="b").findings == []
    shutil.rmtree(files.folder)
    assert "Stopped" in cli("stop", "--all").stdout
    assert gone(pid)
    assert not leftovers()


def test_a_worker_that_cannot_register_again_gives_up_its_memory(tiny_path, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_LLM_RUNTIME_DIR", str(tmp_path / "parent" / "run"))
    model = llm.load(tiny_path)
    psutil.Process(model.pid).suspend()
    shutil.rmtree(tmp_path / "parent")
    (tmp_path / "parent").write_text("a file in the folder's place")
    psutil.Process(model.pid).resume()
    eventually(lambda: gone(model.pid))


def test_a_plan_says_when_a_load_would_share_a_larger_context(tiny_path, alone):
    assert not llm.plan(tiny_path, ctx=512).findings
    model = llm.load(tiny_path, ctx=2048)
    (note,) = llm.plan(tiny_path, ctx=512).findings
    assert f"pid {model.pid}" in note.summary
    assert "2,048" in note.summary
