"""One model that stands on several copies, whether on cards or on servers."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ...core import activity
from ...core.cancellation import Cancellation
from ...core.findings import Finding, as_finding, root_first
from ...core.json_values import JsonObject
from ...protocol.events import Cancelled, Failed, Notice, Reloading
from ...protocol.requests import ModelRequest
from ..base import Backend, Handler, Info, ModelId, Status, Submit
from .balancer import Balancer, Replica


class Copy(Backend, Replica, Protocol):
    @property
    def is_outdated(self) -> bool:
        """Whether the model may have changed since this copy last knew it."""


@dataclass(frozen=True)
class Started:
    copies: Sequence[Copy]
    findings: Sequence[Finding] = ()
    hasty: Sequence[Submit] = ()  # as `Balancer` takes them


class Hosts(Protocol):
    """All that differs between cards and servers."""

    @property
    def info(self) -> Info: ...

    def recipe(self) -> JsonObject: ...

    def start(self, *, automatic: bool) -> Started: ...

    def whole(self, copies: list[Status]) -> Status:
        """The placement of these together, and any findings about that."""


class Copies:
    """They are chosen once, by `load` or at first use. From then on each outlives its workers."""

    def __init__(self, hosts: Hosts, name: str) -> None:
        self._hosts = hosts
        self._name = name
        self._loading = threading.Lock()
        self._started = Started([])
        self._balancer: Balancer | None = None
        self._unloads = 0

    def load(self, *, automatic: bool = False) -> None:
        self._started = started = self._hosts.start(automatic=automatic)
        self._balancer = Balancer(self._name, started.copies, [copy.submit for copy in started.copies], started.hasty)

    @property
    def info(self) -> Info:
        return self._hosts.info

    def recipe(self) -> JsonObject:
        return self._hosts.recipe()

    def status(self) -> Status:
        if not self._balancer:
            return Status()
        every = [copy.status() for copy in self._started.copies]
        present = [status for status in every if status.connected] or every  # which then say where they last were
        whole = self._hosts.whole(present)
        of_copies = dict.fromkeys(found for status in present for found in status.findings)
        return replace(
            present[0],
            placement=whole.placement,
            findings=root_first([*self._balancer.findings, *self._started.findings, *whole.findings, *of_copies]),
            pids=tuple(pid for status in present for pid in status.pids),
            started=any(status.started for status in present),
            held=any(status.held for status in every),
            concurrency=sum(status.concurrency for status in every),
        )

    def ensure_loaded(self) -> Status:
        self._once_loaded()
        return self.status()

    def model_id(self, *, portable: bool) -> ModelId:
        self._once_loaded()
        copies = self._started.copies
        return next((copy for copy in copies if not copy.is_outdated), copies[0]).model_id(portable=portable)

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        if self._balancer:
            self._balancer.submit(request, handler, cancellation)
            return
        handler(Reloading())
        arguments = (request, handler, cancellation, self._unloads)
        threading.Thread(target=self._load_and_submit, args=arguments, name="jupyter-llm loader", daemon=True).start()

    def open_batch(self) -> Submit:
        newest = self.model_id(portable=False)
        for copy in self._started.copies:
            if copy.is_outdated and copy.model_id(portable=False) != newest:  # one table must not come from two models
                copy.unload()
        return self._once_loaded().open_batch([copy.open_batch() for copy in self._started.copies])

    def unload(self) -> None:
        self._unloads += 1
        for copy in self._started.copies:
            copy.unload()

    def occupies_memory(self) -> bool:
        return self._loading.locked() or any(copy.occupies_memory() for copy in self._started.copies)

    def _once_loaded(self) -> Balancer:
        while not self._balancer:
            with self._loading:
                if not self._balancer:
                    self.load(automatic=True)
        return self._balancer

    def _load_and_submit(
        self, request: ModelRequest, handler: Handler, cancellation: Cancellation, unloads: int
    ) -> None:
        try:
            with activity.running(is_cancelled=lambda: cancellation.requested):
                balancer = self._once_loaded()
            handler(Notice(tuple(self.status().findings)))
            balancer.submit(request, handler, cancellation)
        except activity.AbandonedError:
            handler(Cancelled())
        except Exception as problem:
            handler(Failed(as_finding(problem)))
        if self._unloads != unloads:  # it was unloaded meanwhile; the answer still finishes
            for copy in self._started.copies:
                copy.unload()
