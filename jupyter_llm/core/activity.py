"""The long work that this thread is doing: where it reports its progress, and whether it is still wanted."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import NamedTuple

# What is happening, and the fraction done if that is known.
Display = Callable[[str, float | None], None]


class AbandonedError(Exception):
    """Ends work that is no longer wanted."""


class _Activity(NamedTuple):
    display: Display
    is_cancelled: Callable[[], bool]


_UNWATCHED = _Activity(lambda stage, fraction: None, lambda: False)
_current = contextvars.ContextVar("activity", default=_UNWATCHED)


@contextlib.contextmanager
def running(display: Display | None = None, *, is_cancelled: Callable[[], bool] | None = None) -> Iterator[None]:
    """What is not given is that of the activity around it."""
    outer = _current.get()
    token = _current.set(_Activity(display or outer.display, is_cancelled or outer.is_cancelled))
    try:
        yield
    finally:
        _current.reset(token)


def raise_if_cancelled() -> None:
    if _current.get().is_cancelled():
        raise AbandonedError


def report(stage: str, fraction: float | None = None) -> None:
    """Work may be abandoned wherever it reports."""
    raise_if_cancelled()
    _current.get().display(stage, fraction)
