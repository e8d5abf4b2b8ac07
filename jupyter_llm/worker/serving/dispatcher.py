"""The worker's front dispatcher: who holds it, what they have asked for, and when it closes."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import TYPE_CHECKING

from ...core.findings import Finding, as_finding, finding
from ...protocol.framing import Message
from ...protocol.record import Record, WorkerFiles
from ..tasks.task import Ticket
from .lifetime import Lifetime
from .listener import Peer

if TYPE_CHECKING:
    from .service import Service

MAX_REQUESTS = 1024


class Dispatcher:
    def __init__(self, files: WorkerFiles, record: Record) -> None:
        self._files, self._record = files, record
        self._lock = threading.RLock()
        self._peers: set[Peer] = set()
        self._open_requests = 0
        self._lifetime = Lifetime(time.monotonic(), record.named.get("keep_alive"))
        self._preparers = ThreadPoolExecutor(4)
        self.service: Service | None = None
        self.first_holder = threading.Event()
        self.drained = threading.Event()
        self.closing_reason = ""

    def _holders(self) -> list[Peer]:
        return [peer for peer in self._peers if peer.holder]

    def _set_state(self, state: str) -> None:
        self._record.state = state
        with contextlib.suppress(OSError):  # a full disk or a cleaned folder must not stop the answers
            self._files.write(self._record)

    def broadcast(self, message: Message) -> None:
        with self._lock:
            for peer in self._holders():
                peer.send(message)

    def open(self, service: Service) -> None:
        with self._lock:
            self.service, self._lifetime.used_at = service, time.monotonic()
            if not self.closing_reason:
                self._set_state("ready")
                self.broadcast({"event": "ready", **service.describe()})

    def receive(self, peer: Peer, message: Message) -> None:
        with self._lock:
            self._peers.add(peer)
            operation = message["op"]
            if operation == "hold":
                self._hold(peer, message)
            elif operation == "release":
                peer.holder = None
                if not self._holders():
                    self._drain("it was unloaded")
                peer.send({"event": "done", "id": message["id"], "exiting": self.drained.is_set()})
                self._hang_up_if_finished(peer)
            elif operation == "drain":
                if not (message.get("if_idle") and (self._open_requests or not self.service)):
                    self._drain(message["reason"])
                peer.send({"event": "done", "id": message["id"], "draining": bool(self.closing_reason)})
            elif operation == "status":
                peer.send({"event": "done", "id": message["id"], **self._status()})
            elif operation == "cancel":
                if ticket := peer.tickets.get(message["id"]):
                    ticket.cancelled = True
            else:
                self._take(peer, message)

    def _hold(self, peer: Peer, message: Message) -> None:
        if self.closing_reason:
            return peer.hang_up()
        peer.holder = message["holder"]
        self._lifetime.used_at = time.monotonic()
        if message.get("keep_alive") is not None:
            self._lifetime.keep_alive = message["keep_alive"]
        self.first_holder.set()
        return peer.send({"event": "ready", **self.service.describe()}) if self.service else None

    def _take(self, peer: Peer, request: Message) -> None:
        number, service = request["id"], self.service
        if self.closing_reason or not service:
            return peer.send({"event": "refused", "id": number, "reason": self.closing_reason})
        if self._open_requests >= MAX_REQUESTS:
            full = finding("queue-full", f"The worker already has {MAX_REQUESTS:,} requests.")
            return peer.send({"event": "error", "id": number, "finding": asdict(full)})

        def close(event: Message) -> None:
            with self._lock:
                if peer.tickets.pop(number, None):
                    self._open_requests -= 1
                    self._lifetime.used_at = time.monotonic()
                    peer.send({**event, "id": number})
                    self._hang_up_if_finished(peer)
                    self._check_drained()

        def prepare() -> None:
            try:
                service.prepare(request, ticket)
            except Exception as problem:
                ticket.fail(as_finding(problem))

        ticket = peer.tickets[number] = Ticket(lambda event: peer.send({**event, "id": number}), close)
        self._open_requests += 1
        ticket.send({"event": "accepted"})
        self._preparers.submit(prepare)
        return None

    def _hang_up_if_finished(self, peer: Peer) -> None:
        if not peer.holder and not peer.tickets:
            peer.hang_up()

    def leave(self, peer: Peer) -> None:
        with self._lock:
            self._peers.discard(peer)
            for ticket in peer.tickets.values():
                ticket.cancelled = True
            if peer.holder:
                self._lifetime.vanished_at = time.monotonic()

    def _drain(self, reason: str) -> None:
        if not self.closing_reason:
            self.closing_reason = reason
            self._set_state("draining")
        self._check_drained()

    def _check_drained(self) -> None:
        if self.closing_reason and not self._open_requests:
            self.drained.set()

    def retire_if_expired(self) -> None:
        with self._lock:
            deadline, reason = self._lifetime.expiry(len(self._holders()))
            loading_for_someone = not self.service and self._holders()
            if (
                not self._open_requests
                and not loading_for_someone
                and (self.service or self.first_holder.is_set())
                and time.monotonic() >= deadline
            ):
                self._drain(reason)

    def _status(self) -> Message:
        now, holders = time.monotonic(), self._holders()
        deadline = self._lifetime.expiry(len(holders))[0]
        running = len(self.service.loop.scheduler.running) if self.service else 0
        return {
            **(self.service.describe() if self.service else {}),
            "state": self._record.state,
            "holders": [peer.holder for peer in holders],
            "running": min(running, self._open_requests),
            "waiting": max(0, self._open_requests - running),
            "idle_seconds": 0 if self._open_requests else now - self._lifetime.used_at,
            "expires_in": None
            if deadline == math.inf
            else max(0, deadline - (self._lifetime.used_at if self._open_requests else now)),
            "tokens_per_second": self.service.loop.tokens_per_second() if self.service and self._open_requests else 0,
        }

    def say_goodbye(self, failure: Finding | None) -> None:
        with self._lock:
            self.closing_reason = self.closing_reason or "it failed"
            peers = list(self._peers)
            for peer in peers:
                peer.send(
                    {"event": "failed", "finding": asdict(failure)}
                    if failure
                    else {"event": "bye", "reason": self.closing_reason}
                )
                peer.hang_up()
        deadline = time.monotonic() + 1
        for peer in peers:
            peer.join(deadline)
