"""Conclusions to findings: repeats counted, symptoms folded under their causes, roots first."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...core.causes import CAUSES, Severity
from ...core.findings import SEVERITIES, Finding, finding
from ..advice import Writer, describe, prescribe
from ..parse.conclusion import Conclusion, cause_of
from ..parse.facts import Fact, number_in
from .causality import FOLLOWS, SYMPTOM_OF, rank

_ENOUGH_QUOTES = 3  # no more are added once there are this many
_UNEXPLAINED_QUOTES = 20
_MAX_SYMPTOMS = 5
_UNEXPLAINED = "log-unexplained"
_DIGITS = re.compile(r"[\d.]+")
_VALUES = ("needed", "limit", "port")


@dataclass
class DraftFinding:
    """A finding whose evidence is still being gathered."""

    kind: str
    severity: Severity
    summary: str = ""
    quotes: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)  # for the summary and the fix
    first_line: int = 0
    last_line: int = 0
    times: int = 0
    before: list[str] = field(default_factory=list)
    symptoms: list[str] = field(default_factory=list)
    fell_back: bool = False

    @property
    def cause(self) -> str:
        return cause_of(self.kind)

    def add(self, facts: list[Fact], enough_quotes: int) -> None:
        if facts[-1].line != self.last_line:
            self.times += 1
        self.last_line = facts[-1].line
        if len(self.quotes) < enough_quotes:
            shown = {_DIGITS.sub("", quote) for quote in self.quotes}
            quotes = _once_each(fact.quote() for fact in facts)
            self.quotes += [quote for quote in quotes if _DIGITS.sub("", quote) not in shown]
        stated = {name: fact[name] for fact in facts for name in _VALUES if fact[name]}
        if _is_larger(stated, self.values):
            self.values = stated

    def as_finding(self, writer: Writer) -> Finding:
        summary = self.summary or describe(self.kind, self.values)
        return finding(self.cause, summary, self._evidence(), prescribe(self.kind, self.values, writer), self.severity)

    def _evidence(self) -> str:
        lines = _once_each(self.quotes)
        shown = len(lines)
        if self.times > 1:
            lines.append(f"seen {self.times:,} times")
        for heading, quotes in (("preceded by:", self.before), ("which led to:", self.symptoms)):
            further = _once_each([*self.quotes, *quotes])[shown:]
            if further:
                lines += [heading, *(f"  {quote}" for quote in further[:_MAX_SYMPTOMS])]
        return "\n".join(lines)


def _once_each(quotes: Iterable[str]) -> list[str]:
    """One quote of each line, known by the number that the quote starts with."""
    by_line: dict[str, str] = {}
    for quote in quotes:
        by_line.setdefault(quote.partition(":")[0], quote)
    return list(by_line.values())


class DraftFindings:
    """One draft for each cause, which bounds memory however long the log is."""

    def __init__(self) -> None:
        self._drafts: dict[str, DraftFinding] = {}

    @property
    def has_problem(self) -> bool:
        return any(draft.severity != "info" for draft in self._drafts.values())

    def has_problem_after(self, line: int) -> bool:
        """Whether an error, or a failure without a cause, comes after this line."""
        grave = (draft for draft in self._drafts.values() if draft.severity == "error" or draft.cause == _UNEXPLAINED)
        return any(draft.last_line >= line for draft in grave)

    def record_strange(self, quotes: list[str]) -> None:
        """Add the lines at a log's end that nothing accounts for."""
        if not quotes:
            return
        self._drafts.setdefault(_UNEXPLAINED, DraftFinding("log-unexplained/ending", "info")).quotes += quotes
        survived = self._drafts.get("log-errors-survived")
        if survived and _once_each([*quotes, *survived.quotes]) == _once_each(quotes):
            del self._drafts["log-errors-survived"]  # as nothing shows that they were

    def record(self, conclusion: Conclusion, *, fell_back: bool = False) -> None:
        """Add a conclusion. One without facts only adds its failures to a cause that has been recorded."""
        facts = sorted((fact for fact in conclusion.facts if fact), key=lambda fact: fact.line)
        draft = self._drafts.get(conclusion.cause)
        if facts:
            severity = conclusion.severity or CAUSES[conclusion.cause].severity
            is_unexplained = conclusion.cause == _UNEXPLAINED  # whose lines may have nothing in common
            if not draft or SEVERITIES.index(severity) < SEVERITIES.index(draft.severity):
                milder = draft.quotes if draft and is_unexplained else []
                draft = DraftFinding(conclusion.kind, severity, conclusion.summary, milder, first_line=facts[0].line)
                draft.fell_back = fell_back
                self._drafts[conclusion.cause] = draft
            if severity == draft.severity or is_unexplained:
                draft.add(facts, _UNEXPLAINED_QUOTES if is_unexplained else _ENOUGH_QUOTES)
        if draft and len(draft.before) + len(draft.symptoms) < _MAX_SYMPTOMS:
            for failure in (each for each in conclusion.failures if each not in facts):
                quotes = draft.before if failure.line < draft.first_line else draft.symptoms
                quotes.append(failure.quote())

    def findings(self, further: Iterable[DraftFinding], writer: Writer) -> list[Finding]:
        drafts = [*self._drafts.values(), *further]
        for symptom in sorted(drafts, key=_order, reverse=True):
            roots = [draft for draft in drafts if _leads_to(draft, symptom)]
            if roots:
                root = min(roots, key=_order)
                root.symptoms[:0] = [*symptom.quotes[:2], *symptom.symptoms[:1]]
                root.severity = min(root.severity, symptom.severity, key=SEVERITIES.index)
                drafts.remove(symptom)
        return [draft.as_finding(writer) for draft in sorted(drafts, key=_order)]


def _is_larger(stated: dict[str, str], kept: dict[str, str]) -> bool:
    """Whether the stated values replace the kept ones, as a fix should be enough for the longest prompt."""
    needed = stated.get("needed", "")
    kept_needed = kept.get("needed", "0")
    if needed.isdecimal() and kept_needed.isdecimal():
        return number_in(needed) > number_in(kept_needed)
    return not kept


def _leads_to(root: DraftFinding, symptom: DraftFinding) -> bool:
    if root.severity == "info":
        return False
    if root.cause in FOLLOWS.get(symptom.cause, ()):
        return root.first_line <= symptom.last_line
    return root.cause in SYMPTOM_OF.get(symptom.cause, ())


def _order(draft: DraftFinding) -> tuple[int, tuple[int, int]]:
    return SEVERITIES.index(draft.severity), rank(draft.cause, fell_back=draft.fell_back)
