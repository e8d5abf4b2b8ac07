"""One model on several OpenAI-compatible servers."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ...core.cancellation import Cancellation
from ...core.findings import Finding, LLMError, error, finding, invalid
from ...core.json_values import JsonObject
from ...core.options import ConnectOptions
from ...protocol.events import Cancelled, Failed, Outcome, Update
from ...protocol.requests import ModelRequest
from ..base import Backend, Handler, Status, UnmeasuredPlacement
from ..endpoint import ATTEMPTS, Endpoint
from ..origin import Origin
from ..recipe import RemoteRecipe
from ..remote import DEFAULT_PARALLEL, RemoteBackend
from ..served_models import served_name
from .copies import Copies, Started

# A comma may also be part of one address's path.
_BETWEEN_URLS = re.compile(r",\s*(?=https?://|[\w.:\[\]-]+:\d)")


def urls_in(given: str | Sequence[str]) -> list[str]:
    if isinstance(given, str):
        return _BETWEEN_URLS.split(given)
    urls = list(given) if isinstance(given, Iterable) else [given]
    if not urls:
        raise invalid("No server's address was given.", "Give one like `http://host:8000/v1`.")
    return urls


class _Server(RemoteBackend):
    unloads = 0  # unloading frees nothing, so it need not end anything

    def __init__(self, endpoint: Endpoint, recipe: RemoteRecipe, doubt: Finding | None) -> None:
        """`doubt` is why it is not known to have the model."""
        super().__init__(endpoint, recipe)
        self.label = endpoint.url
        self.concurrency = recipe.parallel
        self.failure = self.doubt = doubt

    @property
    def connected(self) -> bool:
        return self.failure is None

    @property
    def is_outdated(self) -> bool:
        return not self.connected

    def status(self) -> Status:
        return replace(super().status(), connected=self.connected)

    def is_to_blame(self, failure: Finding) -> bool:
        return failure.retryable or failure == self.failure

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
            super().submit(request, receive, cancellation, attempts)

    def _note(self, failure: Finding) -> None:
        """One that is merely busy stays in use. The first of a dead one's many failures stands for them all."""
        if self.connected and failure.retryable and failure.id != "queue-full":
            self.failure = failure

    def wake(self, handler: Handler, is_wanted: Callable[[], bool]) -> None:
        threading.Thread(target=self._probe, daemon=True).start()

    def _probe(self) -> None:
        try:
            served_name(self._endpoint, self._model)
        except LLMError as problem:
            self.failure = problem.finding
            if self.doubt or not problem.finding.retryable:
                self.doubt = problem.finding
        else:
            self.failure = self.doubt = None


class _Servers:
    def __init__(self, servers: list[_Server]) -> None:
        self._servers = servers
        self.info = servers[0].info

    def recipe(self) -> JsonObject:
        spokesman = next((server for server in self._servers if server.connected), self._servers[0])
        return spokesman.recipe() | {"doubted": [server.label for server in self._servers if server.doubt]}

    def start(self, *, automatic: bool) -> Started:
        for server in self._servers:
            server.held = not automatic
        return Started(self._servers, hasty=[functools.partial(each.submit, attempts=1) for each in self._servers])

    def whole(self, copies: list[Status]) -> Status:
        hosts = [copy.placement.where.partition(" ")[0] for copy in copies if copy.placement]
        return Status(UnmeasuredPlacement(f"{', '.join(hosts)} (remote, unverified)"))


def connect(urls: list[str], key: str | None, named: ConnectOptions, origin: Origin) -> Backend:
    """A server that is down is a warning, so long as one is up."""
    endpoints = [Endpoint(url, key) for url in urls]
    addresses = [endpoint.url for endpoint in endpoints]
    if len(set(addresses)) < len(addresses):
        raise invalid("A server is named twice.", "Give each once. `--parallel` sends one more at a time.")
    with ThreadPoolExecutor(len(endpoints)) as pool:
        asked = {endpoint.url: pool.submit(served_name, endpoint, named.model) for endpoint in endpoints}
    names: dict[str, str] = {}
    failures: dict[str, Finding] = {}
    for url, answer in asked.items():
        try:
            names[url] = answer.result()
        except LLMError as problem:
            failures[url] = problem.finding
            if not problem.finding.retryable or len(failures) == len(endpoints):
                raise
    parallel = named.parallel or DEFAULT_PARALLEL
    recipe = RemoteRecipe(addresses, _common_name(names), parallel, origin, named.version)
    return _backend(endpoints, recipe, failures, held=True)


def reconnect(recipe: RemoteRecipe) -> Backend:
    """No server is asked until it is needed."""
    doubts = {url: finding("remote-unreachable", f"{url} has yet to list the model.") for url in recipe.doubted}
    return _backend([Endpoint(url, None) for url in recipe.urls], recipe, doubts, held=False)


def _backend(endpoints: list[Endpoint], recipe: RemoteRecipe, doubts: dict[str, Finding], *, held: bool) -> Backend:
    if len(endpoints) == 1:
        single = RemoteBackend(endpoints[0], recipe)
        single.held = held
        return single
    copies = Copies(_Servers([_Server(each, recipe, doubts.get(each.url)) for each in endpoints]), recipe.model)
    copies.load(automatic=not held)
    return copies


def _common_name(names: dict[str, str]) -> str:
    if len(set(names.values())) > 1:
        evidence = "\n".join(f"{url} serves {name}" for url, name in names.items())
        raise error("invalid-argument", "The servers have different models.", evidence, "Connect to each on its own.")
    return next(iter(names.values()))
