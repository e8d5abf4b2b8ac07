"""Records to facts, by the rules in `wording`."""

from __future__ import annotations

import functools
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..core.units import GIB, KIB, MIB
from . import wording
from .carriers import LogRecord, Records

_WORDS = bytes(c if chr(c).isalnum() and c < 128 else 32 for c in range(256)).lower()
_HOST_BUFFER = re.compile(r"CPU|AMX|BLAS|\w+_Host", re.IGNORECASE)
_TIME = re.compile(r"\d\d:\d\d:\d\d")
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
        groups = self.match.groupdict()
        return groups.get(name) or groups.get(f"{name}1") or groups.get(f"{name}2") or ""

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


@functools.cache
def _rules() -> dict[bytes, list[tuple[str, re.Pattern[str], bool]]]:
    by_trigger = defaultdict(list)
    for rule in (*wording.STATEMENTS, *wording.DISCOVERY, *wording.TELL_TALES):
        pattern = re.compile(re.sub(r"(?<!\[) \??", r"\\s{0,60}", rule.pattern), re.IGNORECASE)
        for trigger in rule.triggers.split():
            by_trigger[trigger.encode()].append((rule.kind, pattern, rule in wording.DISCOVERY))
    return by_trigger


def _words(record: LogRecord) -> list[bytes]:
    text = record.text
    # Where lines were joined, a word may have been cut in two or two words glued: try both.
    for join in record.joins:
        before, after = text[max(0, join - 30) : join], text[join : join + 30]
        text += f" {before} {after} {before}{after.lstrip()}"
    return text.encode(errors="replace").translate(_WORDS).split()


def read_facts(records: Iterable[LogRecord]) -> Iterator[Fact]:
    rules = _rules()
    triggers = frozenset(rules)
    for record in records:
        if "loader: - kv" in record.text and not record.joins and len(record.text) < 300:
            continue  # a model's own metadata may say anything
        if present := triggers.intersection(_words(record)):
            candidates = dict.fromkeys(rule for word in sorted(present) for rule in rules[word])
            facts = [
                Fact(kind, record, match, discovery)
                for kind, pattern, discovery in candidates
                for match in pattern.finditer(record.text)
            ]
            yield from sorted(facts, key=lambda fact: fact.match.start()) if len(facts) > 1 else facts


def facts_in(log: str) -> Iterator[Fact]:
    return read_facts(Records(io.StringIO(log, newline=None)))
