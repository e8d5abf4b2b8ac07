"""The input of a map: a list of prompts, or a template and a table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...core.findings import LLMError, invalid
from ...core.frames import as_frame, cell_value, column_names, frame_library, is_missing, named_column, row_label
from ...prompts.media.kinds import is_image
from ...prompts.whole_text import whole_text
from .images import ImageCell
from .template import RefusedCell, Template, Variables, parse_template

Cells = list[str]  # a row's values, as text, in the order of the template's fields


class Rows:
    """Prompts are made one at a time, so that memory stays flat."""

    def __init__(self, source: Any, frame: Any = None, variables: Variables | None = None) -> None:
        self.table = source if frame is None else frame
        self.library = frame_library(self.table)
        if frame is None:
            self.template, self._columns = Template(["", ""]), [self._prompts(source)]
        elif isinstance(source, Template):  # of a table that this is a partition of
            self.template = source
            self._columns = [named_column(as_frame(frame), name) for name in source.columns]
        else:
            self._check(source, frame)
            frame = as_frame(frame)
            self.template = parse_template(source, column_names(frame), variables)
            self._columns = [named_column(frame, name) for name in self.template.columns]
        self.count = len(self._columns[0])
        self.image_columns: set[str] = set()  # those whose paths or arrays go as images

    @property
    def named_columns(self) -> dict[str, Any]:
        """There are none if the rows are whole prompts."""
        return dict(zip(self.template.columns, self._columns, strict=False))

    def _prompts(self, source: Any) -> Any:
        if isinstance(source, str | bytes | Mapping) or hasattr(source, "columns") or not isinstance(source, Iterable):
            summary = f"`map` takes a list of prompts, not {type(source).__name__}."
            raise invalid(summary, "For a table, call `map(template, df)`.")
        prompts: Any = source if self.library else list(source)
        for number, prompt in enumerate(prompts):
            if not isinstance(prompt, str) and not is_missing(prompt):
                summary = f"Prompt {row_label(prompts, number)} is {type(prompt).__name__}, not text."
                raise invalid(summary, "Convert the prompts with `str`.")
        return prompts

    def _check(self, template: Any, frame: Any) -> None:
        if not isinstance(template, str) or not self.library:
            given = f"{type(template).__name__} and {type(frame).__name__}"
            fix = 'Call it as `map("Classify: {{column}}", df)`, with pandas or polars.'
            raise invalid(f"`map` takes a template and a DataFrame, not {given}.", fix)

    def cells(self, *, blank: bool = False) -> Iterator[Cells | None]:
        return cells_of(self._columns, blank=blank, as_images=self.as_images)

    @property
    def as_images(self) -> list[bool]:
        """For each field."""
        return [name in self.image_columns for name in self.template.columns] or [False]

    def label(self, row: int) -> str:
        return str(row_label(self.table, row))


def cells_of(columns: list[Any], *, blank: bool, as_images: list[bool]) -> Iterator[Cells | None]:
    """None for a row that lacks a value or, with `blank`, all of them."""
    for values in zip(*columns, strict=True):
        gaps = list(map(is_missing, values))
        if all(gaps) or (any(gaps) and not blank):
            yield None
        else:
            yield list(map(_cell, values, gaps, as_images))


def _cell(value: Any, is_gap: bool, as_image: bool) -> str:
    if is_gap:
        return ""
    if as_image or is_image(value):
        return ImageCell.of(value)
    try:
        return whole_text(cell_value(value))
    except LLMError as problem:
        return RefusedCell.of(problem.finding)
