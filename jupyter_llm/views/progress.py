"""Progress for callers with no front end of their own, once the work proves slow."""

from __future__ import annotations

import contextlib
import functools
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..core import activity
from ..core.activity import Display
from .blocks import Meter, printable

ProgressBar = Callable[[], contextlib.AbstractContextManager[None]]
_QUIET_SECONDS = 1.5
_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 10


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
    """Progress on stderr: in a terminal a bar, which is wiped at the end, and in a log file a line now and then."""
    stack = contextlib.ExitStack()

    @functools.cache
    def open_bar() -> Any:
        from tqdm import tqdm  # late, as most work ends before a bar is due

        columns, rows = shutil.get_terminal_size()  # by its own measure, tqdm draws nothing if no size was set
        bar = tqdm(total=1, bar_format="{desc}", ascii=".#", leave=False, ncols=columns - 1, nrows=rows)
        return stack.enter_context(bar)

    def draw(stage: str, fraction: float | None) -> None:
        bar = open_bar()
        bar.bar_format = "{desc}" if fraction is None else "[{bar:20}] {percentage:.0f}% {desc}"
        bar.n = fraction or 0
        bar.set_description_str(printable(stage))

    def log(stage: str, fraction: float | None) -> None:
        print(printable(Meter(stage, fraction).text()), file=sys.stderr, flush=True)

    if sys.stderr and sys.stderr.isatty():
        display = throttled(draw, _REDRAW_SECONDS, _QUIET_SECONDS)
    else:
        display = throttled(log, _LOG_SECONDS, _LOG_SECONDS)
    with stack, activity.running(display):
        yield


_display: ProgressBar = progress_line


def show_progress_with(display: ProgressBar) -> None:
    """Replace the terminal's bar with the notebook's, which this package may not import."""
    global _display
    _display = display


def progress_bar() -> contextlib.AbstractContextManager[None]:
    return _display()
