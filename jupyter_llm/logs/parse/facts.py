"""Records to facts, by the tables in `rules/`."""

from __future__ import annotations

import functools
import itertools
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ...core.units import GIB, KIB, MIB
from ..rules import RULES, Role, Rule
from .records import LogRecord

_WORDS = bytes(c if chr(c).isalnum() and c < 128 else 32 for c in range(256)).lower()
_HOST_BUFFER = re.compile(r"CPU|AMX|BLAS|\w+_Host", re.IGNORECASE)
_TIME = re.compile(r"\d\d:\d\d:\d\d")
_MINUTES = re.compile(r":\d\d:\d\d[.\d]*")
_NO_MATCH = next(re.finditer("", ""))
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_PREAMBLE = re.compile(r"^.{0,200}?(?:source=\S+ |\w\[\d+\]: (?!time=))")
_VAGUE = (Role.HINT, Role.GUESS, Role.FAILURE, Role.COMPLAINT, Role.MILD_COMPLAINT)
_MASKS = (Role.HARMLESS, Role.LOW_LEVEL, Role.IGNORED)
# These account for their whole line, so what is vague on it adds nothing.
_CONCLUSIVE = (Role.TELL_TALE, Role.WARNING, Role.NOTE, Role.DISCOVERY)
_LINE_REACH = 200  # a paste may have lost its line ends
_QUOTE_LENGTH = 320
_QUOTE_LEAD = 120  # characters before the match
_LONGEST_WORD = 30
_MAX_DIGITS = 18
_MAX_REMEMBERED = 2000
UNITS = {"K": KIB, "M": MIB, "G": GIB}
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?)\s*([KMG])i?B")
_Found = tuple[re.Match[str], Rule, int]


def number_in(text: str) -> int:
    """The number that the text spells, or 0."""
    return int(text[:_MAX_DIGITS]) if text.isdecimal() else 0


def bytes_in(size: str) -> int:
    """The total of the sizes that the text spells, such as `1.5 GiB 300 MiB`."""
    return sum(round(float(number) * UNITS[unit]) for number, unit in _SIZE.findall(size))


