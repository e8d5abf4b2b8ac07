"""A model in a worker on this machine. It outlives any one worker."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..core import activity
from ..core.cancellation import Cancellation
from ..core.findings import Finding, LLMError, as_finding, finding
from ..core.json_values import JsonObject
from ..core.storage import FileStamp, digest
from ..engines.first_use import setting_up_engine
from ..files.fingerprint import fingerprint
from ..files.prefixes import Prefixes
from ..manager.acquire import Acquisition, Lease
from ..manager.connection import Connection, GoneError
from ..manager.replica_sets import Membership
from ..protocol.events import Cancelled, Failed, Notice, Outcome, Refused, Reloading, Update
from ..protocol.requests import Generate, Holder, ModelRequest, Request
from ..protocol.requests import Status as StatusRequest
from .base import Handler, Info, ModelId, Status, Submit
from .notices import reload_notices
from .recipe import LocalRecipe

_MAX_REFUSALS = 5
_LEAST_CONCURRENCY = 32
_RELEASE_SECONDS = 5
_EXIT_SECONDS = 15


@dataclass
class _Batch:
    unloads: int  # how many there had been when it began
    files: list[FileStamp] | None  # of the model that it began with
    load_failed: bool = False  # while it waited


@dataclass(eq=False)
class _Delivery:
    """A request, until a worker has taken it."""

    request: Request
    handler: Handler
    cancellation: Cancellation
    batch: _Batch | None = None
    refusals: int = 0
    is_wanted: Callable[[], bool] = lambda: True


class LocalBackend:
    """Requests that find no worker wait together for one load, on one thread, and share its outcome."""

    def __init__(self, recipe: LocalRecipe, holder: Holder, membership: Membership | None = None) -> None:
        """Nothing is loaded until `load`, or the first use. With a `membership`, it is one of several copies."""
        self._recipe = recipe
        self._holder = holder
        self._membership = membership
        self._lock = threading.RLock()  # guards all that follows; nothing slow happens under it
        self._lease: Lease | None = None  # the latest, even when its worker has gone
        self._finalizer: weakref.finalize[[], LocalBackend] | None = None
        self._held = False
        self._let_go = False  # the latest lease was given up by `unload`
        self._unloads = 0
        self._reported_findings: list[Finding] = []
        self._told_of_split = False
        self._hashed: dict[ModelId, tuple[ModelId, int]] = {}  # by local id: the portable one, and the file's inode
        self._load_failure: Finding | None = None  # of the latest load
        self._waiting: list[_Delivery] = []
        self._loader: threading.Thread | None = None
        _BACKENDS.add(self)

    def load(self, *, automatic: bool = False) -> None:
        """In this thread."""
        lease = self._acquire(automatic=automatic)
        with self._lock:
            self._adopt(lease)
            self._held = True

    @property
    def info(self) -> Info:
        return self._recipe.info

    def status(self) -> Status:
        lease = self._lease
        if not lease:
            return Status(held=self._held)
        record = lease.worker.record
        return Status(
            placement=lease.placement,
            findings=list(lease.findings),
            pids=(record.pid,),
            started=lease.started,
            held=self._held,
            connected=self.connected,
            concurrency=self.concurrency,
            sees=bool(record.layout.projector),
            embeds=record.layout.embeds,
            prefixes=Prefixes(*record.layout.prefixes),
        )

    def ensure_loaded(self) -> Status:
        self._latest_lease()
        return self.status()

    def model_id(self, *, portable: bool) -> ModelId:
        """A file that was replaced before it was ever hashed has no portable id, so its results stay its own."""
        record = self._latest_lease().worker.record
        source = self._recipe.source
        files = self._next_files()
        projector = record.layout.projector
        projector_file = record.projector_file if self.connected else source.projector_stamp()
        local = ModelId(digest(files, 32), record.layout.kv_type)
        if projector:
            local = local._replace(projector=digest(projector_file, 32), image_tokens=projector.image_tokens)
        if not portable:
            return local
        with contextlib.suppress(OSError):  # the next load will say what is wrong with it
            inode = source.path.stat().st_ino
            if (files, projector_file) == (source.stamps(), source.projector_stamp()):
                sight = fingerprint(Path(projector.path)) if projector else ""
                weights = fingerprint(source.path, source.adapter)
                self._hashed[local] = local._replace(weights=weights, projector=sight), inode
            elif local in self._hashed:
                known, its_inode = self._hashed[local]
                # A worker maps its file, so after an edit in place it is neither the old model nor surely the new.
                if inode == its_inode and fingerprint(source.path, source.adapter) != known.weights:
                    return local
        return self._hashed[local][0] if local in self._hashed else local

    @property
    def concurrency(self) -> int:
        return max(_LEAST_CONCURRENCY, 3 * self._latest_lease().placement.parallel)

    @property
    def connected(self) -> bool:
        """Whether a request would go straight to a worker."""
        return self._connection() is not None

    @property
    def failure(self) -> Finding | None:
        """Why it has no worker, if that is through a fault."""
        if self.connected or self._let_go or not self._lease or self._lease.connection.stopped:
            return self._load_failure
        return self._load_failure or self._lease.connection.failure

    @property
    def unloads(self) -> int:
        """By `unload`, or for everyone."""
        stopped = bool(self._lease and self._lease.connection.stopped)
        return self._unloads + stopped

    @property
    def is_outdated(self) -> bool:
        """Whether its worker has a file that has since been replaced."""
        return self.connected and self._latest_lease().worker.record.files != self._recipe.source.stamps()

    def occupies_memory(self) -> bool:
        return bool(self._loader or (self._lease and self._lease.worker.files.alive()))

    def recipe(self) -> JsonObject:
        return self._recipe.as_data()

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        self._accept(_Delivery(request, handler, cancellation))

    def open_batch(self) -> Submit:
        files = self._next_files() if self._lease else None
        with self._lock:
            batch = _Batch(self.unloads, files)
        return lambda request, handler, cancellation: self._accept(_Delivery(request, handler, cancellation, batch))

    def wake(self, handler: Handler, is_wanted: Callable[[], bool]) -> None:
        """Get a worker in the background, unless that ceases to be wanted."""
        self._accept(_Delivery(StatusRequest(), handler, Cancellation(), is_wanted=is_wanted))

    def unload(self) -> None:
        """Answers that have been asked for still finish, even if they are waiting for a load."""
        with self._lock:
            self._held = False
            self._let_go = True
            self._load_failure = None
            self._unloads += 1
            connection = self._lease.connection if self._lease else None
            if not (connection and connection.usable and self._finalizer and self._finalizer.detach()):
                return
            released = connection.release()
        with contextlib.suppress(GoneError, LLMError):
            if released(_RELEASE_SECONDS).exiting:
                connection.worker.wait_for_exit(_EXIT_SECONDS)
        if self._membership:
            self._membership.unmark(connection.worker)

    def _acquire(self, *, automatic: bool) -> Lease:
        options = self._recipe.options
        membership = self._membership
        acquisition = Acquisition(
            self._recipe.source, options, self._holder, automatic=automatic, membership=membership
        )
        return acquisition.acquire()

    def _latest_lease(self) -> Lease:
        """A model that was unpickled has none until now."""
        if not self._lease:
            events: queue.SimpleQueue[Update | Outcome] = queue.SimpleQueue()
            cancellation = Cancellation()
            try:
                self._accept(_Delivery(StatusRequest(), events.put, cancellation))
                while not self._lease:
                    event = events.get()
                    if isinstance(event, Failed):
                        raise LLMError(event.finding)
            finally:
                cancellation.cancel()
        return self._lease

    def _next_files(self) -> list[FileStamp]:
        """Of what would answer a request now: the worker, or else the files that the next one will load."""
        source = self._recipe.source
        if self.connected or not source.path.exists():
            return self._latest_lease().worker.record.files
        return source.stamps()

    def _has_changed(self, batch: _Batch) -> bool:
        if not (self._lease and self.connected):
            return False
        return batch.files not in (None, self._lease.worker.record.files)

    def _connection(self) -> Connection | None:
        lease = self._lease
        if lease and lease.connection.usable and not lease.connection.stopped:
            return lease.connection
        return None

    def _reason_to_drop(self, delivery: _Delivery) -> Outcome | None:
        if delivery.cancellation.requested or not delivery.is_wanted():
            return Cancelled()
        if delivery.batch and delivery.batch.unloads != self.unloads:
            return Failed(finding("model-unloaded", f"{self._holder.name} was unloaded while this was running."))
        if delivery.batch and delivery.batch.load_failed and self._load_failure:
            return Failed(self._load_failure)
        if delivery.batch and self._has_changed(delivery.batch):
            return Failed(finding("model-changed"))
        if delivery.refusals > _MAX_REFUSALS:
            failure = self._lease and self._lease.connection.failure
            return Failed(failure or finding("worker-unresponsive", "The model's workers keep being stopped."))
        return None

    def _accept(self, delivery: _Delivery) -> None:
        with self._lock:
            if not self._reason_to_drop(delivery):
                self._held = True
        self._route(delivery)

    def _route(self, delivery: _Delivery, refused_by: Connection | None = None) -> None:
        with self._lock:
            outcome = self._reason_to_drop(delivery)
            connection = self._connection()
            if not outcome and connection in (None, refused_by):
                delivery.handler(Reloading())
                self._waiting.append(delivery)
                self._start_loader()
                return
            if not outcome:
                self._pass_on_news(delivery)
        if outcome:
            delivery.handler(outcome)
        elif connection:
            self._send(delivery, connection)

    def _pass_on_news(self, delivery: _Delivery) -> None:
        """The first request after the worker has changed, as by shrinking its context, says so."""
        assert self._lease
        news = [found for found in self._lease.later_findings if found not in self._reported_findings]
        if news:
            self._reported_findings += news
            delivery.handler(Notice(tuple(news)))

    def _mention_split(self, delivery: _Delivery, connection: Connection) -> None:
        """Once, and to a map, as only many rows would gain from more copies."""
        request = delivery.request
        if not self._told_of_split and isinstance(request, Generate) and request.bulk:
            self._told_of_split = True
            cards = " + ".join(card.label for card in connection.worker.record.layout.cards)
            delivery.handler(Notice((finding("split-needlessly", evidence=f"it is on {cards}"),)))

    def _send(self, delivery: _Delivery, connection: Connection) -> None:
        if connection.worker.record.needlessly_split:
            self._mention_split(delivery, connection)
        receive = functools.partial(self._receive, delivery, connection)
        try:
            connection.submit(delivery.request, receive, delivery.cancellation)
        except Exception as problem:
            delivery.handler(Failed(as_finding(problem)))

    def _receive(self, delivery: _Delivery, connection: Connection, event: Update | Outcome | Refused) -> None:
        if isinstance(event, Refused):
            delivery.refusals += 1
            self._route(delivery, refused_by=connection)
        else:
            delivery.handler(event)

    def _start_loader(self) -> None:
        if not (self._loader and self._loader.is_alive()):  # an interrupt may have kept it from starting
            self._loader = threading.Thread(target=self._load_for_waiting, name="jupyter-llm loader", daemon=True)
            self._loader.start()

    def _load_for_waiting(self) -> None:
        try:
            with activity.running(is_cancelled=self._drop_given_up):
                lease = self._find_and_acquire()
        except activity.AbandonedError:
            for latecomer in self._take_waiting():
                self._route(latecomer)
        except Exception as problem:
            self._fail_waiting(as_finding(problem))
        else:
            self._send_waiting(lease)

    @setting_up_engine
    def _find_and_acquire(self) -> Lease:
        self._recipe = self._recipe.found_here()
        return self._acquire(automatic=True)

    def _drop_given_up(self) -> bool:
        """Returns whether nobody waits any more."""
        with self._lock:
            outcomes = {delivery: self._reason_to_drop(delivery) for delivery in self._waiting}
            self._waiting = [delivery for delivery, outcome in outcomes.items() if not outcome]
        for delivery, outcome in outcomes.items():
            if outcome:
                delivery.handler(outcome)
        return all(outcomes.values())

    def _take_waiting(self) -> list[_Delivery]:
        """From here on, a request that finds no worker starts another load."""
        with self._lock:
            waiting = self._waiting
            self._waiting = []
            self._loader = None
        return waiting

    def _fail_waiting(self, failure: Finding) -> None:
        with self._lock:
            waiting = self._take_waiting()
            self._load_failure = failure
            for delivery in waiting:
                if delivery.batch:
                    delivery.batch.load_failed = True
        for delivery in waiting:
            delivery.handler(Failed(failure))

    def _send_waiting(self, lease: Lease) -> None:
        with self._lock:  # throughout, so that an unload comes either before all of these or after
            notice = Notice(tuple(reload_notices(self._lease, lease, unloaded=self._let_go)))
            self._adopt(lease)
            for delivery in self._take_waiting():
                outcome = self._reason_to_drop(delivery)
                delivery.handler(outcome or notice)
                if not outcome:
                    self._send(delivery, lease.connection)
            self._let_go = not self._held
            if self._let_go and self._finalizer:  # it was unloaded meanwhile
                self._finalizer()

    def _adopt(self, lease: Lease) -> None:
        self._unloads = self.unloads
        if self._finalizer:
            self._finalizer()  # lets go of the last worker
        self._lease = lease
        self._reported_findings = []
        self._load_failure = None
        # A forgotten model lets go. At exit it does not, so that a restarted kernel finds its worker.
        self._finalizer = weakref.finalize(self, lease.connection.release)
        self._finalizer.atexit = False

    def after_fork(self) -> None:
        """The threads that held the lock or waited for a load are the parent's."""
        self._lock = threading.RLock()
        self._waiting = []
        self._loader = None


_BACKENDS: weakref.WeakSet[LocalBackend] = weakref.WeakSet()


def _after_fork() -> None:
    for backend in _BACKENDS:
        backend.after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
