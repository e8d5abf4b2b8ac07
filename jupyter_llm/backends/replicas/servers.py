"""One model on several OpenAI-compatible servers."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ...core.cancellation import Cancellation
from ...core.findings import Finding, LLMError, error, finding, invalid
from ...core.json_values import JsonObject
from ...protocol.events import Cancelled, Failed, Outcome, Update
from ...protocol.requests import ModelRequest
from ..base import Handler, RemotePlacement, Submit
from ..endpoint import ATTEMPTS, Endpoint
from ..refusals import is_server_s_fault
from ..remote import RemoteBackend, served_name
from .balancer import Balancer

# A comma may also be part of one address's path.
_BETWEEN_URLS = re.compile(r",\s*(?=https?://|[\w.:\[\]-]+:\d)")


def urls_in(given: str | Sequence[str]) -> list[str]:
    if isinstance(given, str):
        return _BETWEEN_URLS.split(given)
    urls = list(given) if isinstance(given, Iterable) else [given]
    if not urls:
        raise invalid("No server's address was given.", "Give one like `http://host:8000/v1`.")
    return urls


class _Server:
    unloads = 0  # unloading frees nothing, so it need not end anything

    def __init__(self, endpoint: Endpoint, model: str, parallel: int, doubt: Finding | None) -> None:
        """`doubt` is why it is not known to have the model."""
        self.endpoint, self._model = endpoint, model
        self.backend = RemoteBackend(endpoint, model, parallel)
        self.label, self.concurrency = endpoint.url, parallel
        self.failure = self.doubt = doubt

    @property
    def connected(self) -> bool:
        return self.failure is None

    def is_to_blame(self, failure: Finding) -> bool:
        return is_server_s_fault(failure) or failure == self.failure

    def submit(
        self, request: ModelRequest, handler: Handler, cancellation: Cancellation, attempts: int = ATTEMPTS
    ) -> None:
        def receive(event: Update | Outcome) -> None:
            if isinstance(event, Failed):
                self._note(event.finding)
            elif not isinstance(event, Update | Cancelled):
                self.failure = self.doubt
            handler(event)

        if self.doubt:  # some servers answer with whatever model they have
            handler(Failed(self.doubt))
        else:
            self.backend.submit(request, receive, cancellation, attempts)

    def _note(self, failure: Finding) -> None:
        """One that is merely busy stays in use. The first of a dead one's many failures stands for them all."""
        if self.connected and is_server_s_fault(failure) and failure.id != "queue-full":
            self.failure = failure

    def wake(self, handler: Handler, is_wanted: Callable[[], bool]) -> None:
        threading.Thread(target=self._probe, daemon=True).start()

    def _probe(self) -> None:
        try:
            served_name(self.endpoint, self._model)
        except LLMError as problem:
            self.failure = problem.finding
            if self.doubt or not is_server_s_fault(problem.finding):
                self.doubt = problem.finding
        else:
            self.failure = self.doubt = None


class ServersBackend:
    path = pid = context = None
    occupies_memory = False

    def __init__(self, servers: list[_Server]) -> None:
        first = servers[0].backend
        self._servers = servers
        self._submits: list[Submit] = [server.submit for server in servers]
        hasty: list[Submit] = [functools.partial(server.submit, attempts=1) for server in servers]
        self._balancer = Balancer(first.source.name, servers, self._submits, hasty)
        self.source = first.source
        self.identity = self.file_identity = first.identity  # so a checkpoint outlasts the adding of servers
        self.image_identity = None
        self.addresses = frozenset(server.endpoint.url for server in servers)
        self.concurrency = sum(server.concurrency for server in servers)
        self.held = True

    @classmethod
    def connect(cls, urls: list[str], model: str | None, key: str | None, parallel: int) -> ServersBackend:
        """A server that is down is a warning, so long as one is up."""
        endpoints = [Endpoint(url, key) for url in urls]
        if len({endpoint.url for endpoint in endpoints}) < len(endpoints):
            raise invalid("A server is named twice.", "Give each once. `--parallel` sends one more at a time.")
        with ThreadPoolExecutor(len(endpoints)) as pool:
            asked = {endpoint: pool.submit(served_name, endpoint, model) for endpoint in endpoints}
        names: dict[str, str] = {}
        failures: dict[str, Finding] = {}
        for endpoint, answer in asked.items():
            try:
                names[endpoint.url] = answer.result()
            except LLMError as problem:
                failures[endpoint.url] = problem.finding
                if not is_server_s_fault(problem.finding) or len(failures) == len(endpoints):
                    raise
        name = _common_name(names)
        return cls([_Server(endpoint, name, parallel, failures.get(endpoint.url)) for endpoint in endpoints])

    @classmethod
    def from_recipe(cls, data: JsonObject) -> ServersBackend:
        doubts = {url: finding("remote-unreachable", f"{url} has yet to list the model.") for url in data["doubted"]}
        endpoints = [Endpoint(url, None) for url in data["urls"]]
        backend = cls([_Server(each, data["model"], data["parallel"], doubts.get(each.url)) for each in endpoints])
        backend.held = False
        return backend

    def recipe(self) -> JsonObject:
        return {
            "kind": "servers",
            "urls": [server.endpoint.url for server in self._servers],
            "doubted": [server.endpoint.url for server in self._servers if server.doubt],
            "model": self.source.name,
            "parallel": self._servers[0].concurrency,
        }

    @property
    def placement(self) -> RemotePlacement:
        present = [server for server in self._servers if server.connected] or self._servers
        return RemotePlacement(f"{', '.join(server.endpoint.host for server in present)} (remote, unverified)")

    @property
    def headline(self) -> str:
        return self.placement.where

    @property
    def findings(self) -> list[Finding]:
        of_servers = dict.fromkeys(found for server in self._servers for found in server.backend.findings)
        return [*self._balancer.findings, *of_servers]

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        self._balancer.submit(request, handler, cancellation)
        self.held = True

    def open_batch(self) -> Submit:
        self.held = True
        return self._balancer.open_batch(self._submits)

    def unload(self) -> None:
        self.held = False


def _common_name(names: dict[str, str]) -> str:
    if len(set(names.values())) > 1:
        evidence = "\n".join(f"{url} serves {name}" for url, name in names.items())
        raise error("invalid-argument", "The servers have different models.", evidence, "Connect to each on its own.")
    return next(iter(names.values()))
