"""Getting a worker for a model: sharing one if it will do, else planning and starting one."""

from __future__ import annotations

import math
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

from ..core import activity
from ..core.findings import Finding, LLMError, error, finding, root_first
from ..core.options import LoadOptions
from ..files import ollama
from ..files.check import ModelInfo
from ..files.source import Source
from ..hardware.host import default_threads
from ..protocol.events import Drained, Ready, Report, Shrunk
from ..protocol.placement import CPU, Placement, Plan
from ..protocol.record import Record
from ..protocol.requests import Drain, Hold, Holder, Shrink, Status
from . import status
from .connection import Connection, GoneError
from .devices.engine_build import build_id
from .devices.inventory import inventory, reachable, recent_inventory, visibility
from .neighbours import Neighbours
from .placement.plan import Decision, Planner
from .registry import Registry, Worker
from .replica_sets import Membership
from .reuse import Wanted

_OOM_RETRIES = 2
_OOM_SHARE = 0.85  # of the last plan, that a retry may use
_ATTEMPTS = 100  # each follows a change in the running workers


@dataclass(frozen=True)
class Lease:
    """A hold on a worker."""

    connection: Connection
    first_ready: Ready
    load_findings: list[Finding]
    started: bool  # by this load, rather than shared

    @property
    def placement(self) -> Placement:
        return (self.connection.ready or self.first_ready).placement

    @property
    def later_findings(self) -> list[Finding]:
        """What has happened to the worker since."""
        latest = self.connection.ready or self.first_ready
        return list(latest.findings[len(self.first_ready.findings) :])

    @property
    def findings(self) -> list[Finding]:
        return [*self.load_findings, *self.later_findings]

    @property
    def worker(self) -> Worker:
        return self.connection.worker


