"""Asking running workers how they are, and stopping them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import psutil

from ..core.findings import Finding, LLMError, finding
from ..core.units import format_duration, format_size
from ..protocol import framing
from ..protocol.events import Drained, Ready, Report, Result
from ..protocol.placement import Placement, combined
from ..protocol.record import WorkerFiles
from ..protocol.requests import Drain, Request, Status
from ..views.blocks import Block, Callout, Note, Table
from ..views.viewable import Listing
from .connection import Connection, GoneError
from .holder_names import labels_of
from .registry import Registry, Worker, wait_for_exit
from .replica_sets import grouped

_STATUS_SECONDS = 3.0
_FORCE_SECONDS = 1.0
R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class WorkerStatus:
    """A loaded model. `state` is loading, ready, draining, unresponsive or incompatible.

    Replicas are one model, whose `pid` is the lowest of its `replica_pids`. The speeds are those of the last moments:
    tokens written, tokens of prompts read, and rows of maps finished.
    """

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
    replica_pids: tuple[int, ...] = ()
    prompt_tokens_per_second: float = 0
    rows_per_second: float = 0

    def is_called(self, name: str) -> bool:
        names = (self.name, self.pid, self.path, *self.aliases, *self.replica_pids)
        return name.strip().casefold() in {str(known).casefold() for known in names}


class Statuses(Listing[WorkerStatus]):
    def _blocks(self) -> Iterable[Block]:
        if not self:
            yield Note("No model is loaded.")
            return
        headers = ["Model", "PID", "Runs on", "Memory", "Context", "Running / waiting", "Held by", "Expires"]
        yield Table(headers, list(map(_row, self)))
        yield from (Note(f"{s.name} was last reloaded because {s.reload_reason}.") for s in self if s.reload_reason)
        yield from (Callout(found) for status in self for found in status.findings if found.severity != "info")


def _row(status: WorkerStatus) -> list[object]:
    where = status.state
    memory = ""
    context = ""
    expires = ""
    placement = status.placement
    if placement:
        memory = ", ".join(f"{device.name} {format_size(device.total)}" for device in placement.devices)
        context = f"{placement.ctx:,}"
        expires = "never" if status.expires_in is None else f"in {format_duration(status.expires_in)}"
        if status.state == "ready":
            where = placement.where
    holders = ", ".join(dict.fromkeys(status.holders)) or "nobody"
    pids = ", ".join(map(str, status.replica_pids)) or status.pid
    return [status.name, pids, where, memory, context, f"{status.running} / {status.waiting}", holders, expires]


def ask(
    workers: Sequence[Worker], request: Request, expected: type[R], seconds: float = _STATUS_SECONDS
) -> dict[Worker, R | LLMError]:
    """Each worker's answer, or its silence. Those that have gone are left out."""
    connections = [Connection(worker) for worker in workers]
    answers: dict[Worker, R | LLMError] = {}
    try:
        pending = [connection.begin(request, expected) for connection in connections]
        deadline = time.monotonic() + seconds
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


def statuses(*, thorough: bool = False) -> Statuses:
    """The status of each loaded model. If `thorough`, even of one whose files were removed a moment ago."""
    registry = Registry()
    if thorough:
        registry.await_repairs()
    registry.tidy()
    reports = ask(registry.workers(), Status(), Report)
    found = Statuses()
    for copies in grouped(list(reports)):
        found.append(_merged([_status(worker, reports[worker]) for worker in copies]))
    for files in registry.live():
        envelope = files.envelope()
        if envelope and envelope.get("protocol") != framing.VERSION:
            evidence = f"pid {envelope['pid']}, protocol {envelope.get('protocol')}"
            foreign = finding("worker-incompatible", evidence=evidence)
            found.append(WorkerStatus(str(envelope.get("name")), envelope["pid"], "incompatible", findings=(foreign,)))
    return found


