"""Reads safetensors files. Its own library cannot hand bfloat16 to NumPy."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from ...core.findings import error
from .checkpoint import refuse

Floats = npt.NDArray[np.float32]
# A tensor's shape, and how to get its values when it is its turn to be written.
Pending = tuple[tuple[int, ...], Callable[[], Floats]]
_MAX_HEADER = 100_000_000  # the format's own limit
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Weight:
    path: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def read(self) -> Floats:
        if self.dtype not in _STORED_AS:
            raise refuse(f"it holds {self.dtype} weights")
        raw = np.fromfile(self.path, _STORED_AS[self.dtype], math.prod(self.shape), offset=self.offset)
        if self.dtype == "BF16":  # the upper half of a float32
            return (raw.astype(np.uint32) << 16).view(np.float32).reshape(self.shape)
        return raw.astype(np.float32).reshape(self.shape)


def read_weights(files: Iterable[Path]) -> dict[str, Weight]:
    weights = {}
    for path in files:
        size = path.stat().st_size
        with path.open("rb") as file:
            prefix = file.read(8)
            if prefix == b"version ":
                raise error("lfs-pointer", f"{path.name} is a Git LFS pointer, not the weights.")
            length = int.from_bytes(prefix, "little")
            try:
                table = json.loads(file.read(min(length, size, _MAX_HEADER)))
            except ValueError:
                raise error("truncated-file", f"{path.name} has no valid safetensors header.") from None
        table.pop("__metadata__", None)
        for name, entry in table.items():
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            if end > size:
                raise error("truncated-file", f"{path.name} ends before its tensor {name}.")
            weights[name] = Weight(path, entry["dtype"], tuple(entry["shape"]), start)
    return weights
