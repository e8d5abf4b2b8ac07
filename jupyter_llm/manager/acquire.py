"""Getting a worker for a model: sharing one if it will do, else planning and starting one."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace

import filelock

from ..core.findings import Finding, LLMError, error, finding, root_first
from ..core.options import Options, split_endpoint
from ..core.progress import Progress, silent
from ..files.check import check
from ..files.source import Source
from ..hardware.host import usable_cores
from ..protocol.framing import Message
from ..protocol.placement import CPU, Placement, Plan, read_placement
from ..protocol.record import Record
from . import reuse, status
from .connection import Connection, GoneError
from .devices.engine_build import build_id
from .devices.inventory import inventory, visibility
from .placement.plan import Decision, Planner
from .registry import Registry, Worker

_OOM_RETRIES = 2
_ATTEMPTS = 100  # each follows a change in the running workers
_TURN_SECONDS = 10.0


@dataclass(frozen=True)
class Lease:
    """A hold on a worker."""

    connection: Connection
    placement: Placement
    findings: list[Finding]
    started: bool  # by this load, rather than shared


@dataclass
class _Neighbours:
    """The running workers, by what this load means for them."""

    options: Options
    replaced: list[Worker] = field(default_factory=list)
    reason: str = ""
    idle: list[Worker] = field(default_factory=list)  # least recently used first
    in_the_way: list[str] = field(default_factory=list)


class Acquisition:
    def __init__(self, source: Source, options: Options, holder: Message, progress: Progress = silent) -> None:
        """`holder` has the caller's `client` id, a `label` for people, and its `name` for the model."""
        self._source, self._options, self._holder, self._progress = source, options, holder, progress
        self._registry = Registry()
        self._files, self._engine = source.identity(), build_id()
        self._notices: list[Finding] = []

    def acquire(self) -> Lease:
        caps: dict[str, int] = {}
        out_of_memory: list[LLMError] = []
        for _ in range(_ATTEMPTS):
            try:
                found = self._shared() or self._start(caps)
            except LLMError as refusal:
                raise (out_of_memory[0] if out_of_memory else refusal) from None
            try:
                if found:
                    return self._attach(*found)
            except GoneError:
                time.sleep(0.02)
            except LLMError as failure:
                if not failure.finding.id.startswith("vram-oom") or len(out_of_memory) == _OOM_RETRIES or not found:
                    raise
                out_of_memory.append(failure)
                caps = {device: size * 85 // 100 for device, size in found[0].record.planned.items() if device != CPU}
                self._notices = [
                    finding(
                        "settings-reduced",
                        "The engine ran out of GPU memory, so the load was retried with less.",
                        failure.finding.evidence,
                    )
                ]
        raise error(
            "worker-unresponsive", "Every worker turned the connection away.", fix="Run `jupyter llm stop --all`."
        )

    def plan(self, *, quick: bool = False) -> Plan:
        """What loading would do, leaving every worker alone. A `quick` plan starts no process if it can help it."""
        workers = self._registry.workers()
        neighbours = self._neighbours(workers)
        sharing = [worker for worker in workers if self._serves(worker)]
        neighbours.replaced += sharing  # its memory is this model's own
        neighbours.idle = [worker for worker in neighbours.idle if worker not in sharing]
        decision = self._decide(workers, neighbours, {}, quick)
        notes = [
            finding("worker-retired", f"The idle model {w.record.name} would be unloaded to make room.")
            for w in decision.retired
        ]
        if busy := self._endpoint_conflict(workers, neighbours):
            notes.append(busy.finding)
        return replace(decision.plan, findings=tuple(root_first([*decision.plan.findings, *notes])))

    def _sees(self, worker: Worker) -> bool:
        cards = [device for device in worker.record.layout.devices if not device["endpoint"]]
        if not cards or visibility() in ({}, worker.record.visibility):
            return True
        return {card["uuid"] for card in cards} <= {device.uuid for device in inventory().gpus if device.usable} - {""}

    def _conflicts(self, worker: Worker) -> dict[str, str]:
        changes = {"files": "its file changed"} if worker.record.files != self._files else {}
        changes |= {"engine": "the engine build changed"} if worker.record.engine != self._engine else {}
        changes |= {} if self._sees(worker) else {"visibility": "its cards are not among those granted here"}
        return changes | reuse.conflicts(worker.record, self._options)

    def _is_this_model(self, worker: Worker) -> bool:
        return [path for path, *_ in worker.record.files] == [path for path, *_ in self._files]

    def _serves(self, worker: Worker) -> bool:
        return worker.record.state != "draining" and self._is_this_model(worker) and not self._conflicts(worker)

    def _shared(self) -> tuple[Worker, bool] | None:
        serving = [worker for worker in self._registry.workers() if self._serves(worker)]
        best = max(serving, key=lambda w: sum(device["layers"] for device in w.record.layout.devices), default=None)
        return (best, False) if best else None

    def _attach(self, worker: Worker, started: bool) -> Lease:
        connection = Connection(worker)
        try:
            ready = connection.hold(self._holder, self._options.get("keep_alive"), self._progress)
        except BaseException:
            connection.release()  # a cancelled load must not carry on for nobody
            raise
        found = [
            *status.findings_of(worker, ready),
            *self._notices,
            *reuse.unapplied(worker.record, self._options),
        ]
        return Lease(
            connection,
            read_placement(ready["placement"]),
            root_first([*found, *self._source.findings]),
            started,
        )

    def _neighbours(self, workers: list[Worker]) -> _Neighbours:
        found = _Neighbours(self._options)
        answers = {w: a for w, a in status.ask(workers, {"op": "status"}).items() if not isinstance(a, LLMError)}
        endpoints = {split_endpoint(entry)[0] for entry in self._options.get("rpc", [])}
        for worker, answer in sorted(answers.items(), key=lambda pair: -pair[1]["idle_seconds"]):
            others = [
                h
                for h in answer["holders"]
                if (h["client"], h["name"]) != (self._holder["client"], self._holder["name"])
            ]
            if answer["state"] == "draining":
                (found.replaced if worker.endpoints & endpoints else found.idle).insert(0, worker)
            elif not self._is_this_model(worker):
                if answer["state"] == "ready" and not answer["running"] + answer["waiting"]:
                    found.idle.append(worker)
            elif conflicts := self._conflicts(worker):
                grows = conflicts.keys() == {"ctx"} and not found.reason
                if grows:  # its holders follow, so it keeps what they asked for
                    found.options = worker.record.named | self._options
                if grows or (not others and "visibility" not in conflicts):
                    found.replaced.append(worker)
                    found.reason = found.reason or " and ".join(conflicts.values())
                else:
                    holders = ", ".join(dict.fromkeys(holder["label"] for holder in others)) or "nobody"
                    found.in_the_way.append(
                        f"another copy (pid {worker.record.pid}) is held by {holders}, but "
                        f"{' and '.join(conflicts.values())}"
                    )
        return found

    def _decide(
        self, workers: list[Worker], neighbours: _Neighbours, caps: dict[str, int], quick: bool = False
    ) -> Decision:
        self._progress(f"Planning {self._source.name}", None)
        planning = Planner(
            check(self._source.path),
            [self._files, self._engine],
            neighbours.options,
            inventory(max_age=60 * quick),
            workers,
        )
        return planning.decide(neighbours.replaced, neighbours.idle, caps, verify=not quick)

    def _endpoint_conflict(self, workers: list[Worker], neighbours: _Neighbours) -> LLMError | None:
        wanted = {split_endpoint(entry)[0] for entry in neighbours.options.get("rpc", [])}
        for worker in workers:
            if worker not in neighbours.replaced and (taken := worker.endpoints & wanted):
                summary = f"{', '.join(sorted(taken))} is in use by {worker.record.name} (pid {worker.record.pid})."
                return error("rpc-in-use", summary, "\n".join(neighbours.in_the_way))
        return None

    @contextlib.contextmanager
    def _turn_to_plan(self) -> Iterator[None]:
        """Spares eight simultaneous loads eight dry runs. Nothing depends on it, so nobody waits long."""
        lock = filelock.FileLock(self._registry.folder / "planning.lock")
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(timeout=_TURN_SECONDS, poll_interval=0.02)
        try:
            yield
        finally:
            lock.release()

    def _start(self, caps: dict[str, int]) -> tuple[Worker, bool] | None:
        """None if the running workers changed meanwhile, which calls for a fresh look."""
        with self._turn_to_plan():
            workers = self._registry.workers()
            if any(map(self._serves, workers)):
                return None
            neighbours = self._neighbours(workers)
            if busy := self._endpoint_conflict(workers, neighbours):
                raise busy
            decision = self._decide(workers, neighbours, caps)
            if refusal := next((found for found in decision.plan.findings if found.severity == "error"), None):
                raise LLMError(replace(refusal, evidence="\n".join([refusal.evidence, *neighbours.in_the_way])))
            with self._registry.lock():
                self._registry.sweep()
                if set(self._registry.workers()) - set(workers) or not self._make_room(neighbours, decision):
                    return None
                return self._registry.launch(self._record(neighbours, decision)), True

    def _make_room(self, neighbours: _Neighbours, decision: Decision) -> bool:
        request = {
            "op": "drain",
            "if_idle": True,
            "reason": f"it was idle, and {self._source.name} needed the room",
        }
        for worker, answer in status.ask(decision.retired, request).items():
            if isinstance(answer, LLMError) or not answer["draining"]:
                return False
            self._notices.append(
                finding("worker-retired", f"The idle model {worker.record.name} was unloaded to make room.")
            )
        status.ask(neighbours.replaced, {"op": "drain", "reason": neighbours.reason})
        if neighbours.reason:
            summary = f"The model was reloaded because {neighbours.reason}."
            self._notices.append(finding("reload-on-option-change", summary, severity="info"))
        return True

    def _record(self, neighbours: _Neighbours, decision: Decision) -> Record:
        return Record(
            name=self._holder["name"],
            path=str(self._source.path),
            files=self._files,
            engine=self._engine,
            layout=decision.layout,
            total_layers=decision.plan.total_layers,
            named=neighbours.options,
            visibility=visibility(),
            threads=neighbours.options.get("threads") or usable_cores(),
            planned=decision.planned,
            secret=os.urandom(32).hex(),
            findings=[asdict(found) for found in decision.plan.findings],
            replaces=[worker.files.id for worker in (*neighbours.replaced, *decision.retired)],
            reload_reason=neighbours.reason,
        )