def _status(worker: Worker, report: Report | LLMError) -> WorkerStatus:
    record = worker.record
    if isinstance(report, LLMError):
        return WorkerStatus(record.name, record.pid, "unresponsive", Path(record.path), findings=(report.finding,))
    return WorkerStatus(
        name=record.name,
        pid=record.pid,
        state=report.state,
        path=Path(record.path),
        placement=report.loaded.placement if report.loaded else None,
        running=report.running,
        waiting=report.waiting,
        tokens_per_second=report.speed.tokens,
        prompt_tokens_per_second=report.speed.prompt_tokens,
        rows_per_second=report.speed.rows,
        holders=labels_of(report.holders),
        aliases=tuple(sorted({holder.name for holder in report.holders})),
        expires_in=report.expires_in,
        reload_reason=record.reload_reason,
        findings=tuple(findings_of(worker, report.loaded)),
    )


def _merged(copies: list[WorkerStatus]) -> WorkerStatus:
    """The status of a model's copies together. Its placement is that of the ready ones."""
    if len(copies) == 1:
        return copies[0]
    shown = [copy for copy in copies if copy.state == "ready"] or copies
    placements = [copy.placement for copy in shown if copy.placement]
    expiries = [copy.expires_in for copy in shown if copy.expires_in is not None]
    pids = sorted(copy.pid for copy in copies)
    return replace(
        shown[0],
        pid=pids[0],
        placement=combined(placements) if placements else None,
        running=sum(copy.running for copy in copies),
        waiting=sum(copy.waiting for copy in copies),
        tokens_per_second=sum(copy.tokens_per_second for copy in copies),
        prompt_tokens_per_second=sum(copy.prompt_tokens_per_second for copy in copies),
        rows_per_second=sum(copy.rows_per_second for copy in copies),
        holders=tuple(dict.fromkeys(holder for copy in copies for holder in copy.holders)),
        aliases=tuple(sorted({alias for copy in copies for alias in (copy.name, *copy.aliases)})),
        expires_in=max(expiries) if len(expiries) == len(shown) else None,
        findings=tuple(dict.fromkeys(found for copy in copies for found in copy.findings)),
        replica_pids=tuple(pids),
    )


def findings_of(worker: Worker, loaded: Ready | None) -> list[Finding]:
    """The findings of the plan and of the load, without those that both made."""
    listed = [*worker.record.findings, *(loaded.findings if loaded else ())]
    return list({(found.id, found.summary): found for found in listed}.values())


def stop(pid: int, *, force: bool = False, wait: float = 30) -> bool:
    """Drain a worker and its replicas for everyone; one that cannot be asked is killed.

    False if any is still finishing answers.
    """
    registry = Registry()
    chosen = _with_replicas(registry, pid)
    # Even one that is about to be killed is asked, so that its holders know better than to start another.
    seconds = _FORCE_SECONDS if force else _STATUS_SECONDS
    agreed = {each: _ask_to_stop(files, each, seconds) for each, files in chosen.items()}
    for each, files in chosen.items():
        if force or not agreed[each]:
            _kill(files, each)
    deadline = time.monotonic() + wait
    stopped = all(wait_for_exit(files, each, deadline - time.monotonic()) for each, files in chosen.items())
    registry.tidy()
    return stopped


def _with_replicas(registry: Registry, pid: int) -> dict[int, WorkerFiles]:
    for copies in grouped(registry.workers()):
        by_pid = {worker.record.pid: worker.files for worker in copies}
        if pid in by_pid:
            return by_pid
    for files in registry.live():  # it may be of another protocol version
        if files.envelope().get("pid") == pid:
            return {pid: files}
    return {}


def _ask_to_stop(files: WorkerFiles, pid: int, seconds: float) -> bool:
    record = files.read()
    if not record:  # of another protocol version
        return False
    worker = Worker(files, record)
    answer = ask([worker], Drain("it was stopped", stop=True), Drained, seconds).get(worker)
    if answer is None:  # it hung up, as one does that is exiting already
        return wait_for_exit(files, pid, seconds)
    return isinstance(answer, Drained)


def _kill(files: WorkerFiles, pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        if files.alive():  # so the pid is still that worker's
            psutil.Process(pid).kill()
