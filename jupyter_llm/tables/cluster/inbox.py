"""Brings each partition's findings back to the caller, whatever is being computed from the map.

They cannot travel with the rows: Dask drops a partition's `attrs`, and a table written to disk never comes back.
"""

from __future__ import annotations

import contextlib
import contextvars
import json
import sys
import threading
import uuid
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from ...core.findings import Finding
from ...views.blocks import printable
from ...views.findings import emit
from .summaries import Summary, label_findings, partition_findings


@dataclass(frozen=True)
class Position:
    computation: str
    number: int  # of the partition


class Inbox:
    """The summaries of a map's latest computation. It lives in the caller's process, and pickles as a `Messenger`."""

    def __init__(self, remarks: list[Finding], choices: list[str], table: Any) -> None:
        self._remarks = remarks
        self._choices = choices
        self._topic = f"jupyter-llm-{uuid.uuid4().hex}"
        self._caller = threading.current_thread()
        self._context = contextvars.copy_context()
        self._lock = threading.RLock()
        self._table = table
        self._counted: int | None = None
        self._begin("")

    def _count_partitions(self) -> int:
        """Dask's optimiser joins small ones. It may read the table, so it is asked only during a computation."""
        if self._counted is None:
            self._counted = self._table.optimize().npartitions
        return self._counted

    def _begin(self, computation: str) -> None:
        self._computation = computation
        self._summaries: dict[int, Summary] = {}  # by number, so a partition that is computed again counts once
        self._unlogged: set[int] = set()
        self._warned: set[str] = set()

    def report(self, position: Position, summary: Summary) -> None:
        """Each kind of warning is logged when it first appears, as a map may take hours, and the sums at the end."""
        with self._lock:
            if position.computation != self._computation:
                self._begin(position.computation)
            self._summaries[position.number] = summary
            self._unlogged.add(position.number)
            if len(self._unlogged) == self._count_partitions():
                self._unlogged.clear()
                emit(self.findings)
                return
            new = [found for found in partition_findings([summary]) if found.id not in self._warned]
            self._warned.update(found.id for found in new if found.severity != "info")
            emit(map(_of_one_partition, new))

    def record(self, summaries: list[Summary]) -> list[Finding]:
        """For those that came back with the rows."""
        with self._lock:
            self._begin("")
            self._counted = len(summaries)
            self._summaries = dict(enumerate(summaries))
            return self.findings

    @property
    def findings(self) -> list[Finding]:
        with self._lock:
            summaries = [self._summaries[number] for number in sorted(self._summaries)]
        if not summaries:
            return [*self._remarks, Finding("rows-left-out", "info", "No partition has reported yet.")]
        found = [*partition_findings(summaries), *self._remarks, *label_findings(summaries, self._choices)]
        partitions = self._count_partitions()
        if len(summaries) < partitions:
            summary = f"These findings are of {len(summaries):,} of the {partitions:,} partitions."
            found.append(Finding("rows-left-out", "info", summary))
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph is pickled as it is sent, so this is when its client is known: it may be newer than the map."""
        client = _current_client()
        if not client:
            return Messenger, (None,)
        if threading.current_thread() is self._caller:  # a scheduler in this process pickles it too
            self._context = contextvars.copy_context()
            self._count_partitions()  # not on the client's own thread, which could not wait for it
        client.subscribe_topic(self._topic, self._hear)
        return Messenger, (self._topic,)

    def _hear(self, event: tuple[float, str]) -> None:
        """In the caller's context, so that a kernel shows the warnings under the cell that is computing."""
        position, summary = msgspec.convert(json.loads(event[1]), tuple[Position, Summary])
        self._context.copy().run(self.report, position, summary)


@dataclass(frozen=True)
class Messenger:
    topic: str | None  # None if the caller is not listening

    def report(self, position: Position, summary: Summary) -> None:
        worker = _current_worker()
        if worker and self.topic:  # it reaches the caller before the news that this task is done
            worker.log_event(self.topic, json.dumps(msgspec.to_builtins([position, summary])))
            return
        findings = [_of_one_partition(found) for found in partition_findings([summary]) if found.severity != "info"]
        if not worker:
            emit(findings)
            return
        for found in findings:
            sys.modules["distributed"].warn(printable(str(found)))  # every client hears these


def _of_one_partition(found: Finding) -> Finding:
    return replace(found, summary=f"In one partition: {found.summary}")


def _current_client() -> Any:
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].Client.current()
    return None


def _current_worker() -> Any:
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_worker()
    return None
