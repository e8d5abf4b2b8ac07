"""What a student does first. CI runs this under Wine, and it is part of the suite everywhere else."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

import jupyter_llm as llm
from tests.support.helpers import cli, eventually, gone, kill, status_of
from tests.support.kernel import Kernel


def in_another_process(code, python=sys.executable, **variables):
    command = [python, "-X", "utf8", "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, input="", encoding="utf-8", env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_a_real_model_answers_and_labels_from_a_folder_with_any_name(smol_path, tmp_path, alone):
    (folder := tmp_path / "Zoë 模型").mkdir()
    model = llm.load(shutil.copy(smol_path, folder), gpu="cpu")
    assert "Paris" in model.chat("What is the capital of France?", temperature=0, max_tokens=16).text
    asked = {"choices": ["yes", "no"], "checkpoint": folder / "labels.jsonl"}
    rows = ["Is a cat an animal?", "Is a café an animal?"]
    labels = model.map(rows, **asked)
    assert len(labels) == 2
    assert set(labels) <= {"yes", "no"}
    assert model.map(rows, **asked) == labels


def test_processes_share_a_worker_and_the_command_line_stops_it(tiny_path, alone):
    model = llm.load(tiny_path, gpu="cpu")
    shared = in_another_process(f"import jupyter_llm; print(jupyter_llm.load({str(tiny_path)!r}, gpu='cpu').pid)")
    assert str(model.pid) in shared.split()
    pid = status_of(model).pid
    assert "tiny" in cli("ps").stdout
    assert cli("stop", "tiny", "--force").returncode == 0
    eventually(lambda: gone(pid))


def test_a_killed_worker_is_replaced(tiny_path, alone):
    model = llm.load(tiny_path, gpu="cpu")
    pid = model.pid
    kill(pid)
    eventually(lambda: gone(pid))
    assert model.chat("a", regex="answered").text == "answered"
    assert model.pid != pid


def test_a_notebook_loads_chats_and_outlives_a_bad_file(tiny_path, tmp_path, alone):
    (cut := tmp_path / "cut.gguf").write_bytes(tiny_path.read_bytes()[:-1000])
    kernel = Kernel()
    try:
        assert "[truncated-file]" in kernel.run(f'%llm_load "{cut}"').traceback
        assert "loaded on CPU" in kernel.ok(f'%llm_load "{tiny_path}" --gpu cpu').shown()
        assert "déjà" in kernel.ok("%%chat --regex déjà\na").shown()
    finally:
        kernel.close()


@pytest.mark.skipif("TESTS_WHEEL_INDEX" not in os.environ, reason="needs a mirror of the engine's wheels")
def test_the_first_load_sets_up_a_prebuilt_engine(tiny_path, tmp_path, alone):
    venv.create(tmp_path / "venv", with_pip=True)
    folders = sysconfig.get_paths("venv", vars={"base": tmp_path / "venv"})
    site = Path(folders["purelib"])
    (site / "suite.pth").write_text(f"{sysconfig.get_path('purelib')}\n{Path(llm.__file__).parents[1]}")
    (site / "llama_cpp").mkdir()
    (site / "llama_cpp/__init__.py").write_text('__version__ = "0.3.16"')  # it hides the suite's own engine
    code = f"""
        import jupyter_llm as llm
        print(llm.load({str(tiny_path)!r}, gpu="cpu").chat("a", regex="answered").text)
    """
    python = shutil.which("python", path=folders["scripts"])
    index = os.environ["TESTS_WHEEL_INDEX"]
    output = in_another_process(code, python, JUPYTER_LLM_WHEEL_INDEX=index)
    assert "Setting up the engine" in output
    assert "answered" in output
