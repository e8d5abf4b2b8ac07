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
from dataclasses import asdict

from ..core.findings import Finding, LLMError, error, finding
from ..core.process import describe_exit
from ..core.progress import Progress
from ..logs.judge import judge_text, last_lines
from ..protocol import framing
from ..protocol.framing import Message
from .registry import Worker

SILENT_SECONDS = 12
Handler = Callable[[Message], None]
_LAST_EVENTS = ("done", "error", "refused")


class GoneError(Exception):
    """The worker left before it could serve this caller, who should look for another."""


class Connection:
    """Each request's handler gets exactly one last event: done, error, or refused (safe to send elsewhere)."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.ready: Message | None = None
        self.ended = False
        self.failure: Finding | None = None
        self.farewell = ""
        self._process = os.getpid()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._news: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._handlers: dict[int, Handler] = {}
        self._accepted: set[int] = set()
        self._numbers = itertools.count(1)
        self._closing = False
        threading.Thread(target=self._read, name="jupyter-llm reader", daemon=True).start()

    @property
    def usable(self) -> bool:
        return not (self.ended or self._closing) and self._process == os.getpid()  # a fork has no threads

    def notify(self, message: Message) -> None:
        self._outbox.put(framing.encode(message))

    def request(self, message: Message, handler: Handler) -> int:
        number = next(self._numbers)
        frame = framing.encode({**message, "id": number})
        self._handlers[number] = handler
        self._outbox.put(frame)
        if self.ended:
            self._abandon()
        return number

    def begin(self, message: Message) -> Callable[[float], Message]:
        """Send a request about the worker itself. Returns a function that waits for its answer."""
        events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.request(message, events.put)

        def answer(seconds: float) -> Message:
            try:
                event = events.get(timeout=max(seconds, 0))
            except queue.Empty:
                raise LLMError(self._unresponsive()) from None
            if event["event"] != "done":
                raise GoneError
            return event

        return answer

    def hold(self, holder: Message, keep_alive: float | None, progress: Progress) -> Message:
        """Wait until the model is loaded. The worker stays for as long as this connection is open."""
        self.notify({"op": "hold", "holder": holder, "keep_alive": keep_alive})
        stage, fraction = f"Loading {self.worker.record.name}", None
        while not self.ready:
            if self.ended:
                raise LLMError(self.failure) if self.failure else GoneError
            with contextlib.suppress(queue.Empty):
                news = self._news.get(timeout=0.1)
                stage, fraction = news.get("stage", stage), news.get("fraction")
            progress(stage, fraction)
        return self.ready

    def release(self) -> Callable[[float], Message]:
        """Let go. Answers in progress still arrive; then the worker hangs up."""
        self._closing = True
        return self.begin({"op": "release"})

    def close(self) -> None:
        self._closing = True
        self._outbox.put(None)

    def _connect(self) -> socket.socket:
        address = self.worker.record.address
        family = socket.AF_INET
        if sys.platform != "win32" and isinstance(address, str):
            family = socket.AF_UNIX
        sock = socket.socket(family)
        try:
            sock.settimeout(framing.HANDSHAKE_SECONDS)
            sock.connect(address if isinstance(address, str) else ("127.0.0.1", address))
        except OSError:
            sock.close()
            raise
        return sock

    def _read(self) -> None:
        sock = None
        try:
            sock = self._connect()
            reader = framing.handshake(sock, self.worker.record.secret, as_worker=False)
            sock.settimeout(1)
            threading.Thread(target=self._write, args=(sock,), name="jupyter-llm writer", daemon=True).start()
            silent = 0  # counted, not timed: this process may be the one that was suspended
            while silent < SILENT_SECONDS:
                try:
                    message = reader.read()
                except TimeoutError:
                    silent += 1
                else:
                    silent = 0
                    self._dispatch(message)
            self.failure = self._unresponsive()
        except (TimeoutError, BlockingIOError):
            self.failure = self._unresponsive()
        except OSError:
            if sock and not (self.failure or self.farewell or (self._closing and not self._handlers)):
                self.failure = self._crash()
        finally:
            if sock:
                framing.close(sock)
            self.ended = True
            self._outbox.put(None)
            self._news.put({})
            self._abandon()

    def _write(self, sock: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while (frame := self._outbox.get()) is not None:
                unsent = memoryview(frame)
                while unsent:
                    with contextlib.suppress(TimeoutError):  # silence is the reader's to judge
                        unsent = unsent[sock.send(unsent) :]
            sock.shutdown(socket.SHUT_WR)

    def _dispatch(self, message: Message) -> None:
        event, number = message["event"], message.get("id", 0)
        if event == "accepted":
            self._accepted.add(number)
        elif event in _LAST_EVENTS:
            self._accepted.discard(number)
            if handler := self._handlers.pop(number, None):
                handler(message)
        elif handler := self._handlers.get(number):
            handler(message)
        elif event == "failed":
            self.failure = Finding(**message["finding"])
        elif event == "bye":
            self.farewell = message["reason"]
        elif event in ("ready", "progress"):
            self.ready = message if event == "ready" else self.ready
            self._news.put(message)

    def _abandon(self) -> None:
        for number in list(self._handlers):
            if handler := self._handlers.pop(number, None):
                failure = self.failure or finding("worker-crashed", "The connection to the worker was closed.")
                begun = number in self._accepted or failure.id == "worker-unresponsive"
                handler({"event": "error", "finding": asdict(failure)} if begun else {"event": "refused"})

    def _unresponsive(self) -> Finding:
        record = self.worker.record
        fix = f"Run `jupyter llm stop {record.pid}` and load again."
        return error(
            "worker-unresponsive", f"The worker of {record.name} does not answer.", f"pid {record.pid}", fix
        ).finding

    def _crash(self) -> Finding | None:
        """None if the worker only turned this connection away."""
        record, files = self.worker.record, self.worker.files
        log = files.log_tail()
        deadline = time.monotonic() + 1
        while files.alive() and time.monotonic() < deadline:
            time.sleep(0.01)
        if files.alive() or not (self.ready or files.path("json").exists() or self.worker.exit_status()):
            return None
        status = self.worker.exit_status()
        ending = "ended without a word" if status is None else describe_exit(status)
        # What a model that did load said while loading has nothing to do with its death.
        log = log.rpartition(framing.READY_MARK)[2] if self.ready else log
        root = next((found for found in judge_text(f"{log}\n{ending}") if found.severity == "error"), None)
        if root and not self.ready:
            return root
        evidence = f"pid {record.pid} {ending}\n{last_lines(log)}".strip()
        if self.worker.endpoints and "RPC" in log.upper():
            summary = (
                f"The worker of {record.name} died on losing an RPC server "
                f"({', '.join(sorted(self.worker.endpoints))})."
            )
            return finding("worker-crashed", summary, evidence, "Restart the server, then run the cell again.")
        summary = f"The worker of {record.name} died. Your variables are safe. {root.summary if root else ''}".strip()
        fix = "Run the cell again: a new worker starts. If nobody killed it, memory ran out: use a smaller `--ctx`."
        return finding("worker-crashed", summary, evidence, root.fix if root else fix if "SIGKILL" in ending else "")
