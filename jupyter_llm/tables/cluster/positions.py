"""Tells each partition which computation it is in, and how many others are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dask.dataframe.api import new_collection
from dask.dataframe.dask_expr._expr import Blockwise
from dask.task_spec import Task


@dataclass(frozen=True)
class Position:
    computation: str
    number: int
    partitions: int


class _Positions(Blockwise):
    """Only an expression can know these: Dask's optimiser joins partitions, and drops those that `head` skips."""

    _parameters = ["frame"]  # noqa: RUF012

    @property
    def _meta(self) -> Any:
        return self.frame._meta  # noqa: SLF001

    def _task(self, name: Any, index: int) -> Task:
        return Task(name, Position, self._name, index, self.npartitions)


def positions_of(table: Any) -> Any:
    """For `map_partitions`: a table whose partitions are each a `Position`."""
    return new_collection(_Positions(table.expr))  # type: ignore[no-untyped-call]
