"""Questions about the machine and its model files, which start no worker."""

from __future__ import annotations

import os

from ..core.findings import Finding, LLMError, known_keywords
from ..diagnosis import report
from ..diagnosis.report import Report
from ..files import catalog
from ..files.check import ModelInfo, check
from ..files.resolve import resolve
from ..manager.devices.inventory import Devices, inventory
from .model import Model
from .progress import progress_bar
from .session import DEFAULT, SourceName


@known_keywords
def models() -> catalog.FoundModels:
    """The models already on this machine. `load` accepts each by its name."""
    return catalog.describe(catalog.entries())


@known_keywords
def devices() -> Devices:
    """The GPUs, as the driver and the engine see them, and the CPU."""
    return inventory()


@known_keywords
def inspect(source: Model | SourceName) -> ModelInfo:
    """A model's architecture, size, quantisation, context, template, parts and tensors."""
    with progress_bar() as progress:
        return check(resolve(source.path if isinstance(source, Model) else source, progress=progress).path)


@known_keywords
def doctor(model: Model | SourceName | None = None, log: str | os.PathLike[str] | None = None) -> Report:
    """Check the machine, and a model's file and fit. Given a log (its text or a `Path`), judge only that."""
    if log is not None:
        return report.of_log(log)
    if isinstance(model, Model):
        return report.of_machine(lambda: [*(check(model.path).findings if model.path else []), *model.findings])
    return report.of_machine(None if model is None else lambda: _check_model(model))


def _check_model(source: SourceName) -> list[Finding]:
    with progress_bar() as progress:
        found = resolve(source, progress=progress)
    known = [*found.findings, *check(found.path).findings]
    try:
        return [*known, *DEFAULT.plan(source).findings]
    except LLMError as problem:
        return [*known, problem.finding]
