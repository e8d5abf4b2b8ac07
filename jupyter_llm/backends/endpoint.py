"""HTTP to an OpenAI-compatible server: retries, errors as findings, and a key that never shows."""

from __future__ import annotations

import contextlib
import functools
import json
import queue
import random
import re
import socket
import urllib.parse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..core.cancellation import Cancellation
from ..core.findings import LLMError, error, invalid
from ..core.gateways import is_own_gateway
from ..core.json_values import JsonObject
from ..core.units import MIB, shorten
from .keys import KEY_VARIABLE, URL_VARIABLE, is_listed, key_in_environment
from .refusals import is_worth_retrying, refusal, retry_after

if TYPE_CHECKING:
    import httpx2

ATTEMPTS = 6
MAX_WAIT = 120.0
SILENT_SECONDS = 600.0
CONNECT_SECONDS = 10.0
_MAX_RESPONSE = 64 * MIB
_MAX_REFUSAL = 10_000
_ATTEMPTS_AFTER_A_FAULT = 3  # a server that fails on a request is less likely to recover than one that is busy


class _HangUp:
    """Hanging up is how an HTTP request is cancelled."""

    def __init__(self, cancellation: Cancellation) -> None:
        self._cancellation = cancellation
        self.socket: socket.socket | None = None
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        cancellation.on_cancel(self._hang_up)

    def watch(self, sock: socket.socket) -> None:
        self.socket = sock
        if self._cancellation.requested:
            self._hang_up()

    def sleep(self, seconds: float) -> bool:
        """Returns whether the request has been cancelled, which ends the sleep."""
        with contextlib.suppress(queue.Empty):
            self._alarm.get(timeout=seconds)
        return self._cancellation.requested

    def _hang_up(self) -> None:
        self._alarm.put(None)
        with contextlib.suppress(OSError):
            if self.socket:
                socket.socket.shutdown(self.socket, socket.SHUT_RDWR)  # beneath TLS, which another thread is reading


