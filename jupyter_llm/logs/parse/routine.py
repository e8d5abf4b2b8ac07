"""Whether one line of a log is something that its tool prints in ordinary work."""

from __future__ import annotations

import functools
import re
from importlib import resources

from ..rules import Role, routine
from .facts import roles_in

_LONGEST = 2000  # no more of a line is read
_VALUES = re.compile(
    r"""(?<![\w.])(?!err(?:or)?\b)[\w.]+ ?= *(?:"(?:[^"\\]|\\.)*"?|\[[^\]]*\]?|\S*)"""  # key=value
    r"""|(?<!\w)'[^']*'|(?<!\S)\S*[/\\]\S*|\b\w+[_\d]\w*"""  # a quoted name, a path, an identifier
)
_WORD = re.compile(r"[^\W\d_]{2,}")
_UNDERSTOOD = {Role.HARMLESS, Role.NOTE, Role.WARNING, Role.DISCOVERY}


@functools.cache
def _any_of(table: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{line.strip()})" for line in table.strip().splitlines()))


@functools.cache
def _routine_words() -> frozenset[str]:
    return frozenset((resources.files(routine.__package__) / "routine_words.txt").read_text("utf-8").split())


def words_of(message: str) -> list[str]:
    """A message's own words, without the values that were put into it."""
    return _WORD.findall(_VALUES.sub(" ", message).lower())


def is_routine(line: str) -> bool:
    line = line[:_LONGEST].strip()
    while carrier := _any_of(routine.CARRIERS).match(line):
        line = line[carrier.end() :].lstrip()
    if _any_of(routine.LINES).fullmatch(line):
        return True
    roles = roles_in(line)
    if roles & _UNDERSTOOD:
        return True
    logger = _any_of(routine.LOGGERS).match(line)
    if not logger:
        return False
    if Role.STATEMENT in roles or line.startswith(routine.LISTINGS):
        return True
    rest = _any_of(routine.PHRASES).sub(" ", line[logger.end() :])
    return _routine_words().issuperset(words_of(rest))
