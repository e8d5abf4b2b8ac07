"""The one way by which a warning reaches the user."""

from __future__ import annotations

import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterable, Iterator

from ..core.findings import Finding
from .blocks import printable

Sink = Callable[[Finding], None]


def _log(found: Finding) -> None:
    logging.getLogger("jupyter_llm").warning("%s", printable(str(found)))


_sink = contextvars.ContextVar[Sink]("sink", default=_log)


def emit(findings: Iterable[Finding]) -> None:
    """All but `info`."""
    for found in findings:
        if found.severity != "info":
            _sink.get()(found)


@contextlib.contextmanager
def emitting_to(sink: Sink) -> Iterator[None]:
    """For a front end that shows warnings in its own way, rather than in the log."""
    token = _sink.set(sink)
    try:
        yield
    finally:
        _sink.reset(token)
