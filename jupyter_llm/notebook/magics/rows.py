"""`%%llm_map`: runs a map in a cell, keeping what is done if it is stopped."""

from __future__ import annotations

from typing import Any

from ...client.tables.mapping import MapRun
from ...core.units import count, format_duration
from ...views.blocks import Callout, Note, Title
from ...views.viewable import Card
from ..display.output import show, working


def run_map(shell: Any, run: MapRun, total: int, out: str) -> None:
    finished = False
    with working(shell, keep=True) as (progress, output):
        try:
            run.run(progress)
            finished = True
        finally:
            tally = run.tally
            if finished or tally["computed"] or tally["resumed"]:  # else an earlier result is worth more
                shell.user_ns[out] = run.result()
            details = [f"{tally['computed'] / max(run.seconds, 1e-3):.1f} rows/s", format_duration(run.seconds)]
            labels = {"resumed": "kept from before", "missing": "with missing input", "failed": "failed"}
            details += [f"{tally[kind]:,} {label}" for kind, label in labels.items() if tally[kind]]
            title = Title(f"{tally.total():,} of {count(total, 'row')} in {out}", " · ".join(details))
            note = [] if finished else [Note("Run the cell again to continue.")]
            show(shell, Card(title, *note, *map(Callout, run.findings)), output)
