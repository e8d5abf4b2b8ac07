"""Puts the notebook's values into a prompt: `{{name}}`, `{{obj.attr}}` and `{{d["k"]}}`."""

from __future__ import annotations

import ast
import csv
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...core.findings import invalid, suggest
from ...core.frames import as_frame, frame_library, is_dask
from ...core.options import IMAGES
from ...core.options.declaration import validate
from ...core.units import count, shorten
from ...prompts.media.kinds import is_array_of_pixels, is_image, names_image
from ...prompts.media.reading import read_image
from ...prompts.whole_text import whole_text
from ...protocol.messages import ImagePart
from ...retrieval.hits import Hit, citations, numbered
from .values import as_prompt_text

MAX_ROWS = 20
MAX_COLUMNS = 30
MAX_CELL = 80
MAX_TABLE = 4000
_NAME = r"[^\W\d]\w*"
_STEP = re.compile(rf"""\.({_NAME})|\[\s*(-?\d+|"[^"\\\n]*"|'[^'\\\n]*')\s*\]""")
_FIELD = re.compile(rf"\{{\{{ *(?P<root>{_NAME})(?P<path>(?:{_STEP.pattern})*) *\}}\}}")
_SINGLE = re.compile(rf"(?<![{{\w\\^_}}])\{{({_NAME})\}}(?!\}})")
_CALL = re.compile(rf"\{{\{{ *({_NAME})[\w.]*\([^{{}}\n]{{0,80}}\}}\}}")


def fill(
    template: str, namespace: Mapping[str, Any], cells: Sequence[str] = (), *, strict: bool = True
) -> tuple[str, list[str]]:
    """For a place that takes only text."""
    pieces, notes = fill_with_images(template, namespace, cells, strict=strict)
    texts = [piece for piece in pieces if isinstance(piece, str)]
    if len(texts) < len(pieces):
        raise invalid("A system message cannot hold an image.", "Put it in the cell, or give it with `--image`.")
    return "".join(texts), notes


def fill_with_images(
    template: str,
    namespace: Mapping[str, Any],
    cells: Sequence[str] = (),
    *,
    strict: bool = True,
    sees: bool = False,
    room: int = MAX_TABLE,
) -> tuple[list[str | ImagePart], list[str]]:
    """The prompt, and notes for the user. Inserted text is not searched for more fields.

    Unless `strict`, a field that names no variable stays as it is. An array is an image only if the model `sees`.
    A table goes in whole if it takes no more characters than `room`.
    """
    notes: list[str] = []

    def insert(field: re.Match[str]) -> Sequence[str | ImagePart]:
        if not strict and field["root"] not in namespace:
            notes.append(f"{field[0]} was sent as it is, since there is no variable {field['root']}.")
            return [field[0]]
        value = _look_up(field, namespace)
        several = value if isinstance(value, list | tuple) and value else [value]
        if all(is_image(item) or (sees and is_array_of_pixels(item)) for item in several):
            return [read_image(item, field[0]) for item in validate(IMAGES, {"images": several})["images"]]
        return [as_text(field, value)]

    def as_text(field: re.Match[str], value: Any) -> str:
        if isinstance(value, list | tuple) and value and all(isinstance(item, Hit) for item in value):
            notes.extend(citations(value))
            return numbered(value)
        if not frame_library(value):
            text, problem = as_prompt_text(value, cells)
            if problem:
                notes.append(f"{field[0]} {problem}.")
            return text
        summary, cut = summarise(value, room)
        if cut:
            notes.append(f"{field[0]} went in as a summary: {cut}.")
        return summary

    prompt: list[str | ImagePart] = []
    done = 0
    for field in _FIELD.finditer(template):
        prompt += [template[done : field.start()], *insert(field)]
        done = field.end()
    prompt.append(template[done:])
    if single := next((m for m in _SINGLE.finditer(template) if m[1] in namespace and not m[1].startswith("_")), None):
        notes.append(f"{single[0]} was sent as it is; write {{{single[0]}}} to insert the variable.")
    if call := next((m for m in _CALL.finditer(template)), None):
        notes.append(f"{call[0]} was sent as it is, since calls are not evaluated; put its result in a variable.")
    return prompt, notes


def _look_up(field: re.Match[str], namespace: Mapping[str, Any]) -> Any:
    if field["root"] not in namespace:
        near = suggest(field["root"], (name for name in namespace if not name.startswith("_")), "Define it first.")
        raise invalid(
            f"{field[0]}: there is no variable `{field['root']}`.",
            f"{near} To send braces as they are, add `--raw`.",
        )
    value = namespace[field["root"]]
    try:
        for attribute, key in _STEP.findall(field["path"]):
            value = getattr(value, attribute) if attribute else value[ast.literal_eval(key)]
    except Exception as problem:
        raise invalid(
            f"{field[0]} failed with {type(problem).__name__}: {shorten(str(problem), 200)}.",
            "Correct it. In `%%chat`, `--raw` sends braces as they are.",
        ) from None
    return value


