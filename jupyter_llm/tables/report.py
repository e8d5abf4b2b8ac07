"""How a map is going, and what went wrong in which rows."""

from __future__ import annotations

import enum
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..core.findings import Finding
from ..core.units import count, format_duration, shorten
from .inputs.rows import Rows

_LISTED_ROWS = 50


class RowState(enum.Enum):
    COMPUTED = "computed"
    RESUMED = "kept from before"
    MISSING = "with missing input"
    FAILED = "failed"


@dataclass(frozen=True)
class RowFinding:
    """The findings of one kind, in the words of the first."""

    first: Finding
    rows: int
    labels: list[str]  # of the first few rows

    def plus(self, later: RowFinding) -> RowFinding:
        return RowFinding(self.first, self.rows + later.rows, (self.labels + later.labels)[:_LISTED_ROWS])

    def summed_up(self) -> Finding:
        first = self.first
        labels = list(self.labels)
        if self.rows > len(labels):
            labels.append("…")
        evidence = f"rows: {shorten(', '.join(labels), 600)}\n{first.evidence}".strip()
        how_many = count(self.rows, "row")
        if first.severity == "error":  # for the map, which went on, it is a warning
            summary = f"{how_many} failed and got no result: {first.summary}"
            return replace(first, severity="warning", summary=summary, evidence=evidence)
        return replace(first, summary=f"{how_many}: {first.summary}", evidence=evidence)


class MapReport:
    def __init__(self, rows: Rows, remarks: list[Finding]) -> None:
        self._rows = rows
        self.name = ""  # among several maps
        self._notices: dict[str, Finding] = {}
        self.remarks = list(remarks)  # on the table as a whole
        self._row_findings: dict[tuple[str, str], tuple[Finding, list[int]]] = {}
        self._samples: deque[tuple[float, int]] = deque(maxlen=200)  # times, and the rows worked on by then
        self._started_at = time.monotonic()
        self._samples.append((self._started_at, 0))
        self.total = rows.count
        self.tally = Counter[RowState]()
        self.seconds = 0.0

    @property
    def done(self) -> int:
        return self.tally.total()

    def stop(self) -> None:
        self.seconds = time.monotonic() - self._started_at

    def count(self, state: RowState, rows: int = 1) -> None:
        self.tally[state] += rows

    def notice(self, findings: Iterable[Finding]) -> None:
        """About the model."""
        self._notices |= {found.id: found for found in findings}

    def note(self, found: Finding, rows: list[int]) -> None:
        """Findings of one kind are reported together, in the words of the first."""
        _, affected = self._row_findings.setdefault((found.id, found.severity), (found, []))
        affected += rows

    def stage(self) -> str:
        now = time.monotonic()
        worked = self.tally[RowState.COMPUTED] + self.tally[RowState.FAILED]
        if worked > self._samples[-1][1]:
            self._samples.append((now, worked))
        stage = f"{self.done:,} of {count(self.total, 'row')}"
        if self.name:
            stage = f"{self.name}: {stage}"
        then, worked_then = self._samples[0]
        if worked == worked_then or now == then:
            return stage
        rate = (worked - worked_then) / (now - then)
        return f"{stage} · {rate:.1f} rows/s · {format_duration((self.total - self.done) / rate)} left"

    @property
    def notices(self) -> list[Finding]:
        return list(self._notices.values())

    @property
    def row_findings(self) -> list[RowFinding]:
        return [
            RowFinding(first, len(rows), [self._rows.label(row) for row in sorted(rows)[:_LISTED_ROWS]])
            for first, rows in self._row_findings.values()
        ]

    @property
    def findings(self) -> list[Finding]:
        return [*self.notices, *(found.summed_up() for found in self.row_findings), *self.remarks]
