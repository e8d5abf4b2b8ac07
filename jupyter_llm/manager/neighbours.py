"""The running workers, by what a new load means for each."""

from __future__ import annotations

from collections.abc import Mapping

from ..core.findings import Finding, finding
from ..core.options.parse import split_endpoint
from ..protocol.events import Report
from ..protocol.requests import Holder
from .holder_names import labels_of
from .registry import Worker
from .reuse import Wanted


class Neighbours:
    def __init__(self, wanted: Wanted, reports: Mapping[Worker, Report], own_hold: Holder | None) -> None:
        """A copy that only `own_hold` holds may be replaced."""
        self._wanted = wanted
        self._own_hold = own_hold
        self.options = wanted.options  # to load with
        self.replaced: list[Worker] = []  # these exit before the new worker loads
        self.reload_reason = ""
        self.retirable: list[Worker] = []  # if the memory is needed: draining ones, then the least recently used
        self.shrinkable: dict[Worker, int] = {}  # those whose context has grown, and what it could go back to
        self.obstacles: list[str] = []  # copies that must stay, in words
        for worker, report in sorted(reports.items(), key=lambda pair: -pair[1].idle_seconds):
            if report.state == "draining":
                self._add_draining(worker)
            elif wanted.is_model_of(worker.record):
                self._add_copy(worker, report)
            elif report.state == "ready" and not (report.running or report.waiting):
                self.retirable.append(worker)
            if report.state != "draining" and report.least_ctx < worker.record.layout.ctx:
                self.shrinkable[worker] = report.least_ctx

    @property
    def _endpoints(self) -> set[str]:
        return {split_endpoint(entry)[0] for entry in self.options.rpc or []}

    def _add_draining(self, worker: Worker) -> None:
        if worker.record.layout.endpoints & self._endpoints:
            self.replaced.insert(0, worker)
        else:
            self.retirable.insert(0, worker)

    def _add_copy(self, worker: Worker, report: Report) -> None:
        conflicts = self._wanted.conflicts(worker.record)
        if not conflicts:
            return
        differences = " and ".join(conflicts.values())
        others = [holder for holder in report.holders if holder != self._own_hold]
        if conflicts.keys() == {"ctx"} and not self.reload_reason:
            self.options = worker.record.named | self._wanted.options  # its holders follow, with what they asked for
        elif others or "visibility" in conflicts:
            holders = ", ".join(dict.fromkeys(labels_of(others))) or "nobody"
            self.obstacles.append(f"another copy (pid {worker.record.pid}) is held by {holders}, but {differences}")
            return
        self.replaced.append(worker)
        self.reload_reason = self.reload_reason or differences

    def server_in_use(self, workers: list[Worker]) -> Finding | None:
        """An RPC server serves one worker at a time."""
        for worker in workers:
            taken = worker.record.layout.endpoints & self._endpoints
            if taken and worker not in self.replaced:
                summary = f"{', '.join(sorted(taken))} is in use by {worker.record.name} (pid {worker.record.pid})."
                return finding("rpc-in-use", summary, "\n".join(self.obstacles))
        return None
