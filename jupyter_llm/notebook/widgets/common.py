"""What the widgets share."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython
from IPython.display import display

from ...core.findings import as_finding
from ...views.blocks import Callout
from ...views.viewable import View, Viewable, html_of
from ..cells import has_front_end
from . import markup
from .panel import Panel

WIDE = {"width": "100%", "margin": "2px 0"}
ROW = {**WIDE, "flex_flow": "row wrap", "align_items": "center"}


class Pane(widgets.HTML):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(layout=WIDE)

    def show(self, view: Viewable | None) -> None:
        self.value = html_of(view) if view is not None else ""

    def fail(self, problem: Exception) -> None:
        self.show(View(Callout(as_finding(problem))))


def in_background(work: Callable[[], object]) -> None:
    threading.Thread(target=work, daemon=True).start()


class Latest:
    """Runs work off the kernel's thread. Requests that arrive meanwhile collapse into one more run."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._lock = threading.Lock()
        self._wanted = False

    def request(self, *_: object) -> None:
        if not self._wanted:
            self._wanted = True
            in_background(self._run)

    def _run(self) -> None:
        with self._lock:
            self._wanted = False
            self._work()


def present(widget: Any, fallback: str) -> None:
    """With a text for where widgets do not show, such as a reopened notebook."""
    panel = widget if isinstance(widget, Panel) else Panel([widget])
    view = {"version_major": 2, "version_minor": 0, "model_id": panel.model_id}
    display({"application/vnd.jupyter.widget-view+json": view, "text/plain": fallback}, raw=True)
    if has_front_end(get_ipython()):
        display({"text/html": markup.stand_in(fallback), "text/plain": ""}, raw=True)
