"""What each partition has to report, and the findings that they add up to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ...core.findings import Finding
from .. import labels
from ..report import RowFinding

_LISTED_HOSTS = 20


@dataclass(frozen=True)
class Summary:
    """It stays small, however many rows the partition has."""

    notices: list[Finding]
    row_findings: list[RowFinding]
    tally: dict[str, int]  # the rows that each label took
    calibrated_over: int | None  # rows of the whole table


def partition_findings(summaries: Sequence[Summary]) -> list[Finding]:
    """Those that hold whatever the other partitions bring. `summaries` are in the table's order."""
    of_rows: dict[tuple[str, str], RowFinding] = {}
    for found in (found for summary in summaries for found in summary.row_findings):
        kind = found.first.id, found.first.severity
        of_rows[kind] = of_rows[kind].plus(found) if kind in of_rows else found
    notices = _merged(notice for summary in summaries for notice in summary.notices)
    return [*notices, *(found.summed_up() for found in of_rows.values())]


def label_findings(summaries: Sequence[Summary], choices: list[str]) -> list[Finding]:
    tally = Counter[str]()
    for summary in summaries:
        tally.update(summary.tally)
    return list(labels.remarks(tally, choices, calibrated_over=summaries[0].calibrated_over))


def _merged(notices: Iterable[Finding]) -> list[Finding]:
    """What several hosts say in the same words is said once, with each one's evidence."""
    evidence: dict[Finding, dict[str, None]] = {}
    for notice in notices:
        evidence.setdefault(replace(notice, evidence=""), {})[notice.evidence] = None
    return [replace(notice, evidence=_joined(list(each))) for notice, each in evidence.items()]


def _joined(evidence: list[str]) -> str:
    if len(evidence) > _LISTED_HOSTS:
        evidence = [*evidence[:_LISTED_HOSTS], f"and on {len(evidence) - _LISTED_HOSTS:,} more"]
    return "\n".join(evidence).strip()
