"""Who holds the worker, what they have asked for, and when it closes."""

from __future__ import annotations

import functools
import math
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ...core.findings import Finding
from ...protocol.events import (
    Accepted,
    Drained,
    Goodbye,
    News,
    Outcome,
    Refused,
    Released,
    Report,
    Shrunk,
    Speed,
    Stopping,
    WorkerState,
)
from ...protocol.record import Record
from ...protocol.requests import Cancel, Drain, Generate, Hold, ModelRequest, Release, Request, Shrink, Status
from ..tasks.task import Ticket
from .admission import Admission
from .lifetime import Lifetime
from .listener import Peer

if TYPE_CHECKING:
    from .service import Service

_GOODBYE_SECONDS = 1.0


class Dispatcher:
    """Answers each peer's requests. One lock guards its state and theirs, and nothing slow happens under it."""

    def __init__(self, record: Record, publish: Callable[[WorkerState], None]) -> None:
        self._record = record
        self._publish = publish
        self._promised_ctx = record.layout.ctx  # lower while it is shrinking
        self._when_loaded: list[Callable[[], None]] = []
        self._lock = threading.RLock()
        self._peers: set[Peer] = set()
        self._admission = Admission()
        self._lifetime = Lifetime(time.monotonic(), record.named.keep_alive)
        self._closing_reason = ""
        self.service: Service | None = None
        self.first_holder = threading.Event()
        self.drained = threading.Event()

    def _holders(self) -> list[Peer]:
        return [peer for peer in self._peers if peer.holder]

    def broadcast(self, news: News) -> None:
        with self._lock:
            for peer in self._holders():
                peer.tell(news)

    def open(self, service: Service) -> None:
        with self._lock:
            self.service = service
            self._lifetime.used_at = time.monotonic()
            if not self._closing_reason:
                self._publish("ready")
                self.broadcast(service.ready)
            for action in self._when_loaded:
                service.loop.call(action)

    def receive(self, peer: Peer, number: int, request: Request) -> None:
        with self._lock:
            self._peers.add(peer)
            match request:
                case Hold():
                    self._hold(peer, request)
                case Release():
                    self._release(peer, number)
                case Drain():
                    self._drain_on_request(request)
                    peer.send(number, Drained(bool(self._closing_reason)))
                case Shrink():
                    self._on_the_loop(functools.partial(self._shrink, peer, number, request))
                case Status():
                    peer.send(number, self._report())
                case Cancel():
                    if number in peer.tickets:
                        self._admission.cancel(peer.tickets[number])
                case _:
                    self._take(peer, number, request)

    def _hold(self, peer: Peer, request: Hold) -> None:
        if self._closing_reason or (request.ctx or 0) > self._promised_ctx:
            peer.hang_up()
            return
        peer.holder = request.holder
        peer.named_ctx = request.ctx or 0
        peer.prompt_cache = request.prompt_cache
        self._lifetime.used_at = time.monotonic()
        if request.keep_alive is not None:
            self._lifetime.keep_alive = request.keep_alive
        self.first_holder.set()
        if self.service:
            peer.tell(self.service.ready)

    def _release(self, peer: Peer, number: int) -> None:
        peer.holder = None
        if not self._holders():
            self.drain("it was unloaded")
        peer.send(number, Released(exiting=self.drained.is_set()))
        self._withdraw_rows(peer)
        self._hang_up_if_finished(peer)

    def _drain_on_request(self, request: Drain) -> None:
        busy = self._admission.open_requests or not self.service
        if request.if_idle and busy:
            return
        if request.stop:
            self.broadcast(Stopping())  # before any row is handed back
        self.drain(request.reason)

    def _on_the_loop(self, action: Callable[[], None]) -> None:
        if self.service:
            self.service.loop.call(action)
        else:
            self._when_loaded.append(action)

    def _least_ctx(self) -> int:
        growth = self._record.growth
        if not growth:
            return self._record.layout.ctx
        return max([growth.base_ctx, *(peer.named_ctx for peer in self._holders())])

    def _shrink(self, peer: Peer, number: int, request: Shrink) -> None:
        assert self.service
        with self._lock:
            self._promised_ctx = self._least_ctx()
        shrunk = self.service.shrink(self._promised_ctx, request.for_model)
        with self._lock:
            self._promised_ctx = self._record.layout.ctx
            if shrunk:
                self._publish(self._record.state)
                self.broadcast(self.service.ready)
            peer.send(number, Shrunk(shrunk))

    def _take(self, peer: Peer, number: int, request: ModelRequest) -> None:
        if self._closing_reason or not self.service:
            peer.send(number, Refused())
            return
        ticket = Ticket(
            send=functools.partial(peer.send, number),
            close=functools.partial(self._close, peer, number),
            bulk=isinstance(request, Generate) and request.bulk,
            prompt_cache=peer.prompt_cache,
        )
        peer.tickets[number] = ticket
        peer.send(number, Accepted())
        self._admission.add(ticket, functools.partial(self.service.prepare, request, ticket))

    def _close(self, peer: Peer, number: int, outcome: Outcome | Refused) -> None:
        with self._lock:
            ticket = peer.tickets.pop(number, None)
            if not ticket:
                return
            self._admission.remove(ticket)
            self._lifetime.used_at = time.monotonic()
            peer.send(number, outcome)
            self._hang_up_if_finished(peer)
            self._check_drained()

    def _withdraw_rows(self, peer: Peer) -> None:
        for ticket in list(peer.tickets.values()):
            self._admission.withdraw(ticket)

    def _hang_up_if_finished(self, peer: Peer) -> None:
        if not peer.holder and not peer.tickets:
            peer.hang_up()

    def leave(self, peer: Peer) -> None:
        with self._lock:
            self._peers.discard(peer)
            for ticket in list(peer.tickets.values()):
                self._admission.cancel(ticket)
            if peer.holder:
                self._lifetime.vanished_at = time.monotonic()

    def drain(self, reason: str) -> None:
        with self._lock:
            if not self._closing_reason:
                self._closing_reason = reason
                self._publish("draining")
                for peer in self._peers:
                    self._withdraw_rows(peer)
            self._check_drained()

    def _check_drained(self) -> None:
        if self._closing_reason and not self._admission.open_requests:
            self.drained.set()

    def retire_if_expired(self) -> None:
        with self._lock:
            holders = len(self._holders())
            loading_for_someone = not self.service and (holders or not self.first_holder.is_set())
            if self._admission.open_requests or loading_for_someone:
                return
            deadline, reason = self._lifetime.expiry(holders)
            if time.monotonic() >= deadline:
                self.drain(reason)

    def _report(self) -> Report:
        service = self.service
        open_requests = self._admission.open_requests
        holders = [peer.holder for peer in self._peers if peer.holder]
        state: WorkerState = "ready" if service else "loading"
        if self._closing_reason:
            state = "draining"
        running = 0
        speed = Speed()
        idle_seconds = time.monotonic() - self._lifetime.used_at
        if service and open_requests:
            running = min(service.loop.running, open_requests)
            rates = service.loop.throughput
            speed = Speed(rates.read.per_second, rates.written.per_second, rates.rows.per_second)
            idle_seconds = 0
        deadline, _ = self._lifetime.expiry(len(holders))
        expires_in = max(0, deadline - self._lifetime.used_at - idle_seconds)
        return Report(
            state=state,
            loaded=service.ready if service else None,
            holders=holders,
            running=running,
            waiting=open_requests - running,
            idle_seconds=idle_seconds,
            expires_in=None if expires_in == math.inf else expires_in,
            speed=speed,
            least_ctx=self._least_ctx(),
        )

    def say_goodbye(self, failure: Finding | None) -> None:
        with self._lock:
            self._closing_reason = self._closing_reason or "it failed"
            peers = list(self._peers)
            for peer in peers:
                peer.tell(Goodbye(self._closing_reason, failure))
                peer.hang_up()
        deadline = time.monotonic() + _GOODBYE_SECONDS
        for peer in peers:
            peer.join(deadline)
