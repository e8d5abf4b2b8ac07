"""Tries a plan's recipes in turn, and switches to the first engine that is proved. Until then nothing changes."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from ..core import activity, engines
from ..core.engines import InstalledEngine
from ..core.findings import Finding, LLMError, error, writing
from ..core.storage import locked
from ..manager.devices.engine_build import Survey
from ..views.blocks import Block, Callout, Note
from ..views.viewable import Viewable
from . import staging, wheel_index
from .machine import this_machine
from .proof import Proof, prove
from .recipes import Prebuilt, Recipe, SetupPlan, choose

# Faults of the machine, which the next recipe would meet too, after another long download.
_HOPELESS = {"disk-full", "cannot-write", "invalid-argument"}
_HOPELESS_FOR_ITS_BACKEND = {
    "gpu-not-visible", "driver-library-mismatch", "container-lost-gpu", "cuda-init-unknown-error", "amd-kfd-permission",
}  # fmt: skip
# Signs that the system has changed since a cached wheel was compiled.
_STALE_WHEEL = {"shared-library-load-failed", "cpu-missing-instructions"}


@dataclass(frozen=True)
class Failure:
    recipe: Recipe
    finding: Finding

    def __str__(self) -> str:
        return f"{self.recipe}: {self.finding.summary} [{self.finding.id}]"


@dataclass(frozen=True)
class Installation(Viewable):
    recipe: Recipe
    engine: InstalledEngine
    proof: Proof
    failures: list[Failure]

    def _blocks(self) -> Iterable[Block]:
        for failure in self.failures:
            yield Note(f"Passed over {failure}")
        yield Note(f"Installed {self.recipe}. It computed correctly on: {', '.join(self.proof.computed_on)}.")
        yield from map(Callout, self.proof.warnings)
        if "RPC" not in self.proof.backends:
            yield Note("It has no RPC backend; `--rpc` builds one that has.")
        if os.environ.get("LLAMA_CPP_LIB_PATH"):
            yield Note("`LLAMA_CPP_LIB_PATH` is set, so loads use the libraries there until you unset it.")
        else:
            yield Note("Done. The next load uses it; no kernel needs a restart.")


def installed_gpu_libraries() -> list[str]:
    """Those of the engine in use, whether or not it loads here."""
    try:
        return Survey().gpu_libraries()
    except LLMError:
        return []


def plan_setup(backend: str | None, *, source: bool | None, rpc: bool) -> SetupPlan:
    plan = choose(this_machine(), backend, source=source, rpc=rpc)
    gpu_libraries = installed_gpu_libraries()
    # Such as on a cluster's login node. An Intel Mac's engine always has Metal.
    if not backend and plan.backend == "cpu" and any("metal" not in name for name in gpu_libraries):
        raise error(
            "gpu-not-visible",
            "This machine shows no GPU, and a CPU engine would replace your GPU engine.",
            f"installed: {gpu_libraries[0]}",
            "Run this where the GPU is, or add `--backend cpu`.",
        )
    return plan


def install(plan: SetupPlan) -> Installation:
    with exclusively():
        return install_first_that_works(plan)


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """One set-up at a time for an environment. However it ends, what it leaves unused is removed."""
    home = engines.home()
    with writing(home):
        home.mkdir(parents=True, exist_ok=True)
    with locked(home / "setup.lock", waiting=lambda holder: activity.report(f"Waiting for the set-up in {holder}")):
        # Kept until the next switch, as a load may have chosen it and not yet started its worker.
        previous = engines.current()
        try:
            yield
        finally:
            _remove_unused(home, [previous, *engines.chosen()])


def install_first_that_works(plan: SetupPlan, *, automatic: bool = False) -> Installation:
    failures: list[Failure] = []
    recipes = list(plan.recipes)
    index = ""
    while recipes:
        recipe = recipes.pop(0)
        folder = engines.home() / f"{recipe.backend}-{os.urandom(4).hex()}"
        reused_wheel = staging.cached_wheel(recipe)
        try:
            if isinstance(recipe, Prebuilt):
                index = index or wheel_index.locate()
                engine = staging.stage_prebuilt(recipe, index, folder)
            else:
                engine = staging.stage_source_build(recipe, folder)
            proof = prove(engine, recipe)
        except LLMError as problem:
            shutil.rmtree(folder, ignore_errors=True)
            failures.append(Failure(recipe, problem.finding))
            if problem.finding.id in _HOPELESS:
                break
            if problem.finding.id in _HOPELESS_FOR_ITS_BACKEND:
                recipes = [other for other in recipes if other.backend != recipe.backend]
            if isinstance(recipe, Prebuilt) and not index:
                recipes = [other for other in recipes if not isinstance(other, Prebuilt)]
            if reused_wheel and problem.finding.id in _STALE_WHEEL:
                with writing(reused_wheel):
                    reused_wheel.unlink(missing_ok=True)
                recipes.insert(0, recipe)
            continue
        with writing(engines.home()):
            engines.switch_to(engine, automatic=automatic)
        return Installation(recipe, engine, proof, failures)
    raise _all_failed(failures, plan)


def _all_failed(failures: list[Failure], plan: SetupPlan) -> LLMError:
    """An engine that was there and failed says more than a wheel that was absent."""
    telling = [failure for failure in failures if failure.finding.id != "no-prebuilt-engine"]
    chief = (telling or failures)[-1]
    lines = [chief.finding.evidence, *(f"tried {failure}" for failure in failures)]
    lines += [f"ruled out {reason}" for reason in plan.ruled_out]
    summary = f"No new engine was installed, and nothing has changed. {chief.finding.summary}"
    found = replace(chief.finding, summary=summary, evidence="\n".join(filter(None, lines)))
    if found.id in ("shared-library-load-failed", "backend-not-loaded"):  # their usual fix is to run set-up
        other_way = "`--source`" if isinstance(chief.recipe, Prebuilt) else "`--prebuilt`"
        found = replace(found, fix=f"Install the library that it lacks, if one is named, or try {other_way}.")
    return LLMError(found)


def _remove_unused(home: Path, keep: list[InstalledEngine | None]) -> None:
    kept = {engine.folder for engine in keep if engine}
    for folder in home.iterdir():
        if folder.is_dir() and folder not in kept and not _in_use(folder):
            shutil.rmtree(folder, ignore_errors=True)


def _in_use(folder: Path) -> bool:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if str(folder) in process.environ().get("PYTHONPATH", "").split(os.pathsep):
                return True
    return False
