"""Questions about the machine and its model files, which need no worker."""

from __future__ import annotations

import os

from ..files import catalog
from ..files.check import ModelInfo, check
from ..files.resolve import resolve
from ..manager.inventory import Devices, inventory
from .progress import progress_bar


def models() -> catalog.FoundModels:
    """The models already on this machine. `load` accepts each by its name."""
    return catalog.models()


def devices() -> Devices:
    """The GPUs, as the driver and the engine see them, and the CPU."""
    return inventory()


def inspect(source: str | os.PathLike[str]) -> ModelInfo:
    """A model's architecture, size, quantisation, context, template, parts and tensors."""
    with progress_bar() as progress:
        return check(resolve(source, progress=progress).path)
