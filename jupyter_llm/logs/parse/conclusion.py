"""What some lines of a log amount to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.causes import Severity
from .facts import Fact


@dataclass
class Conclusion:
    kind: str  # a finding id, or `id/variant`
    facts: Sequence[Fact | None]
    summary: str = ""
    severity: Severity | None = None
    failures: Sequence[Fact] = ()  # the lines that it accounts for
    is_tentative: bool = False  # withdrawn if anything works later

    @property
    def cause(self) -> str:
        return cause_of(self.kind)


def cause_of(kind: str) -> str:
    return kind.partition("/")[0]
