"""HTTP to an OpenAI-compatible server: retries, errors as findings, and a key that never shows."""

from __future__ import annotations

import contextlib
import http.client
import json
import queue
import random
import re
import socket
import urllib.parse
import urllib.request
from collections.abc import Iterator
from typing import Any

from ..core.cancellation import Cancellation
from ..core.findings import LLMError, error, invalid
from ..core.gateways import is_own_gateway
from ..core.json_values import JsonObject
from ..core.units import MIB, shorten
from .keys import KEY_VARIABLE, URL_VARIABLE, is_listed, key_in_environment
from .refusals import is_worth_retrying, refusal, retry_after

ATTEMPTS = 6
MAX_WAIT = 120.0
SILENT_SECONDS = 600.0
CONNECT_SECONDS = 10.0
_MAX_RESPONSE = 64 * MIB
_ATTEMPTS_AFTER_A_FAULT = 3  # a server that fails on a request is less likely to recover than one that is busy


class _HangUp:
    """Hanging up is how an HTTP request is cancelled."""

    def __init__(self, cancellation: Cancellation) -> None:
        self._cancellation = cancellation
        self._socket: socket.socket | None = None
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        cancellation.on_cancel(self._hang_up)

    def watch(self, sock: socket.socket) -> None:
        self._socket = sock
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
            if self._socket:
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, which another thread is reading


class Endpoint:
    def __init__(self, url: str, key: str | None) -> None:
        """Without a `key`, the environment's is used, if it is for this address."""
        is_given = key is not None
        if not is_given:
            key = key_in_environment()
        try:
            parts = urllib.parse.urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            valid = (
                parts.scheme in ("http", "https")
                and parts.hostname
                and parts.port != 0
                and re.fullmatch(r"[!-~]+", parts.geturl())
            )
        except (ValueError, TypeError, AttributeError):
            valid = False
        if not valid or parts.username or parts.password or parts.query:  # not echoed, as it may hold a secret
            raise invalid(
                "That is not a server's address, or it holds a password or a query.",
                "Give one like `http://host:8000/v1`, and the key apart.",
            )
        if key is not None and not (isinstance(key, str) and re.fullmatch(r"[!-~]+", key := key.strip())):
            raise invalid(
                "The API key is empty, or has characters that a header cannot carry.",
                "Check it for spaces and line ends.",
            )
        self._parts = parts._replace(path=parts.path.rstrip("/") or "/v1", fragment="")
        self._key = key
        self.url = self._parts.geturl()
        self.host = parts.netloc
        self.local = parts.hostname in ("localhost", "::1") or bool(
            re.fullmatch(r"127(\.\d+){3}", parts.hostname or "")
        )
        self._is_key_for_here = is_given or (bool(key) and is_listed(self.url))
        self.exposes_key = self._is_key_for_here and parts.scheme == "http" and not self.local

    def _connection(self) -> tuple[http.client.HTTPConnection, str]:
        """Not urllib, which would follow a redirect with the key and cannot be hung up."""
        parts = self._parts
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        proxy = urllib.request.getproxies().get(parts.scheme)
        if not proxy or self.local or urllib.request.proxy_bypass(parts.netloc):
            return kind(parts.netloc, timeout=CONNECT_SECONDS), parts.path
        connection = kind(
            urllib.parse.urlsplit(proxy if "://" in proxy else f"//{proxy}").netloc.rpartition("@")[2],
            timeout=CONNECT_SECONDS,
        )
        if parts.scheme == "https":
            connection.set_tunnel(parts.netloc)
        return connection, parts.path if parts.scheme == "https" else self.url

    @contextlib.contextmanager
    def _open(
        self, route: str, body: JsonObject | None, cancellation: Cancellation, attempts: int
    ) -> Iterator[http.client.HTTPResponse]:
        hang_up = _HangUp(cancellation)
        for attempt in range(attempts):
            connection, base = self._connection()
            wait = 0.25 * 2**attempt * (1 + random.random())
            with contextlib.closing(connection):
                try:
                    connection.connect()
                    headers = self._headers(connection.sock)
                    connection.request(
                        "POST" if body else "GET", base + route, json.dumps(body).encode() if body else None, headers
                    )
                    connection.sock.settimeout(SILENT_SECONDS if body else CONNECT_SECONDS)
                    hang_up.watch(connection.sock)
                    response = connection.getresponse()
                    failure: LLMError | None = None
                    if response.status != 200:
                        failure = self._refusal(response.status, response.read(10_000), "Authorization" in headers)
                except (OSError, http.client.HTTPException) as problem:
                    failure = self.unreachable(problem)
                else:
                    if not failure:
                        yield response
                        return
                    wait = max(wait, retry_after(response.headers))
                    is_hopeless = response.status == 500 and attempt + 1 >= _ATTEMPTS_AFTER_A_FAULT
                    if not is_worth_retrying(response.status, response.headers) or wait > MAX_WAIT or is_hopeless:
                        raise failure
            if attempt == attempts - 1 or hang_up.sleep(wait):
                raise failure

    def _headers(self, sock: socket.socket) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        if self._key and (self._is_key_for_here or is_own_gateway(sock.getpeername()[:2], self._key)):
            headers["Authorization"] = f"Bearer {self._key}"
        return headers

    def call(self, route: str, body: JsonObject | None, cancellation: Cancellation, attempts: int = ATTEMPTS) -> Any:
        with self._open(route, body, cancellation, attempts) as response:
            return json.loads(response.read(_MAX_RESPONSE))

    def stream(self, route: str, body: JsonObject, cancellation: Cancellation, attempts: int) -> Iterator[Any]:
        with self._open(route, body, cancellation, attempts) as response:
            while (line := response.readline(_MAX_RESPONSE)) and (
                data := line.removeprefix(b"data:").strip()
            ) != b"[DONE]":
                if line.startswith(b"data:"):
                    chunk = json.loads(data)
                    if chunk.get("error"):
                        raise self._refusal(500, data, had_key=True)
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
