"""One wording, and how much it proves."""

from __future__ import annotations

import enum
import functools
import re
from dataclasses import dataclass


class Role(enum.Enum):
    STATEMENT = enum.auto()  # what was planned, found or done
    SIGNATURE = enum.auto()  # which tool wrote the log
    SETTING = enum.auto()  # how the tool or the machine is set up, which a fix takes into account
    TELL_TALE = enum.auto()  # names a cause by itself
    WARNING = enum.auto()  # the same, but the engine carries on, with worse results
    NOTE = enum.auto()  # the same, and it may well be intended
    DISCOVERY = enum.auto()  # said while looking for GPUs, where one library or card may fail and another then work
    HINT = enum.auto()  # names the cause of a failure that nothing else explains
    GUESS = enum.auto()  # the same, loosely: it counts only on a failing line, and is reported as a guess
    SUSPECT = enum.auto()  # a mere warning, guessed to be the cause if the engine then stops without saying why
    SETBACK = enum.auto()  # may be retried, so it is a cause only if nothing works after it and nothing else is wrong
    FAILURE = enum.auto()  # something failed, for whatever reason
    COMPLAINT = enum.auto()  # sounds like a failure, and is one unless something works afterwards
    MILD_COMPLAINT = enum.auto()  # a milder complaint, which counts only where no model loaded
    HARMLESS = enum.auto()  # no hint or complaint counts on its line, unless the engine stops there
    LOW_LEVEL = enum.auto()  # logged below the level of an error: none of those counts inside it
    IGNORED = enum.auto()  # such as a user's own text: nothing at all counts inside it


_ESCAPED_BOUNDARY = re.compile(r"\\[bsW]|\\\W")
_VARIABLE = re.compile(r"\\[a-zA-Z]|\[[^\]]*\]|\w[?*+]|\w?\{[\d,]+\}|\.")
_INNERMOST_GROUP = re.compile(r"\([^()]*\)")
_LOOKAROUND = ("(?!", "(?=", "(?<")
# On too many lines to narrow the search, so they are triggers only where there is no other word.
_COMMON = {"llama", "model", "ggml", "failed", "error", "load", "loading", "level", "source", "server", "tensor", "msg"}


@dataclass(frozen=True, eq=False)
class Rule:
    role: Role
    kind: str
    wording: str

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        """The wording compiled for lower-case text, as a pattern that ignores case is several times slower."""
        lowered = re.sub(r"(?<!\\)(?<!\(\?)[A-Z]", lambda letter: letter[0].lower(), self.wording)
        return re.compile(lowered.replace(" ", r"\s{0,60}"), re.DOTALL | re.MULTILINE)

    @functools.cached_property
    def as_complaint(self) -> Rule:
        return Rule(Role.COMPLAINT, self.kind, self.wording)

    @property
    def is_a_stop(self) -> bool:
        """Whether it says that the engine ended, and not just that it logged an error or failed a request."""
        return self.role is Role.FAILURE and self.kind not in ("log-unexplained", "log-unexplained/request")

    @property
    def trigger(self) -> bytes:
        """The word that a record must hold to be worth searching."""
        outline = _VARIABLE.sub("§", _ESCAPED_BOUNDARY.sub(" ", self.wording))
        while _INNERMOST_GROUP.search(outline):
            outline = _INNERMOST_GROUP.sub(_outline_of_group, outline)
        words: list[str] = [word for word in re.findall(r"[a-z0-9§]+", outline.lower()) if "§" not in word]
        if not words or "|" in outline:
            raise ValueError(f"This wording has no word that every match holds: {self.wording}")
        return max(words, key=lambda word: (word not in _COMMON, len(word))).encode()


def _outline_of_group(group: re.Match[str]) -> str:
    if group[0].startswith(_LOOKAROUND):
        return " "
    # In `a (?:b )?c` and `a(?: b)? c`, the words on both sides stay whole.
    if group[0].endswith(" )"):
        return "§ "
    return " §" if group[0].startswith("(?: ") else "§"


def rules(role: Role, table: dict[str, str]) -> list[Rule]:
    return [
        Rule(role, kind, line.strip())
        for kind, lines in table.items()
        for line in re.sub(r"\\\n *", "", lines).splitlines()
        if line.strip()
    ]
