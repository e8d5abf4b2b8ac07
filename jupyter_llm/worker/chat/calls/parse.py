"""From the text of a turn's calls to the calls."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from ....core.json_values import JsonObject, JsonSchema
from ....core.schemas import properties
from ....protocol.messages import FunctionCall, Tool
from .schemas import argument_forms, kinds_in
from .syntax import ANY_KEY, KINDS, CallSyntax, escaped, kind_of, pattern
from .values import Cursor


def parse_calls(
    syntaxes: Sequence[CallSyntax], text: str, tools: Sequence[Tool], *, cut_short: bool = False
) -> list[FunctionCall]:
    """The calls, if the whole text is calls to these tools. If it was `cut_short`, the finished ones."""
    for syntax in syntaxes:
        with contextlib.suppress(ValueError, RecursionError):
            return _Parser(syntax, text, tools, cut_short).calls()
    return []


def _in_any_form(tool: Tool) -> dict[str, JsonSchema]:
    """The schema of each of a tool's arguments, across all its forms."""
    known: dict[str, JsonSchema] = {}
    for form in argument_forms(tool.parameters):
        for key, schema in properties(form).items():
            known.setdefault(key, {"anyOf": []})["anyOf"].append(schema)
    return known


class _Parser:
    def __init__(self, syntax: CallSyntax, text: str, tools: Sequence[Tool], cut_short: bool) -> None:
        self._syntax = syntax
        self._tools = tools
        self._cut_short = cut_short
        self._cursor = Cursor(text.strip(), syntax.quote)
        self._parameters = {tool.name: _in_any_form(tool) for tool in tools}

    def calls(self) -> list[FunctionCall]:
        self._cursor.expect(pattern(self._syntax.opening))
        calls = [self._call()]
        try:
            while not self._cursor.at_end:
                calls.append(self._call())
        except ValueError:
            if not self._cut_short:
                raise
        return calls

    def _call(self) -> FunctionCall:
        start = self._cursor.position
        for tool in sorted(self._tools, key=lambda tool: -len(tool.name)):  # one name may be the start of another
            self._cursor.position = start
            arguments = self._arguments(tool)
            if arguments is not None:
                return FunctionCall(tool.name, arguments)
        raise ValueError("no such tool")

    def _arguments(self, tool: Tool) -> JsonObject | None:
        """The call's arguments, or None if it is not to this tool."""
        syntax = self._syntax
        name = escaped(tool.name)
        if self._ends(syntax.empty_head, name):
            return {}
        arguments: JsonObject = {}
        if not self._argument(syntax.head, tool, arguments):
            return None
        while not self._ends("", name):
            if not self._argument(syntax.next_key, tool, arguments):
                raise ValueError("the arguments break off")
        return arguments

    def _ends(self, glue: str, name: str) -> bool:
        syntax = self._syntax
        if self._cursor.match(pattern(glue + syntax.closing, name) + r"\Z"):
            return True
        if syntax.between is not None and self._cursor.match(pattern(glue + syntax.between, name)):
            return True
        if not (self._cut_short and syntax.closing.strip()):
            return False
        return bool(self._cursor.match(pattern(glue + syntax.closing, name)))

    def _argument(self, glue: str, tool: Tool, arguments: JsonObject) -> bool:
        known = self._parameters[tool.name]
        keys = "|".join([*map(escaped, known), ANY_KEY])
        # Where kinds have different glue, that of one may be the start of another's.
        for kind in sorted(KINDS, key=lambda kind: -len(self._syntax.wrappings[kind].before)):
            before = self._syntax.wrappings[kind].before
            written = escaped(before) if self._syntax.raw_strings else pattern(before)
            found = self._cursor.match(f"{pattern(glue, escaped(tool.name))}(?P<key>{keys}){written}")
            if found:
                key = found["key"]
                arguments[key] = self._value(before, key, known.get(key, {}), tool.parameters)
                return True
        return False

    def _value(self, before: str, key: str, schema: Any, root: JsonSchema) -> Any:
        syntax = self._syntax
        possible = [kind for kind in KINDS if syntax.wrappings[kind].before == before]
        if syntax.raw_strings and "string" in possible:
            allowed = kinds_in(schema, root) if len(possible) > 1 else possible
            return self._raw(key, allowed)
        value = self._cursor.value()
        self._cursor.expect(pattern(syntax.wrappings[kind_of(value)].after, key=escaped(key)))
        return value

    def _raw(self, key: str, allowed: list[str]) -> Any:
        """An unquoted value. Only the kinds that are `allowed` can say whether `7` is a number or a string."""
        padding, terminator = self._syntax.string_end(key)
        text = self._cursor.until(terminator).removesuffix(padding)
        with contextlib.suppress(ValueError):
            inner = Cursor(text, self._syntax.quote)
            value = inner.value()
            if inner.at_end and kind_of(value) in allowed and not isinstance(value, str):
                return value
        return text
