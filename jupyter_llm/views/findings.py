"""The one way by which a warning reaches the user."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator

from ..core.findings import Finding
from ..core.replay import CellRun, settings
from .blocks import printable

Sink = Callable[[Finding], None]


@functools.lru_cache(256)
def _times_logged(found: Finding, cell: CellRun) -> Iterator[int]:
    return itertools.count()


def _log(found: Finding) -> None:
    """Log a finding. In a cell, one that a loop repeats is logged once."""
    cell = settings.running_cell()
    if cell and cell.run and next(_times_logged(found, cell)):
        return
    logging.getLogger("jupyter_llm").warning("%s", printable(str(found)))


_sink = contextvars.ContextVar[Sink]("sink", default=_log)


def emit(findings: Iterable[Finding]) -> None:
    """Show the user each warning and error among the findings."""
    for found in findings:
        if found.severity != "info":
            _sink.get()(found)


@contextlib.contextmanager
def emitting_to(sink: Sink) -> Iterator[None]:
    """Send findings to a front end that shows them in its own way, rather than to the log."""
    token = _sink.set(sink)
    try:
        yield
    finally:
        _sink.reset(token)
