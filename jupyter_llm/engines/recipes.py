"""The engine builds that suit a machine, in the order to try them. Pure: it runs and reads nothing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..core.findings import LLMError, error, invalid
from ..hardware import amd
from ..views.blocks import Block, Note
from ..views.viewable import Viewable
from .machine import Machine, Toolkit, Version, dotted

_CMAKE_SWITCHES = {"cuda": "GGML_CUDA", "metal": "GGML_METAL", "rocm": "GGML_HIP", "vulkan": "GGML_VULKAN"}
_COMMON_FLAGS = ("-DGGML_RPC=ON", "-DLLAVA_BUILD=ON")  # the second builds libmtmd, for images
_COMPILERS = {"rocm": "hipcc", "vulkan": "glslc"}
# These compile in minutes, and a build made here suits the processor and has RPC. The others can take an hour.
_QUICK_TO_COMPILE = ("cpu", "metal")

# From the workflows that build the pinned engine's wheels.
_CUDA_WHEELS = ((13, 2), (13, 0), (12, 5), (12, 4), (12, 3), (12, 2), (12, 1), (11, 8))
_NOT_FOR_WINDOWS = ((12, 3), (12, 2), (12, 1))
_WHEEL_GLIBC = (2, 35)
_OLDEST_WHEEL_CARD = (6, 0)
_NEWEST_CUDA_11_WHEEL_CARD = (8, 9)
_NEWEST_WHEEL_GENERATION = 9  # a later card gets only PTX, which the driver must compile, and none of its own kernels

# The first toolkit that compiles for each compute capability, and the oldest card that each major version keeps.
# CUDA 11.8 knows 9.0, but the engine's wheel workflow notes that it cannot compile the engine's code for it.
_FIRST_TOOLKIT = {
    (8, 0): (11, 0), (8, 6): (11, 1), (8, 7): (11, 4), (8, 9): (11, 8), (9, 0): (12, 0), (10, 0): (12, 8),
    (10, 1): (12, 8), (10, 3): (12, 9), (11, 0): (13, 0), (12, 0): (12, 8), (12, 1): (12, 9),
}  # fmt: skip
_OLDEST_TOOLKIT = (11, 0)  # the first with C++17
_OLDEST_CARD = {12: (5, 0), 13: (7, 5)}


@dataclass(frozen=True)
class Prebuilt:
    backend: str
    tag: str  # its folder in the index of wheels
    runtime_packages: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.runtime_packages:
            return f"the prebuilt {self.tag} wheel, with NVIDIA's runtime libraries"
        return f"the prebuilt {self.tag} wheel"


@dataclass(frozen=True)
class SourceBuild:
    backend: str
    flags: tuple[str, ...]
    toolkit: Toolkit | None = None

    def __str__(self) -> str:
        if self.toolkit:
            return f"a cuda build from source, with CUDA {dotted(self.toolkit.version)} in {self.toolkit.root}"
        return f"a {self.backend} build from source"


Recipe = Prebuilt | SourceBuild


@dataclass(frozen=True)
class SetupPlan(Viewable):
    backend: str
    reason: str
    recipes: list[Recipe]
    ruled_out: list[str]

    def _blocks(self) -> Iterable[Block]:
        yield Note(f"A {self.backend} engine, as {self.reason}. The first of these that proves to work is used:")
        for number, recipe in enumerate(self.recipes, 1):
            yield Note(f"  {number}. {recipe}")
        for reason in self.ruled_out:
            yield Note(f"Ruled out: {reason}.")
        if any(isinstance(recipe, Prebuilt) for recipe in self.recipes):
            yield Note("Prebuilt wheels have no RPC backend; `--rpc` insists on it.")


def detect(machine: Machine) -> tuple[str, str]:
    """The backend for this machine, and why."""
    if machine.driver_cuda:
        return "cuda", f"the NVIDIA driver runs CUDA up to {dotted(machine.driver_cuda)}"
    if machine.system == "darwin" and machine.processor == "arm64":
        return "metal", "this is an Apple silicon Mac"
    if amd.suit_rocm(machine.amd_targets) and machine.has_rocm:
        return "rocm", f"ROCm is installed, and supports {', '.join(machine.amd_targets)}"
    if machine.amd_targets:
        return "vulkan", f"there are AMD graphics ({', '.join(machine.amd_targets)}), but no ROCm for them"
    if "vulkaninfo" in machine.programs:
        return "vulkan", "Vulkan is installed"
    return "cpu", "no GPU was found"


def choose(machine: Machine, backend: str | None = None, *, source: bool | None = None, rpc: bool = False) -> SetupPlan:
    """`source` is True for only a build from source, and False for only prebuilt wheels."""
    if source is False and rpc:
        raise invalid("No prebuilt engine has the RPC backend.", "Use `--source`.")
    if backend:
        plan = _plan(machine, backend, "you asked for it", source, rpc)
    elif machine.driver_fault:
        raise LLMError(machine.driver_fault)
    else:
        plan = _plan(machine, *detect(machine), source, rpc)
        if plan.backend == "rocm":
            plan = _followed_by(plan, _plan(machine, "vulkan", "", source, rpc))
    if not plan.recipes:
        raise _nothing_suits(machine, plan.backend, source, plan.ruled_out)
    return plan


def choose_unasked(machine: Machine) -> SetupPlan:
    """For a load that is waiting: the GPU first, and a wheel before a compile, but any engine rather than none."""
    backend, reason = detect(machine)
    plan = SetupPlan(backend, reason, [], [])
    may_use_vulkan = backend == "rocm" or (backend == "cuda" and machine.has_vulkan)
    for each in dict.fromkeys([backend, "vulkan" if may_use_vulkan else "cpu", "cpu"]):
        plan = _followed_by(plan, _plan(machine, each, "", None, rpc=False, is_waiting=True))
    return plan


def _followed_by(plan: SetupPlan, other: SetupPlan) -> SetupPlan:
    return replace(plan, recipes=plan.recipes + other.recipes, ruled_out=plan.ruled_out + other.ruled_out)


def _plan(
    machine: Machine, backend: str, reason: str, source: bool | None, rpc: bool, *, is_waiting: bool = False
) -> SetupPlan:
    wheels: list[Recipe] = []
    builds: list[Recipe] = []
    ruled_out: list[str] = []
    if not (source or rpc):
        wheels += _wheels(machine, backend, ruled_out)
    if source is not False:
        builds += _source_builds(machine, backend, ruled_out)
    if backend in _QUICK_TO_COMPILE:
        builds_come_first = not is_waiting
    else:
        builds_come_first = backend == "cuda" and _wheels_have_only_ptx(machine)
    return SetupPlan(backend, reason, builds + wheels if builds_come_first else wheels + builds, ruled_out)


def _wheels_have_only_ptx(machine: Machine) -> bool:
    return any(generation > _NEWEST_WHEEL_GENERATION for generation, _ in machine.capabilities)


def _nothing_suits(machine: Machine, backend: str, source: bool | None, ruled_out: list[str]) -> LLMError:
    evidence = "\n".join(ruled_out)
    if source is False:
        return error(
            "no-prebuilt-engine", f"No prebuilt {backend} engine suits this machine.", evidence, "Use `--source`."
        )
    if not machine.has_compiler:
        return error("build-no-compiler", evidence=evidence)
    if backend == "cuda":
        return error("build-cuda-toolkit", evidence=evidence)
    fix = "Install the missing tool, or choose another `--backend`."
    return error("build-no-compiler", f"A {backend} engine cannot be built here.", evidence, fix)


def _wheels(machine: Machine, backend: str, ruled_out: list[str]) -> list[Prebuilt]:
    obstacle = _system_obstacle(machine, backend)
    if obstacle:
        ruled_out.append(f"prebuilt {backend} wheels, which {obstacle}")
        return []
    if backend == "rocm":
        return [Prebuilt(backend, "hip-radeon" if machine.system == "win32" else "rocm72")]
    if backend != "cuda":
        return [Prebuilt(backend, backend)]
    wheels = []
    unfit: dict[str, list[str]] = {}
    for cuda in sorted(_CUDA_WHEELS, key=lambda cuda: _is_beyond_driver(machine, cuda)):
        tag = f"cu{cuda[0]}{cuda[1]}"
        obstacle = _cuda_wheel_obstacle(machine, cuda)
        if obstacle:
            unfit.setdefault(obstacle, []).append(tag)
        else:
            wheels.append(Prebuilt(backend, tag, _runtime_packages(cuda)))
    ruled_out += [f"{', '.join(tags)} ({obstacle})" for obstacle, tags in unfit.items()]
    return wheels


def _system_obstacle(machine: Machine, backend: str) -> str | None:
    if backend == "metal" and machine.system != "darwin":
        return "are for macOS"
    if backend == "rocm" and machine.amd_targets and not amd.suit_rocm(machine.amd_targets):
        return f"have no code for {', '.join(machine.amd_targets)}"
    if backend not in ("cuda", "rocm"):
        return None
    if machine.processor != "x86_64" or machine.system not in ("linux", "win32"):
        return "are for Linux and Windows on x86-64"
    if backend == "cuda" and machine.system == "linux" and (machine.glibc or (0, 0)) < _WHEEL_GLIBC:
        return f"need glibc {dotted(_WHEEL_GLIBC)} or newer"
    return None


def _is_beyond_driver(machine: Machine, cuda: Version) -> bool:
    return bool(machine.driver_cuda and cuda > machine.driver_cuda)


def _cuda_obstacle(machine: Machine, cuda: Version) -> str | None:
    """Compiled code runs on any driver of its major version."""
    if machine.driver_cuda and cuda[0] > machine.driver_cuda[0]:
        return f"too new for the driver, which runs CUDA up to {dotted(machine.driver_cuda)}"
    oldest = max((card for major, card in _OLDEST_CARD.items() if major <= cuda[0]), default=(0, 0))
    for card in machine.capabilities:
        if card < oldest:
            return f"too new for a card of compute capability {dotted(card)}"
    return None


def _cuda_wheel_obstacle(machine: Machine, cuda: Version) -> str | None:
    if machine.system == "win32" and cuda in _NOT_FOR_WINDOWS:
        return "not built for Windows"
    for card in machine.capabilities:
        if card < _OLDEST_WHEEL_CARD or (cuda[0] == 11 and card > _NEWEST_CUDA_11_WHEEL_CARD):
            return f"no code for a card of compute capability {dotted(card)}"
    if _wheels_have_only_ptx(machine) and _is_beyond_driver(machine, cuda):
        return "only PTX for this card, too new for the driver to compile"
    return _cuda_obstacle(machine, cuda)


def _runtime_packages(cuda: Version) -> tuple[str, ...]:
    """The newest of a major version runs on all of that version's drivers, and knows the most cards."""
    suffix = f"-cu{cuda[0]}" if cuda[0] < 13 else ""
    return tuple(f"nvidia-{name}{suffix}>={dotted(cuda)},<{cuda[0] + 1}" for name in ("cuda-runtime", "cublas"))