class Acquisition:
    def __init__(
        self,
        source: Source,
        options: LoadOptions,
        holder: Holder,
        *,
        automatic: bool = False,
        membership: Membership | None = None,
    ) -> None:
        """An `automatic` load is one that the user did not ask for, so it never displaces a copy that they hold.

        Otherwise two models that disagree on an option would replace each other's worker at every use.
        """
        self._source = source
        self._holder = holder
        self._automatic = automatic
        self._wanted = Wanted(source, build_id(), options)
        self._membership = membership
        self._registry = Registry()
        self._notices: list[Finding] = []
        self._caps: dict[str, int] = {}  # on devices that have run out of memory
        self._out_of_memory: list[LLMError] = []
        self._asked_to_shrink: set[Worker] = set()

    def acquire(self) -> Lease:
        for _ in range(_ATTEMPTS):
            lease = self._attempt()
            if lease:
                return lease
        summary = "Every worker turned the connection away."
        raise error("worker-unresponsive", summary, fix="Run `jupyter llm stop --all`.")

    def plan(self, *, quick: bool = False) -> Plan:
        """What loading would do, leaving every worker alone. A `quick` plan starts no process if it can help it."""
        workers = self._registry.workers()
        neighbours = self._neighbours(workers)
        serving = self._serving(workers)
        neighbours.replaced += serving  # their memory is this model's own
        with self._source.for_dry_run() as info:
            decision = self._decide(info, workers, neighbours, quick=quick)
        findings = [*self._source.findings, *decision.plan.findings]
        findings += [_context_reduced(worker, "would be") for worker in decision.shrunk]
        if serving and serving[0].record.layout.ctx > (self._wanted.options.ctx or math.inf):
            findings.append(_would_share(serving[0].record))
        for worker in decision.retired:
            summary = f"The idle model {worker.record.name} would be unloaded to make room."
            findings.append(finding("worker-retired", summary))
        in_use = neighbours.server_in_use(workers)
        if in_use:
            findings.append(in_use)
        return replace(decision.plan, findings=tuple(root_first(findings)))

    def _attempt(self) -> Lease | None:
        """None calls for a fresh look at the running workers."""
        serving = self._serving(self._registry.workers())
        if serving:
            return self._attach(max(serving, key=lambda worker: worker.record.layout.gpu_layers), started=False)
        try:
            worker = self._start()
        except LLMError:
            if self._out_of_memory:  # that is the cause; this refusal only follows from the retry's caps
                raise self._out_of_memory[0] from None
            raise
        if not worker:
            return None
        return self._attach(worker, started=True)

    def _serving(self, workers: list[Worker]) -> list[Worker]:
        return [worker for worker in workers if self._wanted.is_served_by(worker.record)]

    def _attach(self, worker: Worker, *, started: bool) -> Lease | None:
        try:
            return self._hold(worker, started)
        except GoneError:
            time.sleep(0.02)
        except LLMError as failure:
            if not failure.finding.id.startswith("vram-oom") or len(self._out_of_memory) == _OOM_RETRIES:
                raise
            self._ask_for_less(worker.record, failure)
        return None

    def _hold(self, worker: Worker, started: bool) -> Lease:
        if self._membership:
            self._membership.mark(worker)
        connection = Connection(worker)
        options = self._wanted.options
        try:
            hold = Hold(self._holder, options.keep_alive, options.ctx, options.prompt_cache or 0)
            ready = connection.hold(hold)
        except BaseException:
            connection.release()  # a cancelled load must not carry on for nobody
            raise
        findings = [
            *status.findings_of(worker, ready),
            *self._notices,
            *self._wanted.unapplied(worker.record),
            *self._source.findings,
        ]
        return Lease(connection, ready, root_first(findings), started)

    def _ask_for_less(self, record: Record, failure: LLMError) -> None:
        self._out_of_memory.append(failure)
        self._caps = {device: int(size * _OOM_SHARE) for device, size in record.planned.items() if device != CPU}
        summary = "The engine ran out of GPU memory, so the load was retried with less."
        self._notices = [finding("settings-reduced", summary, failure.finding.evidence)]

    def _start(self) -> Worker | None:
        """None if the running workers changed meanwhile."""
        with self._registry.turn("planning"):  # spares eight simultaneous loads eight dry runs
            self._registry.await_repairs()
            workers = self._registry.workers()
            if self._serving(workers):
                return None
            neighbours = self._neighbours(workers)
            in_use = neighbours.server_in_use(workers)
            if in_use:
                raise LLMError(in_use)
            decision = self._decide(self._source.describe(), workers, neighbours)
            for found in decision.plan.findings:
                if found.severity == "error":
                    raise LLMError(replace(found, evidence="\n".join([found.evidence, *neighbours.obstacles])))
            for worker in decision.shrunk:
                self._shrink(worker)
            if decision.shrunk:
                return None  # plan again, with what they really freed
            with self._registry.lock():
                self._registry.sweep()
                newcomers = set(self._registry.workers()) - set(workers)
                if newcomers or not self._retire(decision.retired):
                    return None
                self._drain_replaced(neighbours)
                return self._registry.launch(self._record(neighbours, decision))

    def _neighbours(self, workers: list[Worker]) -> Neighbours:
        if self._membership:  # the other copies are neither to be replaced nor in the way
            workers = [worker for worker in workers if not self._membership.is_sibling(worker, self._wanted)]
        answers = status.ask(workers, Status(), Report)
        reports = {worker: answer for worker, answer in answers.items() if isinstance(answer, Report)}
        return Neighbours(self._wanted, reports, own_hold=None if self._automatic else self._holder)

    def _decide(
        self, info: ModelInfo, workers: list[Worker], neighbours: Neighbours, *, quick: bool = False
    ) -> Decision:
        activity.report(f"Planning {self._source.name}")
        devices = recent_inventory() if quick else inventory()
        with ollama.explaining_refusals(self._source.path):
            planner = Planner(info, self._wanted, neighbours.options, devices, workers)
        shrinkable = {
            worker: ctx
            for worker, ctx in neighbours.shrinkable.items()
            if worker not in self._asked_to_shrink and worker not in neighbours.replaced
        }
        return planner.decide(neighbours.replaced, shrinkable, neighbours.retirable, self._caps, verify=not quick)

    def _shrink(self, worker: Worker) -> None:
        self._asked_to_shrink.add(worker)
        connection = Connection(worker)
        name = worker.record.name
        try:
            outcome = connection.wait_for(Shrink(self._source.name), f"Waiting for {name} to make room")
        finally:
            connection.close()
        if outcome == Shrunk(accepted=True):
            self._notices.append(_context_reduced(worker, "was"))

    def _retire(self, idle: list[Worker]) -> bool:
        """False if one of them is idle no longer."""
        request = Drain(f"it was idle, and {self._source.name} needed the room", if_idle=True)
        for worker, answer in status.ask(idle, request, Drained).items():
            if isinstance(answer, LLMError) or not answer.accepted:
                return False
            summary = f"The idle model {worker.record.name} was unloaded to make room."
            self._notices.append(finding("worker-retired", summary))
        return True

    def _drain_replaced(self, neighbours: Neighbours) -> None:
        status.ask(neighbours.replaced, Drain(neighbours.reload_reason), Drained)
        if neighbours.reload_reason:
            summary = f"The model was reloaded because {neighbours.reload_reason}."
            self._notices.append(finding("reload-on-option-change", summary, severity="info"))

    def _record(self, neighbours: Neighbours, decision: Decision) -> Record:
        draft = decision.layout.draft  # it may be that of a worker which this one replaces
        return Record(
            name=self._holder.name,
            path=str(self._source.path),
            files=self._wanted.files,
            engine=self._wanted.engine,
            layout=decision.layout,
            total_layers=decision.plan.total_layers,
            named=neighbours.options,
            visibility=visibility(),
            reachable=reachable(self._wanted.driver),
            threads=neighbours.options.threads or default_threads(),
            planned=decision.planned,
            secret=os.urandom(32).hex(),
            findings=list(decision.plan.findings),
            replaces=[worker.files.id for worker in (*neighbours.replaced, *decision.retired)],
            reload_reason=neighbours.reload_reason,
            growth=decision.growth,
            projector_file=self._wanted.projector,
            draft_files=Source.of(Path(draft.path)).stamps() if draft else [],
            needlessly_split=decision.needlessly_split,
        )


def _would_share(record: Record) -> Finding:
    summary = (
        f"A load would share the running worker (pid {record.pid}), whose context is {record.layout.ctx:,} tokens."
    )
    return finding(
        "option-not-applied", summary, fix="For this plan, stop it first: `jupyter llm stop`.", severity="info"
    )


def _context_reduced(worker: Worker, was: str) -> Finding:
    summary = f"The automatic context of {worker.record.name} {was} reduced to make room."
    return finding("settings-reduced", summary, fix="To keep a context, name it with `--ctx`.", severity="info")
