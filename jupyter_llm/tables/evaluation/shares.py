"""Each label's share of a table, corrected by the rows whose truth is known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ...core.findings import invalid
from ...core.frames import is_dask, is_frame
from ...core.units import brief, count
from ...views.blocks import Note, Title
from ...views.pictures import Intervals
from ...views.viewable import View, html_of
from ..inputs.examples import match_label
from ..statistics import Estimate, Stratum, corrected_share
from .spelling import NONE, as_label

_LABELS_DRAWN = 20


def label_of_a_gap(labels: list[str]) -> str:
    """A column does not tell a failed row from a null answer, so the known rows must not either."""
    return "None" if "None" in labels else NONE


def tally_of_column(column: Any, labels: list[str], *, are_choices: bool) -> Counter[str]:
    """How many rows the model gave each label."""
    fix = "Give the one column that `map` made of the whole table, with the same prompt and options."
    if is_dask(column):
        column = column.compute()
    if is_frame(column) or isinstance(column, str | Mapping) or not isinstance(column, Iterable):
        raise invalid(f"`shares` takes a column of labels, not {type(column).__name__}.", fix)
    tally: Counter[str] = Counter()
    for written, rows in Counter(map(as_label, column)).items():
        label = label_of_a_gap(labels) if written == NONE else match_label(written, labels)
        if label is None and are_choices:
            raise invalid(f"The column has {brief(written)}, which is not one of the labels.", fix)
        tally[label or written] += rows
    if not tally.keys() - {NONE} and NONE not in labels:
        raise invalid("The column has no labels.", fix)
    return tally


def estimate_shares(labels: list[str], tally: Counter[str], known: list[tuple[str, str]]) -> list[Estimate]:
    """`known` has each judged row's truth and answer."""
    truths = Counter(truth for truth, _ in known)
    answers = Counter(answer for _, answer in known)
    right = Counter(truth for truth, answer in known if truth == answer)
    rows = tally.total()
    estimates = []
    for label in labels:
        given = Stratum(tally[label], answers[label], right[label])
        others = Stratum(rows - tally[label], len(known) - answers[label], truths[label] - right[label])
        estimates.append(corrected_share(given, others))
    # Each label is estimated against all the rest, so three or more need not add up.
    total = sum(estimate.share for estimate in estimates) or 1.0
    return [
        Estimate(share / total, min(low, share / total), max(high, share / total)) for share, low, high in estimates
    ]


def with_picture(frame: Any, labels: list[str], estimates: list[Estimate], rows: int, known: int) -> Any:
    """The frame stays a plain one, so whatever is made from it is shown as usual."""
    largest = sorted(zip(labels, estimates, strict=True), key=lambda pair: -pair[1].share)[:_LABELS_DRAWN]
    picture = View(
        Title(f"Shares of {count(rows, 'row')}", "with their 95% intervals"),
        Intervals([(label, *estimate) for label, estimate in largest]),
        Note(f"Corrected with {count(known, 'row')} of known truth, which must be a random sample of the table."),
    )
    table = type(frame)._repr_html_
    vars(frame)["_repr_html_"] = lambda: html_of(picture) + (table(frame) or "")
    return frame
