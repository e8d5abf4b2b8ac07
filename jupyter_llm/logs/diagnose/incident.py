"""What went wrong between two signs that things worked, and what explains it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from ...core.causes import Severity
from ..advice import describe
from ..parse.conclusion import Conclusion, cause_of
from ..parse.facts import Fact
from ..rules import RULES, Role, Rule
from .attempt import Attempt
from .causality import AFTERMATH, OF_ONE_REQUEST, WEAK_HINTS, rank

MEMORY = ("allocation-failed", "host-allocation-failed", "weights-failed", "context-failed", "gpu-exhausted")
MILD = (Role.COMPLAINT, Role.MILD_COMPLAINT, Role.GUESS)
FAILED_REQUEST = "log-unexplained/request"
_NEARBY_LINES = 40
_LINES_SHOWN = 4
_POSITIONS = {rule: index for index, rule in enumerate(RULES)}


@dataclass
class Incident:
    causes: dict[str, Fact] = field(default_factory=dict)
    memory: dict[str, Fact] = field(default_factory=dict)
    # One line of each wording, so that a flood of one cannot push out the telling one.
    vague: dict[Rule, Fact] = field(default_factory=dict)
    retried: bool = False
    last_line: int = 0

    def __bool__(self) -> bool:
        return bool(self.causes or self.memory or self.vague)

    def add(self, fact: Fact) -> None:
        if fact.kind == "recovering":
            self.retried = True
            return
        self.last_line = fact.record.line
        if fact.kind in MEMORY:
            self.memory.setdefault(fact.kind, fact)
        elif fact.role is Role.TELL_TALE:
            self.causes.setdefault(fact.kind, fact)
        elif fact.role in MILD:
            self.vague[fact.rule] = fact  # the latest, as a load may have got past the others
        else:
            self.vague.setdefault(fact.rule, fact)
        self.retried = self.retried and fact.role in MILD

    @property
    def has_a_cause(self) -> bool:
        return bool(self.causes or self.memory or self._having(Role.HINT))

    def ends_before(self, fact: Fact) -> bool:
        if fact.record.line - self.last_line <= _NEARBY_LINES or self.memory:
            return False
        known = [cause_of(each.kind) for each in (*self.causes.values(), *self._having(Role.HINT))]
        return bool(known) and OF_ONE_REQUEST.issuperset(known)

    def _having(self, *roles: Role) -> list[Fact]:
        return [fact for fact in self.vague.values() if fact.role in roles]

    def conclude(self, attempt: Attempt, ended_by: str, suspect: Fact | None) -> list[Conclusion]:
        """The conclusions, but for tell-tales' own lines. `ended_by` is `started` or `served` if that followed."""
        recovered = self.retried or (ended_by == "started" and self._is_survivable(attempt))
        failures = self._having(Role.FAILURE, Role.HINT)
        complaints = self._having(Role.COMPLAINT, Role.MILD_COMPLAINT)
        memory = self._memory(attempt)
        named = [Conclusion(kind, []) for kind in self.causes]
        if memory and (recovered or (ended_by and not failures and "gpu-exhausted" not in self.memory)):
            summary = "An allocation failed, but a retry recovered from it."
            return [Conclusion(memory.kind, memory.facts, summary, "info")]
        if memory:
            named.append(memory)
        if named:
            min(named, key=lambda conclusion: rank(conclusion.cause)).failures = failures
            return named
        if failures and not recovered:
            known = self._hinted(failures) or self._guessed([*failures, *complaints]) or _suspected(suspect, failures)
            return [known or _unexplained(failures, complaints)]

        standing = self._having(Role.COMPLAINT) if attempt.loaded else complaints
        standing = [fact for fact in standing if fact.line > attempt.last_buffer_line]
        if standing and not (recovered or ended_by):
            is_fatal = standing[0].kind == "log-unexplained" and not attempt.loaded
            severity: Severity = "error" if is_fatal else "warning"
            conclusion = self._guessed(standing) or Conclusion(standing[0].kind, standing[:_LINES_SHOWN])
            return [replace(conclusion, severity=severity, is_tentative=True)]
        return [Conclusion("log-errors-survived", (failures or complaints)[:_LINES_SHOWN])]

    def _is_survivable(self, attempt: Attempt) -> bool:
        """Whether a load that now ends well is the one that met these, and not a new one after a crash."""
        was_running = "started" in attempt.seen or "served" in attempt.seen
        return not was_running and all(fact.kind == "log-unexplained" for fact in self._having(Role.FAILURE))

    def _hinted(self, failures: list[Fact]) -> Conclusion | None:
        stopped = min((fact.line for fact in failures if fact.rule.is_a_stop), default=math.inf)
        hints = [hint for hint in self._having(Role.HINT) if not (hint.kind in AFTERMATH and hint.line > stopped)]
        if not hints:
            return None
        best = min(hints, key=lambda hint: (hint.kind in WEAK_HINTS, rank(cause_of(hint.kind)), _table_position(hint)))
        severity: Severity = "warning" if best.kind == "client-timed-out" else "error"
        return Conclusion(best.kind, [best], severity=severity, failures=failures)

    def _guessed(self, failures: list[Fact]) -> Conclusion | None:
        failing = {line for fact in failures for line in (fact.line, fact.last_line)}
        guesses = [fact for fact in self._having(Role.GUESS) if fact.line in failing]
        if not guesses:
            return None
        best = min(guesses, key=_table_position)
        summary = f"{describe(best.kind, {})} This is a guess from a wording that the doctor does not know."
        return Conclusion(best.kind, [best], summary, "error", failures)

    def _memory(self, attempt: Attempt) -> Conclusion | None:
        if not self.memory:
            return None
        device, host, weights, context, exhausted = map(self.memory.get, MEMORY)
        on_cpu = "host-weights" in attempt.seen and not (attempt.used_gpu or weights)
        if (host or on_cpu) and not (device or exhausted):
            return Conclusion("system-ram-insufficient", [host, weights, context])
        facts = [device, weights, context, exhausted]
        if not weights and (context or exhausted or attempt.loaded):
            return Conclusion("vram-oom-context", facts)
        if attempt.named_layers:
            return Conclusion("vram-oom-weights/named", [attempt.named_layers, *facts])
        return Conclusion("vram-oom-weights", facts)


def _table_position(fact: Fact) -> int:
    return _POSITIONS[fact.rule]


def _suspected(suspect: Fact | None, failures: list[Fact]) -> Conclusion | None:
    if not suspect or not any(fact.rule.is_a_stop for fact in failures):
        return None
    summary = f"{describe(suspect.kind, {})} This is a guess from an earlier warning, as the failure gives no reason."
    return Conclusion(suspect.kind, [suspect], summary, "error", failures)


def _unexplained(failures: list[Fact], complaints: list[Fact]) -> Conclusion:
    telling = min((fact for fact in failures if fact.role is Role.FAILURE), key=_table_position)
    # A complaint just before a failure is often its reason.
    before = [fact for fact in complaints if 0 <= telling.line - fact.line <= _NEARBY_LINES][-2:]
    # Ollama also gives status 500 to a request that its client has cancelled.
    severity: Severity = "warning" if telling.kind == FAILED_REQUEST else "error"
    return Conclusion(telling.kind, [*before, *failures], severity=severity)
