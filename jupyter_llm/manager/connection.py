"""One connection to a worker.

Only its two background threads touch the socket: an interrupt in the caller's thread can land anywhere, and
must not leave half a frame on the wire.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from ..core import activity
from ..core.cancellation import Cancellation
from ..core.findings import Finding, LLMError, error, finding
from ..protocol import codec, framing
from ..protocol.events import (
    Accepted,
    Event,
    Failed,
    Goodbye,
    Heartbeat,
    Loading,
    Outcome,
    Ready,
    Refused,
    Released,
    Result,
    Stopping,
    Update,
)
from ..protocol.requests import Cancel, Hold, Release, Request
from .crash import explain_exit
from .registry import REPAIR_SECONDS, Worker

SILENT_SECONDS = 12
_POLL_SECONDS = 0.1
Handler = Callable[[Update | Outcome | Refused], None]
R = TypeVar("R", bound=Result)


class GoneError(Exception):
    """The worker left before it could serve this caller, who should look for another."""


class Connection:
    """Requests to a worker. Each one's handler gets exactly one last event: an outcome, or `Refused`."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.ready: Ready | None = None
        self.ended = False
        self.stopped = False  # by the user, for everyone
        self.failure: Finding | None = None
        self.farewell = ""
        self._pid = os.getpid()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._news: queue.SimpleQueue[Loading | None] = queue.SimpleQueue()
        self._handlers: dict[int, Handler] = {}
        self._accepted: set[int] = set()
        self._numbers = itertools.count(1)
        self._closing = False
        threading.Thread(target=self._read, name="jupyter-llm reader", daemon=True).start()

    @property
    def usable(self) -> bool:
        return not (self.ended or self._closing) and self._pid == os.getpid()  # a fork has no threads

    def submit(self, request: Request, handler: Handler, cancellation: Cancellation) -> None:
        number = next(self._numbers)
        frame = codec.encode_request(number, request)

        def cancel() -> None:
            if number in self._handlers:
                self._outbox.put(codec.encode_request(number, Cancel()))

        self._handlers[number] = handler
        cancellation.on_cancel(cancel)  # first, in case an interrupt follows the next line
        self._outbox.put(frame)
        if cancellation.requested:
            cancel()  # the earlier one went ahead of the request
        if self.ended:
            self._end_requests()

    def begin(self, request: Request, expected: type[R]) -> Callable[[float], R]:
        """Send a request about the worker itself. Returns a function that waits so many seconds for its result."""
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.submit(request, events.put, Cancellation())

        def result(seconds: float) -> R:
            try:
                event = events.get(timeout=max(seconds, 0))
            except queue.Empty:
                raise LLMError(self._unresponsive()) from None
            if isinstance(event, expected):
                return event
            if self.failure and self.failure.id == "worker-unresponsive":
                raise LLMError(self.failure)
            raise GoneError

        return result

    def wait_for(self, request: Request, stage: str) -> Outcome | Refused:
        """The outcome of a request that may take as long as a load."""
        events: queue.SimpleQueue[Update | Outcome | Refused] = queue.SimpleQueue()
        self.submit(request, events.put, Cancellation())
        while True:
            activity.report(stage)
            with contextlib.suppress(queue.Empty):
                event = events.get(timeout=_POLL_SECONDS)
                if not isinstance(event, Update):
                    return event

    def hold(self, request: Hold) -> Ready:
        """Wait until the model is loaded. The worker stays for as long as this connection is open."""
        self._outbox.put(codec.encode_request(0, request))
        latest = Loading(f"Loading {self.worker.record.name}")
        while not self.ready:
            if self.stopped:
                raise error("model-unloaded", f"{self.worker.record.name} was stopped while it was loading.")
            if self.ended:
                raise LLMError(self.failure) if self.failure else GoneError
            with contextlib.suppress(queue.Empty):
                latest = self._news.get(timeout=_POLL_SECONDS) or latest
            activity.report(latest.stage, latest.fraction)
        return self.ready

    def release(self) -> Callable[[float], Released]:
        """Release the hold. Answers in progress still arrive; then the worker hangs up."""
        self._closing = True
        return self.begin(Release(), Released)

    def close(self) -> None:
        self._closing = True
        self._outbox.put(None)

    def _connect(self) -> socket.socket:
        """A socket to the worker. If a cleaner has removed a living worker's, this waits for its next."""
        files = self.worker.files
        address = self.worker.record.address
        deadline = time.monotonic() + REPAIR_SECONDS
        while True:
            try:
                return _dial(address)
            except FileNotFoundError:
                if not files.alive():
                    raise
                if time.monotonic() > deadline:
                    raise TimeoutError from None
            time.sleep(0.02)
            address = (files.read() or self.worker.record).address

    def _read(self) -> None:
        sock = None
        try:
            sock = self._connect()
            reader = framing.handshake(sock, self.worker.record.secret, as_worker=False)
            sock.settimeout(1)
            threading.Thread(target=self._write, args=(sock,), name="jupyter-llm writer", daemon=True).start()
            self._read_until_silent(reader)
            self.failure = self._unresponsive()
        except (TimeoutError, BlockingIOError):
            self.failure = self._unresponsive()
        except OSError:
            expected = self.failure or self.farewell or (self._closing and not self._handlers)
            if sock and not expected:
                self.failure = explain_exit(self.worker, was_ready=bool(self.ready))
        finally:
            if sock:
                framing.close(sock)
            self.ended = True
            self._outbox.put(None)
            self._news.put(None)
            self._end_requests()

    def _read_until_silent(self, reader: framing.FrameReader) -> None:
        silent_seconds = 0  # counted, not timed: this process may be the one that was suspended
        while silent_seconds < SILENT_SECONDS:
            try:
                frame = reader.read(framing.MAX_EVENT)
            except TimeoutError:
                silent_seconds += 1
            else:
                silent_seconds = 0
                self._dispatch(*codec.decode_event(frame))

    def _write(self, sock: socket.socket) -> None:
        with contextlib.suppress(OSError):
            for frame in iter(self._outbox.get, None):
                unsent = memoryview(frame)
                while unsent:
                    with contextlib.suppress(TimeoutError):  # silence is the reader's to judge
                        unsent = unsent[sock.send(unsent) :]
            sock.shutdown(socket.SHUT_WR)

    def _dispatch(self, number: int, event: Event) -> None:
        match event:
            case Heartbeat():
                pass
            case Loading():
                self._news.put(event)
            case Ready():
                self.ready = event
                self._news.put(None)
            case Stopping():
                self.stopped = True
            case Goodbye():
                self.farewell = event.reason
                self.failure = event.failure
            case Accepted():
                self._accepted.add(number)
            case _:
                self._deliver(number, event)

    def _deliver(self, number: int, event: Update | Outcome | Refused) -> None:
        if isinstance(event, Update):
            handler = self._handlers.get(number)
        else:
            handler = self._handlers.pop(number, None)
            self._accepted.discard(number)
        if handler:
            handler(event)

    def _end_requests(self) -> None:
        failure = self.failure or finding("worker-crashed", "The connection to the worker was closed.")
        for number in list(self._handlers):
            if number in self._accepted or failure.id == "worker-unresponsive":
                self._deliver(number, Failed(failure))
            else:
                self._deliver(number, Refused())

    def _unresponsive(self) -> Finding:
        name = self.worker.record.name
        pid = self.worker.record.pid
        fix = f"Run `jupyter llm stop {pid}` and load again."
        return finding("worker-unresponsive", f"The worker of {name} does not answer.", f"pid {pid}", fix)


def _dial(address: str | int) -> socket.socket:
    if sys.platform == "win32" or isinstance(address, int):
        return socket.create_connection(("127.0.0.1", int(address)), framing.HANDSHAKE_SECONDS)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(framing.HANDSHAKE_SECONDS)
        sock.connect(address)
    except OSError:
        sock.close()
        raise
    return sock
