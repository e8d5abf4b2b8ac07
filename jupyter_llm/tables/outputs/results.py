"""A map's answers in the shape of its input. A frame holds the very values that a list would."""

from __future__ import annotations

import operator
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ...core.findings import Finding, invalid
from ...core.frames import installed_library
from ...core.json_values import JsonSchema
from ...core.options import MapOptions
from ...core.schemas import alternatives, constants, resolved
from ...prompts.constraints import AnswerType
from ...results.records import StoredAnswer
from ..inputs.rows import Rows
from .annotations import value_types
from .columns import make_column, make_declared_column, make_frame

_TYPES: dict[str, type] = {"string": str, "integer": int, "number": float, "boolean": bool}
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_DETAILS = ("finish_reason", "error", "truncated")


@dataclass(frozen=True)
class Unanswered:
    error: str
    finish_reason: str | None = None


class Results(list[Any]):
    """A plain list; `findings` reports the rows that failed."""

    findings: list[Finding]


class ResultShape:
    """It is made before any work is done, so that a result that cannot be built is refused in time."""

    def __init__(self, rows: Rows, typed: AnswerType | None, named: MapOptions) -> None:
        details = bool(named.details)
        truncates = named.overflow == "truncate"
        self._rows = rows
        self._typed = typed
        self._details = details
        self._truncates = truncates
        self._library = rows.library or (installed_library() if details else "")
        self._root: JsonSchema = {"type": "string"}
        if typed and typed.kind == "schema":
            self._root = typed.constraint
        elif typed and typed.kind == "choices":
            self._root = {"enum": typed.declared}
        self._schema = _resolved(self._root, self._root)
        self.fields: Mapping[str, Any] = self._schema.get("properties") or {}
        taken = [name for name in _DETAILS if name in self.fields and (truncates or name != "truncated")]
        if details and taken:
            raise invalid(f"`details` adds a column `{taken[0]}`, and so does the schema.", "Rename that field.")

    def is_boolean(self, column: str) -> bool:
        return _expected(_resolved(self._declared(column), self._root)) == {bool}

    def may_be_null(self, column: str) -> bool:
        has_defaults = self._typed and not isinstance(self._typed.declared, dict)  # a class fills in what is absent
        if self.fields and not has_defaults and column not in self._schema.get("required", ()):
            return True
        return any(map(_allows_null, alternatives(self._declared(column), self._root)))

    def _declared(self, column: str) -> Any:
        return self.fields[column] if self.fields else self._root

    def values(self, answers: Sequence[StoredAnswer | None]) -> list[Any]:
        parse = self._typed.parse if self._typed else str
        return [parse(answer.text) if answer else None for answer in answers]

    def build(
        self,
        answers: Sequence[StoredAnswer | None],
        unanswered: Mapping[int, Unanswered],
        findings: list[Finding],
        helped: Container[int] | None = None,
    ) -> Any:
        """`helped` holds the rows that a helper answered, if there was one."""
        values = self.values(answers)
        if not self._library:
            return with_findings(Results(values), findings)
        columns = self._answer_columns(values)
        if self._details:
            columns |= self._label_columns(answers) | self._ending_columns(answers, unanswered)
        if self._details and helped is not None:
            models = [answer and ("helper" if row in helped else "main") for row, answer in enumerate(answers)]
            columns["answered_by"] = self._column("answered_by", models, str)
        result = make_frame(self._library, columns) if self._details or self.fields else columns["answer"]
        if self._rows.library == "pandas":
            result.index = self._rows.table.index
        return with_findings(result, findings)

    def _column(self, name: str, values: list[Any], *expected: type) -> Any:
        return make_column(self._library, name, values, set(expected))

    def _answer_columns(self, values: list[Any]) -> dict[str, Any]:
        if not (self._typed and self.fields):
            values = [_unwrapped(value) for value in values]
            return {"answer": self._column("answer", values, *self._types(self._schema))}
        columns = {}
        for (name, part), attribute in zip(self.fields.items(), self._attributes(self._typed), strict=True):
            cells = [_member(_unwrapped(value), attribute) for value in values]
            columns[name] = self._column(name, cells, *self._types(_resolved(part, self._typed.constraint), attribute))
        return columns

    def _types(self, schema: Mapping[str, Any], attribute: str | None = None) -> set[type]:
        """A date or a member of an enum is a string in JSON, but an object in pandas."""
        typed = self._typed
        if self._library == "pandas" and typed and typed.kind == "schema" and not isinstance(typed.declared, dict):
            return value_types(typed.declared, attribute) or _expected(schema)
        return _expected(schema)

    def _attributes(self, typed: AnswerType) -> list[str]:
        """What Python calls each property, which an alias may have renamed."""
        if isinstance(typed.declared, dict):
            return list(self.fields)
        import pydantic

        schema = pydantic.TypeAdapter[Any](typed.declared).json_schema(by_alias=False)
        return list(_resolved(schema, schema)["properties"])

    def _label_columns(self, answers: Sequence[StoredAnswer | None]) -> dict[str, Any]:
        if not self._typed or self._typed.kind != "choices":
            return {}
        labels: list[str] = self._typed.constraint
        shares = [dict(zip(labels, (answer and answer.probabilities) or (), strict=False)) for answer in answers]
        cells = {
            "confidence": [answer and share.get(answer.text) for answer, share in zip(answers, shares, strict=True)]
        }
        values = _as_numbers(labels)
        if values:
            cells["expected"] = [sum(map(operator.mul, values, share.values())) if share else None for share in shares]
        # The worker gives 0 for a label that was too unlikely to be measured.
        cells |= {f"p_{label}": [share.get(label) or None for share in shares] for label in labels}
        cells["label_mass"] = [answer and answer.label_mass for answer in answers]
        return {name: self._column(name, values, float) for name, values in cells.items()}

    def _ending_columns(
        self, answers: Sequence[StoredAnswer | None], unanswered: Mapping[int, Unanswered]
    ) -> dict[str, Any]:
        reasons: list[str | None] = [answer.finish_reason if answer else None for answer in answers]
        errors: list[str | None] = [None] * len(answers)
        for row, failure in unanswered.items():
            reasons[row] = failure.finish_reason
            errors[row] = failure.error
        columns = {
            "finish_reason": self._column("finish_reason", reasons, str),
            "error": self._column("error", errors, str),
        }
        if self._truncates:
            cut = [answer and any(found.id == "input-truncated" for found in answer.findings) for answer in answers]
            columns["truncated"] = self._column("truncated", cut, bool)
        return columns


