"""The grammar of calls to some tools, in llguidance's variant of Lark.

Its lexer is greedy and never backs up, so all the glue between two values is one regular expression.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ....core.json_values import JsonSchema
from ....core.schemas import alternatives, constants, properties
from ....protocol.messages import Tool
from .schemas import argument_forms, kinds_in
from .syntax import ANY_KEY, KINDS, CallSyntax, Notation, escaped, pattern

# Arguments may come in any order, which takes a rule for each subset of them. Beyond this many, the required ones
# keep their order, and nothing stops an optional one from being repeated.
_UNORDERED_KEYS = 5
_MAX_NESTING = 6
_MAX_COUNTED_LENGTH = 1000  # a longer `maxLength` of a raw string is not enforced
# What cannot be enforced is passed over, and left to whoever validates the call.
_LENIENT = {
    "lenient": True,
    "whitespace_flexible": False,
    "item_separator": ", ?",
    "key_separator": ": ?",
    "json_allow_general_unicode_escapes": True,  # some templates teach these
}
_PYTHON_STRING = r"/\x27([^\x27\\\n]|\\[\\\x27\x22nrt])*\x27/"


def json_rule(schema: JsonSchema, options: JsonSchema) -> str:
    return f"%json {json.dumps(schema | {'x-guidance': options})}"


def calls_grammar(syntax: CallSyntax, tools: Sequence[Tool], compiles: Callable[[str], bool]) -> str:
    """The grammar of calls to these tools. `compiles` says whether llguidance accepts a grammar."""
    return _Builder(syntax, compiles).build(tools)


class _Builder:
    def __init__(self, syntax: CallSyntax, compiles: Callable[[str], bool]) -> None:
        self._syntax = syntax
        self._compiles = compiles
        self._pattern = functools.partial(pattern, fixed_spacing=syntax.fixed_spacing)
        self._slack = "" if syntax.fixed_spacing else r"[ \n]{0,2}"  # around the calls
        self._names: dict[tuple[str, str], str] = {}  # of rules, by attributes and body
        self._rules: list[str] = []

    def build(self, tools: Sequence[Tool]) -> str:
        forms = [(tool, form) for tool in tools for form in argument_forms(tool.parameters)]
        call = " | ".join(self._state(tool, form, None, {}) for tool, form in forms)
        opening = self._pattern(self._syntax.opening)
        start = f"/{self._slack}{opening}/ call" if self._syntax.opening else "call"
        return "\n".join([f"start: {start}", f"call: {call}", *self._rules, *self._any_value()])

    def _rule(self, body: str, attributes: str = "") -> str:
        if (attributes, body) not in self._names:
            name = self._names[attributes, body] = f"rule{len(self._names)}"
            self._rules.append(f"{name}{attributes}: {body}")
        return self._names[attributes, body]

    def _state(
        self, tool: Tool, schema: JsonSchema, seen: frozenset[str] | None, known: dict[frozenset[str] | None, str]
    ) -> str:
        """The rule for the rest of a call, once these arguments have been written. None is its very start."""
        if seen in known:
            return known[seen]
        known[seen] = state = f"state{len(self._rules)}"
        place = len(self._rules)
        self._rules.append("")  # it may refer to itself
        syntax = self._syntax
        name = escaped(tool.name)
        root = tool.parameters
        before_key = self._pattern(syntax.head if seen is None else syntax.next_key, name)
        before_end = syntax.empty_head if seen is None else ""
        written = seen or frozenset()

        options = []
        for key, following in self._next_keys(schema, written):
            value_schema = properties(schema).get(key, schema.get("additionalProperties"))
            spelt = ANY_KEY if key is None else escaped(key)
            for before, value in self._values(key or "", value_schema, root):
                options.append(f"/{before_key}{spelt}{before}/ {value} {self._state(tool, schema, following, known)}")
        if written.issuperset(_required(schema)):
            options.append(f"/{self._pattern(before_end + syntax.closing, name)}{self._slack}/")
            if syntax.between is not None:
                options.append(f"/{self._pattern(before_end + syntax.between, name)}/ call")
        self._rules[place] = f"{state}: {' | '.join(options)}"
        return state

    def _next_keys(self, schema: JsonSchema, written: frozenset[str]) -> Iterator[tuple[Any, frozenset[str]]]:
        """Each key that may come next (None for any other), with the arguments that count as written after it."""
        keys = list(properties(schema))
        required = _required(schema)
        if self._syntax.sorts_keys:
            required.sort()
        optional = [key for key in keys if key not in required]
        missing = [key for key in required if key not in written]
        for key in missing if len(required) <= _UNORDERED_KEYS else missing[:1]:
            yield key, written | {key}
        tracked = optional[: max(0, _UNORDERED_KEYS - len(required))]
        for key in optional:
            if key not in written:
                yield key, written | ({key} & set(tracked))
        if schema.get("additionalProperties") is not False:
            yield None, written

    def _values(self, key: str, schema: Any, root: JsonSchema) -> Iterator[tuple[str, str]]:
        """For each way to write the value: the pattern of the glue before it, and the rules for it and after it."""
        syntax = self._syntax
        kinds = kinds_in(schema, root)
        exactly = escaped if syntax.raw_strings else self._pattern
        wrappings = [syntax.wrappings[kind] for kind in kinds]
        if syntax.raw_strings and "string" in kinds:
            string = syntax.wrappings["string"]
            yield escaped(string.before), self._raw_string(schema, root, *syntax.string_end(key))
            wrappings = [wrapping for wrapping in wrappings if wrapping.before != string.before]
        for wrapping in dict.fromkeys(wrappings):
            after = f" /{self._pattern(wrapping.after, key=escaped(key))}/" if wrapping.after.strip() else ""
            yield exactly(wrapping.before), self._value(schema, root) + after

    def _raw_string(self, schema: Any, root: JsonSchema, padding: str, terminator: str) -> str:
        options = alternatives(schema, root)
        listed = [constants(option) for option in options]
        if None not in listed:
            words = [word if isinstance(word, str) else json.dumps(word) for each in listed for word in each or []]
            return f"/(?:{'|'.join(map(escaped, words))}){escaped(padding + terminator)}/"
        longest = options[0].get("maxLength") if len(options) == 1 else None
        repeats = f"{{0,{longest}}}" if isinstance(longest, int) and 0 <= longest <= _MAX_COUNTED_LENGTH else "*"
        return self._rule(f"/(?s:.){repeats}(?:{escaped(padding)})?{escaped(terminator)}/", "[lazy]")

    def _value(self, schema: Any, root: JsonSchema, depth: int = 0) -> str:
        if self._syntax.notation is Notation.JSON:
            return self._json(schema, root)
        if depth > _MAX_NESTING:
            return "anything"
        options = [
            self._in_notation(option, kind, root, depth)
            for option in alternatives(schema, root)
            for kind in kinds_in(option, root)
        ]
        return self._rule(" | ".join(dict.fromkeys(options)))

    def _json(self, schema: Any, root: JsonSchema) -> str:
        """The rule for a JSON value, with as much of the schema as can be enforced."""
        own = schema if isinstance(schema, dict) else {}
        if "$ref" in json.dumps(own):
            own = {key: root[key] for key in ("$defs", "definitions") if key in root} | own
        kinds = kinds_in(schema, root)
        for attempt in (own, {"type": kinds}):
            body = json_rule(attempt, _LENIENT)
            if ("", body) in self._names or self._compiles(f"start: {body}"):
                break
        return self._rule(body)

    def _in_notation(self, schema: JsonSchema, kind: str, root: JsonSchema, depth: int) -> str:
        python = self._syntax.notation is Notation.PYTHON
        quote = self._syntax.quote
        match kind:
            case "string" if quote:
                return f"/{escaped(quote)}/ {self._raw_string(schema, root, '', quote)}"
            case "string":
                listed = [word for word in constants(schema) or [] if isinstance(word, str)]
                single = f"/{'|'.join(escaped(repr(word)) for word in listed)}/" if listed else _PYTHON_STRING
                return f"{single} | {self._json(schema | {'type': 'string'}, root)}"
            case "number":
                is_number = schema.get("type") in ("number", "integer")
                return self._json(schema if is_number else schema | {"type": "number"}, root)
            case "boolean":
                return "/[Tt]rue|[Ff]alse/" if python else "/true|false/"
            case "null":
                return "/None|null/"
            case "array" if "items" in schema:
                item = self._value(schema["items"], root, depth + 1)
                return f'"[" ({item} (/, ?/ {item})*)? "]"'
            case "object" if properties(schema):
                members = properties(schema).items()
                member = self._rule(
                    " | ".join(f"{self._key(escaped(k))} {self._value(v, root, depth + 1)}" for k, v in members)
                )
                return f'"{{" ({member} (/, ?/ {member})*)? "}}"'
        return f"any_{kind}"

    def _key(self, spelt: str) -> str:
        quotes = "" if self._syntax.quote else r"[\x22\x27]"
        return f"/{quotes}{spelt}{quotes}: ?/"

    def _any_value(self) -> list[str]:
        if self._syntax.notation is Notation.JSON:
            return []
        before = len(self._rules)
        anything = " | ".join(self._in_notation({}, kind, {}, 0) for kind in KINDS)
        member = f"{self._key(ANY_KEY)} anything"
        return [
            *self._rules[before:],
            f"anything: {anything}",
            'any_array: "[" (anything (/, ?/ anything)*)? "]"',
            f'any_object: "{{" ({member} (/, ?/ {member})*)? "}}"',
        ]


def _required(schema: JsonSchema) -> list[str]:
    listed = schema.get("required")
    if not isinstance(listed, list):
        return []
    return [key for key in dict.fromkeys([*properties(schema), *map(str, listed)]) if key in listed]
