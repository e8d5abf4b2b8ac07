"""From `pip install` to a first answer, in a new environment with no compiler, and then the quick start there.

All that would be downloaded is fetched beforehand: the packages' wheels, the model's weights, and the engine's wheel.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from jupyter_llm.core.engines import ENGINE
from jupyter_llm.core.options import DEFAULT_MODEL

CHECKOUT = Path(__file__).resolve().parents[1]


def timed(label, command, **settings):
    started = time.monotonic()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **settings)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    print(f"{label}: {time.monotonic() - started:.1f} s", flush=True)
    return done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path, help=f"A wheel of {ENGINE} for the CPU.")
    engine = parser.parse_args().engine
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        mirror = root / "index/cpu" / ENGINE
        mirror.mkdir(parents=True)
        shutil.copy(engine, mirror)
        wanted = [f"git+{CHECKOUT.as_uri()}", "diskcache", "nbclient", "ipykernel"]
        timed("Fetching, which does not count", [sys.executable, "-m", "pip", "wheel", "-w", root / "wheels", *wanted])
        venv.create(root / "venv", with_pip=True)
        scripts = root / "venv/bin"
        variables = {name: value for name, value in os.environ.items() if name.startswith(("HF_", "HOME"))} | {
            "PATH": str(scripts),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(root / "wheels"),
            "JUPYTER_LLM_WHEEL_INDEX": str(root / "index"),
            "JUPYTER_LLM_CACHE_DIR": str(root / "cache"),
            "JUPYTER_LLM_RUNTIME_DIR": str(root / "run"),
        }
        there = {"env": variables, "cwd": root}
        timed("pip install", [scripts / "pip", "install", "jupyter-llm"], **there)
        question = ["What is the capital of France?", "--temperature", "0"]
        print(timed("The first answer", [scripts / "jupyter-llm", "chat", DEFAULT_MODEL, *question], **there))
        timed("Adding a kernel", [scripts / "pip", "install", "nbclient", "ipykernel"], **there)
        quick_start = shutil.copy(CHECKOUT / "notebooks/01-quick-start.ipynb", root)
        timed("The quick start", [scripts / "jupyter", "execute", quick_start], **there)
        timed("Stopping", [scripts / "jupyter-llm", "stop", "--all"], **there)


if __name__ == "__main__":
    main()