def summarise(table: Any, room: int = MAX_TABLE) -> tuple[str, str]:
    """A DataFrame or Series as bounded text, and what was cut from it."""
    frame = as_frame(table)
    rows, columns = frame.shape
    if rows * columns <= room:
        whole = _as_csv(_records(frame), room)
        if len(whole) > rows and sum(map(len, whole)) <= room:
            return _table_text(frame, frame, whole, ""), ""
    if frame_library(frame) == "polars":
        head = frame.head(MAX_ROWS).select(frame.columns[:MAX_COLUMNS])
    else:
        head = frame.iloc[:MAX_ROWS, :MAX_COLUMNS]
    records = list(_records(head))
    lines = _as_csv(([shorten(cell, MAX_CELL) for cell in record] for record in records), MAX_TABLE)
    cuts = []
    if len(lines) - 1 < rows:
        cuts.append(f"the first {len(lines) - 1} of {rows:,} rows")
    if columns > MAX_COLUMNS:
        cuts.append(f"the first {MAX_COLUMNS} of {columns:,} columns")
    if any(len(cell) > MAX_CELL for record in records[: len(lines)] for cell in record):
        cuts.append(f"values cut to {MAX_CELL} characters")
    return _table_text(frame, head, lines, ", ".join(cuts)), ", ".join(cuts)


def _records(frame: Any) -> Iterator[list[str]]:
    """The names of the columns, and then each row."""
    if frame_library(frame) == "polars":
        names = frame.columns
        rows = frame.iter_rows()
    else:
        is_labelled = frame.index.name is not None or frame.index.dtype.kind != "i"
        names = [frame.index.name or "index"] * is_labelled + list(frame.columns)
        rows = frame.itertuples(is_labelled, None)
    for record in itertools.chain([names], rows):
        yield [whole_text(cell, str) for cell in record]


def _as_csv(records: Iterable[list[str]], room: int) -> list[str]:
    """Lines, until they have passed `room` characters, but at least two."""
    lines: list[str] = []
    for record in records:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(record)
        lines.append(line.getvalue())
        room -= len(lines[-1])
        if room < 0 and len(lines) > 1:
            break
    return lines


def _table_text(frame: Any, shown: Any, lines: list[str], cut: str) -> str:
    rows, columns = frame.shape
    kinds = zip(shown.columns, shown.dtypes, strict=True)
    types = ", ".join(f"{shorten(str(name), 40)}: {shorten(str(kind), 40)}" for name, kind in kinds)
    ending = f"(Only {cut}.)" if cut else ""
    title = f"A table of {count(rows, 'row')} and {count(columns, 'column')} ({types}):\n"
    return "".join([title, *lines, ending]).rstrip()


def variable(name: str, namespace: Mapping[str, Any]) -> Any:
    """What a flag means by `name` or `module.name`."""
    field = _FIELD.fullmatch(f"{{{{{name.strip()}}}}}")
    if not field or field["root"] not in namespace:
        known = (known for known in namespace if not known.startswith("_"))
        raise invalid(f"There is no variable `{shorten(name, 80)}`.", suggest(name, known, "Define it first."))
    return _look_up(field, namespace)


def text_for_every_row(expression: str, namespace: Mapping[str, Any]) -> str | None:
    """What a map's field means if it is not a column. None if it is no variable either."""
    field = _FIELD.fullmatch(f"{{{{{expression}}}}}")
    if not field or field["root"] not in namespace:
        return None
    value = _look_up(field, namespace)
    if frame_library(value) or is_dask(value):
        summary = f"{field[0]} is a whole table or column, which would go into every row."
        raise invalid(summary, "For each row's own value, make it a column of the table.")
    if is_image(value):
        raise invalid(f"{field[0]} is an image, which only a column can hold.", "Make it a column of the table.")
    text, problem = as_prompt_text(value)
    if problem:
        raise invalid(f"In every row, {field[0]} would have {problem.replace('went', 'gone', 1)}.", "Give it as text.")
    return text


def image_named(text: str, namespace: Mapping[str, Any]) -> Any:
    """What `--image` means by a file's path or, if there is no such file, a variable's name."""
    field = _FIELD.fullmatch(f"{{{{{text.strip()}}}}}")
    if field and field["root"] in namespace and not os.path.lexists(text) and not names_image(text):
        return _look_up(field, namespace)
    return text


def with_variables(options: Mapping[str, Any], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the names in `--tools`, `--schema`, `--choices` and `--examples` replaced by what they name."""
    found = dict(options)
    if isinstance(tools := found.get("tools"), str):
        found["tools"] = [variable(name, namespace) for name in tools.split(",") if name.strip()]
    if isinstance(schema := found.get("schema"), str) and not schema.lstrip().startswith("{"):
        found["schema"] = variable(schema, namespace)
    if isinstance(choices := found.get("choices"), str) and "," not in choices and not choices.startswith("["):
        found["choices"] = variable(choices, namespace)
    if isinstance(found.get("examples"), str):
        found["examples"] = variable(found["examples"], namespace)
    return found