class PartitionShape(ResultShape):
    """Every partition of a Dask table has the same types, whatever its rows hold."""

    def _column(self, name: str, values: list[Any], *expected: type) -> Any:
        return make_declared_column(name, values, set(expected))


def with_findings(result: Any, findings: list[Finding]) -> Any:
    if hasattr(type(result), "attrs"):  # pandas, which would take an attribute for a column, and saves these as JSON
        result.attrs["findings"] = [asdict(found) for found in findings]
    else:
        result.findings = findings
    return result


def _as_numbers(labels: list[str]) -> list[float]:
    """Empty unless every label is one."""
    if all(_NUMBER.fullmatch(label) for label in labels):
        return list(map(float, labels))
    return []


def _unwrapped(value: Any) -> Any:
    return value.root if getattr(value, "__pydantic_root_model__", False) else value


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _expected(schema: Mapping[str, Any]) -> set[type]:
    declared = schema.get("type")
    if not declared:
        return {type(value) for value in schema.get("enum", []) if value is not None}
    names = [declared] if isinstance(declared, str) else declared
    return {_TYPES.get(name, object) for name in names if name != "null"}


def _allows_null(schema: JsonSchema) -> bool:
    return "null" in schema.get("type", ()) or any(value is None for value in constants(schema) or ())


def _resolved(schema: Any, root: JsonSchema) -> Mapping[str, Any]:
    """Through a reference, and through the `anyOf` that marks an optional value."""
    options = [option for option in alternatives(schema, root) if option != {"type": "null"}]
    return options[0] if len(options) == 1 else resolved(schema, root)
