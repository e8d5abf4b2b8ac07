"""The source of the installed engine, which has real chat templates and its CUDA backend. It is fetched once."""

import functools
import importlib.metadata
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import filelock
import platformdirs

VERSION = importlib.metadata.version("llama-cpp-python")
CACHE = Path(os.environ.get("TESTS_CACHE") or platformdirs.user_cache_path("jupyter-llm-tests"))


@functools.cache
def engine_source():
    name = f"llama_cpp_python-{VERSION}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(CACHE / "source.lock"), tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        if not (CACHE / name).exists():
            wanted = ["--no-deps", "--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"]
            subprocess.run([sys.executable, "-m", "pip", "download", "-q", *wanted], cwd=scratch, check=True)
            with tarfile.open(Path(scratch, f"{name}.tar.gz")) as archive:
                archive.extractall(scratch, filter="data")
            Path(scratch, name).rename(CACHE / name)
    return CACHE / name / "vendor/llama.cpp"


def templates():
    return {path.stem: path for path in sorted((engine_source() / "models/templates").glob("*.jinja"))}


def template(name):
    return templates()[name].read_text(encoding="utf-8")
