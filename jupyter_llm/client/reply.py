"""An answer that is on its way."""

from __future__ import annotations

import contextlib
import queue
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..core.findings import Finding, LLMError
from ..core.protocol import Message
from .link import Cancel

Submit = Callable[[Message, Callable[[Message], None]], Cancel]
# How long a cancelled reply waits for its worker's last word.
_CANCEL_SECONDS = 0.6


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0


class Pending:
    """A request in flight. It holds no lock, so an interrupt cannot leave one taken."""

    def __init__(self, submit: Submit, request: Message) -> None:
        self._findings: list[Finding] = []
        self._result: Message | None = None
        self._sleepers: list[queue.SimpleQueue[None]] = []
        self._give_up_at: float | None = None
        self._reloading = False
        self._cancel = submit(request, self._receive)

    def _receive(self, event: Message) -> None:
        if self._result is None:
            self._take(event)
        for sleeper in list(self._sleepers):
            sleeper.put(None)

    def _take(self, event: Message) -> None:
        self._findings += [Finding(**found) for found in event.get("findings", [])]
        self._reloading = event["event"] == "reloading"
        if event["event"] in ("done", "error"):
            self._result = event

    def cancel(self) -> None:
        """Stop generating. What has been written so far stays."""
        if self._result is None and self._give_up_at is None:
            self._give_up_at = time.monotonic() + _CANCEL_SECONDS
            self._cancel()

    def _wait(self, until: Callable[[], bool] = lambda: False, seconds: float = float("inf")) -> bool:
        """Until it is finished, `until` holds, or time is up. Returns whether it is finished."""
        sleeper: queue.SimpleQueue[None] = queue.SimpleQueue()
        deadline = time.monotonic() + seconds
        try:
            self._sleepers.append(sleeper)
            while self._result is None and not until() and (now := time.monotonic()) < deadline:
                if self._give_up_at is not None and now > self._give_up_at:
                    self._receive({"event": "done", "finish_reason": "cancelled"})
                with contextlib.suppress(queue.Empty):
                    sleeper.get(timeout=min(0.1, deadline - now))  # Windows delivers Stop only between waits
        except KeyboardInterrupt:
            self.cancel()
            raise
        finally:
            with contextlib.suppress(ValueError):
                self._sleepers.remove(sleeper)
        return self._result is not None

    def _finished(self) -> Message:
        self._wait()
        assert self._result
        if self._result["event"] == "error":
            raise LLMError(Finding(**self._result["finding"]))
        return self._result


class Reply(Pending):
    """Iterate over it to stream the text. Its attributes wait for the end, and raise `LLMError` if it failed."""

    def __init__(self, submit: Submit, request: Message) -> None:
        self._pieces: list[str] = []
        super().__init__(submit, request)

    def _take(self, event: Message) -> None:
        if event.get("text"):
            self._pieces.append(event["text"])
        super()._take(event)

    def __iter__(self) -> Iterator[str]:
        given = 0
        while not self._wait(lambda: len(self._pieces) > given) or len(self._pieces) > given:  # noqa: B023
            given += 1
            yield self._pieces[given - 1]
        self._finished()

    @property
    def text(self) -> str:
        """The whole answer."""
        self._finished()
        return "".join(self._pieces)

    @property
    def finish_reason(self) -> str:
        """`stop`, `length` or `cancelled`. After `length`, a finding says which limit was met."""
        return str(self._finished()["finish_reason"])

    @property
    def usage(self) -> Usage:
        """`prompt_tokens`, `cached_tokens` (those of them not computed again) and `completion_tokens`."""
        return Usage(**self._finished().get("usage", {}))

    @property
    def findings(self) -> list[Finding]:
        """What you should know about this answer; after a failure, its cause."""
        self._wait()
        assert self._result
        return [*self._findings, *([Finding(**self._result["finding"])] if "finding" in self._result else [])]

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        state = "running" if self._result is None else self._result.get("finish_reason", "failed")
        return f"<Reply {state}: {''.join(self._pieces)[:60]!r}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.text)
