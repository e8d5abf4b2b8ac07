"""Which engine child processes use: the one that `jupyter llm setup` chose, or else the environment's own package.

Set-up gives each engine a folder of its own and names one in a small file, so switching is one atomic write.
"""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from .storage import despite_sharing, digest

ENGINE = "llama-cpp-python"
ENGINE_VERSION = "0.3.38"
_CHOICE = f"current-1-{ENGINE_VERSION}.json"  # another version's engine would not suit our calls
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


def current() -> InstalledEngine | None:
    for folder in (_personal_home(), _shared_home()):
        try:
            choice = json.loads(despite_sharing((folder / _CHOICE).read_bytes))
            engine = InstalledEngine(folder / choice["name"], tuple(choice["runtime_folders"]))
        except (OSError, ValueError, KeyError, TypeError):
            continue
        if engine.folder.is_dir():
            return engine
    return None


def switch_to(engine: InstalledEngine) -> None:
    choice = {"name": engine.folder.name, "runtime_folders": engine.runtime_folders}
    # Not `write_atomically`, whose files are private: everyone who uses the environment reads this one.
    draft = engine.folder / _CHOICE
    with draft.open("w", encoding="utf-8") as file:
        json.dump(choice, file)
        file.flush()
        os.fsync(file.fileno())
    despite_sharing(lambda: os.replace(draft, engine.folder.parent / _CHOICE))


def switch_to_package() -> None:
    (home() / _CHOICE).unlink(missing_ok=True)
