"""An administrator's limits, which hold for every load."""

from __future__ import annotations

import os
from dataclasses import replace

from ..core.findings import LLMError, finding
from ..core.options import DEFAULT_CTX, DEFAULT_KEEP_ALIVE, DEFAULT_PARALLEL, LoadOptions
from ..core.options.declaration import Keywords, validate
from ..files.source import Source
from ..hardware.host import default_threads

VARIABLE = "JUPYTER_LLM_LIMITS"
_LIMITED = ("ctx", "parallel", "threads", "keep_alive")


def within_limits(source: Source, options: LoadOptions) -> tuple[Source, LoadOptions]:
    """The options, named or not, lowered to the limits; and the source, with a finding for each named one that was."""
    limits = _limits()
    if not limits:
        return source, options
    asked = options.named(limits)
    defaults = {
        "ctx": min(DEFAULT_CTX, source.describe().context or DEFAULT_CTX),
        "parallel": DEFAULT_PARALLEL,
        "threads": default_threads(),
        "keep_alive": DEFAULT_KEEP_ALIVE,
    }
    wished = defaults | asked
    # An automatic context is always named, or it would grow on a roomy card.
    lowered: Keywords = {
        name: min(limit, wished[name]) for name, limit in limits.items() if wished[name] > limit or name == "ctx"
    }
    notices = [
        finding(
            "settings-reduced",
            f"`{name}` is {limits[name]:g} instead of {value:g}, as that is this machine's limit.",
            fix=f"Ask for no more, or ask whoever set `{VARIABLE}`.",
            severity="warning",
        )
        for name, value in asked.items()
        if value > limits[name]
    ]
    return replace(source, findings=[*source.findings, *notices]), replace(options, **lowered)


def _limits() -> Keywords:
    settings = (setting.partition("=") for setting in os.environ.get(VARIABLE, "").split(",") if setting.strip())
    given = {name.strip(): value.strip() for name, _, value in settings}
    try:
        return validate({name: LoadOptions.declared()[name] for name in _LIMITED}, given)
    except LLMError as problem:
        summary = f"In `{VARIABLE}`, which takes limits such as `ctx=1024,keep_alive=5m`: {problem.finding.summary}"
        raise LLMError(replace(problem.finding, summary=summary)) from None
