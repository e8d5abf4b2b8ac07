"""What every route of the gateway shares: its guards, its errors, and the bridge to a worker."""

from __future__ import annotations

import contextlib
import hmac
import http.client
import ipaddress
import json
import socket
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace
from tornado import httputil, iostream, web

from ...backends.base import backend_of
from ...client.answer_stream import AnswerStream
from ...client.model import Model
from ...core.cancellation import Cancellation
from ...core.findings import Finding, LLMError, error, invalid
from ...core.json_values import MAX_DEPTH, JsonObject, too_deep
from ...core.units import MIB, format_size
from ...protocol.events import Answer, Cancelled, Embedded, Result, Text, Tokenized
from ...protocol.requests import Embed, Generate, ModelRequest, RawText, Tokenize
from ...results.stream import Stream
from .model_pool import ModelPool

R = TypeVar("R", bound=Result)
MAX_BODY = 16 * MIB
MAX_REQUESTS = 256
# A header must stay short, whatever the client sent.
_MAX_IGNORED = 20
_MAX_IGNORED_NAME = 60
_MAX_TRUNCATED = 100
_OPENAI_CODES = {"no-model-loaded": "model_not_found", "context-overflow": "context_length_exceeded"}
# LiteLLM, and so its fallbacks, know an overflow by the words of OpenAI's message rather than by its code.
_OVERFLOW = "This model's maximum context length is exceeded."
_BUSY = (
    "queue-full",
    "model-unloaded",
    "rpc-in-use",
    "lock-timeout",
    "system-ram-insufficient",
    "vram-oom-weights",
    "vram-oom-context",
)
_MISTAKES = (
    "invalid-argument",
    "context-overflow",
    "unsupported",
    "constraint-unsupported",
    "chat-template-failed",
    "image-unreadable",
)
_STATUSES = {"no-model-loaded": 404, **dict.fromkeys(_BUSY, 503), **dict.fromkeys(_MISTAKES, 400)}


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


@dataclass
class Gateway:
    token: str | None
    host: str
    hosts: list[str] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    pool: ModelPool = field(default_factory=ModelPool)
    open_requests: int = 0
    responses: Counter[tuple[str, int]] = field(default_factory=Counter)
    tokens: Counter[tuple[str, str]] = field(default_factory=Counter)

    def knows_host(self, host: str) -> bool:
        """Whether a Host header is allowed. A web page can point a name at this machine, but not an address."""
        if is_loopback(host) or host in map(str.lower, self.hosts):
            return True
        if is_loopback(self.host):
            return False
        with contextlib.suppress(ValueError):
            return bool(ipaddress.ip_address(host.strip("[]")))
        return host in (self.host.lower(), socket.gethostname().lower())


@dataclass(eq=False)
class RefusalError(Exception):
    status: int
    code: str
    message: str


def _refusal_for(found: Finding) -> RefusalError:
    message = str(found)
    if found.id == "context-overflow":
        message = f"{_OVERFLOW} {message}"
    return RefusalError(_STATUSES.get(found.id, 500), _OPENAI_CODES.get(found.id, found.id), message)


