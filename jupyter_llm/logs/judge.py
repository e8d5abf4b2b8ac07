"""A whole log to findings: root causes first, symptoms folded under them, repeats counted."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from typing import TextIO

from ..core.causes import CAUSES, Severity
from ..core.findings import Finding, LLMError, finding, root_first
from ..core.units import count
from .attempt import Attempt, Verdict
from .facts import Fact, read_facts
from .records import Records
from .reloads import Reloads

_NO_GPU = {
    "cpu-missing-instructions", "driver-library-mismatch", "driver-too-old", "container-lost-gpu",
    "cuda-init-unknown-error", "gpu-arch-unsupported", "amd-kfd-permission", "amd-gfx-unsupported",
    "gpu-discovery-timeout", "shared-library-load-failed",
}  # fmt: skip
# A cause on the left is only a symptom when one on its right is present.
_SYMPTOM_OF = {
    "gpu-not-visible": _NO_GPU,
    "cpu-only-build": _NO_GPU | {"gpu-not-visible", "backend-not-loaded"},
    "backend-not-loaded": _NO_GPU | {"gpu-not-visible"},
    "gpu-layers-not-requested": _NO_GPU | {"gpu-not-visible", "cpu-only-build"},
    "model-path-unopenable": {"split-part-missing"},
    "engine-too-old-for-model": {"not-a-model"},
    "load-timeout": {"client-cancelled-load"},
}
# The engine carries on after these, with worse results.
_WARNINGS = ("truncat", "quantized kv cache requested")
_QUOTES = 5


@dataclass
class _Tally:
    severity: Severity
    summary: str
    quotes: list[str] = field(default_factory=list)
    symptoms: list[str] = field(default_factory=list)
    times: int = 0


class _Judge:
    def __init__(self) -> None:
        self.tallies: dict[str, _Tally] = {}
        self.reloads = Reloads()
        self.attempt = Attempt()
        self.attempt_causes: list[str] = []
        self.failures: list[Fact] = []
        self.unexplained: list[str] = []
        self.discovery: dict[str, list[Fact]] = {}
        self.gpu: Fact | None = None
        self.no_gpu: Fact | None = None
        self.gpu_used = self.ollama = self.understood = False
        self.busy = self.cores = 0
        self.threads: tuple[int, Fact] | None = None

    def add(self, fact: Fact) -> None:
        self.understood = True
        if fact.kind == "server":
            self.end_session()
        elif self.attempt.ends_before(fact):
            self.end_attempt()
        self.ollama = self.ollama or fact.kind in ("server", "runner", "plan") or " msg=" in fact.record.text
        if fact.kind == "gpu":  # failures before it were of libraries that were then passed over
            self.failures = [failure for failure in self.failures if "init" not in failure.match[0]]
        if fact.during_discovery:
            self.discovery[fact.kind] = [*self.discovery.get(fact.kind, []), fact][:50]
        elif fact.kind in CAUSES:
            carried_on = any(words in fact.match[0] for words in _WARNINGS)
            self.record(Verdict(fact.kind, (fact,), severity="warning" if carried_on else None))
        elif fact.kind == "gpu":
            self.gpu = self.gpu or fact
        elif fact.kind == "no-gpu":
            self.no_gpu = fact
        elif fact.kind == "busy":
            self.busy += 1
            # A lone 503 is usually a server that is starting.
            self.record(
                Verdict(
                    "queue-full",
                    (fact,),
                    "Requests were refused at once with status 503.",
                    None if self.busy > 2 else "info",
                )
            )
        elif fact.kind in ("threads", "cores"):
            self.note_threads(fact)
        else:
            self.attempt.add(fact)
            if fact.kind == "failure" and len(self.failures) < _QUOTES:
                self.failures.append(fact)

    def note_threads(self, fact: Fact) -> None:
        cores = fact.number("cores") or max(1, fact.number("quota") // max(1, fact.number("period")))
        self.cores = min(self.cores or cores, cores)
        if fact.kind == "threads":
            self.threads = fact.number("used"), fact
        if self.threads and self.threads[0] > self.cores:
            summary = f"{self.threads[0]} threads compete for {count(self.cores, 'core')}."
            self.record(Verdict("cpu-threads-oversubscribed", (self.threads[1], fact), summary))

    def record(self, verdict: Verdict) -> None:
        severity = verdict.severity or CAUSES[verdict.cause].severity
        tally = self.tallies.setdefault(verdict.cause, _Tally(severity, verdict.summary))
        if tally.severity != "error" and severity not in ("info", tally.severity):
            tally.severity, tally.summary = severity, verdict.summary
        if len(tally.quotes) < _QUOTES - 2:
            facts = sorted((fact for fact in verdict.facts if fact), key=lambda fact: fact.line)
            tally.quotes = list(dict.fromkeys([*tally.quotes, *(fact.quote() for fact in facts)]))
        tally.times += 1
        if severity == "error" and verdict.cause not in self.attempt_causes:
            self.attempt_causes.append(verdict.cause)

    def end_attempt(self) -> None:
        attempt = self.attempt
        self.gpu_used = self.gpu_used or attempt.used_gpu
        for verdict in attempt.verdicts(self.gpu, self.ollama):
            self.record(verdict)
        self.reloads.add(attempt)
        causes = sorted(self.attempt_causes, key=list(CAUSES).index)
        folded = self.tallies[causes[0]].symptoms if causes else self.unexplained
        if len(folded) < _QUOTES - 2:
            folded += [fact.quote() for fact in self.failures]
        self.attempt, self.attempt_causes, self.failures = Attempt(), [], []

    def end_session(self) -> None:
        """One run of a server, or the whole log if it shows no start."""
        self.end_attempt()
        for cause, facts in self.discovery.items():
            recovered = self.gpu_used or (self.gpu and self.gpu.line > facts[-1].line)
            summary = f"{CAUSES[cause].summary} Another GPU or library worked." if recovered else ""
            for fact in facts:
                self.record(Verdict(cause, (fact,), summary, "info" if recovered else None))
            if not recovered:
                self.tallies[cause].symptoms += self.unexplained
                self.unexplained = []
        if self.no_gpu and not self.gpu and not self.discovery:
            self.record(
                Verdict("gpu-not-visible", (self.no_gpu,), "No GPU was found, so models run on the CPU.", "info")
            )
        self.reloads.server_restarted()
        self.discovery, self.attempt_causes = {}, []
        self.gpu = self.no_gpu = None
        self.gpu_used = False

    def findings(self) -> list[Finding]:
        self.end_session()
        for symptom, roots in _SYMPTOM_OF.items():
            root = next(
                (c for c in CAUSES if c in roots and c in self.tallies and self.tallies[c].severity == "error"),
                None,
            )
            if root and symptom in self.tallies:
                self.tallies[root].symptoms[:0] = self.tallies.pop(symptom).quotes
        found = [_finding(cause, tally) for cause, tally in self.tallies.items()]
        if self.unexplained:
            found.append(finding("log-unexplained", evidence="\n".join(dict.fromkeys(self.unexplained))))
        elif not self.understood:
            summary = "Nothing here was recognised as a model load of Ollama, llama.cpp or llama-cpp-python."
            found.append(finding("log-unexplained", summary, severity="info"))
        return [*found, *self.reloads.findings()]


def _finding(cause: str, tally: _Tally) -> Finding:
    lines = list(tally.quotes)
    quoted = {quote.partition(":")[0] for quote in lines}
    symptoms = [quote for quote in dict.fromkeys(tally.symptoms) if quote.partition(":")[0] not in quoted]
    if tally.times > 1:
        lines.append(f"seen {tally.times:,} times")
    if symptoms:
        lines += ["which led to:", *(f"  {quote}" for quote in symptoms[:_QUOTES])]
    return finding(cause, tally.summary, "\n".join(lines), severity=tally.severity)


def judge(stream: TextIO) -> list[Finding]:
    records, state = Records(stream), _Judge()
    for fact in read_facts(records):
        state.add(fact)
    found = state.findings()
    if records.cut:
        summary = f"A pager cut {count(records.cut_count, 'line')} short, so causes may be hidden."
        found.append(finding("log-cut", summary, f"such as lines {', '.join(map(str, records.cut))}"))
    return root_first(found)


def judge_text(log: str) -> list[Finding]:
    return judge(io.StringIO(log, newline=None))


def explain(log: str, otherwise: str, summary: str = "") -> LLMError:
    """The root cause in a failed child's log, or else the given cause with the log's last lines."""
    root = next((found for found in judge_text(log) if found.severity == "error"), None)
    return LLMError(root or finding(otherwise, summary, last_lines(log), severity="error"))


def last_lines(log: str) -> str:
    return "\n".join([line[:300] for line in log.splitlines() if line.strip()][-6:])
