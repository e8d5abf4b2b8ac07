"""`%%llm_map`: runs a map in a cell, keeping what is done if it is stopped."""

from __future__ import annotations

import argparse
import functools
from typing import Any

from msgspec.structs import replace

from ...backends.base import Backend, backend_of
from ...client.model import Model
from ...core.findings import invalid
from ...core.frames import is_dask
from ...core.options import MAP, MapOptions
from ...core.units import count, format_duration
from ...microscope.tokens import ShownPrompt
from ...protocol.events import Answer
from ...results.stream import call
from ...tables.evaluation.run import EvaluationRun
from ...tables.inputs.rows import Rows
from ...tables.inputs.template import Variables
from ...tables.mapping import start_map
from ...tables.report import MapReport, RowState
from ...tables.runs.base import MapRun
from ...tables.runs.probing import tuning_for
from ...views.blocks import Callout, Note, Title
from ...views.viewable import View
from ..display.output import show, working
from .fields import text_for_every_row, variable, with_variables


def map_cell(shell: Any, model: Model, arguments: argparse.Namespace, cell: str) -> None:
    backend = backend_of(model)
    namespace = shell.user_ns
    template = cell.replace("\r\n", "\n").strip()
    table = variable(arguments.table, namespace)
    if arguments.out == arguments.table:
        raise invalid(f"`--out {arguments.out}` would replace the table itself.", "Give it another name.")
    options = MapOptions.checked(with_variables(arguments.options, namespace), MAP)
    variables = functools.partial(text_for_every_row, namespace=namespace)
    if is_dask(table) and not arguments.truth:
        _map_lazily(shell, model, arguments, template, table, options, variables)
        return
    evaluation = None
    if arguments.truth:
        evaluation = EvaluationRun(backend, {arguments.out: template}, table, arguments.truth, options, variables)
        run = evaluation.maps[arguments.out]
    else:
        run = start_map(backend, Rows(template, table, variables), options)
    if arguments.show_prompt:
        _show_first_prompt(shell, backend, run)
    if not evaluation:
        _run_map(shell, run, arguments.out)
        return
    with working(shell) as output:
        namespace[arguments.out] = evaluation.run()
    show(shell, namespace[arguments.out], output)


def _map_lazily(
    shell: Any,
    model: Model,
    arguments: argparse.Namespace,
    template: str,
    table: Any,
    options: MapOptions,
    variables: Variables,
) -> None:
    from ...tables.partitions import map_lazily  # Dask is optional

    if arguments.show_prompt:
        fix = f"Try the prompt on a few rows first: `sample = {arguments.table}.head()`."
        raise invalid("`--show-prompt` needs a row, and a map on Dask reads none until it is computed.", fix)
    out = arguments.out
    shell.user_ns[out] = result = map_lazily(model, template, table, options, variables)
    note = Note(f"Run `{out}.compute()`, or use it as any Dask table.")
    remarks = [Callout(found) for found in result.findings if found.id == "template-text"]
    show(shell, View(Title(f"A lazy map in {out}", "no row is computed yet"), note, *remarks))


def _show_first_prompt(shell: Any, backend: Backend, run: MapRun) -> None:
    if backend.status().embeds:
        raise invalid("An embedder reads each row alone, so there is no prompt to show.", "Leave out `--show-prompt`.")
    question = next(filter(None, run.questions), None)
    if not question:
        return
    answer = call(
        backend.submit, replace(run.questions.request(question, tuning_for(run.questions)), echo=True), Answer
    )
    show(shell, ShownPrompt.of(answer, answer.usage))


def _run_map(shell: Any, run: MapRun, out: str) -> None:
    finished = False
    with working(shell, keep=True) as output:
        try:
            run.run()
            finished = True
        finally:
            tally = run.report.tally
            if finished or tally[RowState.COMPUTED] or tally[RowState.RESUMED]:  # else an earlier result is worth more
                shell.user_ns[out] = run.result()
            show(shell, _summary(run.report, out, finished), output)


def _summary(report: MapReport, out: str, finished: bool) -> View:
    details = []
    if report.tally[RowState.COMPUTED]:
        rate = report.tally[RowState.COMPUTED] / max(report.seconds, 1e-3)
        details = [f"{rate:.1f} rows/s", format_duration(report.seconds)]
    for state in (RowState.RESUMED, RowState.MISSING, RowState.FAILED):
        if report.tally[state]:
            details.append(f"{report.tally[state]:,} {state.value}")
    title = Title(f"{report.done:,} of {count(report.total, 'row')} in {out}", " · ".join(details))
    note = [] if finished else [Note("Run the cell again to continue.")]
    return View(title, *note, *map(Callout, report.findings))
