"""Findings, and the one exception that carries them."""

from __future__ import annotations

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .causes import CAUSES, Severity

_DEPTH = {name: depth for depth, name in enumerate(CAUSES)}
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True)
class Finding:
    """A cause, the evidence for it, and what to do about it."""

    id: str
    severity: Severity
    summary: str
    evidence: str = ""
    fix: str = ""

    @property
    def retryable(self) -> bool:
        """Whether the same request may succeed later, or on another copy of the model."""
        return self.id in CAUSES and CAUSES[self.id].retryable

    def __str__(self) -> str:
        lines = [f"{self.summary} [{self.id}]"]
        lines += [f"    {line}" for line in self.evidence.splitlines()]
        if self.fix:
            lines.append(f"Fix: {self.fix}")
        return "\n".join(lines)


class LLMError(Exception):
    """Every expected failure. `finding` names the cause and the fix."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def _render_traceback_(self) -> list[str]:
        # IPython shows this instead of our frames, which would only bury the cause.
        return [f"\x1b[31mLLMError\x1b[0m: {self.finding}"]


def finding(
    cause_id: str, summary: str = "", evidence: str = "", fix: str = "", severity: Severity | None = None
) -> Finding:
    """A finding of a known cause; whatever is left out comes from the catalogue."""
    cause = CAUSES[cause_id]
    return Finding(cause_id, severity or cause.severity, summary or cause.summary, evidence, fix or cause.fix)


def error(cause_id: str, summary: str = "", evidence: str = "", fix: str = "") -> LLMError:
    return LLMError(finding(cause_id, summary, evidence, fix, "error"))


def invalid(summary: str, fix: str = "") -> LLMError:
    return error("invalid-argument", summary, fix=fix)


def as_finding(exception: BaseException) -> Finding:
    if isinstance(exception, LLMError):
        return exception.finding
    return finding("internal-error", evidence=f"{type(exception).__name__}: {exception}")


def root_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (SEVERITIES.index(f.severity), _DEPTH.get(f.id, len(_DEPTH))))


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A fix that names the nearest known word, or else lists them."""
    by_folded = {name.casefold(): name for name in known}
    word = word[:200].casefold()
    completions = [name for name in by_folded if len(word.strip("-")) > 2 and name.startswith(word)]
    if near := difflib.get_close_matches(word, completions or by_folded, n=1, cutoff=0 if completions else 0.6):
        return f"Did you mean `{by_folded[near[0]]}`?"
    return otherwise or f"Choose from: {', '.join(list(by_folded.values())[:30])}."


@contextlib.contextmanager
def writing(what: object) -> Iterator[None]:
    """Turn a failed write into a finding."""
    try:
        yield
    except OSError as problem:
        cause = "disk-full" if problem.errno in (errno.ENOSPC, errno.EDQUOT) else "cannot-write"
        raise error(cause, f"Cannot write {what}: {problem.strerror or problem}.") from problem
