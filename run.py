"""Sets up this checkout in .venv, then runs something in it. It needs only Python and a C++ compiler.

python run.py lab [ARGS]     JupyterLab, on the quick start
python run.py test [ARGS]    the tests; ARGS go to pytest
python run.py lint           the linters and type checkers
python run.py COMMAND ...    any other program of the environment, such as `jupyter llm doctor`
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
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
ENGINE, CMAKE_ARGS = "llama-cpp-python", "-DGGML_RPC=ON -DLLAVA_BUILD=OFF"


def call(
    program: str, *arguments: str, cwd: Path = ROOT, check: bool = True, variables: dict[str, str] | None = None
) -> int:
    found = shutil.which(program, path=ENVIRONMENT["PATH"])
    if not found:
        sys.exit(f"run.py: there is no program called {program}.")
    child = subprocess.Popen([found, *arguments], cwd=cwd, env={**ENVIRONMENT, **(variables or {})})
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


def install_engine(version: str) -> None:
    if any(VENV.glob(f"[Ll]ib/**/site-packages/llama_cpp_python-{version}*.dist-info")):
        return  # perhaps a GPU build from `jupyter llm setup`
    # The wheel is kept here because uv's cache can miss behind a mirror. It suits only this kind of processor.
    cpu = Path("/proc/cpuinfo")
    features = re.findall(r"^(?:flags|Features).*", cpu.read_text() if cpu.exists() else "", re.MULTILINE)[:1]
    key = hashlib.sha256(repr([version, CMAKE_ARGS, platform.machine(), features]).encode()).hexdigest()[:16]
    wheels = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jupyter-llm", "engine", key)
    wanted = ["--no-deps", f"{ENGINE}=={version}"]
    if not any(wheels.glob("*.whl")):
        print("run.py: compiling the engine, once. It takes about ten minutes on two cores.", flush=True)
        build = ["-m", "pip", "wheel", "--no-cache-dir", "--no-binary", ENGINE, "--wheel-dir", str(wheels)]
        call("python", *build, *wanted, variables={"CMAKE_ARGS": CMAKE_ARGS})
    call("uv", "pip", "install", "--no-index", "--find-links", str(wheels), *wanted)


def set_up(group: str) -> None:
    pins = (ROOT / "constraints.txt").read_text()
    sources = [ROOT / "pyproject.toml", *sorted(ROOT.glob("labextension/s[rt]*/*"))]
    inputs = [pins, str(ROOT), shutil.which("npm"), [source.read_bytes() for source in sources]]
    state = hashlib.sha256(repr(inputs).encode()).hexdigest()
    stamp = VENV / f"installed-{group}"
    if stamp.exists() and stamp.read_text() == state:
        return
    install_installer()
    install_engine(next(line for line in pins.splitlines() if line.startswith(ENGINE)).partition("==")[2])
    if not shutil.which("npm"):
        print("run.py: for the JupyterLab sidebar, install Node.js 20 or newer and run this again.", flush=True)
    project = ["--reinstall-package", "jupyter-llm", "--editable", ".", "--group", group]
    call("uv", "pip", "install", "--compile-bytecode", "--constraint", "constraints.txt", *project)
    stamp.write_text(state)


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("run.py: jupyter-llm needs Python 3.10 or newer.")
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    command, *rest = sys.argv[1:]
    set_up("lab" if command in ("lab", "jupyter") else "dev")
    # Where Python may not cache bytecode, every worker would compile the package again.
    call("python", "-m", "compileall", "-qq", "jupyter_llm", check=False)
    if command == "lab":
        as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        start = "--LabApp.default_url=/lab/tree/01-quick-start.ipynb"
        call("jupyter", "lab", start, *as_root, *rest, cwd=ROOT / "notebooks")
    elif command == "test":
        call("python", "-m", "pytest", *(rest or ["-n", "2", "--dist", "loadfile"]))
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
