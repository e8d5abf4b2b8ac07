"""A map on a Dask table: everything is checked at once, and the work becomes steps in Dask's graph."""

from __future__ import annotations

import copy
import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import dask
import pandas
from dask.base import tokenize
from dask.dataframe.dispatch import make_meta

from ..backends.base import Handle, backend_of
from ..backends.factory import backend_for
from ..core.findings import invalid
from ..core.frames import frame_library, is_frame
from ..core.options import MapOptions
from ..core.replay import is_replay_only
from ..core.storage import digest
from ..results.draws import Draw
from ..results.journal import Journal
from ..results.store import Checkpoint, checkpoint_for, only_replays
from .cluster import lazy_results
from .cluster.hosts import CallersModel
from .cluster.inbox import Inbox
from .cluster.steps import Steps, find_repeats, sum_labels
from .inputs.questions import Questions
from .inputs.rows import Rows
from .inputs.template import Variables
from .labels import LabelSums

_TEXT_KINDS = "OSU"  # of dtypes


def map_lazily(model: Handle, prompts: Any, frame: Any, named: MapOptions, variables: Variables | None = None) -> Any:
    if named.helper is not None:
        summary = "A `helper` is checked on a sample of the whole table, so it does not take a Dask table."
        raise invalid(summary, "Give it `table.compute()`, or leave the helper out.")
    table = prompts if frame is None else frame
    empty = make_meta(table)
    rows = _no_rows(empty, prompts, frame, variables)
    backend = backend_of(model)
    if is_replay_only():  # which a Dask worker may not have been told
        backend = backend_for(model.name, backend.recipe())
    checkpoint = checkpoint_for(backend, named)
    # A Dask worker has a folder of its own. A refresh is begun for the whole table, and its parts only continue it.
    named = replace(named, checkpoint=checkpoint.path if checkpoint else False, refresh=None)
    questions = Questions(backend, rows, named)
    if named.examples is not None:
        named = replace(named, examples=_as_they_are_now(named.examples))
    inbox = Inbox(questions.findings, questions.labels, table)
    template = None if frame is None else rows.template
    draw = 0
    if checkpoint and questions.samples and not questions.is_seeded:
        asked = [
            checkpoint.path,
            backend.info.origin,
            questions.form.digest,
            template and template.fill(template.columns),
        ]
        draw = Draw(digest([asked, tokenize(table)])).number
    steps = Steps(CallersModel(model.name, backend), inbox, template, named, questions.labels, draw)
    meta = steps.result(empty.index, [], {})
    is_read_only = checkpoint and checkpoint.path.exists() and not os.access(checkpoint.path, os.W_OK)
    if checkpoint and not (is_read_only or only_replays(backend)):
        Journal(checkpoint.path, shared=True).append()

    # Selecting only the template's columns would have Dask join small partitions, and leave workers idle.
    finished = _finished(steps, table, questions, None if only_replays(backend) else checkpoint)
    computation = dask.delayed(_new_id, pure=False)()
    delivered = finished.map_partitions(steps.deliver, computation, meta=meta, enforce_metadata=False)
    kind = lazy_results.DataFrame if is_frame(meta) else lazy_results.Series
    return kind(delivered, finished, inbox)


def _no_rows(empty: Any, prompts: Any, frame: Any, variables: Variables | None) -> Rows:
    if frame_library(empty) != "pandas":
        summary = f"On Dask, `map` takes a DataFrame or a Series of pandas partitions, not {type(empty).__name__}."
        raise invalid(summary, 'Convert it, as with `to_series()` or `to_backend("pandas")`.')
    if frame is not None:
        return Rows(prompts, empty, variables)
    rows = Rows(empty)
    if empty.dtype.kind not in _TEXT_KINDS:
        raise invalid(f"The prompts are {empty.dtype}, not text.", "Convert them with `astype(str)`.")
    return rows


def _as_they_are_now(examples: Any) -> Any:
    """The caller may change them before the map is computed."""
    if is_frame(examples) or isinstance(examples, Mapping):
        return copy.deepcopy(examples)
    return copy.deepcopy(list(examples))


def _new_id() -> str:
    return uuid.uuid4().hex


def _finished(steps: Steps, table: Any, questions: Questions, checkpoint: Checkpoint | None) -> Any:
    numbering = [None, None]
    # A repeated prompt's number gives it its own seed and key, so it must be counted over the whole table.
    if questions.samples and (questions.is_seeded or steps.options.checkpoint):
        numbering = [_ordinals(table), _gathered(_step(table, steps.count_prompts), find_repeats)]
    refreshed = None
    if checkpoint and checkpoint.refresh:
        refreshed = _gathered(_step(table, steps.list_stale, *numbering), checkpoint.refresh_together)
    answered = _step(table, steps.answer, *numbering, refreshed)
    if questions.calibrates:
        return _step(answered, steps.finish, _gathered(_step(answered, sum_labels), LabelSums.total))
    return _step(answered, steps.finish)


def _step(table: Any, step: Callable[..., Any], *others: Any) -> Any:
    """Each partition becomes one boxed object."""
    return table.map_partitions(step, *others, meta=(None, object), enforce_metadata=False)


def _gathered(boxes: Any, combine: Callable[[Any], object]) -> Any:
    """One value for every partition. As a scalar, it leaves the result aligned with the table, to be a column of it."""
    return boxes.to_frame("box").reduction(
        lambda frame: frame, lambda frame: combine(frame["box"]), meta=0, split_every=False
    )


def _ordinals(table: Any) -> Any:
    """Each partition's place in the table, from 1. Dask's `partition_info` counts only those that were selected."""
    return table.map_partitions(lambda _: pandas.Series([1]), meta=(None, int), enforce_metadata=False).cumsum()
