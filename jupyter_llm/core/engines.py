"""Which engine child processes use: the one that set-up chose, or else the environment's own package.

Set-up gives each engine a folder of its own and names one in a small file, so switching is one atomic write.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from .findings import error
from .storage import despite_sharing, digest

ENGINE = "llama-cpp-python"
ENGINE_VERSION = "0.3.38"
_CHOICE = f"current-1-{ENGINE_VERSION}.json"  # another version's engine would not suit our calls
AUTOMATIC_SETUP = "JUPYTER_LLM_AUTO_SETUP"
_GPU_NODES = {"nvidia": "/dev/nvidiactl", "amd": "/dev/kfd"}
_LOADER_PATH = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"


@dataclass(frozen=True)
class InstalledEngine:
    folder: Path  # holds the `llama_cpp` package
    runtime_folders: tuple[str, ...] = ()  # where CUDA's libraries are: absolute, or relative to `folder`

    @property
    def library_folder(self) -> Path:
        return self.folder / "llama_cpp" / "lib"

    def variables(self) -> dict[str, str]:
        """What makes a child process use this engine."""
        runtime = [self.folder / name for name in self.runtime_folders]
        return {"PYTHONPATH": _prepend([self.folder], "PYTHONPATH"), _LOADER_PATH: _prepend(runtime, _LOADER_PATH)}


def _prepend(folders: list[Path], variable: str) -> str:
    entries = [*map(str, folders), os.environ.get(variable, "")]
    return os.pathsep.join(entry for entry in entries if entry)


def _shared_home() -> Path:
    return Path(sys.prefix, "share", "jupyter-llm", "engines")


def _personal_home() -> Path:
    return platformdirs.user_data_path("jupyter-llm", False) / "engines" / digest(sys.prefix)


def home() -> Path:
    """Where set-up puts engines: in the environment, unless it is read-only, as on many JupyterHubs."""
    if os.access(sys.prefix, os.W_OK) and not _personal_home().exists():
        return _shared_home()
    return _personal_home()


def _automatic_choice() -> str:
    """One for each kind of machine, as a cluster's login node and its GPU nodes share one environment."""
    kinds = [kind for kind, node in _GPU_NODES.items() if os.path.exists(node)]
    return "-".join(["automatic", *kinds, _CHOICE])


def _chosen_in(path: Path) -> InstalledEngine | None:
    try:
        choice = json.loads(despite_sharing(path.read_bytes))
        engine = InstalledEngine(path.parent / choice["name"], tuple(choice["runtime_folders"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return engine if engine.folder.is_dir() else None


def current() -> InstalledEngine | None:
    choices = [
        folder / name for name in (_CHOICE, _automatic_choice()) for folder in (_personal_home(), _shared_home())
    ]
    return next(filter(None, map(_chosen_in, choices)), None)


def chosen() -> list[InstalledEngine]:
    """For any kind of machine."""
    return list(filter(None, map(_chosen_in, home().glob(f"*{_CHOICE}"))))


def sets_up_automatically() -> bool:
    return os.environ.get(AUTOMATIC_SETUP, "").strip().lower() not in ("0", "false", "no", "off")


def package_folder() -> Path:
    """The `llama_cpp` that a child would import. Another version than ours counts as none."""
    engine = current()
    if engine:
        return engine.library_folder.parent
    importlib.invalidate_caches()  # it may have been installed since this process started
    spec = importlib.util.find_spec("llama_cpp")
    evidence = ""
    if spec and spec.origin:
        if f'__version__ = "{ENGINE_VERSION}"' in Path(spec.origin).read_text(encoding="utf-8"):
            return Path(spec.origin).parent
        evidence = f"{Path(spec.origin).parent} is another version than {ENGINE_VERSION}"
    if sets_up_automatically():
        raise error("engine-missing", evidence=evidence)
    summary = f"There is no engine, and `{AUTOMATIC_SETUP}` forbids setting one up unasked."
    raise error("engine-missing", summary, evidence, "Run `jupyter llm setup --yes`, or ask your administrator to.")


def switch_to(engine: InstalledEngine, *, automatic: bool = False) -> None:
    name = _automatic_choice() if automatic else _CHOICE
    choice = {"name": engine.folder.name, "runtime_folders": engine.runtime_folders}
    # Not `write_atomically`, whose files are private: everyone who uses the environment reads this one.
    draft = engine.folder / _CHOICE
    with draft.open("w", encoding="utf-8") as file:
        json.dump(choice, file)
        file.flush()
        os.fsync(file.fileno())
    despite_sharing(lambda: os.replace(draft, engine.folder.parent / name))


def switch_to_package() -> None:
    for name in (_CHOICE, _automatic_choice()):
        (home() / name).unlink(missing_ok=True)
