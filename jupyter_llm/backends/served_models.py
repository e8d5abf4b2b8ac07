"""What a server says of its models."""

from __future__ import annotations

import contextlib
import time

from ..core.cancellation import Cancellation
from ..core.findings import LLMError, error, suggest
from ..core.json_values import JsonObject
from ..core.storage import digest
from .endpoint import Endpoint

MALFORMED = (ConnectionError, ValueError, KeyError, TypeError, AttributeError, OverflowError)
# The fields that change with the weights on one server or another. Others change with each request, or with its load.
_TELLING = ("created", "digest", "meta", "parent", "revision", "root", "version")
_CLOCK_SKEW_SECONDS = 24 * 60 * 60


def served_models(endpoint: Endpoint, attempts: int) -> dict[str, JsonObject]:
    try:
        entries = endpoint.call("/models", None, Cancellation(), attempts)["data"] or []
        return {str(entry["id"]): entry for entry in entries}
    except MALFORMED as problem:
        raise endpoint.unreachable(problem) from None


def served_name(endpoint: Endpoint, wanted: str | None) -> str:
    served = list(served_models(endpoint, attempts=2))
    if wanted in served:
        return wanted
    found = [name for name in served if wanted in (None, name.removesuffix(":latest"))]
    if len(found) == 1:
        return found[0]
    summary = f"{endpoint.url} serves {len(served)} models."
    if wanted:
        summary = f"{endpoint.url} has no model called {wanted}."
    fix = suggest(wanted or "", served, "Name one with `--model`.")
    raise error("model-ambiguous" if found else "remote-refused", summary, f"It has: {', '.join(served[:50])}", fix)


class Description:
    """A digest of what the server says of one model, by which a change of its weights is noticed."""

    def __init__(self, endpoint: Endpoint, model: str, latest: str | None) -> None:
        self._endpoint = endpoint
        self._model = model
        self._gives_the_time: bool | None = None  # as `created`, as vLLM and llama-server do
        self.latest = latest

    def current(self) -> str | None:
        """The last one that it gave, if it gives none now."""
        with contextlib.suppress(LLMError, KeyError):
            entry = self._entry()
            if self._is_the_time(entry.get("created")):
                del entry["created"]
            self.latest = digest([entry.get(name) for name in _TELLING])
        return self.latest

    def _entry(self) -> JsonObject:
        return served_models(self._endpoint, attempts=1)[self._model]

    def _is_the_time(self, created: object) -> bool:
        if not isinstance(created, int | float) or abs(created - time.time()) > _CLOCK_SKEW_SECONDS:
            return False
        if self._gives_the_time is None:
            time.sleep(1)  # it is in whole seconds
            self._gives_the_time = self._entry().get("created") != created
        return self._gives_the_time
