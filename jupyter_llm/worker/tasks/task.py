"""A request as the loop sees it: a job for the scheduler that knows what to do with its logits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass

from ...core.findings import Finding
from ...protocol.framing import Message
from ..scheduling.job import Chunk, Job
from ..scheduling.scheduler import Scheduler


@dataclass
class Ticket:
    """A request from arrival to its last event. Any thread may set `cancelled`."""

    send: Callable[[Message], None]
    close: Callable[[Message], None]  # sends the last event
    cancelled: bool = False

    def fail(self, finding: Finding) -> None:
        self.close({"event": "error", "finding": asdict(finding)})


class Task(Job):
    scheduled = True

    def __init__(self, ticket: Ticket, tokens: list[int], *, bulk: bool = False, exact: bool = False) -> None:
        super().__init__(tokens, bulk=bulk, exact=exact)
        self.ticket = ticket
        self.generated = 0
        self.steps = 0  # that gave it logits
        self.done = False

    def advance(self, chunk: Chunk, rows: range, scheduler: Scheduler) -> None:
        """Use the logits in `rows`, and either add tokens or finish."""
        raise NotImplementedError

    def work(self) -> None:
        """For a task that is not `scheduled`: do the next part of it."""
        raise NotImplementedError

    def propose(self, limit: int) -> None:
        """Perhaps set `draft`."""

    def flush(self) -> None:
        """Send what has been held back."""

    def cancel(self) -> None:
        self.finish({"finish_reason": "cancelled"})

    def finish(self, result: Message) -> None:
        self.done = True
        self.ticket.close({"event": "done", **result})
