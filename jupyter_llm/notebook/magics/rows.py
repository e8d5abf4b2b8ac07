"""`%%llm_map`: runs a map in a cell, keeping what is done if it is stopped."""

from __future__ import annotations

from typing import Any

from ...client.tables.mapping import MapRun
from ...client.tables.report import MapReport, RowState
from ...core.units import count, format_duration
from ...views.blocks import Callout, Note, Title
from ...views.viewable import Card
from ..display.output import show, working


def run_map(shell: Any, run: MapRun, out: str) -> None:
    finished = False
    with working(shell, keep=True) as (progress, output):
        try:
            run.run(progress)
            finished = True
        finally:
            tally = run.report.tally
            if finished or tally[RowState.COMPUTED] or tally[RowState.RESUMED]:  # else an earlier result is worth more
                shell.user_ns[out] = run.result()
            show(shell, _summary(run.report, out, finished), output)


def _summary(report: MapReport, out: str, finished: bool) -> Card:
    rate = report.tally[RowState.COMPUTED] / max(report.seconds, 1e-3)
    details = [f"{rate:.1f} rows/s", format_duration(report.seconds)]
    for state in (RowState.RESUMED, RowState.MISSING, RowState.FAILED):
        if report.tally[state]:
            details.append(f"{report.tally[state]:,} {state.value}")
    title = Title(f"{report.done:,} of {count(report.total, 'row')} in {out}", " · ".join(details))
    note = [] if finished else [Note("Run the cell again to continue.")]
    return Card(title, *note, *map(Callout, report.findings))
