"""Builds the simulated cards once for each engine, and switches a test over to them."""

import ctypes
import functools
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pynvml

from jupyter_llm.core.storage import digest
from jupyter_llm.manager.devices import engine_build
from tests.support.engine_source import CACHE, VERSION, engine_source

HERE = Path(__file__).parent
# The slowest card comes first on the bus, and the fastest second, so CUDA's numbers are not the driver's.
UNLIKE_CARDS = "RTX 3060:12288:8.6,H100:81559:9.0,A100:40960:8.0"


def can_be_built():
    return sys.platform == "linux" and bool(shutil.which("nvcc"))


@functools.cache
def build():
    """The slow objects are kept, so for another build or copy of the same engine version it only links again."""
    out, engine = CACHE / f"simulated-gpus-{VERSION}", engine_build.libraries()[0].parent
    sources = [
        path.read_text() for path in sorted(HERE.iterdir()) if path.suffix in ("", ".h", ".cpp") and path.is_file()
    ]
    libraries = out / f"lib-{digest([engine_build.build_id(), sources])}"
    out.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(out / "build.lock"):
        if not (libraries / "env").exists():
            arguments = [sys.executable, engine, out, libraries, engine_source() / "ggml"]
            subprocess.run(["bash", HERE / "build", *arguments], check=True, stdout=sys.stderr)
    return libraries


def use(patch, ledger, cards=UNLIKE_CARDS, hollow=False):
    """For child processes through the environment, and for this one by giving pynvml the simulated library."""
    libraries = build()
    for name in ("LLAMA_CPP_LIB_PATH", "LD_LIBRARY_PATH"):
        patch.setenv(name, str(libraries))
    patch.setenv("SIM_GPUS", cards)
    patch.setenv("SIM_GPUS_LEDGER", str(ledger))
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "SIM_GPUS_HOLLOW"):
        patch.delenv(name, raising=False)
    if hollow:
        patch.setenv("SIM_GPUS_HOLLOW", "5")
    patch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(libraries / "libnvidia-ml.so.1")))
    patch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    patch.setattr(engine_build, "_recent", {})