class Endpoint:
    def __init__(self, url: str, key: str | None) -> None:
        """Without a `key`, the environment's is used, if it is for this address."""
        is_given = key is not None
        if not is_given:
            key = key_in_environment()
        parts = _address(url)
        if isinstance(key, str):
            key = key.strip()
        if key is not None and not (isinstance(key, str) and re.fullmatch(r"[!-~]+", key)):
            raise invalid(
                "The API key is empty, or has characters that a header cannot carry.",
                "Check it for spaces and line ends.",
            )
        self._key = key
        self.url = parts.geturl()
        self.host = parts.netloc
        self.local = bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", parts.hostname or ""))
        self._is_key_for_here = is_given or (bool(key) and is_listed(self.url))
        self._gateway_had_key = False
        self.exposes_key = self._is_key_for_here and parts.scheme == "http" and not self.local

    @functools.cached_property
    def _client(self) -> httpx2.Client:
        """Each request has a connection of its own, to hang up. No redirect is followed, as it would take the key."""
        import httpx2

        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if self._key and self._is_key_for_here:
            headers["Authorization"] = f"Bearer {self._key}"
        return httpx2.Client(headers=headers, limits=limits, trust_env=not self.local)

    @contextlib.contextmanager
    def _request(self, route: str, body: JsonObject | None, hang_up: _HangUp) -> Iterator[httpx2.Response]:
        import httpx2

        def on_event(event: str, details: dict[str, Any]) -> None:
            if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                hang_up.watch(details["return_value"].get_extra_info("socket"))
            if event.endswith("send_request_headers.started") and self._is_own_gateway(hang_up.socket):
                self._gateway_had_key = True
                details["request"].headers.append((b"Authorization", f"Bearer {self._key}".encode()))

        try:
            with self._client.stream(
                "POST" if body else "GET",
                self.url + route,
                content=json.dumps(body) if body else None,
                timeout=httpx2.Timeout(SILENT_SECONDS if body else CONNECT_SECONDS, connect=CONNECT_SECONDS),
                extensions={"trace": on_event},
            ) as response:
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL, ImportError, OSError) as problem:  # a SOCKS proxy needs a package
            raise self.unreachable(problem) from None

    def _is_own_gateway(self, sock: socket.socket | None) -> bool:
        """It is asked of the open connection, as another user may take the port at any moment."""
        if self._is_key_for_here or not (sock and self._key):
            return False
        return is_own_gateway(sock.getpeername()[:2], self._key)

    @contextlib.contextmanager
    def _open(
        self, route: str, body: JsonObject | None, cancellation: Cancellation, attempts: int
    ) -> Iterator[httpx2.Response]:
        hang_up = _HangUp(cancellation)
        for attempt in range(1, attempts + 1):
            wait = 2**attempt / 8 * (1 + random.random())
            with contextlib.ExitStack() as connection:
                try:
                    response = connection.enter_context(self._request(route, body, hang_up))
                except LLMError as unreachable:
                    failure = unreachable
                else:
                    status = response.status_code
                    if status == 200:
                        yield response
                        return
                    had_key = self._is_key_for_here or self._gateway_had_key
                    failure = self._refusal(status, _start_of(response, _MAX_REFUSAL), had_key)
                    wait = max(wait, retry_after(response.headers))
                    is_hopeless = status == 500 and attempt >= _ATTEMPTS_AFTER_A_FAULT
                    if not is_worth_retrying(status, response.headers) or wait > MAX_WAIT or is_hopeless:
                        raise failure
            if attempt == attempts or hang_up.sleep(wait):
                raise failure

    def call(self, route: str, body: JsonObject | None, cancellation: Cancellation, attempts: int = ATTEMPTS) -> Any:
        with self._open(route, body, cancellation, attempts) as response:
            return json.loads(_start_of(response, _MAX_RESPONSE))

    def stream(self, route: str, body: JsonObject, cancellation: Cancellation, attempts: int) -> Iterator[Any]:
        import httpx2

        with self._open(route, body, cancellation, attempts) as response:
            response.headers["Content-Type"] = "text/event-stream"  # OpenAI's client does not insist on it either
            for event in httpx2.EventSource(response, _MAX_RESPONSE):
                if event.data.strip() == "[DONE]":
                    return
                chunk = json.loads(event.data or "{}")
                if chunk.get("error"):
                    raise self._refusal(500, event.data.encode(), had_key=True)
                yield chunk

    def _hidden(self, text: str) -> str:
        return shorten(text.replace(self._key, "<key>") if self._key else text, 500)

    def unreachable(self, problem: Exception) -> LLMError:
        return error(
            "remote-unreachable",
            f"No proper answer came from {self.url}.",
            self._hidden(f"{type(problem).__name__}: {problem}"),
        )

    def _refusal(self, status: int, body: bytes, had_key: bool) -> LLMError:
        said = self._hidden(body.decode(errors="replace").strip())
        if status not in (401, 403):
            return refusal(self.url, status, said)
        if had_key:
            return error("remote-refused", f"{self.url} refused the key.", said, "Check that it is this server's.")
        summary = f"{self.url} wants a key, and none was given for that address."
        fix = f"Use `api_key=` or `--api-key-env NAME`, or set `{KEY_VARIABLE}` and `{URL_VARIABLE}={self.url}`."
        return error("remote-refused", summary, said, fix)


def _address(url: str) -> urllib.parse.SplitResult:
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        parts = urllib.parse.urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        names_a_server = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        may_hold_a_secret = parts.username or parts.password or parts.query
        if names_a_server and not may_hold_a_secret and re.fullmatch(r"[!-~]+", parts.geturl()):
            return parts._replace(path=parts.path.rstrip("/") or "/v1", fragment="")
    summary = "That is not a server's address, or it holds a password or a query."  # so it is not echoed
    raise invalid(summary, "Give one like `http://host:8000/v1`, and the key apart.")


def _start_of(response: httpx2.Response, limit: int) -> bytes:
    return next(response.iter_bytes(limit), b"")
