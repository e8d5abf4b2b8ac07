import json
import os
import re
from pathlib import Path

import jupyter_llm as llm
from jupyter_llm.diagnosis.machine import check_instructions
from jupyter_llm.diagnosis.redact import redact
from tests.support.helpers import cli, fails, ids


def test_a_healthy_model_adds_no_finding(tiny):
    machine = llm.doctor()
    assert llm.doctor(tiny).findings == llm.doctor(tiny.path).findings == machine.findings
    assert f"pid {tiny.pid}" in machine.facts["Workers"]


def test_it_works_when_the_engine_cannot_be_imported(tmp_path, tiny_path):
    (tmp_path / "libllama.so").write_text("not a library")
    result = cli("doctor", tiny_path, "--json", env={**os.environ, "LLAMA_CPP_LIB_PATH": str(tmp_path)})
    report = json.loads(result.stdout)
    assert (result.returncode, [f["id"] for f in report["findings"] if f["severity"] == "error"]) == (
        1,
        ["shared-library-load-failed"],
    )
    assert "libllama.so" in report["findings"][0]["evidence"]
    assert "Memory" in report["facts"]


def test_misspelt_variables_and_missing_folders(monkeypatch):
    monkeypatch.setenv("JUPYTER_LLM_MODEL", "x")
    monkeypatch.setenv("JUPYTER_LLM_MODELS", "/no/such/folder")
    by_id = {found.id: found for found in llm.doctor().findings}
    assert "`JUPYTER_LLM_MODELS`" in by_id["unknown-variable"].fix
    assert "/no/such/folder" in by_id["model-path-unopenable"].summary


def test_instructions_that_the_cpu_lacks():
    assert ids(check_instructions("CPU : AVX2 = 1 | AVX512 = 1", {"avx2"})) == ["cpu-missing-instructions"]
    assert not list(check_instructions("CPU : AVX2 = 1", {"avx2"}))


def test_reports_hold_nothing_personal(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "s3cr3t-value")
    monkeypatch.setenv("JUPYTERHUB_USER", "student7")
    text = (
        r"/home/user1/m.gguf C:\\Users\\First Last\\m.gguf /Users/user2/x hf_abcdefghijkl s3cr3t-value "
        "/scratch/student7/x "
        "Authorization: Bearer abc.def.ghi http://user3:pw@host/ api_key=zzzzzz GPU 0: user4 (pid 1) holds"
    )
    assert not re.search(r"user\d|First|Last|abc|s3cr3t|student7|zzz|pw", redact(text))
    assert redact(text).count("m.gguf") == 2
    report = llm.doctor(log=f"gguf_init_from_file: failed to open GGUF file '{Path.home()}/m.gguf'").markdown()
    assert "~/m.gguf" in report
    assert "model-path-unopenable" in report


def test_logs_on_standard_input():
    broken = cli(
        "doctor",
        "--log",
        "-",
        input="gguf_init_from_file: invalid magic characters 'tjgg'\r\n".encode("utf-16"),
        encoding=None,
    )
    assert broken.returncode == 1
    assert b"not-a-gguf" in broken.stdout
    assert cli("doctor", "--log", "-", input="load_tensors: offloaded 3/3 layers to GPU").returncode == 0
    with fails("invalid-argument", "nowhere.log"):
        llm.doctor(log=Path("nowhere.log"))
