"""The steps of a map that Dask runs, on one partition or on what all of them gave."""

from __future__ import annotations

import os
import uuid
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pandas

from ...backends.base import Backend
from ...core.findings import Finding, error
from ...core.options import MapOptions
from ...core.storage import digest
from ...prompts.constraints import answer_type
from ...results.records import StoredAnswer
from .. import labels
from ..inputs.questions import Partition, prompt_digest
from ..inputs.rows import Rows
from ..inputs.template import Template
from ..mapping import start_map
from ..outputs.results import PartitionShape, Unanswered
from ..report import RowFinding
from ..runs.base import MapRun
from .hosts import CallersModel, ShippedModel, this_host
from .inbox import Inbox, Messenger, Position
from .summaries import Summary


@dataclass(frozen=True)
class Answered:
    index: Any
    answers: list[StoredAnswer | None]
    unanswered: dict[int, Unanswered]
    notices: list[Finding]
    row_findings: list[RowFinding]


@dataclass(frozen=True)
class Finished:
    result: Any
    summary: Summary


@dataclass(frozen=True)
class Repeats:
    """For each partition, how often its prompts came in those before it."""

    earlier: list[dict[str, int]]
    digests: list[str]  # of each partition's own prompts

    def before(self, number: int, prompts: Counter[str]) -> dict[str, int]:
        if digest(prompts) != self.digests[number]:  # Dask joins small Parquet files, unless some are selected
            summary = "Dask cut the table in two different ways, so its equal prompts cannot be numbered."
            raise error("unsupported", summary, fix="Set Dask's `optimization.tune.active` to False.")
        return self.earlier[number]


def boxed(value: object) -> Any:
    """Between steps, a partition is a Series of one object."""
    return pandas.Series([value], dtype=object)


@dataclass(frozen=True, eq=False, repr=False)
class Steps:
    model: CallersModel | ShippedModel
    inbox: Inbox | Messenger
    template: Template | None  # None if the rows are whole prompts
    options: MapOptions
    choices: list[str]
    draw: int  # how many times the table has been sampled before
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        """Two maps are never one: each may sample, and each has its own findings."""
        return self.token

    def _rows(self, partition: Any) -> Rows:
        return Rows(self.template, partition) if self.template else Rows(partition)

    def count_prompts(self, partition: Any) -> Any:
        return boxed(self._prompts(self._rows(partition)))

    def _prompts(self, rows: Rows) -> Counter[str]:
        filled = filter(None, rows.cells(blank=self.options.missing == "blank"))
        return Counter(prompt_digest(rows.template.fill(cells)) for cells in filled)

    def _map(self, rows: Rows, ordinal: Any, repeats: Repeats | None) -> tuple[Backend, MapRun]:
        earlier = repeats.before(ordinal.item() - 1, self._prompts(rows)) if repeats else {}
        self._find_checkpoint()
        backend = self.model.backend()
        run = start_map(backend, rows, self.options, Partition(earlier, self.draw))
        self.model.check(backend)
        return backend, run

    def list_stale(self, partition: Any, ordinal: Any, repeats: Repeats | None) -> Any:
        rows = self._rows(partition)
        if not rows.count:
            return boxed(None)
        _, run = self._map(rows, ordinal, repeats)
        run.batch.read_keys()
        return boxed(run.batch.store.forgetting(run.batch.keys))

    def answer(self, partition: Any, ordinal: Any, repeats: Repeats | None, _refreshed: Any) -> Any:
        rows = self._rows(partition)
        if not rows.count:
            return boxed(Answered(partition.index, [], {}, [], []))
        backend, run = self._map(rows, ordinal, repeats)
        run.run()
        notices = self.model.findings(backend, run.report.notices)
        return boxed(Answered(partition.index, run.answers, run.unanswered, notices, run.report.row_findings))

    def _find_checkpoint(self) -> None:
        """The caller made the file, so a folder of the same name on this host's own disk is found out too."""
        path = self.options.checkpoint
        if path and not os.path.exists(path):
            summary = f"A Dask worker on {this_host()} cannot see the checkpoint {path}."
            fix = "Put it on a disk that every host has at that path. If you deleted it, call `map` again."
            raise error("cannot-write", summary, fix=fix)

    def finish(self, box: Any, sums: labels.LabelSums | None = None) -> Any:
        answered: Answered = box.item()
        answers = answered.answers
        calibrated_over = None
        if sums:
            answers = labels.calibrated(answers, self.choices, sums)
            calibrated_over = sums.rows
        tally = dict(labels.tally_of(answers)) if self.choices else {}
        summary = Summary(answered.notices, answered.row_findings, tally, calibrated_over)
        return boxed(Finished(self.result(answered.index, answers, answered.unanswered), summary))

    def result(self, index: Any, answers: list[StoredAnswer | None], unanswered: dict[int, Unanswered]) -> Any:
        rows = Rows(pandas.Series(index=index, dtype=object))
        shape = PartitionShape(rows, answer_type(self.options), self.options)
        result = shape.build(answers, unanswered, [])
        result.attrs.clear()
        return result

    def deliver(self, box: Any, computation: str, partition_info: Any = None) -> Any:
        finished: Finished = box.item()
        self.inbox.report(Position(computation, partition_info["number"]), finished.summary)
        return finished.result


def find_repeats(counts: Any) -> Repeats:
    seen = Counter[str]()
    earlier = []
    for partition in counts:
        earlier.append({prompt: seen[prompt] for prompt in partition if prompt in seen})
        seen.update(partition)
    return Repeats(earlier, list(map(digest, counts)))


def sum_labels(box: Any) -> Any:
    return boxed(labels.LabelSums.of(box.item().answers))
