"""The folder in which this user's workers register."""

from __future__ import annotations

import os
import socket
import stat
import sys
import tempfile
from pathlib import Path

from .findings import error
from .paths import expand_home
from .storage import digest

_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")


def scope() -> str:
    """Workers are shared within one host and batch job, as a job's processes and cards end with it."""
    # A Mac changes its host name with the network.
    host = "" if sys.platform == "darwin" else socket.gethostname()
    return digest([host, [os.environ.get(name) for name in _JOB_VARIABLES]], 8)


def short_temp_dir() -> str:
    # TMPDIR may differ between a kernel and a terminal, or be on NFS.
    return "/tmp" if os.name == "posix" and os.access("/tmp", os.W_OK) else tempfile.gettempdir()


def runtime_dir() -> Path:
    """The folder, created if need be, and checked to be this user's alone."""
    chosen = os.environ.get("JUPYTER_LLM_RUNTIME_DIR")
    user = 0  # on Windows, each user has a temporary folder of their own
    if sys.platform != "win32":
        user = os.getuid()
    default = Path(short_temp_dir(), f"jupyter-llm-{user}-{scope()}")
    return make_private(expand_home(chosen).resolve() if chosen else default)


def make_private(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        problem = _privacy_problem(folder)
    except OSError as failure:
        problem = f"cannot be used ({failure.strerror})"
    if problem:
        raise error("runtime-dir-unsafe", f"The runtime folder {folder} {problem}.")
    return folder


def _privacy_problem(folder: Path) -> str:
    if sys.platform == "win32":
        return ""  # the temporary folder is private by its access list
    status = folder.lstat()
    if stat.S_ISLNK(status.st_mode):
        return "is a symbolic link"
    if status.st_uid != os.getuid():
        return f"belongs to another user (uid {status.st_uid})"
    if status.st_mode & stat.S_IWOTH:
        return "is writable by other users"
    if stat.S_IMODE(status.st_mode) != 0o700:
        folder.chmod(0o700)
    return ""
