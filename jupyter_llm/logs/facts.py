"""Records to facts, by the rules in `wording`."""

from __future__ import annotations

import functools
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..core.units import GIB, KIB, MIB
from . import wording
from .carriers import LogRecord

_WORDS = bytes(c if chr(c).isalnum() and c < 128 else 32 for c in range(256)).lower()
_HOST_BUFFER = re.compile(r"CPU|AMX|BLAS|\w+_Host", re.IGNORECASE)
_TIME = re.compile(r"\d\d:\d\d:\d\d")
_MINUTES = re.compile(r":\d\d:\d\d[.\d]*")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_PREAMBLE = re.compile(r"^.{0,200}?(?:source=\S+ |\w\[\d+\]: (?!time=))")
_USES = {
    "": "weights",
    "model": "weights",
    "modelweights": "weights",
    "output": "compute",
    "input": "compute",
}


@dataclass(slots=True)
class Fact:
    kind: str
    record: LogRecord
    match: re.Match[str]
    during_discovery: bool = False

    def __getitem__(self, name: str) -> str:
        """One of its values; empty if the line did not give it."""
        groups = self.match.re.groupindex
        for group in (name, name + "1", name + "2"):
            if group in groups and (span := self.match.span(group))[0] >= 0:
                return self.record.text[span[0] : span[1]]
        return ""

    def number(self, name: str) -> int:
        return int(self[name][:18] or 0)

    @property
    def size(self) -> int:
        return round(float(self["size"][:18]) * {"K": KIB, "M": MIB, "G": GIB}[self["unit"][0].upper()])

    @property
    def use(self) -> str:
        """Of a buffer: `weights`, `kv` or `compute`."""
        use = "".join(self["use"].lower().split())
        return _USES.get(use) or ("compute" if use.startswith("compute") else "kv")

    @property
    def on_host(self) -> bool:
        return bool(_HOST_BUFFER.match(self["device"]))

    @property
    def line(self) -> int:
        return self.record.line_at(self.match.start())

    @property
    def time(self) -> str:
        match = _TIME.search(self.record.text)
        return match[0] if match else ""

    def quote(self) -> str:
        """The line, numbered, without its carrier's prefix, and cut to the part that matters."""
        text, (start, end) = self.record.text, self.match.span()
        first = max((join for join in self.record.joins if join <= start and text[join] == " "), default=0)
        last = min((join for join in self.record.joins if join >= end and text[join] == " "), default=len(text))
        if (preamble := _PREAMBLE.match(text)) and preamble.end() <= start:
            first = max(first, preamble.end())
        first = max(first, start - 120)
        shown = " ".join(text[first:last].split())
        return f"line {self.line}: {shown[:320]}{'…' if len(shown) > 320 else ''}"


class _Compiled:
    """A rule, for lower-case text: a pattern that ignores case is searched several times more slowly."""

    def __init__(self, rule: wording.Rule) -> None:
        lowered = re.sub(r"(?<!\\)(?<!\(\?)[A-Z]", lambda letter: letter[0].lower(), rule.pattern)
        self.pattern = re.compile(re.sub(r" \??", r"\\s{0,60}", lowered))
        self.kind, self.during_discovery = rule.kind, rule in wording.DISCOVERY


@functools.cache
def _rules() -> dict[bytes, list[_Compiled]]:
    by_trigger = defaultdict(list)
    for rule in (*wording.STATEMENTS, *wording.DISCOVERY, *wording.TELL_TALES):
        compiled = _Compiled(rule)
        for trigger in rule.triggers.split():
            by_trigger[trigger.encode()].append(compiled)
    return by_trigger


def _words(record: LogRecord) -> list[bytes]:
    text = record.text
    # Where lines were joined, a word may have been cut in two or two words glued: try both.
    for join in record.joins:
        before, after = text[max(0, join - 30) : join], text[join : join + 30]
        text += f" {before} {after} {before}{after.lstrip()}"
    return text.encode(errors="replace").translate(_WORDS).split()


def _matching(record: LogRecord, lowered: str) -> list[_Compiled]:
    if "loader: - kv" in lowered and not record.joins and len(lowered) < 300:
        return []  # a model's own metadata may say anything
    rules = _rules()
    triggered = dict.fromkeys(rule for word in sorted(rules.keys() & _words(record)) for rule in rules[word])
    return [rule for rule in triggered if rule.pattern.search(lowered)]


def read_facts(records: Iterable[LogRecord]) -> Iterator[Fact]:
    known: dict[str, list[_Compiled]] = {}  # a long log says the same few things at different times
    for record in records:
        text = record.text
        lowered = text.lower() if text.isascii() else text.translate(_ASCII_LOWER)  # which keeps positions
        if (rules := known.get(timeless := _MINUTES.sub("", lowered))) is None:
            if len(known) > 2000:
                known.clear()
            rules = known[timeless] = _matching(record, lowered)
        if rules:
            facts = [
                Fact(r.kind, record, match, r.during_discovery) for r in rules for match in r.pattern.finditer(lowered)
            ]
            yield from sorted(facts, key=lambda fact: fact.match.start()) if len(facts) > 1 else facts
