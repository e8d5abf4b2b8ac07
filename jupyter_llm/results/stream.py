"""A request in flight, as the stream of its events."""

from __future__ import annotations

import contextlib
import math
import queue
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from ..backends.base import Submit
from ..core.cancellation import Cancellation
from ..core.findings import Finding, LLMError, error
from ..core.replay import is_replay_only, never_stored
from ..prompts.tools import ToolCall
from ..protocol.events import Cancelled, Failed, Notice, Outcome, Result, Text, Update
from ..protocol.requests import ModelRequest
from ..views.findings import emit

R = TypeVar("R", bound=Result)
_CANCEL_SECONDS = 0.6  # how long a cancelled request waits for its worker's last word
_POLL_SECONDS = 0.2  # Windows delivers Stop only between waits


@dataclass(eq=False)
class _Waiter:
    wake: Callable[[], object]
    on_text: bool


class Stream:
    """`events` only grows, and stops doing so once there is an `outcome`. Any number of threads and tasks may read.

    It holds no lock, so an interrupt cannot leave one taken.
    """

    def __init__(self, submit: Submit, request: ModelRequest) -> None:
        self._submit = submit
        self._request = request
        self._cancellation = Cancellation()
        self._give_up_at = math.inf
        self._waiters: list[_Waiter] = []
        self.events: list[Update | ToolCall] = []
        self.outcome: Outcome | None = None

    def start(self) -> None:
        self._submit(self._request, self._receive, self._cancellation)

    def cancel(self) -> None:
        if self.outcome is None:
            self._give_up_at = min(self._give_up_at, time.monotonic() + _CANCEL_SECONDS)
            self._cancellation.cancel()

    @contextlib.contextmanager
    def cancel_on_error(self) -> Iterator[None]:
        """Stop, or the cancelling of a task, cancels the request."""
        try:
            yield
        except BaseException:
            self.cancel()
            raise

    @property
    def notices(self) -> list[Finding]:
        return [found for event in self.events if isinstance(event, Notice) for found in event.findings]

    def wait(self, *, beyond: int | None = None, seconds: float = math.inf) -> Outcome | None:
        """Until it ends, time is up, or there are more than `beyond` events.

        Without `beyond`, text does not wake this thread, which would take a core from the engine.
        """
        deadline = time.monotonic() + seconds
        alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        with self.cancel_on_error(), self._woken_by(lambda: alarm.put(None), beyond):
            while not self._is_ready(beyond) and time.monotonic() < deadline:
                if self._has_work():
                    self._work()
                    continue
                with contextlib.suppress(queue.Empty):
                    alarm.get(timeout=max(0, min(_POLL_SECONDS, deadline - time.monotonic())))
        return self.outcome

    async def wait_async(self, *, beyond: int | None = None) -> Outcome | None:
        """Like `wait`, leaving the event loop free."""
        import asyncio

        loop = asyncio.get_running_loop()
        alarm = asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(alarm.set)

        with self.cancel_on_error(), self._woken_by(wake, beyond):
            while not self._is_ready(beyond):
                if self._has_work():
                    await asyncio.to_thread(self._work)
                    continue
                timer = loop.call_later(_POLL_SECONDS, alarm.set)
                await alarm.wait()
                timer.cancel()
                alarm.clear()
        return self.outcome

    def result(self, expected: type[R]) -> R:
        """Waits for it. A failure is raised."""
        outcome = self.wait()
        if isinstance(outcome, Failed):
            raise LLMError(outcome.finding)
        if not isinstance(outcome, expected):
            raise error("internal-error", evidence=f"{type(outcome).__name__} came instead of {expected.__name__}")
        return outcome

    @contextlib.contextmanager
    def _woken_by(self, wake: Callable[[], object], beyond: int | None) -> Iterator[None]:
        waiter = _Waiter(wake, on_text=beyond is not None)
        self._waiters.append(waiter)
        try:
            yield
        finally:
            self._waiters.remove(waiter)

    def _is_ready(self, beyond: int | None) -> bool:
        if time.monotonic() > self._give_up_at:
            self._receive(Cancelled())
        return self.outcome is not None or (beyond is not None and len(self.events) > beyond)

    def _receive(self, event: Update | Outcome | ToolCall) -> None:
        if self.outcome is None:
            self._record(event)
        for waiter in list(self._waiters):
            if waiter.on_text or not isinstance(event, Text):
                waiter.wake()

    def _record(self, event: Update | Outcome | ToolCall) -> None:
        if isinstance(event, Update | ToolCall):
            self.events.append(event)
        else:
            self.outcome = event

    def _has_work(self) -> bool:
        """Whether something is for a waiting thread to do."""
        return False

    def _work(self) -> None:
        raise NotImplementedError


def call(submit: Submit, request: ModelRequest, expected: type[R]) -> R:
    """One request, from start to result. What it has to say on the way is logged."""
    if is_replay_only():
        raise never_stored("Looking at tokens")
    stream = Stream(submit, request)
    with stream.cancel_on_error():
        stream.start()
        result = stream.result(expected)
    emit(stream.notices)
    return result
