"""`%llm_monitor`: live memory, speed and queues."""

from __future__ import annotations

import threading
from typing import Any

import ipywidgets as widgets

from ...client import panels
from ...core.findings import LLMError
from ...manager import status
from ...manager.devices.inventory import recent_inventory
from ...views.blocks import Note, Title
from ...views.viewable import Card, blocks_of
from .common import ROW, WIDE, Pane, in_background

POLL_SECONDS = 1.5


class _WorkerRow(widgets.VBox):  # type: ignore[misc]
    def __init__(self, worker: status.WorkerStatus) -> None:
        self._title, self.body = Pane(), Pane()
        self._title.layout.width = "auto"
        self.unload = widgets.Button(
            description="Unload", tooltip="Unload it for every notebook", layout={"width": "6em"}
        )
        self.unload.on_click(lambda _: in_background(lambda: status.stop(worker.pid)))
        super().__init__(
            [widgets.HBox([self._title, self.unload], layout={**ROW, "justify_content": "space-between"}), self.body]
        )

    def show(self, worker: status.WorkerStatus) -> None:
        pids = f"pid {worker.pid}"
        if worker.replica_pids:
            pids = f"pids {', '.join(map(str, worker.replica_pids))}"
        self._title.show(Card(Title(worker.name, pids)))
        self.body.show(panels.worker_card(worker))


class Monitor(widgets.VBox):  # type: ignore[misc]
    def __init__(self) -> None:
        self._halt = threading.Event()
        self._rows: dict[int, _WorkerRow] = {}
        self.devices, self.workers = Pane(), widgets.VBox(layout=WIDE)
        close = widgets.Button(description="Close", layout={"width": "6em"})
        close.on_click(lambda _: self.close())
        super().__init__([self.devices, self.workers, close], _view_count=0)
        self.observe(self._views_changed, "_view_count")
        self._poll()

    def _views_changed(self, change: Any) -> None:
        """Clearing the output or closing the notebook removes its views, but tells the widget nothing else."""
        if not change.new:
            self._halt.set()
        elif self._halt.is_set():
            self._poll()

    def close(self) -> None:
        self._halt.set()
        super().close()

    def _poll(self) -> None:
        halt = self._halt = threading.Event()

        def loop() -> None:
            while not halt.is_set():
                try:
                    self._refresh()
                except LLMError as problem:
                    self.devices.fail(problem)
                halt.wait(POLL_SECONDS)

        threading.Thread(target=loop, name="jupyter-llm monitor", daemon=True).start()

    def _refresh(self) -> None:
        running = status.statuses()
        idle = [] if running else [Note("No model is loaded.")]
        self.devices.show(Card(*blocks_of(panels.devices_card(recent_inventory())), *idle))
        self._rows = {worker.pid: self._rows.get(worker.pid) or _WorkerRow(worker) for worker in running}
        for worker in running:
            self._rows[worker.pid].show(worker)
        self.workers.children = tuple(self._rows.values())