def _toolkit_obstacle(machine: Machine, toolkit: Toolkit) -> str | None:
    for card in machine.capabilities:
        needed = _FIRST_TOOLKIT.get(card, _OLDEST_TOOLKIT)
        if toolkit.version < needed:
            return f"too old for a card of compute capability {dotted(card)}, which needs CUDA {dotted(needed)}"
    obstacle = _cuda_obstacle(machine, toolkit.version)
    if obstacle:
        return obstacle
    for card in machine.capabilities:
        if toolkit.capabilities and card not in toolkit.capabilities:  # such as a card newer than the table
            return f"it cannot compile for a card of compute capability {dotted(card)}"
    return None


def _source_builds(machine: Machine, backend: str, ruled_out: list[str]) -> list[SourceBuild]:
    if not machine.has_compiler:
        ruled_out.append(f"a {backend} build from source, as there is no C++ compiler")
        return []
    if backend == "cpu":
        return [SourceBuild(backend, _COMMON_FLAGS)]
    flags = (f"-D{_CMAKE_SWITCHES[backend]}=ON", *_COMMON_FLAGS)
    if backend == "cuda":
        return _cuda_builds(machine, flags, ruled_out)
    if backend == "metal" and machine.system != "darwin":
        ruled_out.append("a build from source, which needs macOS")
        return []
    if backend in _COMPILERS and _COMPILERS[backend] not in machine.programs:
        ruled_out.append(f"a build from source, as `{_COMPILERS[backend]}` is not on PATH")
        return []
    return [SourceBuild(backend, flags)]


def _cuda_builds(machine: Machine, flags: tuple[str, ...], ruled_out: list[str]) -> list[SourceBuild]:
    if not machine.toolkits:
        ruled_out.append("a build from source, as no CUDA toolkit (`nvcc`) was found")
    if machine.capabilities:
        # Named, as CMake's own choice would leave out the cards that CUDA_VISIBLE_DEVICES hides today.
        architectures = ";".join(f"{major}{minor}-real" for major, minor in machine.capabilities)
        flags += (f"-DCMAKE_CUDA_ARCHITECTURES={architectures}",)
    for toolkit in machine.toolkits:
        obstacle = _toolkit_obstacle(machine, toolkit)
        if not obstacle:
            where = (
                f"-DCMAKE_CUDA_COMPILER={toolkit.nvcc.as_posix()}",
                f"-DCUDAToolkit_ROOT={toolkit.root.as_posix()}",
            )
            return [SourceBuild("cuda", flags + where, toolkit)]
        ruled_out.append(f"CUDA {dotted(toolkit.version)} in {toolkit.root} ({obstacle})")
    return []
