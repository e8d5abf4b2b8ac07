"""An entry of the catalogue."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "info"]


class Cause(NamedTuple):
    severity: Severity
    summary: str
    fix: str
    retryable: bool = False  # the same request may succeed later, or on another copy
    scope: Literal["request", "model"] = "model"  # whether it ends one request, or would end every other too
