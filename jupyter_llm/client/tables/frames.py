"""Rows in and columns out, for lists, pandas and polars. Neither library is imported unless it is in use."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ...core.findings import Finding, invalid, suggest
from ..constraints import AnswerType

_FIELD = re.compile(r"\{\{\s*([^{}\"\n]+?)\s*\}\}")
_DTYPES = {
    "string": ("string", "String"),
    "integer": ("Int64", "Int64"),
    "number": ("Float64", "Float64"),
    "boolean": ("boolean", "Boolean"),
}
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def frame_library(value: object) -> str | None:
    """`pandas` or `polars` for a DataFrame or a Series, or a subclass of one."""
    for kind in type(value).__mro__:
        library = kind.__module__.partition(".")[0]
        if library in ("pandas", "polars") and kind.__name__ in ("DataFrame", "Series"):
            return library
    return None


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or (value != value) is True or _is_numpy_nan(value)


def _is_numpy_nan(value: Any) -> bool:
    return type(value).__module__ == "numpy" and not getattr(value, "ndim", 1) and bool(value != value)


class Results(list[Any]):
    """A plain list; `findings` reports the rows that failed."""

    findings: list[Finding]


class Rows:
    """The prompts of a map, made one at a time. A row with missing input has None."""

    def __init__(self, source: Any, frame: Any = None) -> None:
        self._table = source if frame is None else frame
        self._library = frame_library(self._table)
        if frame is None:
            self._parts, self._columns = ["", ""], [self._prompts(source)]
        else:
            self._parts, self._columns = self._template(source, frame)
        self.count = len(self._columns[0])

    def _prompts(self, source: Any) -> Any:
        if isinstance(source, str | bytes | Mapping) or hasattr(source, "columns") or not isinstance(source, Iterable):
            raise invalid(
                f"`map` takes a list of prompts, not {type(source).__name__}.", "For a table, call `map(template, df)`."
            )
        prompts: Any = source if self._library else list(source)
        for number, prompt in enumerate(prompts):
            if not isinstance(prompt, str) and not _is_missing(prompt):
                raise invalid(
                    f"Prompt {number} is {type(prompt).__name__}, not text.", "Convert the prompts with `str`."
                )
        return prompts

    def _template(self, template: Any, frame: Any) -> tuple[list[str], list[Any]]:
        if not isinstance(template, str) or not self._library:
            summary = (
                f"`map` takes a template and a DataFrame, not {type(template).__name__} and {type(frame).__name__}."
            )
            raise invalid(summary, 'Call it as `map("Classify: {{column}}", df)`, with pandas or polars.')
        frame = frame if hasattr(frame, "columns") else frame.to_frame()
        names, pieces = [str(name) for name in frame.columns], _FIELD.split(template)
        if len(pieces) == 1:
            raise invalid(
                "The template has no {{column}} field, so every row would be the same.",
                f"The columns are {', '.join(names[:30])}.",
            )
        columns = []
        for field in pieces[1::2]:
            matches = [n for n, name in enumerate(names) if name == field] or [
                n for n, name in enumerate(names) if name.strip("\ufeff \u00a0").casefold() == field.casefold()
            ]
            if len(matches) != 1:
                raise invalid(
                    f"The table has {len(matches) or 'no'} columns called `{field}`.",
                    "Rename one." if matches else suggest(field, names),
                )
            columns.append(frame.iloc[:, matches[0]] if self._library == "pandas" else frame.to_series(matches[0]))
        return pieces[::2], columns

    def __iter__(self) -> Iterator[str | None]:
        for values in zip(*self._columns, strict=True):
            if any(map(_is_missing, values)):
                yield None
            else:
                cells = (value.to_list() if frame_library(value) else value for value in values)
                yield "".join(f"{part}{cell}" for part, cell in zip(self._parts, [*cells, ""], strict=True))

    def label(self, row: int) -> str:
        return str(self._table.index[row] if self._library == "pandas" else row)

    def collect(self, texts: Sequence[str | None], typed: AnswerType | None, findings: list[Finding]) -> Any:
        """The answers in the shape of the input."""
        if not self._library:
            results = Results(typed.parse(text) if typed and text is not None else text for text in texts)
            results.findings = findings
            return results
        library = sys.modules[self._library]
        if not typed or typed.kind != "schema":
            values = [typed.parse(text) if typed and text is not None else text for text in texts]
            labels = list(map(typed.parse, typed.constraint)) if typed and typed.kind == "choices" else [""]
            result = self._column("answer", values, {"enum": labels})
        else:
            root, values = typed.constraint, [None if text is None else json.loads(text) for text in texts]
            if fields := _resolved(root, root).get("properties"):
                records = [value if isinstance(value, dict) else {} for value in values]
                columns = {
                    name: self._column(name, [r.get(name) for r in records], _resolved(part, root))
                    for name, part in fields.items()
                }
                result = library.DataFrame(columns)
            else:
                result = self._column("answer", values, _resolved(root, root))
        if self._library == "pandas":
            result.index = self._table.index
            result.attrs["findings"] = [asdict(found) for found in findings]
        return result

    def _column(self, name: str, values: list[Any], schema: Mapping[str, Any]) -> Any:
        declared = schema.get("type") or [
            _JSON_TYPES.get(type(v), "object") for v in schema.get("enum", []) if v is not None
        ]
        kinds = set([declared] if isinstance(declared, str) else declared) - {"null"}
        dtypes = _DTYPES.get(kinds.pop()) if len(kinds) == 1 else None
        overflows = any(type(value) is int and abs(value) >= 1 << 63 for value in values)
        if self._library == "pandas":
            return sys.modules["pandas"].Series(
                values, name=name, dtype=dtypes[0] if dtypes and not overflows else object
            )
        polars = sys.modules["polars"]
        dtype = polars.Object if overflows else dtypes and getattr(polars, dtypes[1])
        return polars.Series(name, values, dtype=dtype, strict=False)


def _resolved(schema: Any, root: Mapping[str, Any]) -> Mapping[str, Any]:
    """Through a reference, and through the `anyOf` that marks an optional value."""
    if not isinstance(schema, dict):
        return {}
    options = [option for option in schema.get("anyOf", []) if option != {"type": "null"}]
    schema = options[0] if len(options) == 1 and isinstance(options[0], dict) else schema
    if str(schema.get("$ref")).startswith("#/$defs/"):
        return dict(root["$defs"].get(schema["$ref"].rpartition("/")[2], {}))
    return dict(schema)
