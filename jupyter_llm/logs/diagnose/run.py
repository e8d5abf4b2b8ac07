"""One run of a server, or the whole log if it shows no start: which GPUs it found, and what kept it from them."""

from __future__ import annotations

from ...core.causes import CAUSES, Severity
from ..parse.conclusion import Conclusion, cause_of
from ..parse.facts import Fact
from .attempt import Attempt

_MAX_DISCOVERY = 50


class Run:
    def __init__(self) -> None:
        self.gpu: Fact | None = None
        self.no_gpu: Fact | None = None
        self.on_cpu: Fact | None = None
        self.override: Fact | None = None
        self.cpu_runners: Fact | None = None
        self._gpu_used_at = 0  # the line
        self.discovery: list[Fact] = []
        self._discovery_failures: list[Fact] = []
        self._cost_the_gpu: set[Fact] = set()

    @property
    def gpu_used(self) -> bool:
        return self._gpu_used_at > 0

    def note_discovery(self, fact: Fact) -> None:
        self.discovery = [*self.discovery, fact][:_MAX_DISCOVERY]

    def note_discovery_failures(self, facts: list[Fact]) -> None:
        self._discovery_failures = [*self._discovery_failures, *facts][:_MAX_DISCOVERY]

    def note_no_gpu(self, fact: Fact) -> None:
        self.no_gpu = fact
        self._fell_back_at(fact.line)

    def add(self, attempt: Attempt) -> None:
        if attempt.used_gpu:
            self._gpu_used_at = attempt.last_buffer_line
        elif attempt.loaded and "host-weights" in attempt.seen:
            self._fell_back_at(attempt.last_buffer_line)
        elif "no-usable-gpu" in attempt.seen:
            self._fell_back_at(attempt.seen["no-usable-gpu"].line)
        self.on_cpu = self.on_cpu or attempt.on_cpu_only() or (self.no_gpu and attempt.seen.get("started"))

    def _fell_back_at(self, line: int) -> None:
        """Blame what failed since a GPU was last seen, whatever worked before or works later."""
        last_seen = max(self._gpu_used_at, self.gpu.line if self.gpu else 0)
        self._cost_the_gpu.update(fact for fact in self.discovery if last_seen < fact.line <= line)

    def conclusions(self, ollama: bool) -> list[Conclusion]:
        """The conclusions about the search for GPUs."""
        found = []
        for fact in self.discovery:
            another_worked = self.gpu_used or (self.gpu and self.gpu.line > fact.line)
            if another_worked and fact not in self._cost_the_gpu:
                summary = f"{CAUSES[cause_of(fact.kind)].summary} Another GPU or library worked."
                found.append(Conclusion(fact.kind, [fact], summary, "info"))
            elif another_worked and fact.kind == "gpu-not-visible":
                found.append(Conclusion("gpu-not-visible/lost", [fact]))
            else:
                found.append(Conclusion(fact.kind, [fact], failures=self._discovery_failures))
        if self.cpu_runners and not self.gpu_used:
            severity: Severity | None = None if self.gpu else "info"
            found.append(Conclusion("cpu-only-build", [self.cpu_runners, self.gpu], severity=severity))
        if self.gpu or self.gpu_used or found:
            return found
        if self.no_gpu and self.override:
            return [Conclusion("gpu-not-visible/variable", [self.override, self.no_gpu])]
        if self.on_cpu:
            cause = "gpu-not-visible" if ollama or self.no_gpu else "cpu-only-build"
            summary = "The model ran wholly on the CPU, and the log shows no GPU. If there is one, it is unused."
            return [Conclusion(cause, [self.no_gpu, self.on_cpu], summary, "info")]
        if self.no_gpu:
            return [Conclusion("gpu-not-visible", [self.no_gpu], "No GPU was found, so models run on the CPU.", "info")]
        return []
