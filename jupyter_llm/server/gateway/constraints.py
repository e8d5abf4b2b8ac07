"""The fields with which clients of vLLM and llama-server constrain an answer."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from ...core.findings import invalid
from ...core.json_values import JsonObject
from ...core.options import Options

_OUR_NAMES = {
    "guided_choice": "choices",
    "guided_json": "schema",
    "guided_regex": "regex",
    "json_schema": "schema",
    "structured_outputs.choice": "choices",
    "structured_outputs.json": "schema",
    "structured_outputs.json_object": "schema",
    "structured_outputs.regex": "regex",
}
_NOT_APPLIED = ("grammar", "guided_grammar", "guided_whitespace_pattern", "structural_tag")


@dataclass
class Constraint:
    options: Options = field(default_factory=dict)  # one at most
    ignored: list[str] = field(default_factory=list)


def read(sent: JsonObject, options: Options) -> Constraint:
    """`options` are those that the API's own fields gave, such as the schema of a JSON format."""
    given = _given(sent)
    honoured = [name for name in given if name in _OUR_NAMES]
    constraint = Constraint(ignored=[name for name in given if name not in _OUR_NAMES])
    if not honoured:
        return constraint
    name, *others = honoured
    if others:
        raise invalid(f"`{name}` cannot be combined with `{others[0]}`.", "Leave out one of them.")
    kind = _OUR_NAMES[name]
    if options.get("schema") is not None and kind != "schema":
        raise invalid(f"`{name}` cannot be combined with a JSON format.", "Leave out one of them.")
    if name == "structured_outputs.json_object":
        constraint.options = {"schema": options.get("schema") or {"type": "object"}}
    elif kind == "schema" and options.get("schema") not in (None, {"type": "object"}, given[name]):
        raise invalid(f"`{name}` and the JSON format have different schemas.", "Leave out one of them.")
    elif kind == "choices":
        constraint.options = _choices(name, given[name], with_logprobs=options.get("logprobs") is not None)
    else:
        constraint.options = {kind: given[name]}
    return constraint


def _given(sent: JsonObject) -> JsonObject:
    fields = {name: sent.get(name) for name in (*_OUR_NAMES, *_NOT_APPLIED)}
    nested = sent.get("structured_outputs") or {}
    if not isinstance(nested, dict):
        raise invalid("`structured_outputs` is not an object.", 'Write it as {"choice": ["yes", "no"]}.')
    fields |= {f"structured_outputs.{name}": value for name, value in nested.items()}
    return {name: value for name, value in fields.items() if value not in (None, False, "")}


def _choices(name: str, labels: Any, *, with_logprobs: bool) -> Options:
    if not isinstance(labels, list) or not labels or not all(isinstance(label, str) and label for label in labels):
        raise invalid(f"`{name}` is not a list of texts.", 'Write it as ["yes", "no"].')
    if with_logprobs:  # labels are decided whole, which leaves no tokens to rate
        return {"regex": "|".join(map(re.escape, labels))}
    return {"choices": labels}
