"""Records to facts, by the rules in `wording`."""

from __future__ import annotations

import functools
import itertools
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..core.units import GIB, KIB, MIB
from . import wording
from .records import LogRecord

_WORDS = bytes(c if chr(c).isalnum() and c < 128 else 32 for c in range(256)).lower()
_HOST_BUFFER = re.compile(r"CPU|AMX|BLAS|\w+_Host", re.IGNORECASE)
_TIME = re.compile(r"\d\d:\d\d:\d\d")
_MINUTES = re.compile(r":\d\d:\d\d[.\d]*")
_NOTHING = next(re.finditer("", ""))
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_PREAMBLE = re.compile(r"^.{0,200}?(?:source=\S+ |\w\[\d+\]: (?!time=))")
_USES = {
    "": "weights",
    "model": "weights",
    "modelweights": "weights",
    "output": "compute",
    "input": "compute",
}


class Fact:
    """The nth match of a rule in a record. Most facts are only counted, so it is located when first asked for."""

    __slots__ = ("_match", "_nth", "_pattern", "during_discovery", "kind", "record")

    def __init__(self, rule: _Compiled, nth: int, record: LogRecord) -> None:
        self.kind, self.during_discovery, self.record = rule.kind, rule.during_discovery, record
        self._pattern, self._nth = rule.pattern, nth
        self._match: re.Match[str] | None = None

    @property
    def match(self) -> re.Match[str]:
        if not self._match:
            text = _lowered(self.record.text)
            # It was found in a record that differs only in its times, so it can be absent only by a freak.
            self._match = next(itertools.islice(self._pattern.finditer(text), self._nth, None), None) or _NOTHING
        return self._match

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


def _lowered(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)  # which keeps positions


def _matching(record: LogRecord) -> list[tuple[_Compiled, int]]:
    """Each match as its rule and its number among that rule's, in the order of the text."""
    lowered, rules = _lowered(record.text), _rules()
    if "loader: - kv" in lowered and not record.joins and len(lowered) < 300:
        return []  # a model's own metadata may say anything
    triggered = dict.fromkeys(rule for word in sorted(rules.keys() & _words(record)) for rule in rules[word])
    found = [(m.start(), rule, nth) for rule in triggered for nth, m in enumerate(rule.pattern.finditer(lowered))]
    return [(rule, nth) for _, rule, nth in sorted(found, key=lambda entry: entry[0])]


def read_facts(records: Iterable[LogRecord]) -> Iterator[Fact]:
    known: dict[tuple[int, str], list[tuple[_Compiled, int]]] = {}  # a long log says the same things at different times
    for record in records:
        if (matches := known.get(timeless := (len(record.text), _MINUTES.sub(":", record.text)))) is None:
            if len(known) > 2000:
                known.clear()
            matches = known[timeless] = _matching(record)
        for rule, nth in matches:
            yield Fact(rule, nth, record)
