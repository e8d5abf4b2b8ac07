"""A model's line to its worker, which outlives any one worker."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable
from dataclasses import asdict

from ..core.findings import Finding, LLMError, as_finding, finding
from ..core.options import Options
from ..core.progress import Progress, silent
from ..files.source import Source
from ..manager.acquire import Acquisition, Lease
from ..manager.connection import Connection, GoneError, Handler
from ..protocol import framing
from ..protocol.framing import Message

Cancel = Callable[[], None]
_RESENDS = 5


class Link:
    def __init__(self, source: Source, options: Options, holder: Message, progress: Progress = silent) -> None:
        self.source, self._options, self._holder = source, options, holder
        self._reconnecting = threading.Lock()
        self.unloaded = False
        self._connect(progress)

    def _connect(self, progress: Progress) -> None:
        self.lease: Lease = Acquisition(self.source, self._options, self._holder, progress).acquire()
        # A forgotten model lets go. At exit it does not, so that a restarted kernel finds its worker.
        self._release = weakref.finalize(self, self.lease.connection.release)
        self._release.atexit = False

    def submit(self, request: Message, handler: Handler) -> Cancel:
        """Never blocks. The handler gets the request's events on a background thread, the last being done or error."""
        call = _Call(self, request, handler)
        if (connection := self.lease.connection).usable:
            call.send(connection)
        else:
            framing.encode(request)  # refuse an oversized one now
            call.resend(connection)
        return call.cancel

    def renew(self, failed: Connection) -> tuple[Connection, list[Finding]]:
        """A working connection, and what to tell the user about it."""
        with self._reconnecting:
            before = self.lease
            if before.connection is not failed and before.connection.usable:
                return before.connection, []
            release = self._release
            self._connect(silent)
            release()
            notices, self.unloaded = self._notices(before), False
            return self.lease.connection, notices

    def _notices(self, before: Lease) -> list[Finding]:
        old, new = before.connection, self.lease.connection
        if new.worker == old.worker:
            return []
        if old.worker.files.id in new.worker.record.replaces and new.worker.record.reload_reason:
            summary = f"The model was reloaded because {new.worker.record.reload_reason}."
            notices = [finding("reload-on-option-change", summary, severity="info")]
        else:
            why = (
                "it was unloaded"
                if self.unloaded
                else old.farewell or ("its worker died" if old.failure else "its worker was stopped")
            )
            notices = [finding("worker-restarted", f"The model was loaded again, as {why}.")]
        if new.worker.record.files != old.worker.record.files:
            notices.append(
                finding(
                    "worker-restarted", "The model's file has changed since it was last loaded.", severity="warning"
                )
            )
        was, now = before.placement, self.lease.placement
        if now.gpu_layers < was.gpu_layers or now.ctx < was.ctx:
            summary = (
                f"The model is now on {now.where} with a context of {now.ctx:,}; it was on {was.where} with "
                f"{was.ctx:,}."
            )
            notices.append(
                finding(
                    "placement-differs",
                    summary,
                    fix="Load it again with the `--gpu` and `--ctx` that you need.",
                )
            )
        return notices + [
            found for found in self.lease.findings if found not in before.findings and found.id != notices[0].id
        ]

    @property
    def version(self) -> object:
        """Differs whenever the same request could get another answer."""
        record = self.lease.connection.worker.record
        return [record.files, record.layout.kv_type]

    @property
    def window(self) -> int:
        """How many requests keep it busy."""
        return max(32, 3 * self.lease.placement.parallel)

    @property
    def gone(self) -> bool:
        return not self.lease.connection.worker.files.alive()

    def unload(self) -> None:
        connection, self.unloaded = self.lease.connection, True
        if self._release.detach() and connection.usable:
            answer = connection.release()
            with contextlib.suppress(GoneError, LLMError):
                if answer(5)["exiting"]:
                    connection.worker.wait_for_exit(15)


class _Call:
    """One request, sent again if a worker turns it away."""

    def __init__(self, link: Link, request: Message, handler: Handler) -> None:
        self._link, self._request, self._handler = link, request, handler
        self._sent: tuple[Connection, int] | None = None
        self._resends = 0
        self._cancelled = False

    def send(self, connection: Connection) -> None:
        def receive(event: Message) -> None:
            return self.resend(connection) if event["event"] == "refused" else self._handler(event)

        self._sent = connection, connection.request(self._request, receive)
        if self._cancelled:
            self.cancel()

    def resend(self, failed: Connection) -> None:
        threading.Thread(target=self._reconnect, args=(failed,), daemon=True).start()

    def _reconnect(self, failed: Connection) -> None:
        self._resends += 1
        try:
            if self._cancelled:
                return self._handler({"event": "done", "finish_reason": "cancelled"})
            if self._resends > _RESENDS:
                raise LLMError(
                    failed.failure or finding("worker-unresponsive", "The model's workers keep being stopped.")
                )
            self._handler({"event": "reloading"})
            connection, notices = self._link.renew(failed)
            self._handler({"event": "notice", "findings": [asdict(notice) for notice in notices]})
            return self.send(connection)
        except Exception as problem:
            return self._handler({"event": "error", "finding": asdict(as_finding(problem))})

    def cancel(self) -> None:
        self._cancelled = True
        if self._sent:
            self._sent[0].notify({"op": "cancel", "id": self._sent[1]})
