"""The notebook as its front end has it. Our JupyterLab extension sends that just before a cell that needs it."""

from __future__ import annotations

import contextlib
from typing import Any

import msgspec

_TARGET = "jupyter_llm.outline"


class OutlineCell(msgspec.Struct, frozen=True):
    id: str
    type: str = "code"
    source: str = ""  # only above a cell that asks for the notebook
    output: str = ""  # as it was when that cell was queued


class _Message(msgspec.Struct, frozen=True):
    cell: str
    cells: list[OutlineCell]


class Outlines:
    def __init__(self, shell: Any) -> None:
        self._latest: _Message | None = None
        self.ever_listed: set[str] = set()  # so a cell that an outline lacks is known to have been deleted
        manager = getattr(getattr(shell, "kernel", None), "comm_manager", None)
        if manager:
            manager.register_target(_TARGET, self._receive)

    def _receive(self, _comm: object, opening: Any) -> None:
        with contextlib.suppress(msgspec.ValidationError):
            self._latest = msgspec.convert(opening["content"]["data"], _Message)
            self.ever_listed.update(cell.id for cell in self._latest.cells)

    def around(self, cell: str | None) -> list[OutlineCell]:
        """All the cells of its notebook, in order. Empty if the front end has not said."""
        return self._latest.cells if self._latest and self._latest.cell == cell else []
