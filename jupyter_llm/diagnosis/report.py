"""The doctor's entry points, and its report."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import BinaryIO, Literal, TextIO

from ..core import engines
from ..core.findings import Finding, LLMError, invalid, root_first
from ..core.paths import expand_home
from ..core.storage import encoding_of
from ..core.units import count
from ..logs.diagnose.judge import judge
from ..views.blocks import Block, Callout, Table, Title, fenced, printable
from ..views.viewable import Viewable
from .machine import check_machine
from .redact import redact


@dataclass(frozen=True)
class Report(Viewable):
    """`findings` has the root cause first. `facts` is what was looked at."""

    findings: list[Finding]
    facts: dict[str, str]

    @property
    def verdict(self) -> Literal["healthy", "explained", "not recognised"]:
        """`not recognised` if the worst failure has no known cause, or a log shows no load at all."""
        problems = [found.id for found in self.findings if found.severity != "info"]
        if problems and problems[0] != "log-unexplained":
            return "explained"
        return "not recognised" if any(found.id == "log-unexplained" for found in self.findings) else "healthy"

    def _headline(self) -> str:
        problems = [found.id for found in self.findings if found.severity != "info"]
        if self.verdict == "healthy":
            return "no problem found"
        if self.verdict == "not recognised":
            return "a failure that is not recognised" if problems else "not recognised"
        if "log-unexplained" in problems:
            return f"{count(len(problems) - 1, 'problem')}, and a failure that is not recognised"
        return count(len(problems), "problem")

    def _blocks(self) -> Iterable[Block]:
        yield Title("Doctor", self._headline())
        yield from map(Callout, self.findings)
        if self.facts:
            yield Table([], list(self.facts.items()))

    def markdown(self) -> str:
        """For a bug tracker: user names, home paths and tokens are removed."""

        def block(text: str) -> str:
            return fenced(printable(redact(text)), "text")

        parts = [f"## jupyter-llm doctor: {self._headline()}"]
        for found in self.findings:
            parts += [f"### {found.severity}: `{found.id}`", block(str(found))]
        if self.facts:
            parts += ["### Facts", block("\n".join(f"{name}: {value}" for name, value in self.facts.items()))]
        return "\n\n".join(parts) + "\n"


@dataclass(frozen=True)
class _LogReport(Report):
    on_cpu: bool

    def _headline(self) -> str:
        if self.verdict == "healthy" and self.on_cpu:
            return "no problem found, but the model ran wholly on the CPU"
        return super()._headline()


def of_machine(check_model: Callable[[], Iterable[Finding]] | None = None) -> Report:
    facts, found = check_machine()
    try:
        found += check_model() if check_model else []
    except LLMError as problem:
        found.append(problem.finding)
    if engines.sets_up_automatically():
        found = [replace(each, severity="info") if each.id == "engine-missing" else each for each in found]
    # The machine, a worker and a plan may each report the same cause.
    once = {(f.id, f.evidence or f.summary): f for f in reversed(root_first(found))}
    return Report(root_first(once.values()), facts)


def _of_text(stream: TextIO) -> Report:
    judged = judge(stream)
    return _LogReport(judged.findings, {"Written by": str(judged.writer)}, judged.on_cpu)


def of_stream(stream: BinaryIO) -> Report:
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    return _of_text(io.TextIOWrapper(buffered, encoding_of(buffered.peek(400)), "replace"))


def of_log(log: object) -> Report:
    if isinstance(log, str):
        if "\n" not in log.strip() and len(log) < 1000 and os.path.isfile(log.strip()):
            raise invalid(
                "`log` is the name of a file, but a string is taken as the log's text.", "Pass `pathlib.Path(name)`."
            )
        return _of_text(io.StringIO(log, newline=None))
    if isinstance(log, bytes):
        return of_stream(io.BytesIO(log))
    if not isinstance(log, os.PathLike):
        raise invalid(f"A log is text or a path, not {type(log).__name__}.", "Pass a string or a `pathlib.Path`.")
    try:
        with open(expand_home(log), "rb") as file:
            return of_stream(file)
    except OSError as problem:
        raise invalid(f"Cannot read the log {log}: {problem.strerror}.", "Check the path.") from None
