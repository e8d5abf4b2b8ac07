"""`pip install` compiles nothing, on any system that we name."""

import shutil
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2] / "pyproject.toml"
SYSTEMS = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-manylinux_2_28", "aarch64-manylinux_2_28"]


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
@pytest.mark.parametrize("python", ["3.10", "3.14"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_every_dependency_has_a_wheel(system, python, tmp_path):
    target = ["--python-platform", system, "--python-version", python, "--only-binary", ":all:"]
    resolved = subprocess.run(["uv", "pip", "compile", PROJECT, *target], cwd=tmp_path, capture_output=True, text=True)
    assert resolved.returncode == 0, resolved.stderr
    assert "llguidance==" in resolved.stdout
    assert "llama-cpp-python" not in resolved.stdout