class Fact:
    """The nth match of a rule in a record. Most facts are only counted, so it is located when first asked for."""

    def __init__(self, rule: Rule, nth: int, record: LogRecord) -> None:
        self.rule = rule
        self.kind = rule.kind
        self.role = rule.role
        self.record = record
        self._nth = nth

    @functools.cached_property
    def match(self) -> re.Match[str]:
        matches = self.rule.pattern.finditer(_lowered(self.record.text))
        # It was found in a record that differs only in its times, so it can be absent only by a freak.
        return next(itertools.islice(matches, self._nth, None), _NO_MATCH)

    def __getitem__(self, name: str) -> str:
        """One of its values; empty if the line did not give it."""
        if name not in self.match.re.groupindex:
            return ""
        start, end = self.match.span(name)
        return self.record.text[start:end].replace("\n", " ")

    def number(self, name: str) -> int:
        return number_in(self[name])

    def real(self, name: str) -> float:
        return float(self[name][:_MAX_DIGITS] or 0)

    @property
    def size(self) -> int:
        return round(self.real("size") * UNITS[self["unit"][0].upper()])

    @property
    def use(self) -> str:
        """A buffer's use: `weights`, `kv` or `compute`."""
        use = "".join(self["use"].lower().split())
        if use in ("", "model", "modelweights"):
            return "weights"
        return "compute" if use.startswith(("compute", "input", "output")) else "kv"

    @property
    def on_host(self) -> bool:
        return bool(_HOST_BUFFER.match(self["device"]))

    @property
    def line(self) -> int:
        return self.record.line_at(self._span()[0])

    @property
    def last_line(self) -> int:
        return self.record.line_at(self._span()[1] - 1)

    @property
    def end(self) -> int:
        return self._span()[1]

    @property
    def time(self) -> str:
        match = _TIME.search(self.record.text)
        return match[0] if match else ""

    def _span(self) -> tuple[int, int]:
        """The match's span without the space around it, which may belong to other lines."""
        found = self.match[0]
        return self.match.end() - len(found.lstrip()), self.match.start() + len(found.rstrip())

    def quote(self) -> str:
        """The line, numbered, without its carrier's prefix, and cut to the part that matters."""
        text = self.record.text
        start, end = self._span()
        first, last = _lines_around(text, start, end)
        preamble = _PREAMBLE.match(text)
        if preamble and preamble.end() <= max(start, first + _LINE_REACH // 2):
            first = max(first, preamble.end())
        return f"line {self.line}: {shortened(text[max(first, start - _QUOTE_LEAD) : last])}"


def shortened(text: str) -> str:
    shown = " ".join(text.split())
    return f"{shown[:_QUOTE_LENGTH]}…" if len(shown) > _QUOTE_LENGTH else shown


def _lines_around(text: str, start: int, end: int) -> tuple[int, int]:
    last = text.find("\n", end)
    return text.rfind("\n", 0, start) + 1, len(text) if last < 0 else last


@functools.cache
def _by_trigger() -> dict[bytes, list[Rule]]:
    rules = defaultdict(list)
    for rule in RULES:
        rules[rule.trigger].append(rule)
    return rules


def _words(record: LogRecord) -> list[bytes]:
    text = record.text
    # Where lines were joined, a word may have been cut in two or two words glued: try both.
    for join in record.joins:
        before = text[max(0, join - _LONGEST_WORD) : join]
        after = text[join : join + _LONGEST_WORD]
        text += f" {before} {after} {before}{after.lstrip()}"
    if "\\n" in text:  # a message quoted inside another has its line ends escaped
        text += " " + text.replace("\\n", " ")
    if "Error" in text:  # it may end the name of an exception
        text += " error"
    return text.encode(errors="replace").translate(_WORDS).split()


def _lowered(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)  # which keeps positions


def _search(record: LogRecord) -> list[_Found]:
    """Every match outside quoted text, with its rule and its number among that rule's."""
    text = _lowered(record.text)
    rules = _by_trigger()
    triggered = [rule for word in sorted(rules.keys() & _words(record)) for rule in rules[word]]
    found = [(match, rule, nth) for rule in triggered for nth, match in enumerate(rule.pattern.finditer(text))]
    quoted = _mask(text, [match.span() for match, rule, _ in found if rule.role is Role.IGNORED])
    found = [entry for entry in found if not quoted[entry[0].start()]]

    # What is harmless by itself is the reason when it shares a line with the engine's end.
    if any(rule.role is Role.HARMLESS for _, rule, _ in found):
        stopped = _mask(text, [_line_of(match) for match, rule, _ in found if rule.is_a_stop])
        found = [entry for entry in found if not (entry[1].role is Role.HARMLESS and stopped[entry[0].start()])]
    return found


def roles_in(line: str) -> set[Role]:
    return {rule.role for _, rule, _ in _search(LogRecord(0, line))}


def _matching(record: LogRecord) -> list[tuple[Rule, int]]:
    """Each match that counts, as its rule and its number among that rule's, in the order of the text."""
    found = _search(record)
    settled = _mask(record.text, [span for match, rule, _ in found for span in _settled_by(rule, match)])
    harmless = [match for match, rule, _ in found if rule.role is Role.HARMLESS]
    excused = _mask(record.text, [(match.start(), _line_of(match)[1]) for match in harmless])
    doubted = _mask(record.text, [_line_of(match) for match in harmless])
    counted = []
    for match, rule, nth in sorted(found, key=lambda entry: entry[0].start()):
        end = match.end() - 1
        if rule.role in _MASKS or (rule.role in _VAGUE and (settled[end] or excused[end])):
            continue
        if rule.role not in _VAGUE or not doubted[end]:
            counted.append((rule, nth))
        elif rule.role is Role.FAILURE:  # an error's level, before harmless words
            counted.append((rule.as_complaint, nth))
    return counted


def _line_of(match: re.Match[str]) -> tuple[int, int]:
    first, last = _lines_around(match.string, *match.span())
    return max(first, match.start() - _LINE_REACH), min(last, match.end() + _LINE_REACH)


def _settled_by(rule: Rule, match: re.Match[str]) -> Iterator[tuple[int, int]]:
    """The part of the record, if any, in which this match leaves nothing for a vague one to add."""
    if rule.role is Role.LOW_LEVEL:
        yield match.span()
    elif rule.role in _CONCLUSIVE or (rule.kind.endswith("-failed") and rule.role is Role.STATEMENT):
        yield _line_of(match)


def _mask(text: str, spans: Iterable[tuple[int, int]]) -> bytearray:
    """For each position in the text, whether a span covers it."""
    covered = bytearray(len(text) + 1)
    for start, end in spans:
        covered[start:end] = b"\1" * (end - start)
    return covered


def read_facts(records: Iterable[LogRecord]) -> Iterator[Fact]:
    known: dict[tuple[int, str], list[tuple[Rule, int]]] = {}  # a long log says the same things at different times
    for record in records:
        timeless = len(record.text), _MINUTES.sub(":", record.text)
        matches = known.get(timeless)
        if matches is None:
            if len(known) > _MAX_REMEMBERED:
                known.clear()
            matches = known[timeless] = _matching(record)
        for rule, nth in matches:
            yield Fact(rule, nth, record)
