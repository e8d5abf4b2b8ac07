"""Progress for callers with no front end of their own, once the work proves slow."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from ..core import activity
from ..core.activity import Display
from .blocks import Meter, printable

ProgressBar = Callable[[], contextlib.AbstractContextManager[None]]
_QUIET_SECONDS = 1.5


def throttled(show: Display, seconds: float, delay: float = 0) -> Display:
    due = time.monotonic() + delay

    def progress(stage: str, fraction: float | None) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + seconds
            show(stage, fraction)

    return progress


@contextlib.contextmanager
def progress_line() -> Iterator[None]:
    """One line on stderr, which is wiped at the end."""
    width = 0
    last = ""

    def show(stage: str, fraction: float | None) -> None:
        nonlocal width, last
        line = printable(Meter(stage, fraction).text())
        if line != last:
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
        width = max(width, len(line))
        last = line

    # A terminal gets an animation; a log file, a line now and then.
    watched = sys.stderr and sys.stderr.isatty()
    try:
        with activity.running(throttled(show, 0.2, _QUIET_SECONDS) if watched else throttled(show, 10, 10)):
            yield
    finally:
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)


_display: ProgressBar = progress_line


def show_progress_with(display: ProgressBar) -> None:
    """For the notebook front end, which this package may not import."""
    global _display
    _display = display


def progress_bar() -> contextlib.AbstractContextManager[None]:
    return _display()
