"""Output that changes while a cell runs, and stays in the saved notebook."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from ...core import activity
from ...core.replay import settings
from ...views.blocks import Callout, Meter
from ...views.findings import emitting_to
from ...views.progress import progress_line, show_progress_with, throttled
from ...views.viewable import View, Viewable, html_of, plain_text
from ..cells import has_front_end, running_cell

_REDRAW_SECONDS = 0.15
_QUIET_SECONDS = 0.3


class Output:
    """One display, made at its first use."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, bundle: dict[str, str]) -> None:
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = DisplayHandle()
            self._handle.display(bundle, raw=True)

    def view(self, view: Viewable) -> None:
        self.show({"text/html": html_of(view), "text/plain": plain_text(view)})

    def blank(self) -> None:
        if self._handle:
            self.show({"text/plain": ""})


def show(shell: Any, view: Viewable, output: Output | None = None) -> None:
    if has_front_end(shell):
        (output or Output()).view(view)
    else:
        print(plain_text(view))


@contextlib.contextmanager
def working(shell: Any, *, keep: bool = False) -> Iterator[Output]:
    """A progress bar, in an output that the result then takes over. After a failure it is wiped, unless `keep`."""
    output = Output()
    display = throttled(
        lambda stage, fraction: output.view(View(Meter(stage, fraction))), _REDRAW_SECONDS, _QUIET_SECONDS
    )
    try:
        with activity.running(display) if has_front_end(shell) else progress_line():
            yield output
    except BaseException:
        if not keep:
            output.blank()
        raise


def showing_findings(shell: Any) -> contextlib.AbstractContextManager[None]:
    """In the cell's own style, rather than as the red band of a log."""
    return emitting_to(lambda found: show(shell, View(Callout(found))))


def serve_python_calls_in_cells() -> None:
    """Show the Python API's progress in the cell, as a bar on stderr would leave an empty red band there."""
    show_progress_with(_temporary_progress)
    settings.running_cell = running_cell


@contextlib.contextmanager
def _temporary_progress() -> Iterator[None]:
    with working(get_ipython()) as output:
        yield
    output.blank()
