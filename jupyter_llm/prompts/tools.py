"""Python functions as tools: described from their signatures, and called with validated arguments."""

from __future__ import annotations

import inspect
import json
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.findings import Finding, finding, invalid
from ..core.json_values import JsonObject
from ..core.units import shorten
from ..protocol.messages import FunctionCall, Tool
from .constraints import closed
from .whole_text import whole_text

MAX_ROUNDS = 8


@dataclass(frozen=True)
class ToolCall:
    """One call that the model made. `error` is set if it was refused or raised."""

    name: str
    arguments: dict[str, Any]
    result: Any = None
    error: str | None = None

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.name}({shorten(arguments, 300)}) → {shorten(result_text(self, str), 300)}"


def result_text(call: ToolCall, as_text: Callable[[Any], str] = whole_text) -> str:
    """What the model is told. `as_text` is for a result that is not JSON."""
    if call.error:
        return f"Error: {call.error}"
    if isinstance(call.result, str):
        return str.__str__(call.result)
    try:
        return json.dumps(call.result, ensure_ascii=False)
    except (TypeError, ValueError):
        return as_text(call.result)


def _key(call: FunctionCall) -> str:
    return json.dumps([call.name, call.arguments], sort_keys=True)


def distinct(calls: Sequence[FunctionCall]) -> tuple[FunctionCall, ...]:
    return tuple({_key(call): call for call in calls}.values())


class CallRounds:
    """Tells a model that is getting on from one that is going round in circles."""

    def __init__(self) -> None:
        self._count = 0
        self._last: set[str] = set()
        self._seen: set[tuple[str, str]] = set()  # calls, with their results

    def repeats_the_last(self, calls: Sequence[FunctionCall]) -> bool:
        return set(map(_key, calls)) <= self._last

    def add(self, calls: Sequence[FunctionCall], results: Sequence[str]) -> Finding | None:
        """Returns why the model must answer now, if it must."""
        outcomes = set(zip(map(_key, calls), results, strict=True))
        brought_nothing_new = outcomes <= self._seen
        self._count += 1
        self._last = set(map(_key, calls))
        self._seen |= outcomes
        if brought_nothing_new:
            return finding("tool-call-repeated")
        if self._count >= MAX_ROUNDS:
            return finding("tool-limit-reached", evidence=f"the limit is {MAX_ROUNDS} rounds")
        return None


class _Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        import pydantic

        self.function = function
        self.name = getattr(function, "__name__", "")
        if not self.name.isidentifier() or inspect.iscoroutinefunction(function):
            raise invalid(f"{function!r} cannot be a tool.", "Define it with a plain `def`.")
        try:
            hints = typing.get_type_hints(function, include_extras=True)
            self._parameters = [
                p
                for p in inspect.signature(function).parameters.values()
                if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            ]
            # Aliases let a parameter have a name that pydantic keeps for itself, such as `schema`.
            fields: dict[str, Any] = {
                f"p{n}": (
                    hints.get(p.name, Any),
                    pydantic.Field(... if p.default is p.empty else p.default, alias=p.name),
                )
                for n, p in enumerate(self._parameters)
            }
            self._arguments = pydantic.create_model(self.name, __config__={"extra": "forbid"}, **fields)
            schema = closed(self._arguments.model_json_schema())
        except (TypeError, ValueError, NameError, RecursionError, pydantic.PydanticUserError) as problem:
            summary = (
                f"The parameters of {self.name} cannot be described in JSON: "
                f"{shorten(str(problem).splitlines()[0], 200)}"
            )
            raise invalid(summary, "Annotate them with types such as str, int, float, bool, list or Literal.") from None
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        self.description = Tool(self.name, inspect.getdoc(function) or "", schema)

    def call(self, arguments: JsonObject) -> Any:
        checked = self._arguments.model_validate(arguments)
        values = [(parameter, getattr(checked, f"p{n}")) for n, parameter in enumerate(self._parameters)]
        positional = [value for parameter, value in values if parameter.kind is parameter.POSITIONAL_ONLY]
        return self.function(*positional, **{p.name: value for p, value in values if p.kind is not p.POSITIONAL_ONLY})


class Toolbox:
    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self._tools = {tool.name: tool for tool in map(_Tool, functions)}
        if len(self._tools) < len(functions):
            raise invalid("Two tools have the same name.", "Rename one.")
        self.descriptions = [tool.description for tool in self._tools.values()]

    def run(self, call: FunctionCall) -> ToolCall:
        """A failure is a result too: the model may correct itself."""
        name = call.name
        arguments = call.arguments
        if name not in self._tools:
            return ToolCall(name, arguments, error=f"there is no tool called {name}")
        try:
            return ToolCall(name, arguments, self._tools[name].call(arguments))
        except (Exception, SystemExit) as problem:  # argparse, for one, exits on a bad argument
            return ToolCall(name, arguments, error=f"{type(problem).__name__}: {problem}")
