import ast
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import jupyter_llm as llm
from jupyter_llm.protocol import framing
from tests.support.helpers import eventually, fails, gone, limit_files_to, worker_of
from tests.support.tiny import write_model

ROOT = Path(__file__).parents[1]
as_root = pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="needs root")


def python(code, *arguments, **settings):
    return subprocess.Popen(
        [sys.executable, "-c", f"import sys, jupyter_llm as llm\n{code}", *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        **settings,
    )


REPORTING = "try: print({})\nexcept llm.LLMError as problem: print(problem.finding.id)"


def test_a_short_soak():
    result = subprocess.run(
        [sys.executable, "-m", "tests.soak", "--operations", "160"], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert "chat" in result.stdout, result.stderr[-3000:]


def test_eight_processes_make_one_file_and_one_worker(tmp_path, alone):
    code = "model = llm.load(sys.argv[1], quant='Q8_0'); print(model.pid, model.path.stat().st_ino)"
    path = write_model(tmp_path / "m.gguf")
    (answer,) = {process.communicate()[0] for process in [python(code, path) for _ in range(8)]}
    assert [str(status.pid) for status in llm.ps()] == answer.split()[:1]


def test_a_killed_conversion_leaves_no_model_and_no_process(smol_path, tmp_path, monkeypatch):
    source = smol_path.with_name(smol_path.name.replace("Q8_0", "F16"))
    monkeypatch.setenv("JUPYTER_LLM_CACHE_DIR", str(tmp_path))
    with python("llm.load(sys.argv[1], quant='Q4_K_M')", source) as loader:
        eventually(lambda: list(tmp_path.rglob("draft")))
        (job,) = eventually(psutil.Process(loader.pid).children)
        loader.kill()
    eventually(lambda: gone(job.pid))
    assert not list(tmp_path.rglob("*.gguf"))


def test_a_write_that_fails_part_way_is_a_finding(tiny, tmp_path):
    def small_disk():  # Python ignores the signal, so writes past the limit fail as on a full disk
        limit_files_to(2000)

    rows = "llm.load(sys.argv[1]).map(list(map(str, range(99))), max_tokens=1, checkpoint=sys.argv[2])"
    assert (
        python(REPORTING.format(rows), tiny.path, tmp_path / "rows", preexec_fn=small_disk).communicate()[0]
        == "cannot-write\n"
    )
    assert None not in tiny.map(["0", "98"], max_tokens=1, checkpoint=tmp_path / "rows")
    quantise = REPORTING.format("llm.load(sys.argv[1], quant='Q4_0')")
    assert python(quantise, tiny.path, preexec_fn=small_disk).communicate()[0] == "cannot-write\n"


def test_a_file_deleted_while_loaded(tmp_path):
    model = llm.load(path := write_model(tmp_path / "m.gguf"))
    path.unlink()
    assert model.chat("a", regex="b+c").text
    model.unload()
    with fails("model-path-unopenable"):
        list(model.chat("a"))


def test_a_file_replaced_while_unloaded_is_a_new_model(tmp_path):
    model = llm.load(path := write_model(tmp_path / "m.gguf"))
    model.unload()
    os.replace(write_model(tmp_path / "new.gguf", seed=1), path)
    assert "file has changed" in str(model.chat("a", regex="b").findings)


def test_a_home_that_cannot_be_written(tiny_path, tmp_path, monkeypatch, alone):
    (home := tmp_path / "home").write_text("a file, so that not even root can write beneath it")
    monkeypatch.setenv("HOME", str(home))
    for name in ("JUPYTER_LLM_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert llm.load(tiny_path).chat("a", regex="b").text == "b"
    with fails("cannot-write", "JUPYTER_LLM_CACHE_DIR"):
        llm.load(tiny_path, quant="Q8_0")


@as_root
def test_another_user_cannot_reach_a_worker(tiny_path):
    worker = worker_of(llm.load(tiny_path))
    code = "import os, socket\nos.setuid(65534)\nfor attempt in (open, socket.socket(socket.AF_UNIX).connect):\n"
    code += "    try: attempt(sys.argv.pop(1))\n    except PermissionError: print('refused')"
    assert python(code, worker.files.path("json"), worker.record.address).communicate()[0].split() == ["refused"] * 2


def test_a_connection_without_the_secret_gets_nothing(tiny_path):
    model = llm.load(tiny_path)
    with socket.socket(socket.AF_UNIX) as stranger, pytest.raises(ConnectionError):
        stranger.connect(worker_of(model).record.address)
        framing.handshake(stranger, "guess", as_worker=False)
    assert model.chat("a", regex="b").text == "b"


def test_without_unix_sockets_a_worker_listens_on_loopback(tiny_path, tmp_path, monkeypatch, alone):
    (tmp_path / "sitecustomize.py").write_text(
        "import psutil, socket, sys\nif 'jupyter_llm.worker.main' in sys.orig_argv: del socket.AF_UNIX"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    model = llm.load(tiny_path)
    assert model.chat("a", regex="b").text == "b"
    assert [c.laddr.ip for c in psutil.Process(model.pid).net_connections() if c.status == "LISTEN"] == ["127.0.0.1"]


@pytest.mark.parametrize("filler", ["a", " ", "1", "\n"])
def test_one_endless_word_does_not_kill_the_tokenizer(smol_path, filler):
    with fails("context-overflow"):
        list(llm.load(smol_path, ctx=256).chat(filler * 1_000_000))


def test_no_module_imports_what_only_unix_has():
    for path in (ROOT / "jupyter_llm").rglob("*.py"):
        imports = [
            node
            for node in ast.parse(path.read_text(encoding="utf-8")).body
            if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        names = {getattr(node, "module", None) or node.names[0].name for node in imports}
        assert not names & {"fcntl", "resource", "pwd", "grp", "termios", "pty"}, path
