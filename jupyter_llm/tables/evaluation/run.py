"""Maps each prompt over a table, and judges its answers by a column of truth."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...backends.base import Backend
from ...core.findings import Finding, finding, invalid, suggest
from ...core.frames import (
    column_names,
    find_column,
    frame_library,
    is_dask,
    is_frame,
    is_missing,
    named_column,
    row_label,
)
from ...core.options import MapOptions
from ...core.units import brief, count
from ...prompts.constraints import label_of
from ..inputs.examples import BOOLEANS, match_label
from ..inputs.images import for_people
from ..inputs.rows import Rows
from ..inputs.template import Variables
from ..mapping import start_map
from ..report import RowState
from ..runs.base import MapRun, run_maps
from .scores import Evaluation, Judged, PromptScore
from .spelling import as_label

_MOST_INFERRED_LABELS = 200


class EvaluationRun:
    """Every prompt and option is checked before the first row is computed."""

    def __init__(
        self, backend: Backend, prompts: Any, frame: Any, truth: Any, options: MapOptions, variables: Variables | None
    ) -> None:
        if is_dask(frame):
            summary = "`evaluate` keeps every row to show its mistakes, so it does not take a Dask table."
            raise invalid(summary, "Give it some rows in pandas, such as `table.sample(frac=0.01).compute()`.")
        if not is_frame(frame):
            raise invalid(f"`evaluate` takes a DataFrame, not {type(frame).__name__}.", "Use pandas or polars.")
        self._frame = frame
        self._library = frame_library(frame) or ""
        truths = list(named_column(frame, str(truth)))
        options = replace(options, details=True)
        if not (options.constraints or options.stop is not None):
            options = replace(options, choices=_distinct(truths, truth))
        self._rows = {name: Rows(template, frame, variables) for name, template in _by_name(prompts).items()}
        self.maps = {name: start_map(backend, rows, options) for name, rows in self._rows.items()}
        first = next(iter(self.maps.values()))
        self._choices = first.questions.labels
        self._field = _judged_field(first, str(truth))
        self._refuse_leak(str(truth))
        self._findings: list[Finding] = []
        self._is_boolean = first.shape.is_boolean(self._field)
        is_optional = first.shape.may_be_null(self._field)  # so a gap in the truth says that there is no value
        self._truths = {
            row: self._label(row, value) for row, value in enumerate(truths) if is_optional or not is_missing(value)
        }
        self._note_left_out(len(truths) - len(self._truths), "no truth")
        self._leave_out_examples()
        if not self._truths:
            raise invalid("No row is left to judge.", "Give rows that have a truth, and are not among the `examples`.")

    def _refuse_leak(self, truth: str) -> None:
        names = column_names(self._frame)
        column = names[find_column(names, truth) or 0]
        for name, rows in self._rows.items():
            if column in rows.template.columns:
                raise invalid(f"The prompt `{name}` shows the model the truth, `{column}`.", "Leave that field out.")

    def _label(self, row: int, truth: Any) -> str:
        choices = self._choices or (BOOLEANS if self._is_boolean else None)
        if not choices or (is_missing(truth) and not self._choices):
            return as_label(truth)
        label = match_label(None if is_missing(truth) else truth, choices)
        if label is None:
            summary = f"The truth of row {row_label(self._frame, row)} is {brief(truth)}, which is not a choice."
            raise invalid(summary, suggest(label_of(truth), choices))
        return label

    def _leave_out_examples(self) -> None:
        before = len(self._truths)
        for run in self.maps.values():
            shown = {example.prompt for example in run.questions.examples}
            for question in filter(None, run.questions if shown else ()):
                if question.key.prompt in shown:
                    self._truths.pop(question.number, None)
        self._note_left_out(before - len(self._truths), "an answer that the model saw among the examples")

    def _note_left_out(self, rows: int, reason: str) -> None:
        if rows:
            self._findings.append(finding("rows-left-out", f"Not judged: {count(rows, 'row')} with {reason}."))

    def run(self) -> Evaluation:
        for name, run in self.maps.items():
            run.report.name = name
        run_maps(list(self.maps.values()))
        replayed = sum(run.report.tally[RowState.RESUMED] for run in self.maps.values())
        if replayed:
            self._findings.append(finding("answer-replayed", f"Replayed from before: {count(replayed, 'answer')}."))
        scores = [self._score(name, run) for name, run in self.maps.items()]
        return Evaluation(scores, self._findings, self._library)

    def _score(self, name: str, run: MapRun) -> PromptScore:
        results = run.result()
        labels = {label.casefold(): label for label in sorted(set(self._truths.values()))}
        columns = self._rows[name].cells(blank=True), run.answers, results[self._field]
        judged = []
        for row, (cells, stored, value) in enumerate(zip(*columns, strict=True)):
            if row not in self._truths:
                continue
            truth = self._truths[row]
            answer = None
            confidence = None
            if not self._choices:  # spellings that differ only in case are one label
                truth = labels[truth.casefold()]
            if stored and self._choices:
                answer = stored.text
            elif stored:
                answer = labels.setdefault(as_label(value).casefold(), as_label(value))
            if stored and stored.probabilities:
                confidence = stored.probabilities[self._choices.index(stored.text)]
            judged.append(Judged(row_label(self._frame, row), for_people(cells or []), truth, answer, confidence))
        listed = self._choices or list(labels.values())
        return PromptScore(name, judged, listed, results, run.report.findings, self._library)


def _judged_field(run: MapRun, truth: str) -> str:
    """The column of the results that is compared with the truth."""
    fields = list(run.shape.fields) or ["answer"]
    position = 0 if len(fields) == 1 else find_column(fields, truth)
    if position is None:
        summary = f"The schema has several fields, and none is called `{truth}`."
        raise invalid(summary, f"Name the column of truth after the one to judge: {', '.join(fields)}.")
    return fields[position]


def _by_name(prompts: Any) -> dict[str, Any]:
    if isinstance(prompts, str):
        return {"prompt": prompts}
    if not isinstance(prompts, Mapping) or not prompts:
        fix = 'Call it as `evaluate({"name": "Classify: {{text}}"}, df, truth="label")`.'
        raise invalid(f"`evaluate` takes templates by name, not {brief(prompts)}.", fix)
    return {str(name): template for name, template in prompts.items()}


def _distinct(truths: list[Any], column: object) -> list[str]:
    """As choices. Values that differ only in case or spaces are one label."""
    labels: dict[str, str] = {}
    for value in truths:
        if not is_missing(value):
            label = as_label(value)
            labels.setdefault(label.casefold(), label)
    if not 2 <= len(labels) <= _MOST_INFERRED_LABELS:
        summary = f"The column `{column}` has {count(len(labels), 'different value')}, so it cannot give the labels."
        raise invalid(summary, "Pass `choices`, or name the column of labels.")
    return sorted(labels.values())
