"""Solved rows, which the model sees as earlier turns of each row's chat."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...core.findings import LLMError, invalid, suggest
from ...core.frames import cell_value, column_names, find_column, is_dask, is_frame, is_missing, named_column, row_label
from ...core.schemas import validator_for
from ...core.units import brief
from ...prompts.constraints import AnswerType, label_of
from ...prompts.whole_text import whole_text
from .rows import Cells, Rows, cells_of
from .template import Template

MAX_EXAMPLES = 1000
_PAIRS = 'Give pairs such as `[("Is this good? Loved it", "yes")]`, or a DataFrame with an `answer` column.'

BOOLEANS = ["True", "False"]
_AS_BOOLEAN = {"1": "True", "yes": "True", "0": "False", "no": "False"}


@dataclass(frozen=True)
class Example:
    cells: Cells
    template: Template
    answer: str  # as the model should write it

    @property
    def prompt(self) -> str:
        return self.template.fill(self.cells)


def read_examples(given: Any, rows: Rows, typed: AnswerType | None, *, blank: bool) -> list[Example]:
    if is_dask(given):
        raise invalid("The `examples` cannot be a Dask table.", "Give `examples.compute()`.")
    if len(given) > MAX_EXAMPLES:
        raise invalid(f"There are {len(given):,} examples; the limit is {MAX_EXAMPLES:,}.", "Give a few of each kind.")
    template = Template(["", ""])
    pairs = _from_pairs(given)
    if is_frame(given):
        template = rows.template
        pairs = _from_frame(given, rows, blank)
    examples = []
    for row, (cells, answer) in enumerate(pairs):
        called = f"Example {row_label(given, row)}"
        if cells is None or is_missing(answer):
            raise invalid(f"{called} has a missing value.", "Fill it in, or leave that example out.")
        examples.append(Example(cells, template, _written(called, cell_value(answer), typed)))
    return examples


def _from_frame(frame: Any, rows: Rows, blank: bool) -> Iterator[tuple[Cells | None, Any]]:
    template = rows.template
    if not template.columns:
        raise invalid("A DataFrame of examples needs a template.", "Call `map(template, df)`, or give pairs.")
    if find_column(template.columns, "answer") is not None:
        summary = "The template uses the column `answer`, which in `examples` holds what the model should say."
        raise invalid(summary, "Rename that column, or give (prompt, answer) pairs.")
    if find_column(column_names(frame), "answer") is None:
        fix = 'Name the column of right answers so: `examples.rename(columns={"label": "answer"})`.'
        raise invalid("The examples have no column called `answer`.", fix)
    columns = [named_column(frame, name, "The table of examples") for name in template.columns]
    yield from zip(cells_of(columns, blank=blank, as_images=rows.as_images), named_column(frame, "answer"), strict=True)


def _from_pairs(pairs: Any) -> Iterator[tuple[Cells | None, Any]]:
    for number, pair in enumerate(pairs.items() if isinstance(pairs, Mapping) else pairs):
        if not isinstance(pair, list | tuple) or len(pair) != 2 or not isinstance(pair[0], str):
            raise invalid(f"Example {number} is {brief(pair)}, not a prompt and its answer.", _PAIRS)
        yield [pair[0]], pair[1]


def match_label(value: Any, labels: list[str]) -> str | None:
    """The label that a value of the user's data stands for. A column with gaps holds 1 as 1.0."""
    written = [label_of(value)]
    if isinstance(value, float) and value.is_integer():
        written.append(str(int(value)))
    if sorted(labels) == sorted(BOOLEANS):
        written.append(_AS_BOOLEAN.get(written[-1].strip().casefold(), ""))
    elif written[0] in BOOLEANS and sorted(labels) == ["0", "1"]:
        written.append(str(int(written[0] == "True")))
    for text in written:
        if text in labels:
            return text
        alike = [label for label in labels if label.strip().casefold() == text.strip().casefold()]
        if len(alike) == 1:
            return alike[0]
    return None


def _written(called: str, answer: Any, typed: AnswerType | None) -> str:
    if not typed or typed.kind == "regex":
        return whole_text(answer, label_of)
    if typed.kind == "schema":
        return _as_json(called, answer, typed)
    label = match_label(answer, typed.constraint)
    if label is None:
        summary = f"{called} has the answer {brief(answer)}, which is not among the `choices`."
        raise invalid(summary, suggest(label_of(answer), typed.constraint))
    return label


def _as_json(called: str, answer: Any, typed: AnswerType) -> str:
    """Laid out as the grammar will make the model write it. A string may be a value, or JSON already."""
    import jsonschema
    import pydantic_core

    value = pydantic_core.to_jsonable_python(answer, fallback=_from_numpy)
    if isinstance(answer, set | frozenset):
        value.sort(key=str)  # a set's order differs between processes, and it is a part of each row's key
    readings = [value]
    if isinstance(answer, str):
        with contextlib.suppress(ValueError, RecursionError):
            readings.append(json.loads(answer))
    validator = validator_for(typed.constraint)
    problem = ""
    for reading in readings:
        text = json.dumps(_in_order(reading, typed.constraint), ensure_ascii=False)
        try:
            typed.parse(text)
            if isinstance(typed.declared, dict):  # a type has checked it in parsing
                validator.validate(reading)
        except jsonschema.ValidationError as refusal:
            problem = refusal.message
        except LLMError as refusal:
            problem = refusal.finding.evidence
        else:
            return text
    raise invalid(f"{called} has an answer that does not fit the schema: {problem}", "Correct it.")


def _from_numpy(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _in_order(value: Any, schema: Mapping[str, Any]) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: value[name] for name in schema.get("properties", ()) if name in value} | value
