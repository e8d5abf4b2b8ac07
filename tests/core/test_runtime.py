import os
import sys

import pytest

from jupyter_llm.core import runtime
from tests.support.helpers import fails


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
