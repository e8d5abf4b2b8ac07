"""Streams the editor's answers as lines of JSON. A front end that hangs up cancels its answer."""

from __future__ import annotations

import contextlib
import json

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado import iostream, web

from ...backends.base import Backend, backend_of
from ...client.answer_stream import AnswerStream
from ...core.cancellation import Cancellation
from ...core.findings import LLMError
from ...core.json_values import JsonObject
from ...core.options import DEFAULT_CTX
from ...core.paths import expand_home
from ...protocol.events import Answer
from ...protocol.requests import Generate
from ..gateway import requests
from ..gateway.model_pool import ModelPool
from . import assistance, completion

_POOL = "jupyter_llm_pool"


class _Streaming(APIHandler):
    auth_resource = "jupyter-llm"

    def initialize(self) -> None:
        self._hung_up = Cancellation()

    def on_connection_close(self) -> None:
        self._hung_up.cancel()

    async def respond(self, sent: JsonObject) -> None:
        raise NotImplementedError

    @web.authenticated
    @authorized
    async def post(self) -> None:
        with contextlib.suppress(iostream.StreamClosedError):
            try:
                await self.respond(self.get_json_body() or {})
            except LLMError as problem:
                await self.send({"error": f"{problem.finding.summary} {problem.finding.fix}"})

    async def send(self, message: JsonObject) -> None:
        self.write(json.dumps(message) + "\n")
        await self.flush()

    async def backend(self, name: str) -> Backend:
        if _POOL not in self.settings:
            self.settings[_POOL] = ModelPool(root=expand_home(self.settings["server_root_dir"]))
        return backend_of(await self.settings[_POOL].get(name, {}))

    async def answer(self, backend: Backend, request: Generate, *, without: str = "") -> AnswerStream:
        """Sends its text as it comes, less the start that it was made to repeat."""
        if self._hung_up.requested:
            raise iostream.StreamClosedError
        stream = AnswerStream(backend.submit, request)
        self._hung_up.on_cancel(stream.cancel)
        sent = len(without)
        ended = False
        with stream.cancel_on_error():
            stream.start()
            seen = 0
            while not ended:
                ended = await stream.wait_async(beyond=seen) is not None
                seen = len(stream.events)
                new = stream.text[sent:]
                sent += len(new)
                if new:
                    await self.send({"text": new})
        if stream.result(Answer).finish_reason == "cancelled":
            raise iostream.StreamClosedError
        return stream


class Complete(_Streaming):
    async def respond(self, sent: JsonObject) -> None:
        cursor = requests.read(sent, completion.Cursor)
        backend = await self.backend(cursor.model)
        request, typed = completion.completion_request(cursor, backend.status().context or DEFAULT_CTX)
        await self.answer(backend, request, without=typed)


class Assist(_Streaming):
    async def respond(self, sent: JsonObject) -> None:
        task = requests.read(sent, assistance.Task)
        backend = await self.backend(task.model)
        status = backend.status()
        request = assistance.request_for(task, backend.info.defaults, status.context or DEFAULT_CTX)
        stream = await self.answer(backend, request)
        warnings = [found.summary for found in (*status.findings, *stream.notices) if found.severity != "info"]
        result = stream.text
        if task.action != "explain":
            result = assistance.replacement(task, stream.result(Answer), result)
        await self.send({"result": result, "warnings": list(dict.fromkeys(warnings))})
