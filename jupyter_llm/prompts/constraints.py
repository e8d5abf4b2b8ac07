"""Typed answers: from what the caller passed to a constraint, and from the text back to a value."""

from __future__ import annotations

import enum
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core.findings import error, invalid
from ..core.json_values import JsonSchema
from ..core.options import CallOptions
from ..core.units import shorten
from .schemas.from_dict import as_json_schema

# How pydantic writes a set, and in 2.12 and 2.13 a Decimal.
_NEVER_ENFORCEABLE = ('"uniqueItems": true', '"pattern": "^(?!^[-+.]*$)')


@dataclass(frozen=True)
class AnswerType:
    kind: str
    declared: Any  # as the caller gave it
    constraint: Any  # as the worker takes it
    _parse: Callable[[str], Any]
    _tighter: JsonSchema | None = None
    definitions: Mapping[str, str] = field(default_factory=dict)  # of the labels that have one

    @property
    def enforced(self) -> Any:
        """`constraint`, which stored rows are keyed by and so cannot change, or a tighter form of it."""
        return self._tighter or self.constraint

    def value_of(self, text: str, finish_reason: str) -> Any:
        if finish_reason != "stop":
            raise error("answer-incomplete", evidence=f"finish_reason={finish_reason}, ending with {text[-80:]!r}")
        return self.parse(text)

    def parse(self, text: str) -> Any:
        try:
            return self._parse(text)
        except (ValueError, KeyError, RecursionError) as problem:  # such as a pydantic validator's own rule
            summary = f"The answer does not satisfy the {self.kind}."
            raise error(
                "constraint-failed", summary, shorten(str(problem), 500), "The text is in `reply.text`."
            ) from None


def answer_type(options: CallOptions) -> AnswerType | None:
    kinds = options.constraints
    if not kinds:
        return None
    excluded = ["stop"] if kinds[0] == "schema" else ["stop", "tools"]
    clash = [*kinds[1:], *(name for name in excluded if getattr(options, name))]
    if clash:
        raise invalid(f"`{kinds[0]}` cannot be combined with `{clash[0]}`.", "Leave out one of them.")
    if options.choices and options.logprobs is not None:
        raise invalid("`choices` cannot be combined with `logprobs`.", "Use `reply.probabilities`.")
    if options.regex:
        return AnswerType("regex", options.regex, options.regex, str)
    if options.choices:
        by_label = {label_of(choice): choice for choice in options.choices}
        if len(by_label) < len(options.choices) or not all(0 < len(label) <= 1000 for label in by_label):
            raise invalid("Some of the `choices` are equal, empty or over 1,000 characters.", "Give different labels.")
        defined = options.choices if isinstance(options.choices, dict) else {}
        definitions = {label_of(choice): text for choice, text in defined.items() if text}
        return AnswerType("choices", list(options.choices), list(by_label), by_label.__getitem__, None, definitions)
    schema = options.schema
    if isinstance(schema, dict):
        return AnswerType("schema", schema, closed(as_json_schema(schema)), json.loads)
    return _of_type(schema)


def _of_type(schema: Any) -> AnswerType:
    import pydantic

    from .schemas.from_type import Enforceable, has_decimals, with_decimals_quoted

    try:
        adapter = pydantic.TypeAdapter[Any](schema)
        constraint = closed(adapter.json_schema())
        enforced = closed(adapter.json_schema(schema_generator=Enforceable))
    except RecursionError:
        raise error("constraint-unsupported", "The schema's type is nested too deeply.", fix="Flatten it.") from None
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as problem:
        raise error("constraint-unsupported", f"{schema!r} has no JSON Schema.", str(problem).splitlines()[0]) from None
    if any(refused in json.dumps(constraint) for refused in _NEVER_ENFORCEABLE):
        constraint = enforced
    if not has_decimals(enforced):
        return AnswerType("schema", schema, constraint, adapter.validate_json, enforced)

    def parse(text: str) -> Any:
        return adapter.validate_json(with_decimals_quoted(text, enforced))

    return AnswerType("schema", schema, constraint, parse, enforced)


def label_of(choice: object) -> str:
    return str(choice.value if isinstance(choice, enum.Enum) else choice)


def closed(schema: Any) -> Any:
    """Objects that list their properties allow no others, unless they say so: a model would invent some."""
    if not isinstance(schema, dict) or "allOf" in schema:
        return schema
    out = dict(schema)
    for key in ("properties", "$defs", "definitions"):
        if isinstance(out.get(key), dict):
            out[key] = {name: closed(part) for name, part in out[key].items()}
    for key in ("anyOf", "oneOf", "prefixItems"):
        if isinstance(out.get(key), list) and "properties" not in out:
            out[key] = list(map(closed, out[key]))
    if "items" in out:
        out["items"] = closed(out["items"])
    listed = out.get("properties")
    required = out.get("required", [])
    combined = {"anyOf", "oneOf", "$ref", "minProperties"} & out.keys()
    if (
        isinstance(listed, dict)
        and isinstance(required, list)
        and not combined
        and all(str(n) in listed for n in required)
    ):
        out.setdefault("additionalProperties", False)
    return out
