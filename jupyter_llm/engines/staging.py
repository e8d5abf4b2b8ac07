"""Puts one recipe's engine, and what it needs, in a folder that nothing uses yet."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import shlex
import tempfile
import zipfile
from pathlib import Path

from ..core.engines import ENGINE, ENGINE_VERSION, InstalledEngine
from ..core.findings import error, writing
from ..core.storage import cache_dir, digest
from . import installer
from .recipes import Prebuilt, Recipe, SourceBuild

REQUIREMENT = f"{ENGINE}=={ENGINE_VERSION}"
_WITHOUT_COMMON = Path(__file__).with_name("without_common.cmake")


def prebuilt_arguments(recipe: Prebuilt, index: str) -> list[str]:
    # Not --index-url: the user's other indexes would be searched too, and might supply another build.
    page = f"{index}/{recipe.tag}/{ENGINE}/"
    return ["--no-deps", "--no-index", "--only-binary", ":all:", "--find-links", page, REQUIREMENT]


def stage_prebuilt(recipe: Prebuilt, index: str, folder: Path) -> InstalledEngine:
    try:
        _install(prebuilt_arguments(recipe, index), folder, f"Fetching the {recipe.tag} engine")
    except installer.InstallerFailed as failure:
        raise failure.explained(
            "no-prebuilt-engine", f"No {recipe.tag} wheel of {REQUIREMENT} could be fetched."
        ) from None
    if recipe.runtime_packages:
        _add_packages(list(recipe.runtime_packages), "NVIDIA's runtime libraries", folder)
    _add_missing_dependencies(folder)
    # Their layout differs between CUDA versions and systems.
    libraries = [*folder.glob("nvidia/**/*.so*"), *folder.glob("nvidia/**/*.dll")]
    return InstalledEngine(folder, tuple(sorted({str(path.parent.relative_to(folder)) for path in libraries})))


def stage_source_build(recipe: SourceBuild, folder: Path) -> InstalledEngine:
    stage = f"Compiling the {recipe.backend} engine"
    include = f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={_WITHOUT_COMMON.as_posix()}"
    variables = {"CMAKE_ARGS": f"{_cmake_arguments(recipe)} {shlex.quote(include)}"}
    # Without --no-cache-dir, an installer hands back the wheel that it built last time, whatever its flags.
    from_source = ["--verbose", "--no-deps", "--no-cache-dir", "--no-binary", ENGINE, REQUIREMENT]
    try:
        if installer.has_pip() and not cached_wheel(recipe):
            _compile_into_cache(recipe, from_source, stage, variables)
        wheel = cached_wheel(recipe)
        if wheel:
            _install(["--no-deps", "--no-index", str(wheel)], folder, "Unpacking the engine")
        else:  # uv can build a package only to install it
            installer.run([*installer.install_command(), "--target", str(folder), *from_source], stage, variables)
    except installer.InstallerFailed as failure:
        raise failure.explained("setup-failed", f"The {recipe.backend} engine could not be built.") from None
    _add_missing_dependencies(folder)
    if recipe.toolkit:
        return InstalledEngine(folder, tuple(map(str, recipe.toolkit.runtime_folders())))
    return InstalledEngine(folder)


def _cmake_arguments(recipe: SourceBuild) -> str:
    return f"{os.environ.get('CMAKE_ARGS', '')} {shlex.join(recipe.flags)}".strip()


def cache_folder(recipe: SourceBuild) -> Path:
    """Named by all that shapes the wheel, and by no checkout's path. It suits only this kind of processor."""
    build = [ENGINE_VERSION, _cmake_arguments(recipe), _WITHOUT_COMMON.read_text(encoding="utf-8")]
    system = [platform.system(), platform.machine(), platform.libc_ver(), _processor_features()]
    return cache_dir() / "engine" / digest([build, system, recipe.toolkit and recipe.toolkit.version])


def _processor_features() -> list[str]:
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return [platform.processor()]
    return re.findall(r"^(?:flags|Features).*", cpuinfo.read_text(), re.MULTILINE)[:1]


def cached_wheel(recipe: Recipe) -> Path | None:
    if isinstance(recipe, Prebuilt):
        return None
    return next(filter(zipfile.is_zipfile, cache_folder(recipe).glob("*.whl")), None)


def _compile_into_cache(recipe: SourceBuild, from_source: list[str], stage: str, variables: dict[str, str]) -> None:
    cache = cache_folder(recipe)
    with writing(cache):
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as draft:  # so that the cache never has half a wheel
            command = [*installer.pip_command(), "wheel", "--wheel-dir", draft, *from_source]
            installer.run(command, stage, variables)
            for wheel in Path(draft).glob("*.whl"):
                os.replace(wheel, cache / wheel.name)


def _install(arguments: list[str], folder: Path, stage: str) -> None:
    installer.run([*installer.install_command(), "--target", str(folder), *arguments], stage)


def _add_packages(requirements: list[str], what: str, folder: Path) -> None:
    try:
        _install(["--only-binary", ":all:", *requirements], folder, f"Fetching {what}")
    except installer.InstallerFailed as failure:
        found = failure.explained("setup-failed").finding
        if found.id == "disk-full":
            raise error(found.id, found.summary, found.evidence) from None
        fix = f"Check that your package index is reachable, and has {' and '.join(requirements)}."
        raise error("setup-failed", f"Could not fetch {what}.", found.evidence, fix) from None


def _add_missing_dependencies(folder: Path) -> None:
    """An environment that never had the engine lacks some of the packages that it imports."""
    missing = []
    for staged in importlib.metadata.distributions(name=ENGINE, path=[str(folder)]):
        for requirement in staged.requires or []:
            name = re.split(r"[^\w.-]", requirement)[0]
            if ";" not in requirement and not any(importlib.metadata.distributions(name=name)):
                missing.append(requirement)
    if missing:
        _add_packages(missing, "the engine's dependencies", folder)
