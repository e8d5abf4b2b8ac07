"""How a family writes its calls: the fixed text, or glue, between a call's name, keys and values.

    opening head KEY value next_key KEY value between head KEY value closing

JSON is one such syntax among others. Glue may have the placeholders below in it, and its spacing is flexible.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field

NAME = "\x00"
KEY = "\x01"
ID = "\x02"
KINDS = ("string", "number", "boolean", "array", "object", "null")  # the glue around a value may depend on these
ANY_KEY = r"[A-Za-z0-9_.\-]{1,64}"
_ANY_ID = r"[A-Za-z0-9_\-]{1,40}"
_SPACE = r"[ \t\n]"
# Mistral's templates render an id that its models leave to the server.
_OPTIONAL_ID = re.compile(f'(, "id": "{ID}"|\\[CALL_ID\\]{ID})')


class Notation(enum.Enum):
    """How lists, objects and constants are written."""

    JSON = enum.auto()
    PYTHON = enum.auto()
    BARE_KEYS = enum.auto()  # keys have no quotes, and strings are between two `quote` markers


@dataclass(frozen=True)
class Wrapping:
    """The glue on both sides of a value."""

    before: str
    after: str


@dataclass(frozen=True)
class CallSyntax:
    opening: str
    head: str  # holds the name, and runs up to the first key
    empty_head: str  # the same, for a call with no arguments
    next_key: str
    between: str | None  # two calls; None if a turn has only one
    closing: str
    wrappings: dict[str, Wrapping] = field(hash=False)  # by kind
    raw_strings: bool = False  # a string is written as it is, rather than quoted and escaped
    notation: Notation = Notation.JSON
    quote: str = ""
    sorts_keys: bool = False
    fixed_spacing: bool = False  # for a model that has no habits of its own in this syntax
    may_be_text: bool = False  # its opening begins a call only if a tool's name follows

    def string_end(self, key: str) -> tuple[str, str]:
        """The spacing that follows a raw string, and then the text that ends it."""
        after = self.wrappings["string"].after.replace(KEY, key)
        return after.removesuffix(after.lstrip()), after.lstrip()


def escaped(text: str) -> str:
    """Literal text as a pattern, for both Python's regular expressions and llguidance's."""
    return "".join(f"\\x{ord(c):02x}" if c.isascii() and not c.isalnum() else c for c in text)


def pattern(glue: str, name: str = "", key: str = "", *, fixed_spacing: bool = False) -> str:
    """A regular expression for glue, given patterns for its name and key."""
    parts = []
    for index, part in enumerate(_OPTIONAL_ID.split(glue)):
        written = "".join(_piece(piece, name, key, fixed_spacing) for piece in re.findall(r"\s+|.", part))
        parts.append(f"(?:{written})?" if index % 2 else written)
    return "".join(parts)


def _piece(piece: str, name: str, key: str, fixed_spacing: bool) -> str:
    if piece.isspace() and not fixed_spacing:
        return f"{_SPACE}{{0,{len(piece) + 1}}}"
    return {NAME: name, KEY: key, ID: _ANY_ID}.get(piece, escaped(piece))


def kind_of(value: object) -> str:
    kinds = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
    return kinds.get(type(value), "null")
