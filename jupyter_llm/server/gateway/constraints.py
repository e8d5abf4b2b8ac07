"""The fields with which clients of vLLM and llama-server constrain an answer."""

from __future__ import annotations

import re
from typing import Any

from ...core.findings import invalid
from ...core.json_values import JsonObject
from ...core.options.declaration import Keywords
from ...core.options.parse import MAX_CONSTRAINT
from .unsupported import not_supported

_OUR_NAMES = {
    "grammar": "grammar",
    "guided_choice": "choices",
    "guided_grammar": "grammar",
    "guided_json": "schema",
    "guided_regex": "regex",
    "json_schema": "schema",
    "structured_outputs.choice": "choices",
    "structured_outputs.grammar": "grammar",
    "structured_outputs.json": "schema",
    "structured_outputs.json_object": "schema",
    "structured_outputs.regex": "regex",
}
# Our JSON never has free whitespace or unlisted properties.
_ALWAYS_SO = ("disable_any_whitespace", "disable_additional_properties", "disable_fallback")


def read(sent: JsonObject, options: Keywords) -> Keywords:
    """One constraint at most. `options` are those that the API's own fields gave, such as a JSON format's schema."""
    given = _given(sent)
    if not given:
        return {}
    name, *others = given
    if others:
        raise invalid(f"`{name}` cannot be combined with `{others[0]}`.", "Leave out one of them.")
    kind = _OUR_NAMES[name]
    if options.get("schema") is not None and kind != "schema":
        raise invalid(f"`{name}` cannot be combined with a JSON format.", "Leave out one of them.")
    if name == "structured_outputs.json_object":
        return {"schema": options.get("schema") or {"type": "object"}}
    if kind == "schema" and options.get("schema") not in (None, {"type": "object"}, given[name]):
        raise invalid(f"`{name}` and the JSON format have different schemas.", "Leave out one of them.")
    if kind == "choices":
        return _choices(name, given[name], with_logprobs=options.get("logprobs") is not None)
    if kind == "grammar" and not (isinstance(given[name], str) and len(given[name]) <= MAX_CONSTRAINT):
        raise invalid(f"`{name}` is not text of up to {MAX_CONSTRAINT:,} characters.", "Write it in GBNF.")
    return {kind: given[name]}


def _given(sent: JsonObject) -> JsonObject:
    fields = {name: sent.get(name) for name in _OUR_NAMES}
    nested = sent.get("structured_outputs") or {}
    if not isinstance(nested, dict):
        raise invalid("`structured_outputs` is not an object.", 'Write it as {"choice": ["yes", "no"]}.')
    fields |= {f"structured_outputs.{name}": value for name, value in nested.items() if name not in _ALWAYS_SO}
    given = {name: value for name, value in fields.items() if value not in (None, False, "")}
    for name in given:
        if name not in _OUR_NAMES:
            raise not_supported(name)
    return given


def _choices(name: str, labels: Any, *, with_logprobs: bool) -> Keywords:
    if not isinstance(labels, list) or not labels or not all(isinstance(label, str) and label for label in labels):
        raise invalid(f"`{name}` is not a list of texts.", 'Write it as ["yes", "no"].')
    if with_logprobs:  # labels are decided whole, which leaves no tokens to rate
        return {"regex": "|".join(map(re.escape, labels))}
    return {"choices": labels}
