"""Gives a checkout's .venv its engine. `run.py` runs this once everything else is installed."""

from __future__ import annotations

import importlib.metadata
import os
import sys
from dataclasses import replace

from ..core import engines
from ..core.engines import ENGINE, ENGINE_VERSION
from ..core.findings import LLMError
from ..manager.devices import engine_build
from ..views.progress import progress_bar
from . import installer, staging, wheel_index
from .install import Installation, exclusively, install_first_that_works, installed_gpu_libraries
from .machine import Machine, this_machine
from .recipes import Prebuilt, SetupPlan, choose, detect

_FAILED = 1
_INTERRUPTED = 130


def _say(text: object) -> None:
    print(f"run.py: {text}", file=sys.stderr, flush=True)


def _has_package() -> bool:
    return any(found.version == ENGINE_VERSION for found in importlib.metadata.distributions(name=ENGINE))


def provide_engine(machine: Machine) -> None:
    has_gpu_engine = bool(engines.current() or _has_package()) and bool(installed_gpu_libraries())
    works = _has_package() and engine_build.survey(fresh=True).works
    if works and (has_gpu_engine or engines.current()):  # the second is a choice made with `jupyter llm setup`
        return
    if machine.driver_fault or detect(machine)[0] != "cpu":
        try:
            _install(_source_first(choose(machine)))
            return
        except LLMError as problem:
            _say(f"the GPU engine could not be set up. {problem}")
        # One that does not even load beside its card is not worth keeping.
        has_gpu_engine = has_gpu_engine and engine_build.survey(fresh=True).works
        if not has_gpu_engine:
            _say("models will run on the CPU. To try the GPU again: python3 run.py jupyter llm setup --yes")
    if has_gpu_engine:
        _say("keeping your GPU engine as it is. To replace it: python3 run.py jupyter llm setup --yes")
    elif not works or (machine.has_compiler and "RPC" not in engine_build.survey().backends):
        _install(choose(machine, "cpu"))


def _source_first(plan: SetupPlan) -> SetupPlan:
    """The tests and notebooks use the RPC backend, which prebuilt wheels lack."""
    return replace(plan, recipes=sorted(plan.recipes, key=lambda recipe: isinstance(recipe, Prebuilt)))


def _install(plan: SetupPlan) -> None:
    first = plan.recipes[0]
    if isinstance(first, Prebuilt) or staging.cached_wheel(first):
        _say(f"installing the engine: {first}.")
    else:
        _say(f"compiling the engine, once: {first}. That takes minutes, and far longer for CUDA or ROCm.")
    with progress_bar():
        installation = install_first_that_works(plan)
        _copy_into_environment(installation)
    _say(installation)


def _copy_into_environment(installation: Installation) -> None:
    """Installers then see that the requirement is met, and do not compile an engine of their own."""
    recipe = installation.recipe
    if isinstance(recipe, Prebuilt):
        arguments = staging.prebuilt_arguments(recipe, wheel_index.locate())
    else:
        arguments = ["--no-deps", "--no-index", "--find-links", str(staging.cache_folder(recipe)), staging.REQUIREMENT]
    try:
        installer.run([*installer.install_command(), "--force-reinstall", *arguments], "Installing the engine")
    except installer.InstallerFailed as failure:
        summary = "The new engine works, but could not be added to .venv's packages."
        raise failure.explained("setup-failed", summary) from None
    if not installation.engine.runtime_folders:  # the package is then all that a worker needs
        engines.switch_to_package()


def main() -> int:
    os.environ.pop("LLAMA_CPP_LIB_PATH", None)  # it is the environment's own engine that is judged here
    try:
        with progress_bar(), exclusively():
            provide_engine(this_machine())
    except LLMError as problem:
        _say(problem)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
