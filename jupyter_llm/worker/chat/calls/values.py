"""Reads a value in any of the notations that calls are written in."""

from __future__ import annotations

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
_CONSTANT = re.compile("|".join(_CONSTANTS))
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)
_BARE_KEY = re.compile(r"[^:{}\[\],]+")
_SPACE = re.compile(r"\s*")


@dataclass
class Cursor:
    """A position in a text. Each method moves past what it reads, or raises ValueError."""

    text: str
    quote: str = ""  # the marker around a string, where that is not a quotation mark
    position: int = 0

    @property
    def at_end(self) -> bool:
        return not self.text[self.position :].strip()

    def match(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        found = re.compile(pattern).match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def expect(self, pattern: str | re.Pattern[str]) -> re.Match[str]:
        found = self.match(pattern)
        if not found:
            raise ValueError(f"unexpected {self.text[self.position :][:40]!r}")
        return found

    def until(self, terminator: str) -> str:
        end = self.text.index(terminator, self.position)
        text = self.text[self.position : end]
        self.position = end + len(terminator)
        return text

    def value(self) -> Any:
        self.match(_SPACE)
        if self.quote and self.match(re.escape(self.quote)):
            return self.until(self.quote)
        if self.match(r"\["):
            return [self.value() for _ in self._items(r"\]")]
        if self.match(r"\{"):
            return {self._key(): self.value() for _ in self._items(r"\}")}
        constant = self.match(_CONSTANT)
        if constant:
            return _CONSTANTS[constant[0]]
        number = self.match(_NUMBER)
        if number:
            return json.loads(number[0])
        return _unquoted(self.expect(_STRING)[0])

    def _items(self, closing: str) -> Iterator[None]:
        if self.match(rf"\s*{closing}"):
            return
        yield
        while self.match(r"\s*,"):
            yield
        self.expect(rf"\s*{closing}")

    def _key(self) -> str:
        self.match(_SPACE)
        quoted = self.text.startswith(('"', "'", self.quote or '"'), self.position)
        key = self.value() if quoted else self.expect(_BARE_KEY)[0].strip()
        self.expect(r"\s*:")
        return str(key)


def _unquoted(literal: str) -> str:
    with contextlib.suppress(ValueError):
        return str(json.loads(literal, strict=False))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about an unknown escape, which stays as it is
            return str(ast.literal_eval(literal.replace("\n", "\\n").replace("\r", "\\r")))
    except SyntaxError as problem:
        raise ValueError(problem.msg) from None
