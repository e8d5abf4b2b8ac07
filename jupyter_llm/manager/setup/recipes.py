"""Picks the engine build for this machine, and the command that installs it."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, field

from ...core.findings import invalid
from ...hardware import nvidia

ENGINE, ENGINE_VERSION = "llama-cpp-python", "0.3.38"
_CMAKE_SWITCHES = {"cuda": "GGML_CUDA", "metal": "GGML_METAL", "rocm": "GGML_HIP", "vulkan": "GGML_VULKAN", "cpu": ""}
BACKENDS = tuple(_CMAKE_SWITCHES)
_NEEDS = {
    "cuda": "the CUDA toolkit (nvcc)",
    "metal": "Xcode's command line tools",
    "rocm": "ROCm (hipcc)",
    "vulkan": "the Vulkan SDK (glslc)",
    "cpu": "a C++ compiler",
}


@dataclass(frozen=True)
class Machine:
    apple: bool = False
    driver_cuda: tuple[int, int] | None = None
    capability: tuple[int, int] | None = None  # of the oldest card
    toolkit: tuple[int, int] | None = None
    amd: bool = False
    programs: frozenset[str] = frozenset()
    uv: str | None = None  # if that is the installer in use
    # The engine's own README lists its prebuilt wheels, so the list always suits its version.
    wheels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    backend: str
    explanation: str
    command: list[str]
    environment: dict[str, str]

    def shell_line(self) -> str:
        if os.name == "nt":
            return "".join(f'set "{k}={v}" && ' for k, v in self.environment.items()) + subprocess.list2cmdline(
                self.command
            )
        return "".join(f"{k}={shlex.quote(v)} " for k, v in self.environment.items()) + shlex.join(self.command)


def this_machine() -> Machine:
    driver = nvidia.read_driver()
    try:
        engine = importlib.metadata.distribution(ENGINE)
        readme, installer = engine.read_text("METADATA") or "", (engine.read_text("INSTALLER") or "").strip()
    except importlib.metadata.PackageNotFoundError:
        readme = installer = ""
    wheels = {url.rpartition("/")[2]: url for url in re.findall(r"index-url (https://\S+/whl/[\w-]+)", readme)}
    if wheels:
        root = next(iter(wheels.values())).rpartition("/")[0]
        wheels |= {tag: f"{root}/{tag}" for tag in re.findall(r"`(cu\d{3})`", readme)}
    uv = shutil.which("uv", path=sysconfig.get_path("scripts")) or shutil.which("uv")
    return Machine(
        apple=sys.platform == "darwin" and platform.machine() == "arm64",
        driver_cuda=driver.cuda if driver.cards else None,
        capability=min((card.capability for card in driver.cards if card.capability), default=None),
        toolkit=_toolkit_version(),
        amd=os.path.exists("/dev/kfd"),
        programs=frozenset(filter(shutil.which, ("hipcc", "glslc", "vulkaninfo"))),
        uv=uv if installer == "uv" or not importlib.util.find_spec("pip") else None,
        wheels=wheels,
    )


def _toolkit_version() -> tuple[int, int] | None:
    try:
        said = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    return (int(match[1]), int(match[2])) if (match := re.search(r"release (\d+)\.(\d+)", said)) else None


def _runs(machine: Machine, cuda: tuple[int, int]) -> bool:
    """Whether the driver and the oldest card can run code built with this CUDA."""
    capability = machine.capability or (8, 0)
    in_range = capability >= (7, 5) if cuda >= (13, 0) else cuda >= (12, 0) or capability <= (8, 9)
    return in_range and cuda <= (machine.driver_cuda or cuda)


def _wheel(machine: Machine, backend: str) -> str | None:
    if backend != "cuda":
        prefix = "hip" if backend == "rocm" and os.name == "nt" else backend
        return next((tag for tag in machine.wheels if tag.startswith(prefix)), None)
    versions = {(int(tag[2:4]), int(tag[4])): tag for tag in machine.wheels if re.fullmatch(r"cu\d{3}", tag)}
    return next((versions[cuda] for cuda in sorted(versions, reverse=True) if _runs(machine, cuda)), None)


def _detect(machine: Machine) -> tuple[str, str]:
    if machine.driver_cuda:
        return "cuda", "the NVIDIA driver runs CUDA up to {}.{}".format(*machine.driver_cuda)
    if machine.apple:
        return "metal", "this is an Apple silicon Mac"
    if machine.amd:
        return "rocm", "/dev/kfd shows an AMD GPU"
    return ("vulkan", "Vulkan is installed") if "vulkaninfo" in machine.programs else ("cpu", "no GPU was found")


def choose(machine: Machine, backend: str | None = None, *, source: bool | None = None, rpc: bool = False) -> Recipe:
    """From source where the tools for it are present, as that build suits this machine and has RPC."""
    backend, reason = (backend, "you asked for it") if backend else _detect(machine)
    wheel = _wheel(machine, backend)
    if source is False and (rpc or not wheel):
        lack = "has the RPC backend" if rpc else f"suits this machine with {backend}"
        raise invalid(f"No prebuilt engine is known that {lack}.", "Use `--source`.")
    tools = {
        "cuda": bool(machine.toolkit and _runs(machine, machine.toolkit)),
        "rocm": "hipcc" in machine.programs,
        "vulkan": "glslc" in machine.programs,
    }
    installer = (
        [machine.uv, "pip", "install", "--python", sys.executable, "--reinstall"]
        if machine.uv
        else [sys.executable, "-m", "pip", "install", "--force-reinstall"]
    )
    # Without --no-cache-dir, an installer hands back the wheel that it built last time.
    command = [*installer, "--no-deps", "--no-cache-dir", f"{ENGINE}=={ENGINE_VERSION}"]
    if wheel and not (rpc or (tools.get(backend, True) if source is None else source)):
        runtime = " It needs that version's runtime libraries on this machine." if backend in ("cuda", "rocm") else ""
        explanation = f"The prebuilt {wheel} engine, as {reason}. It has no RPC backend.{runtime}"
        return Recipe(
            backend, explanation, [*command, "--only-binary", ":all:", "--index-url", machine.wheels[wheel]], {}
        )
    switches = [f"-D{name}=ON" for name in (_CMAKE_SWITCHES[backend], "GGML_RPC") if name]
    lacking = "" if tools.get(backend, True) else ", and none that suits was found"
    explanation = f"A {backend} build with RPC, from source, as {reason}. It needs {_NEEDS[backend]}{lacking}."
    return Recipe(
        backend,
        explanation,
        [*command, "--no-binary", ENGINE],
        {"CMAKE_ARGS": " ".join([*switches, "-DLLAVA_BUILD=OFF"])},
    )
