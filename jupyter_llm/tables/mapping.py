"""Chooses how a map answers its rows."""

from __future__ import annotations

from ..backends.base import Backend
from ..core.options import MapOptions
from .inputs.questions import Partition, Questions
from .inputs.rows import Rows
from .runs.base import MapRun
from .runs.chat import ChatMap


def start_map(backend: Backend, rows: Rows, named: MapOptions, partition: Partition | None = None) -> MapRun:
    """Its options are checked, and nothing is computed yet."""
    questions = Questions(backend, rows, named, partition)
    if named.helper is not None:
        from .runs.helped import HelpedMap  # these two need NumPy, which is slow to import

        return HelpedMap(questions)
    if backend.ensure_loaded().embeds:
        from .runs.embedded import EmbeddingMap

        return EmbeddingMap(questions)
    return ChatMap(questions)
