"""How llama.cpp and the tools around it word each fact. A new wording is one line in one of these files.

A line is a regular expression, and a backslash at its end continues it. Case is ignored. A space matches any amount of
space, none included, as wrapped lines lose and gain it, and `.` crosses into lines that may continue the record.
A pattern is tried only on records that hold one of its plain words, so it needs a whole word outside any group, and
alternatives are separate lines. Named groups become the fact's values.

A table's key is what its lines state, or a finding id. `id/variant` picks a narrower summary and fix from `advice/`.
"""

from . import failures, guesses, machine, models, running, settings, statements, tools
from .rule import Role, Rule

__all__ = ["RULES", "Role", "Rule"]

_TABLES = (statements, tools, settings, machine, models, running, guesses, failures)
RULES = [rule for table in _TABLES for rule in table.RULES]
