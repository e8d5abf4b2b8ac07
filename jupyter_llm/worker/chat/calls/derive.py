"""Learns a syntax by having calls rendered, and seeing what stands between their parts."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ....core.json_values import JsonObject
from ....protocol.messages import FunctionCall, Tool
from ..markers import shared_start
from .parse import parse_calls
from .syntax import ID, KEY, NAME, CallSyntax, Notation, Wrapping

# Gives the text of these calls alone. It raises ValueError if it cannot.
WriteCalls = Callable[[Sequence[FunctionCall]], str]

_FIRST = "qkeya"
_SECOND = "qkeyb"
_TEXT = "qvala"
_OTHER_TEXT = "qvalb"
_NAMES = ("qfunca", "qfuncb")
_IDS = ("qcallida1", "qcallidb2")
# Each with what any notation makes of it.
_SAMPLES: dict[str, tuple[Any, str]] = {
    "string": (_TEXT, _TEXT),
    "number": (7357, "7357"),
    "boolean": (True, "[Tt]rue"),
    "array": ([7357], r"\[7357\]"),
    "object": ({"qsub": 7357}, r"\{\W?qsub\W{1,3}7357\}"),
    "null": (None, "null|None"),
}
_TYPES = {"text": "string", "digits": "string", "count": "integer", "flag": "boolean", "items": "array"}
_TYPES |= {"record": "object", _FIRST: "string", _SECOND: "string"}
_PROPERTIES = {key: {"type": kind, "description": key} for key, kind in _TYPES.items()}
PROBE_TOOLS = [Tool(name, "A probe.", {"type": "object", "properties": _PROPERTIES}) for name in _NAMES]
_AWKWARD: JsonObject = {
    "text": 'It\'s "é", <b> & c: {d}\n\\e',
    "digits": "007",
    "count": -12,
    "flag": False,
    "items": ["a b", 1.5],
    "record": {"inner": [{"deep": True}], "word": "w"},
}


def derive(write: WriteCalls) -> CallSyntax:
    """The syntax in which `write` writes calls. Raises ValueError unless they can be read back."""

    def written(*arguments: JsonObject) -> str:
        return _with_placeholders(write(list(map(FunctionCall, _NAMES, arguments, _IDS))))

    one = written({_FIRST: _TEXT})
    if not all(part in one for part in (NAME, _FIRST, _TEXT)):
        raise ValueError("the template leaves out a call")
    start, _, rest = one.partition(_FIRST)
    opening = re.split(f"[{NAME}{ID}]", start)[0]
    last = rest.partition(_TEXT)[2].replace(_FIRST, KEY)
    two = written({_SECOND: _OTHER_TEXT, _FIRST: _TEXT})
    sorts_keys = two.find(_FIRST) < two.find(_SECOND)
    next_key = _between(written({_FIRST: _TEXT, _SECOND: _OTHER_TEXT}), _TEXT, _SECOND).replace(_FIRST, KEY)
    after = shared_start(last, next_key).rstrip()
    closing = last.removeprefix(after)
    empty = written({}).removeprefix(opening)
    if NAME not in start or not empty.endswith(closing.lstrip()):
        raise ValueError("the template writes calls of no known shape")

    wrappings: dict[str, Wrapping] = {}
    for kind, (value, spellings) in _SAMPLES.items():
        # A template may leave out a null, or write a list in a way of its own: the round trip has the last word.
        found = re.fullmatch(f"(?s).*?{_FIRST}(.*)(?:{spellings})(.*)", written({_FIRST: value}).removesuffix(closing))
        if found:
            wrappings[kind] = Wrapping(found[1], found[2].replace(_FIRST, KEY))
        else:
            wrappings[kind] = wrappings.get("number", Wrapping("", ""))
    syntax = CallSyntax(
        opening=opening,
        head=start.removeprefix(opening),
        empty_head=empty.removesuffix(closing.lstrip()),
        next_key=next_key.removeprefix(after),
        between=_between_calls(written, after),
        closing=closing,
        wrappings=wrappings,
        sorts_keys=sorts_keys,
    )
    syntax = _with_notation(syntax, written({_FIRST: {"qsub": [_TEXT]}}))
    _check_round_trip(syntax, write)
    return syntax


def _with_placeholders(text: str) -> str:
    text = re.sub("|".join(_NAMES), NAME, text)
    return re.sub("|".join(_IDS) + r'|(?<=[":])[012](?=["<])', ID, text)  # an id, or the call's number


def _between(text: str, first: str, second: str) -> str:
    start = text.index(first) + len(first)
    return text[start : text.index(second, start)]


def _between_calls(written: Callable[..., str], after: str) -> str | None:
    try:
        glue = _between(written({_FIRST: _TEXT}, {_SECOND: _OTHER_TEXT}), _TEXT, NAME)
    except ValueError:  # it refuses two, or writes only the first
        return None
    head_id = ID if ID in written({_FIRST: _TEXT}).partition(NAME)[0] else NAME
    return glue.replace(_FIRST, KEY).removeprefix(after).rsplit(head_id, 1)[0]


def _with_notation(syntax: CallSyntax, nested: str) -> CallSyntax:
    string = syntax.wrappings["string"]
    number = syntax.wrappings["number"]
    is_quoted = any(string == Wrapping(number.before + quote, quote + number.after) for quote in "\"'")
    if is_quoted:
        syntax = replace(syntax, wrappings=syntax.wrappings | {"string": number})
    elif string.after.strip():
        syntax = replace(syntax, raw_strings=True)
    else:
        raise ValueError("nothing ends the strings in the template's calls")
    if f'"{_TEXT}"' in nested and string.after != "'":
        return syntax
    if f"'{_TEXT}'" in nested or is_quoted:
        return replace(syntax, notation=Notation.PYTHON)
    return replace(syntax, notation=Notation.BARE_KEYS, quote=string.after)


def _check_round_trip(syntax: CallSyntax, write: WriteCalls) -> None:
    arguments = _AWKWARD
    if syntax.notation is Notation.PYTHON and not syntax.raw_strings:  # these templates quote strings without escaping
        arguments = arguments | {"text": "<b> & c: {d}"}
    calls = [FunctionCall(_NAMES[0], arguments, _IDS[0])]
    if syntax.between is not None:
        calls.append(FunctionCall(_NAMES[1], {}, _IDS[1]))
    read = parse_calls([syntax], write(calls), PROBE_TOOLS)
    if [(call.name, call.arguments) for call in read] != [(call.name, call.arguments) for call in calls]:
        raise ValueError("the calls that the template writes cannot be read back")
