"""Asking running workers how they are, and stopping them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..core.findings import Finding, LLMError, finding
from ..core.units import format_duration, format_size
from ..protocol.framing import Message
from ..protocol.placement import Placement, read_placement
from ..protocol.record import WorkerFiles
from ..views.blocks import Block, Callout, Note, Table
from ..views.viewable import Listing
from .connection import Connection, GoneError
from .registry import Registry, Worker, wait_for_exit

_STATUS_SECONDS = 3.0


@dataclass(frozen=True)
class WorkerStatus:
    """A loaded model. `state` is loading, ready, draining, unresponsive or incompatible."""

    name: str
    pid: int
    state: str
    path: Path | None = None
    placement: Placement | None = None
    running: int = 0
    waiting: int = 0
    tokens_per_second: float = 0
    holders: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()  # what its holders call it
    expires_in: float | None = None
    reload_reason: str = ""
    findings: tuple[Finding, ...] = ()

    def is_called(self, name: str) -> bool:
        return name.strip().casefold() in {
            str(known).casefold() for known in (self.name, self.pid, self.path, *self.aliases)
        }


class Statuses(Listing[WorkerStatus]):
    def _blocks(self) -> Iterable[Block]:
        def row(status: WorkerStatus) -> list[object]:
            placed = status.placement
            return [
                status.name,
                status.pid,
                placed.where if placed and status.state == "ready" else status.state,
                ", ".join(f"{d.name} {format_size(d.total)}" for d in placed.devices) if placed else "",
                f"{placed.ctx:,}" if placed else "",
                f"{status.running} / {status.waiting}",
                ", ".join(status.holders) or "nobody",
                ""
                if not placed
                else "never"
                if status.expires_in is None
                else f"in {format_duration(status.expires_in)}",
            ]

        if not self:
            yield Note("No model is loaded.")
            return
        yield Table(
            ["Model", "PID", "Runs on", "Memory", "Context", "Running / waiting", "Held by", "Expires"],
            list(map(row, self)),
        )
        yield from (Note(f"{s.name} was last reloaded because {s.reload_reason}.") for s in self if s.reload_reason)
        yield from (Callout(found) for status in self for found in status.findings if found.severity != "info")


def ask(workers: Sequence[Worker], message: Message) -> dict[Worker, Message | LLMError]:
    """Each worker's answer, or its silence. Those that have gone are left out."""
    connections = [Connection(worker) for worker in workers]
    answers: dict[Worker, Message | LLMError] = {}
    try:
        pending = [connection.begin(message) for connection in connections]
        deadline = time.monotonic() + _STATUS_SECONDS
        for worker, answer in zip(workers, pending, strict=True):
            try:
                answers[worker] = answer(deadline - time.monotonic())
            except GoneError:
                continue
            except LLMError as silence:
                answers[worker] = silence
    finally:
        for connection in connections:
            connection.close()
    return answers


def statuses() -> Statuses:
    registry = Registry()
    registry.tidy()
    found = Statuses()
    for worker, answer in ask(registry.workers(), {"op": "status"}).items():
        record = worker.record
        if isinstance(answer, LLMError):
            found.append(
                WorkerStatus(record.name, record.pid, "unresponsive", Path(record.path), findings=(answer.finding,))
            )
            continue
        found.append(
            WorkerStatus(
                name=record.name,
                pid=record.pid,
                state=answer["state"],
                path=Path(record.path),
                placement=read_placement(answer["placement"]) if "placement" in answer else None,
                running=answer["running"],
                waiting=answer["waiting"],
                tokens_per_second=answer["tokens_per_second"],
                holders=tuple({holder["client"]: holder["label"] for holder in answer["holders"]}.values()),
                aliases=tuple(sorted({holder["name"] for holder in answer["holders"]})),
                expires_in=answer["expires_in"],
                reload_reason=record.reload_reason,
                findings=tuple(findings_of(worker, answer)),
            )
        )
    for files in registry.live():
        if not files.read() and (envelope := files.envelope()):
            foreign = finding(
                "worker-incompatible", evidence=f"pid {envelope['pid']}, protocol {envelope.get('protocol')}"
            )
            found.append(WorkerStatus(str(envelope.get("name")), envelope["pid"], "incompatible", findings=(foreign,)))
    return found


def findings_of(worker: Worker, description: Message) -> list[Finding]:
    """The plan's and the load's, which may both have seen the same thing."""
    listed = [*worker.record.findings, *description.get("findings", [])]
    return list({(found["id"], found["summary"]): Finding(**found) for found in listed}.values())


def stop(pid: int, *, force: bool = False, wait: float = 30) -> bool:
    """Drain a worker for everyone; one that cannot be asked is killed. False if it is still finishing answers."""
    registry = Registry()
    files = next((files for files in registry.live() if files.envelope().get("pid") == pid), None)
    if not files:
        return True
    record = files.read()
    answers = (
        ask([Worker(files, record)], {"op": "drain", "reason": "it was stopped"}) if record and not force else None
    )
    if (
        answers is None
        or any(isinstance(answer, LLMError) for answer in answers.values())
        or (not answers and not wait_for_exit(files, pid, 2))
    ):
        _kill(files, pid)
    stopped = wait_for_exit(files, pid, wait)
    registry.tidy()
    return stopped


def _kill(files: WorkerFiles, pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        if files.alive():  # so the pid is still that worker's
            psutil.Process(pid).kill()
