"""What a server's refusal means, and whether to ask again. The rules for that are those of OpenAI's own client."""

from __future__ import annotations

import contextlib
import email.utils
import re
import time
from collections.abc import Mapping

from ..core.findings import Finding, LLMError, finding

_TOO_LONG = re.compile(r"context[ _-](length|size|window|overflow)|(prompt|input)\b[^.]{0,40}too (long|large)", re.I)
_FILTERED = re.compile(r"content_filter|content_policy_violation")
_NOT_TAKEN = re.compile(r"unsupported|not support|unrecognized|unknown parameter|not permitted|invalid schema", re.I)
_BUSY = (429, 503)
_UNSUPPORTED = 501


class RefusedError(LLMError):
    """`said` is the server's own message."""

    def __init__(self, finding: Finding, said: str = "") -> None:
        super().__init__(finding)
        self._said = said

    def objects_to(self, field: str) -> bool:
        """Whether the server does not take that field of the request, or its value."""
        is_named = re.search(rf"\b{field}\b", self._said)
        return self.finding.id == "remote-refused" and bool(is_named and _NOT_TAKEN.search(self._said))


def refusal(url: str, status: int, said: str) -> RefusedError:
    summary = f"{url} answered with status {status}."
    if status == 413 or (status < 500 and _TOO_LONG.search(said)):
        found = finding("context-overflow", "The prompt is too long for the server.", said, "Shorten it.")
    elif _FILTERED.search(said):
        found = finding("answer-declined", "The server's content filter refused the prompt.", said)
    elif status in _BUSY:
        found = finding("queue-full", summary, said)
    elif status == _UNSUPPORTED:
        found = finding("unsupported", summary, said)
    elif _may_pass(status):
        found = finding("remote-failed", summary, said)
    else:
        found = finding("remote-refused", summary, said)
    return RefusedError(found, said)


def _may_pass(status: int) -> bool:
    return status in (408, 409, 429) or (status >= 500 and status != _UNSUPPORTED)


def is_worth_retrying(status: int, headers: Mapping[str, str]) -> bool:
    advice = headers.get("X-Should-Retry")
    if advice in ("true", "false"):
        return advice == "true"
    return _may_pass(status)


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds."""
    with contextlib.suppress(ValueError):
        return float(headers.get("Retry-After-Ms", "")) / 1000
    with contextlib.suppress(ValueError):
        return float(headers.get("Retry-After", ""))
    with contextlib.suppress(ValueError, TypeError):
        return email.utils.parsedate_to_datetime(headers.get("Retry-After", "")).timestamp() - time.time()
    return 0
