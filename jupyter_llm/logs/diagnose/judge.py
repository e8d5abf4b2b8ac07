"""A whole log to findings, with fixes for the tool that wrote it."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import TextIO

from ...core.findings import Finding, LLMError, finding
from ...core.units import count
from ..advice import OURS, Writer
from ..parse.conclusion import Conclusion
from ..parse.facts import Fact, read_facts
from ..parse.records import Records
from ..rules import Role
from .attempt import Attempt
from .drafts import DraftFinding, DraftFindings
from .ending import SIGNS_OF_LIFE, Ending
from .incident import FAILED_REQUEST, MEMORY, MILD, Incident
from .reloads import Reloads
from .run import Run
from .slowness import TIMED, Slowness

_PASSING_REFUSALS = 2
_LAST_LINES = 6
_LAST_LINE_LENGTH = 300


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    writer: Writer
    on_cpu: bool  # a model ran wholly on the CPU, and no GPU was in sight


class _Judge:
    def __init__(self, ours: bool) -> None:
        self.ours = ours
        self.writer = Writer(OURS) if ours else Writer()
        self.drafts = DraftFindings()
        self.reloads = Reloads()
        self.slowness = Slowness()
        self.run = Run()
        self.attempt = Attempt()
        self.incident = Incident()
        self.last_cause = ""  # of this attempt
        self.tentative: dict[str, Conclusion] = {}
        self.worked = self.on_cpu = False
        self.unfinished: Fact | None = None  # the last step of the last load, if that is not seen to end
        self.configured: Fact | None = None  # a limit on devices, which Ollama logs just before its run starts
        self.answering: Fact | None = None  # the last step of a request that is not seen to end
        self.setback: Fact | None = None
        self.suspect: Fact | None = None
        self.refusals = self.cores = 0
        self.threads: Fact | None = None

    def add(self, fact: Fact) -> None:
        if fact.role is Role.STATEMENT:
            self.add_statement(fact)
        elif fact.role is Role.SIGNATURE:
            self.writer.note(fact)
        elif fact.role is Role.SETTING:
            self.writer.situation.note(fact)
        elif fact.role is Role.DISCOVERY:
            self.run.note_discovery(fact)
        elif fact.role is Role.WARNING:
            self.drafts.record(Conclusion(fact.kind, [fact], severity="warning"))
        elif fact.role is Role.NOTE:
            self.drafts.record(Conclusion(fact.kind, [fact], severity="info"))
        elif fact.role is Role.SETBACK:
            self.setback = fact
        elif fact.role is Role.SUSPECT:
            self.suspect = fact
        else:
            self.add_failure(fact)

    def add_failure(self, fact: Fact) -> None:
        if self.incident.ends_before(fact):
            self.end_incident()
        if fact.role not in MILD:
            self.attempt.seen.setdefault("failure", fact)
        if fact.role is Role.TELL_TALE:
            self.drafts.record(Conclusion(fact.kind, [fact], severity="error"))
            if fact.kind == "gpu-arch-unsupported" and self.attempt.used_rocm:  # whose errors may say CUDA
                self.drafts.record(Conclusion("amd-gfx-unsupported", [fact], severity="error"))
        elif self.ours:
            return  # whoever ran the engine knows how it ended, and has a better guess
        self.incident.add(fact)

    def add_statement(self, fact: Fact) -> None:
        if fact.kind == "plan" and fact["library"] == "gpu" and self.run.no_gpu and not self.run.gpu:
            return  # an old Ollama's, for system memory
        if fact.kind in TIMED:
            self.slowness.add(fact)
        if fact.kind in ("answering", "stood-down", "started", "served"):
            self.answering = fact if fact.kind == "answering" else None
        elif fact.kind in ("plan", "offloaded"):
            self.writer.situation.note(fact)
        if fact.kind == "server":
            self.end_run()
            self.run.override = self.configured
            self.configured = None
        elif self.attempt.ends_before(fact):
            self.end_attempt()

        if fact.kind in MEMORY or fact.kind == "recovering":
            self.incident.add(fact)
        elif fact.kind in ("started", "served"):
            self.end_incident(fact.kind)
            self.withdraw_tentative()
            self.setback = None
            if fact.kind == "served":
                self.suspect = None
        elif fact.kind == "gpu":
            self.run.gpu = fact
            # What failed before the engine had a GPU to load on was a library that it then passed over.
            if not self.attempt.seen.keys() - {"failure"} and not self.incident.has_a_cause:
                self.end_incident("started")
        elif fact.kind == "no-gpu":
            self.run.note_no_gpu(fact)
        elif fact.kind == "cpu-runners":
            self.run.cpu_runners = fact
        elif fact.kind == "devices-overridden":
            self.run.override = fact
        elif fact.kind == "devices-configured":
            self.configured = fact
        elif fact.kind == "pulled":
            self.setback = None
        elif fact.kind == "busy":
            self.note_refusal(fact)
        elif fact.kind in ("threads", "cores"):
            self.note_threads(fact)
        self.attempt.add(fact)

    def note_refusal(self, fact: Fact) -> None:
        self.refusals += 1
        # A lone 503 is usually a server that is starting.
        summary = "Requests were refused at once with status 503."
        self.drafts.record(
            Conclusion("queue-full", [fact], summary, None if self.refusals > _PASSING_REFUSALS else "info")
        )

    def note_threads(self, fact: Fact) -> None:
        cores = fact.number("cores")
        if fact["quota"]:
            cores = max(1, fact.number("quota") // max(1, fact.number("period")))
        if cores:
            self.cores = min(self.cores or cores, cores)
        if fact.kind == "threads":
            self.threads = fact
        if self.threads and self.threads.number("used") > self.cores > 0:
            summary = f"{self.threads.number('used')} threads compete for {count(self.cores, 'core')}."
            self.drafts.record(Conclusion("cpu-threads-oversubscribed", [self.threads, fact], summary))

    def end_incident(self, ended_by: str = "") -> None:
        if not self.incident:
            return
        for conclusion in self.incident.conclude(self.attempt, ended_by, self.suspect):
            facts = [fact for fact in conclusion.facts if fact]
            if conclusion.is_tentative and not self.is_part_of_discovery():
                self.tentative.setdefault(conclusion.kind, conclusion)
            elif conclusion.kind == FAILED_REQUEST and self.last_cause:
                # Other clients' requests come between an error and the status of the one that it failed.
                self.drafts.record(Conclusion(self.last_cause, [], failures=facts))
            elif conclusion.cause == "log-unexplained" and self.is_part_of_discovery():
                self.run.note_discovery_failures(facts)
            else:
                self.drafts.record(conclusion)
                if conclusion.severity != "info" and conclusion.cause != "log-unexplained":
                    self.last_cause = conclusion.kind
        self.incident = Incident()

    def withdraw_tentative(self) -> None:
        while self.tentative:
            self.drafts.record(Conclusion("log-errors-survived", self.tentative.popitem()[1].facts))

    def is_part_of_discovery(self) -> bool:
        """Whether no load has got anywhere since the search for GPUs failed."""
        run = self.run
        return bool(run.discovery) and not (run.gpu or run.on_cpu or run.gpu_used or self.attempt.loaded)

    def end_attempt(self) -> None:
        attempt = self.attempt
        run = self.run
        self.end_incident()
        if not (run.gpu or run.no_gpu or run.discovery):
            run.gpu = attempt.implied_gpu
        placement = attempt.placement(run.gpu, self.writer.is_ollama)
        if placement:
            self.drafts.record(placement, fell_back=True)
        self.worked = self.worked or attempt.finished
        self.unfinished = None if attempt.finished else attempt.last_step() or self.unfinished
        run.add(attempt)
        self.reloads.add(attempt)
        self.attempt = Attempt()
        self.last_cause = ""

    def end_run(self) -> None:
        self.end_attempt()
        for conclusion in self.run.conclusions(self.writer.is_ollama):
            self.drafts.record(conclusion, fell_back=True)
        self.on_cpu = self.on_cpu or bool(self.run.on_cpu and not (self.run.gpu or self.run.gpu_used))
        self.reloads.server_restarted()
        self.run = Run()

    def doubt(self) -> Conclusion | None:
        """Why a log without a problem still cannot be called healthy."""
        if self.unfinished:
            return Conclusion("log-unexplained/unfinished", [self.unfinished], severity="info")
        if self.answering:
            return Conclusion("log-unexplained/unanswered", [self.answering], severity="info")
        if self.setback:
            return Conclusion(self.setback.kind, [self.setback], severity="warning")
        return None


def judge(stream: TextIO, *, ours: bool = False) -> Judgement:
    """A log's findings. If it is `ours`, the output of a child that we ran, only certain causes are named."""
    records = Records(stream)
    state = _Judge(ours)
    ending = Ending(records)
    for fact in read_facts(ending.watch()):
        state.add(fact)
        if fact.kind in SIGNS_OF_LIFE and not ours:
            ending.restart_at(fact)
    state.end_run()
    for conclusion in state.tentative.values():
        state.drafts.record(conclusion)
    further = [*state.reloads.drafts(), *state.slowness.drafts()]
    if records.cut:
        summary = f"A pager cut {count(records.cut_count, 'line')} short, so causes may be hidden."
        further.append(DraftFinding("log-cut", "info", summary, [f"such as lines {', '.join(map(str, records.cut))}"]))
    if state.worked and not (state.unfinished or state.drafts.has_problem_after(ending.first_line)):
        state.drafts.record_strange(ending.strange_lines())
    if not (state.drafts.has_problem or any(draft.severity != "info" for draft in further)):
        doubt = state.doubt()
        if doubt:
            state.drafts.record(doubt)
        elif not state.worked:
            further.append(DraftFinding("log-unexplained/no-load", "info"))
    return Judgement(state.drafts.findings(further, state.writer), state.writer, state.on_cpu)


def judge_text(log: str) -> list[Finding]:
    """The findings in the output of one of our own children."""
    return judge(io.StringIO(log, newline=None), ours=True).findings


def explain(log: str, otherwise: str, summary: str = "") -> LLMError:
    """The root cause in a failed child's log, or else the given cause with the log's last lines."""
    root = next((found for found in judge_text(log) if found.severity == "error"), None)
    return LLMError(root or finding(otherwise, summary, last_lines(log), severity="error"))


def last_lines(log: str) -> str:
    return "\n".join([line[:_LAST_LINE_LENGTH] for line in log.splitlines() if line.strip()][-_LAST_LINES:])
