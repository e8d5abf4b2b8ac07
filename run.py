"""Sets up this checkout in .venv, then runs something in it. It needs only Python.

python run.py lab [ARGS]     JupyterLab, on the quick start
python run.py test [ARGS]    the tests; ARGS go to pytest
python run.py wine [ARGS]    the tests, on Windows' Python under Wine
python run.py lint           the linters and type checkers
python run.py COMMAND ...    any other program of the environment, such as `jupyter llm doctor`
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
ENVIRONMENT = {
    **os.environ,
    "VIRTUAL_ENV": str(VENV),
    "PATH": f"{SCRIPTS}{os.pathsep}{os.environ.get('PATH', '')}",
}
ENGINE = "llama-cpp-python"
IN_PARALLEL = ("-n", "2", "--dist", "loadfile")
UV_INSTALL = ("uv", "pip", "install", "--compile-bytecode", "--constraint", "constraints.txt")


def call(program: str, *arguments: str, cwd: Path = ROOT, check: bool = True) -> int:
    found = shutil.which(program, path=ENVIRONMENT["PATH"])
    if not found:
        sys.exit(f"run.py: there is no program called {program}.")
    child = subprocess.Popen([found, *arguments], cwd=cwd, env=ENVIRONMENT)
    while child.returncode is None:
        try:
            child.wait()
        except KeyboardInterrupt:
            continue  # the child got it too, and decides
    if check and child.returncode:
        sys.exit(child.returncode)
    return child.returncode


def install_installer() -> None:
    if shutil.which("uv", path=SCRIPTS):
        return
    if subprocess.call([sys.executable, "-m", "venv", str(VENV)]):
        sys.exit("run.py: this Python cannot make environments. On Debian and Ubuntu: sudo apt install python3-venv")
    call("python", "-m", "pip", "install", "--quiet", "uv")


def fingerprint(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def is_done(stamp: Path, state: str) -> bool:
    return stamp.exists() and stamp.read_text() == state


def install_project(group: str) -> None:
    """Everything but the engine, which the package then chooses for this machine."""
    sources = [ROOT / "constraints.txt", ROOT / "pyproject.toml", *sorted(ROOT.glob("labextension/s[crt]*/*"))]
    state = fingerprint(str(ROOT), shutil.which("npm"), [source.read_bytes() for source in sources])
    stamp = VENV / f"installed-{group}"
    if is_done(stamp, state):
        return
    install_installer()
    if not shutil.which("npm"):
        print("run.py: for the JupyterLab sidebar, install Node.js 20 or newer and run this again.", flush=True)
    call(*UV_INSTALL, "--reinstall-package", "jupyter-llm", "--editable", ".", "--group", group)
    stamp.write_text(state)


def install_engine() -> None:
    sources = [ROOT / "constraints.txt", ROOT / "jupyter_llm/engines/recipes.py"]
    state = fingerprint([source.read_bytes() for source in sources])
    stamp = VENV / "installed-engine"
    if is_done(stamp, state):
        return
    call("python", "-m", "jupyter_llm.engines.checkout")
    call(*UV_INSTALL, "--quiet", ENGINE)  # it is there by now: this adds what it depends on
    stamp.write_text(state)


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("run.py: jupyter-llm needs Python 3.10 or newer.")
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    command, *rest = sys.argv[1:]
    install_project("lab" if command in ("lab", "jupyter") else "dev")
    install_engine()
    # Where Python may not cache bytecode, every worker would compile the package again.
    call("python", "-m", "compileall", "-qq", "jupyter_llm", check=False)
    if command == "lab":
        as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        start = "--LabApp.default_url=/lab/tree/01-quick-start.ipynb"
        call("jupyter", "lab", start, *as_root, *rest, cwd=ROOT / "notebooks")
    elif command == "test":
        call("python", "-m", "pytest", *(rest or IN_PARALLEL))
    elif command == "wine":
        call("bash", "tests/windows/run", "-m", "pytest", *(rest or IN_PARALLEL))
    elif command == "lint":
        call("ruff", "check")
        call("ruff", "format", "--check")
        call("mypy")
        call("mypy", "--platform", "win32", "--no-warn-unused-ignores")  # finds what only Unix has
        call("lint-imports")
        call("npm", "run", "lint", cwd=ROOT / "labextension")
    else:
        call(command, *rest, cwd=Path.cwd())


if __name__ == "__main__":
    main()
