"""Sets up an engine when work first needs one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ..core import engines
from ..core.findings import LLMError, finding
from ..views.findings import emit

P = ParamSpec("P")
T = TypeVar("T")


def setting_up_engine(work: Callable[P, T]) -> Callable[P, T]:
    """The work runs first, and again after set-up, so that a mistyped name or a bad file costs no installation."""

    @functools.wraps(work)
    def with_engine(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return work(*arguments, **keywords)
        except LLMError as problem:
            if problem.finding.id != "engine-missing" or not engines.sets_up_automatically():
                raise
        _set_up()
        return work(*arguments, **keywords)

    return with_engine


def _set_up() -> None:
    from .install import exclusively, install_first_that_works
    from .machine import this_machine
    from .recipes import choose_unasked

    with exclusively():
        if engines.current():  # another process has done it meanwhile
            return
        plan = choose_unasked(this_machine())
        summary = f"Setting up the engine, which is done once: {plan.recipes[0]}, as {plan.reason}."
        fix = f"None is needed. To forbid this, set `{engines.AUTOMATIC_SETUP}=0`."
        emit([finding("engine-missing", summary, fix=fix, severity="warning")])
        installation = install_first_that_works(plan, automatic=True)
    emit(installation.proof.warnings)
    if installation.recipe.backend != plan.backend:
        summary = f"No {plan.backend} engine could be set up, so {installation.recipe} is used."
        evidence = "\n".join([*map(str, installation.failures), *(f"ruled out {each}" for each in plan.ruled_out)])
        emit([finding("setup-failed", summary, evidence, "To try again, run `jupyter llm setup --yes`.", "warning")])