@web.stream_request_body
class Route(web.RequestHandler):
    """The base of handlers, which write `respond`. Guards precede the body, so a stranger cannot fill memory."""

    METHOD = "POST"  # empty for any
    NEEDS_TOKEN = True
    STREAM_TYPE = "text/event-stream"

    def initialize(self, gateway: Gateway, route: str) -> None:
        self.gateway = gateway
        self._route = route
        self._body = bytearray()
        self.is_streaming = False
        self._disconnected = Cancellation()
        self._ignored: list[str] = []
        self._findings: list[Finding] = []

    @property
    def warnings(self) -> JsonObject:
        """The `warnings` field of a response's body, as no client reads a header."""
        warnings = [asdict(found) for found in self._findings if found.severity != "info"]
        return {"warnings": warnings} if warnings else {}

    def error_body(self, refusal: RefusalError) -> JsonObject:
        kind = "invalid_request_error" if refusal.status < 500 else "server_error"
        return {"error": {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}}

    def frame(self, message: JsonObject) -> str:
        return f"data: {json.dumps(message)}\n\n"

    def error_frames(self, refusal: RefusalError) -> str:
        """The end of a stream that has failed."""
        return self.frame(self.error_body(refusal))

    def name_as_ignored(self, *fields: str) -> None:
        self._ignored += [name[:_MAX_IGNORED_NAME] for name in fields]
        if self._ignored:
            self.set_header("X-Ignored-Options", json.dumps(self._ignored[:_MAX_IGNORED]))

    async def respond(self, sent: JsonObject) -> None:
        raise NotImplementedError

    def prepare(self) -> None:
        try:
            self._check_host_and_origin()
            self._check_token()
        except RefusalError as refusal:
            self._refuse(refusal)

    def _check_host_and_origin(self) -> None:
        host, _ = httputil.split_host_and_port(self.request.host.lower())
        if not self.gateway.knows_host(host):
            raise RefusalError(403, "host_not_allowed", "Unknown Host. Start the server with --allow-host.")
        origin = self.request.headers.get("Origin")
        if origin is not None and origin not in self.gateway.origins:
            raise RefusalError(403, "origin_not_allowed", "Unknown Origin. Start the server with --allow-origin.")
        if origin:
            self.set_header("Access-Control-Allow-Origin", origin)
            self.set_header("Access-Control-Allow-Headers", "Authorization, *")
            self.set_header("Access-Control-Expose-Headers", "X-Ignored-Options, X-Truncated-Inputs")
            self.set_header("Vary", "Origin")

    def _check_token(self) -> None:
        if not (self.gateway.token and self.NEEDS_TOKEN) or self.request.method == "OPTIONS":
            return
        scheme, _, token = self.request.headers.get("Authorization", "").partition(" ")
        sent = [self.request.headers.get("X-Api-Key", "")]  # as Anthropic's clients send it
        if scheme.lower() == "bearer":
            sent.append(token)
        wanted = self.gateway.token.encode()
        if not any(hmac.compare_digest(each.strip().encode(errors="replace"), wanted) for each in sent):
            self.set_header("WWW-Authenticate", "Bearer")
            raise RefusalError(401, "invalid_api_key", "Send the server's token as `Authorization: Bearer TOKEN`.")

    def data_received(self, chunk: bytes) -> None:
        # The excess is read and dropped: a client that is still sending would not see an early answer.
        if len(self._body) <= MAX_BODY:
            self._body += chunk

    def options(self, *_: str) -> None:
        self.set_status(204)

    async def post(self, *_: str) -> None:
        try:
            if self.METHOD and self.request.method != self.METHOD:
                raise RefusalError(405, "method_not_allowed", f"Use {self.METHOD}.")
            with self._counted():
                await self.respond(self._json() if self._body else {})
        except RefusalError as refusal:
            self._refuse(refusal)
        except LLMError as problem:
            self._refuse(_refusal_for(problem.finding))
        except iostream.StreamClosedError:
            self.set_status(499, "Client Closed Request")

    get = head = delete = post

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        if self.METHOD != "POST":  # listings and metrics must answer however busy the models are
            yield
            return
        if self.gateway.open_requests >= MAX_REQUESTS:
            raise error("queue-full", f"The server already has {MAX_REQUESTS} requests.")
        self.gateway.open_requests += 1
        try:
            yield
        finally:
            self.gateway.open_requests -= 1

    def _json(self) -> JsonObject:
        if len(self._body) > MAX_BODY:
            raise RefusalError(413, "request_too_large", f"The body is over {format_size(MAX_BODY)}.")
        try:
            body = json.loads(self._body)
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise invalid("The body is not a JSON object.")
        if too_deep(body):
            raise invalid(f"The body nests more than {MAX_DEPTH} levels deep.", "Flatten its schemas.")
        return body

    def _refuse(self, refusal: RefusalError) -> None:
        if self.is_streaming:
            self.finish(self.error_frames(refusal))
            return
        self.set_status(refusal.status)
        if refusal.status == 503:
            self.set_header("Retry-After", "1")
        self.finish(self.error_body(refusal))

    def write_error(self, status_code: int, **_: Any) -> None:
        refusal = RefusalError(status_code, "http_error", http.client.responses.get(status_code, ""))
        self.finish(self.error_body(refusal))

    def on_connection_close(self) -> None:
        self._disconnected.cancel()
        super().on_connection_close()

    def on_finish(self) -> None:
        self.gateway.responses[self._route, self.get_status()] += 1

    async def stream_answer(
        self, model: Model, request: Generate, on_text: Callable[[Text], Awaitable[None]]
    ) -> Answer:
        """The answer without its text, all of which goes to `on_text`."""
        stream = AnswerStream(backend_of(model).submit, request)
        seen = 0
        ended = False
        with self._running(stream):
            while not ended:
                ended = await stream.wait_async(beyond=seen) is not None
                for event in stream.events[seen:]:
                    seen += 1
                    if isinstance(event, Text):
                        await on_text(event)
        answer = stream.result(Answer)
        self._findings += stream.notices
        self.gateway.tokens.update({(model.name, kind): number for kind, number in asdict(answer.usage).items()})
        if answer.finish_reason == "cancelled":
            raise iostream.StreamClosedError
        return answer

    async def answer(self, model: Model, request: Generate) -> Answer:
        """The answer with its whole text."""
        pieces: list[Text] = []

        async def keep(piece: Text) -> None:
            pieces.append(piece)

        answer = await self.stream_answer(model, request, keep)
        return replace(answer, text="".join(p.text for p in pieces), thinking="".join(p.thinking for p in pieces))

    async def embed(self, model: Model, request: Embed) -> Embedded:
        result = await self._call(model, request, Embedded)
        self._findings += result.findings
        if result.truncated:
            self._findings.append(result.truncated.as_finding(truncated=True))
            numbers = sorted(result.truncated.sizes)
            report = {"limit": result.truncated.limit, "count": len(numbers), "indices": numbers[:_MAX_TRUNCATED]}
            self.set_header("X-Truncated-Inputs", json.dumps(report))
        return result

    async def count_tokens(self, model: Model, text: str) -> int:
        """The number of tokens in the text, without those that the tokenizer puts around it."""
        if not text:
            return 0
        result = await self._call(model, Tokenize(RawText(text)), Tokenized)
        controls = {token.id for token in result.distinct if token.control}
        return sum(token not in controls for token in result.ids)

    async def count_prompt(self, model: Model, request: Generate) -> int:
        return len((await self._call(model, Tokenize(request.prompt, request.options), Tokenized)).ids)

    async def _call(self, model: Model, request: ModelRequest, expected: type[R]) -> R:
        stream = Stream(backend_of(model).submit, request)
        with self._running(stream):
            if isinstance(await stream.wait_async(), Cancelled):
                raise iostream.StreamClosedError
        return stream.result(expected)

    @contextlib.contextmanager
    def _running(self, stream: Stream) -> Iterator[None]:
        """Start a request, and cancel it if the client leaves."""
        self._disconnected.on_cancel(stream.cancel)
        with stream.cancel_on_error():
            stream.start()
            yield

    async def push(self, *messages: JsonObject) -> None:
        """Stream messages. Headers wait for the first, so that a prompt that is too long is still a 400."""
        if not self.is_streaming:
            self.is_streaming = True
            self.set_header("Content-Type", self.STREAM_TYPE)
            self.set_header("Cache-Control", "no-cache")
        self.write("".join(map(self.frame, messages)))
        await self.flush()


class Health(Route):
    """Clients and supervisors ask this with no token. It tells them nothing else."""

    METHOD = ""
    NEEDS_TOKEN = False

    async def respond(self, sent: JsonObject) -> None:
        self.write("jupyter-llm is running" if self.request.path == "/" else {"status": "ok"})


class Unknown(Route):
    METHOD = ""

    async def respond(self, sent: JsonObject) -> None:
        message = "This server has no such route."
        if not self.request.path.startswith(("/v1/", "/api/")):
            message += " For an OpenAI client, end the server's address with /v1."
        raise RefusalError(404, "unknown_url", message)
