"""Bounds the requests in progress, and prepares them off the engine's thread."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from ...core.findings import as_finding, finding
from ...protocol.events import Cancelled, Failed, Refused
from ..tasks.task import Ticket

MAX_REQUESTS = 1024
MAX_PREPARING = 32
_PATIENCE_SECONDS = 0.05


class _Lane:
    def __init__(self) -> None:
        self.admitted: set[Ticket] = set()
        self._waiting: deque[tuple[Ticket, Callable[[], None]]] = deque()
        self._supervisor = ThreadPoolExecutor(1)
        self._preparers = ThreadPoolExecutor(MAX_PREPARING)
        self._epoch = 0  # only the preparer of the latest epoch takes more requests
        self._started = 0

    def prepare(self, ticket: Ticket, prepare: Callable[[], None]) -> None:
        """Prepare requests one at a time and in order, except that the next does not wait for a slow one."""
        self._waiting.append((ticket, prepare))
        self._supervisor.submit(self._supervise)

    def _supervise(self) -> None:
        """Start another preparer whenever the latest stalls. A change of thread for each row would be costly."""
        while self._waiting:
            self._epoch += 1
            preparer = self._preparers.submit(self._work, self._epoch)
            seen = None
            while seen != self._started and not preparer.done():
                seen = self._started
                wait([preparer], _PATIENCE_SECONDS)

    def _work(self, epoch: int) -> None:
        while epoch == self._epoch:
            try:
                ticket, prepare = self._waiting.popleft()
            except IndexError:
                return
            self._started += 1
            _prepare(ticket, prepare)


class Admission:
    """The open requests, with a lane for map rows so that they never crowd out a chat. The caller holds the lock."""

    def __init__(self) -> None:
        self._chats = _Lane()
        self._rows = _Lane()
        self._parked: dict[Ticket, Callable[[], None]] = {}  # rows beyond the limit, oldest first

    @property
    def open_requests(self) -> int:
        return len(self._chats.admitted) + len(self._rows.admitted) + len(self._parked)

    def add(self, ticket: Ticket, prepare: Callable[[], None]) -> None:
        lane = self._rows if ticket.bulk else self._chats
        if len(lane.admitted) < MAX_REQUESTS:
            lane.admitted.add(ticket)
            lane.prepare(ticket, prepare)
        elif ticket.bulk:
            self._parked[ticket] = prepare
        else:
            ticket.close(Failed(finding("queue-full", f"The worker already has {MAX_REQUESTS:,} requests.")))

    def remove(self, ticket: Ticket) -> None:
        self._chats.admitted.discard(ticket)
        self._rows.admitted.discard(ticket)
        self._parked.pop(ticket, None)
        if self._parked and len(self._rows.admitted) < MAX_REQUESTS:
            oldest = next(iter(self._parked))
            self.add(oldest, self._parked.pop(oldest))

    def cancel(self, ticket: Ticket) -> None:
        ticket.cancelled = True
        if ticket in self._parked:
            ticket.close(Cancelled())

    def withdraw(self, ticket: Ticket) -> None:
        """Hand a row that has not started back to its map, which can send it elsewhere or stop."""
        ticket.withdrawn = ticket.bulk
        if ticket in self._parked:
            ticket.close(Refused())


def _prepare(ticket: Ticket, prepare: Callable[[], None]) -> None:
    try:
        if ticket.cancelled:
            ticket.close(Cancelled())
        else:
            prepare()
    except Exception as problem:
        ticket.close(Failed(as_finding(problem)))
