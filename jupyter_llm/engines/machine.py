"""What decides which engine builds suit this machine: its cards, driver, system and build tools."""

from __future__ import annotations

import ctypes.util
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ..core.findings import Finding
from ..hardware import amd, nvidia

Version = tuple[int, int]
_NVCC_SECONDS = 20
_SYSTEM_TOOLKITS = (("/usr/local", "cuda*"), ("/opt", "cuda*"))


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    version: Version
    capabilities: frozenset[Version] = frozenset()  # those that it compiles for; empty if it cannot say

    @property
    def root(self) -> Path:
        return self.nvcc.parent.parent

    def runtime_folders(self) -> list[Path]:
        """Where its libraries are. The system's loader does not know a toolkit that is off PATH."""
        patterns = ("lib*/libcudart.so*", "targets/*/lib/libcudart.so*", "bin/**/cudart64*.dll")
        return sorted({path.resolve().parent for pattern in patterns for path in self.root.glob(pattern)})


@dataclass(frozen=True)
class Machine:
    system: str = "linux"  # as `sys.platform`
    processor: str = "x86_64"
    glibc: Version | None = None
    driver_cuda: Version | None = None  # the newest CUDA that the NVIDIA driver runs
    driver_fault: Finding | None = None  # why an installed driver shows no card
    capabilities: tuple[Version, ...] = ()  # of the NVIDIA cards
    toolkits: tuple[Toolkit, ...] = ()  # the preferred one first
    amd_targets: tuple[str, ...] = ()
    has_rocm: bool = False
    has_vulkan: bool = False
    has_compiler: bool = True
    programs: frozenset[str] = frozenset()


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def this_machine() -> Machine:
    driver = nvidia.read_driver()
    return Machine(
        system=sys.platform,
        processor=platform.machine().lower().replace("amd64", "x86_64"),
        glibc=_glibc(),
        driver_cuda=driver.cuda if driver.cards else None,
        driver_fault=None if driver.cards else next(iter(driver.findings), None),
        capabilities=tuple(sorted({card.capability for card in driver.cards if card.capability})),
        toolkits=find_toolkits(),
        amd_targets=amd.targets(),
        has_rocm=bool(shutil.which("hipcc") or os.path.isdir(os.environ.get("ROCM_PATH", "/opt/rocm"))),
        has_vulkan=bool(ctypes.util.find_library("vulkan-1" if sys.platform == "win32" else "vulkan")),
        has_compiler=_has_compiler(),
        programs=frozenset(filter(shutil.which, ("hipcc", "glslc", "vulkaninfo"))),
    )


def _has_compiler() -> bool:
    if os.environ.get("CXX"):
        return True
    if sys.platform == "darwin":  # `c++` is always there, but may only offer to install one
        return bool(_ask("xcode-select", "--print-path"))
    # CMake finds Visual Studio off PATH.
    finder = Path(os.environ.get("PROGRAMFILES(X86)", "/"), "Microsoft Visual Studio/Installer/vswhere.exe")
    return finder.exists() or any(map(shutil.which, ("c++", "g++", "clang++", "cl")))


def _glibc() -> Version | None:
    name, version = platform.libc_ver()
    match = re.match(r"(\d+)\.(\d+)", version)
    if name != "glibc" or not match:
        return None
    return int(match[1]), int(match[2])


def find_toolkits() -> tuple[Toolkit, ...]:
    """Those that the user named or has on PATH, then conda's, then the system's, newest first."""
    named = [os.environ.get("CUDACXX")]
    named += [_nvcc_in(os.environ.get(variable)) for variable in ("CUDA_HOME", "CUDA_PATH")]
    named += [shutil.which("nvcc"), _nvcc_in(os.environ.get("CONDA_PREFIX")), _nvcc_in(sys.prefix)]
    places = list(_SYSTEM_TOOLKITS)
    if "PROGRAMFILES" in os.environ:
        places.append((os.environ["PROGRAMFILES"], "NVIDIA GPU Computing Toolkit/CUDA/v*"))
    installed = [_nvcc_in(str(root)) for folder, pattern in places for root in sorted(Path(folder).glob(pattern))]
    newest_first = sorted(_read_toolkits(installed), key=lambda toolkit: toolkit.version, reverse=True)
    return tuple(dict.fromkeys([*_read_toolkits(named), *newest_first]))


def _nvcc_in(root: str | None) -> str | None:
    if not root:
        return None
    folders = [os.path.join(root, "bin"), os.path.join(root, "Library", "bin")]  # the second is conda's on Windows
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def _read_toolkits(programs: list[str | None]) -> list[Toolkit]:
    toolkits = []
    for nvcc in dict.fromkeys(Path(shutil.which(program) or program).resolve() for program in programs if program):
        release = re.search(r"release (\d+)\.(\d+)", _ask(nvcc, "--version"))
        if release:
            listed = re.findall(r"compute_(\d+)(\d)", _ask(nvcc, "--list-gpu-arch"))
            capabilities = frozenset((int(major), int(minor)) for major, minor in listed)
            toolkits.append(Toolkit(nvcc, (int(release[1]), int(release[2])), capabilities))
    return toolkits


def _ask(program: Path | str, flag: str) -> str:
    try:
        return subprocess.run([program, flag], capture_output=True, errors="replace", timeout=_NVCC_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
