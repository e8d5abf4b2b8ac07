"""Ties the public calls, whose keywords are written out for editors to see, to the options' declarations."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from .findings import invalid, suggest
from .options.declaration import Keywords, Option

P = ParamSpec("P")
R = TypeVar("R")
_AFTER_PARAMETERS = re.compile(r"(?=\n\n(?:Returns|Examples)\n-)")


def public_call(
    options: Mapping[str, Option] | None = None, fixes: Mapping[str, str] | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Lists the options among the docstring's parameters, and makes an unknown keyword an `LLMError`.

    That error suggests the nearest keyword, unless `fixes` has better advice for it.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        parameters = inspect.signature(function).parameters.values()
        known = [p.name for p in parameters if p.kind is not p.POSITIONAL_ONLY and p.name != "self"]

        @functools.wraps(function)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
            for name in keywords:
                if name not in known:
                    fix = (fixes or {}).get(name) or suggest(name, known, "" if known else "Leave it out.")
                    raise invalid(f"`{function.__name__}` has no option `{name}`.", fix)
            return function(*arguments, **keywords)

        entries = "".join(f"\n{o.name}\n    {o.python_help or o.help}" for o in (options or {}).values())
        checked.__doc__ = _AFTER_PARAMETERS.sub(lambda _: entries, inspect.getdoc(function) or "", count=1)
        return checked

    return decorate


def given(options: Mapping[str, Option], arguments: Mapping[str, Any]) -> Keywords:
    """The options among a call's `locals()` that its caller named."""
    return {name: arguments[name] for name in options if arguments[name] is not None}
