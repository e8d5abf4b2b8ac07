"""`%llm_monitor`: live memory, speed and queues."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets

from ...client import panels
from ...manager import status
from ...manager.devices.inventory import recent_inventory
from ...views.blocks import Note, Title
from ...views.viewable import View, blocks_of
from . import markup
from .common import ROW, WIDE, Pane, in_background
from .panel import Panel


class _WorkerRow(widgets.VBox):  # type: ignore[misc]
    def __init__(self, worker: status.WorkerStatus) -> None:
        self._worker = worker
        self._stopping = False
        self._title = Pane()
        self.body = Pane()
        self._problem = Pane()
        self._title.layout = {"flex": "1", "min_width": "0", "margin": "2px 0"}
        self.unload = widgets.Button(
            description="Unload", tooltip="Unload it for every notebook", layout={"width": "6em"}
        )
        self.unload.on_click(self._start_unload)
        self._server_unload = widgets.HTML(layout={"margin": "0"})
        heading = widgets.HBox([self._title, self._server_unload, self.unload], layout=ROW)
        super().__init__([heading, self.body, self._problem])

    @property
    def is_unloading(self) -> bool:
        return self._stopping or self._worker.state == "draining"

    def show(self, worker: status.WorkerStatus) -> None:
        self._worker = worker
        pids = f"pid {worker.pid}"
        if worker.replica_pids:
            pids = f"pids {', '.join(map(str, worker.replica_pids))}"
        self._title.show(View(Title(worker.name, pids)))
        self.body.show(panels.worker_card(worker))

    def offer_server_unload(self, offered: bool) -> None:
        """Where our extension is, its button then takes the place of the kernel's."""
        if offered:
            self._server_unload.value = markup.server_unload_button(self._worker.name, self._worker.pid)
            self.unload.layout.display = markup.WITHOUT_EXTENSION
        else:
            self._server_unload.value = ""
            self.unload.layout.display = None

    def _start_unload(self, *_: object) -> None:
        if not self.is_unloading:
            self._stopping = self.unload.disabled = True
            in_background(self._unload)

    def _unload(self) -> None:
        try:
            status.stop(self._worker.pid)
        except Exception as problem:
            self._stopping = False
            self._problem.fail(problem)


class Monitor(Panel):
    def __init__(self) -> None:
        self._rows: dict[int, _WorkerRow] = {}
        self.devices = Pane()
        self.workers = widgets.VBox(layout=WIDE)
        close = widgets.Button(description="Close", layout={"width": "6em"})
        close.on_click(lambda _: self.close())
        super().__init__([self.devices, self.workers, close])

    def poll(self) -> None:
        try:
            running = status.statuses()
            idle = [] if running else [Note("No model is loaded.")]
            self.devices.show(View(*blocks_of(panels.devices_card(recent_inventory())), *idle))
        except Exception as problem:
            running = status.Statuses()  # what was last seen may be untrue by now
            self.devices.fail(problem)
        with self.lock:
            self._rows = {worker.pid: self._rows.get(worker.pid) or _WorkerRow(worker) for worker in running}
            for worker in running:
                self._rows[worker.pid].show(worker)
            self.workers.children = tuple(self._rows.values())
            self.update_controls()
        self.show_heartbeat()

    def can_act(self, control: Any) -> bool:
        return not any(control is row.unload and row.is_unloading for row in self._rows.values())

    def update_controls(self) -> None:
        with self.lock:
            super().update_controls()
            for row in self._rows.values():
                row.offer_server_unload(self.busy and not row.is_unloading)

    def busy_notice(self) -> str:
        if not self._rows:
            return super().busy_notice()
        return markup.busy_notice(
            "To unload a model, stop the cell first, or run “jupyter llm stop NAME” in a terminal.",
            "Unload still works, through the Jupyter server.",
        )
