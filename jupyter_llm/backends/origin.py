"""How a model was asked for. That is all by which a notebook that lacks the model can find its stored results."""

from __future__ import annotations

import os
from pathlib import PurePosixPath, PureWindowsPath
from typing import NamedTuple

from ..core.options.declaration import Keywords
from ..core.storage import digest

_SHAPING_OPTIONS = ("quant", "adapter", "projector", "chat_template", "kv_type", "image_tokens", "model", "version")


class Origin(NamedTuple):
    """Digests, as a checkpoint is handed out and a path may be private."""

    exact: str
    portable: str  # without the folders of absolute paths, which differ between machines

    @classmethod
    def of(cls, source: object, options: Keywords) -> Origin:
        given = [source, *(options.get(name) for name in _SHAPING_OPTIONS)]
        words = [str(word).strip().replace(os.sep, "/") for word in given]
        return cls(digest(words), digest(list(map(_without_folders, words))))


def _without_folders(word: str) -> str:
    path = PurePosixPath(word)
    return path.name if path.is_absolute() or PureWindowsPath(word).is_absolute() else word
