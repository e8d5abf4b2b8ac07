"""Questions about the machine and its model files, which start no worker."""

from __future__ import annotations

import os
from dataclasses import replace

from ..core.findings import Finding, LLMError, invalid
from ..core.signatures import public_call
from ..diagnosis import report
from ..diagnosis.report import Report
from ..engines.first_use import setting_up_engine
from ..files import catalog
from ..files.check import ModelInfo, check
from ..files.resolve import resolve
from ..manager.devices.inventory import Devices, inventory
from ..views.progress import progress_bar
from .model import Model
from .session import DEFAULT, SourceName


@public_call()
def models() -> catalog.FoundModels:
    """The models already on this machine. `load` accepts each by its name.

    Examples
    --------
    >>> "SmolLM2-135M-Instruct-Q8_0" in [found.name for found in llm.models()]
    True
    """
    return catalog.describe(catalog.entries())


@public_call()
def devices() -> Devices:
    """The GPUs, as the driver and the engine see them, and the CPU.

    Examples
    --------
    >>> llm.devices()[-1].name
    'CPU'
    """
    return inventory()


@public_call()
def inspect(source: Model | SourceName) -> ModelInfo:
    """A model's architecture, size, quantisation, context, template, parts and tensors.

    Of a GGUF on the hub, only the header is fetched.

    Parameters
    ----------
    source
        A loaded model, or what `load` takes.

    Examples
    --------
    >>> llm.inspect(model).architecture
    'llama'
    """
    if not isinstance(source, Model):
        with progress_bar():
            found = setting_up_engine(resolve)(source, headers_only=True)  # which only a conversion needs
        return replace(found.describe(), _notes=tuple(found.findings))
    if not source.path:
        raise invalid(f"{source.name} is served elsewhere, so it has no file here.", "Name a local model.")
    return check(source.path)


@public_call()
def doctor(model: Model | SourceName | None = None, log: str | os.PathLike[str] | None = None) -> Report:
    """Check the machine, and a model's file and fit. Given a log, judge only that.

    Parameters
    ----------
    model
        A loaded model, or what `load` takes.
    log
        The text of a log, or a `Path` to one. It may be from Ollama, llama.cpp, llama-cpp-python, LM Studio,
        KoboldCpp or text-generation-webui.

    Examples
    --------
    >>> llm.doctor(log="error loading model: unknown model architecture: 'qwen9'").findings[0].id
    'engine-too-old-for-model'
    """
    if log is not None:
        return report.of_log(log)
    if isinstance(model, Model):
        return report.of_machine(lambda: [*(check(model.path).findings if model.path else []), *model.findings])
    return report.of_machine(None if model is None else lambda: _check_model(model))


def _check_model(source: SourceName) -> list[Finding]:
    with progress_bar():
        found = resolve(source, headers_only=True)
    known = [*found.findings, *found.describe().findings]
    try:
        return list(dict.fromkeys([*known, *DEFAULT.plan(found, {}).findings]))
    except LLMError as problem:
        return [*known, problem.finding]
