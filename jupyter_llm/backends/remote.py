"""A model on an OpenAI-compatible server."""

from __future__ import annotations

import math
import struct
import threading
from collections.abc import Iterator
from dataclasses import replace

from ..core.cancellation import Cancellation
from ..core.findings import as_finding, error, finding
from ..core.json_values import JsonObject
from ..core.storage import digest
from ..protocol.events import Answer, Cancelled, Embedded, Failed, Text
from ..protocol.requests import Chat, Embed, Generate, ModelRequest
from . import openai_format
from .base import Handler, ModelId, Status, Submit, UnmeasuredPlacement
from .dialect import Dialect
from .endpoint import ATTEMPTS, Endpoint
from .recipe import RemoteRecipe
from .refusals import RefusedError
from .served_models import MALFORMED, Description

DEFAULT_PARALLEL = 8
_Events = Iterator[Text | Answer | Embedded]


class RemoteBackend:
    def __init__(self, endpoint: Endpoint, recipe: RemoteRecipe) -> None:
        self._endpoint = endpoint
        self._recipe = recipe
        self._model = recipe.model
        self._dialect = Dialect()
        self._description = Description(endpoint, recipe.model, recipe.description)
        self._places = threading.BoundedSemaphore(recipe.parallel)
        self.info = recipe.info
        self.held = False

    def recipe(self) -> JsonObject:
        return replace(self._recipe, description=self._description.latest).as_data()

    def status(self) -> Status:
        return Status(
            UnmeasuredPlacement(f"{self._endpoint.host} (remote, unverified)"),
            [finding("remote-unencrypted")] if self._endpoint.exposes_key else [],
            held=self.held,
            connected=True,
            concurrency=self._recipe.parallel,
            sees=True,
        )

    def ensure_loaded(self) -> Status:
        self.held = True
        return self.status()

    def model_id(self, *, portable: bool) -> ModelId:
        """By the first address, so that a checkpoint outlasts the adding of servers."""
        version = self._recipe.version or (self._description.current() if portable else None)
        return ModelId(digest([self._recipe.urls[0], self._model, version], 32))

    def occupies_memory(self) -> bool:
        return False

    def submit(
        self, request: ModelRequest, handler: Handler, cancellation: Cancellation, attempts: int = ATTEMPTS
    ) -> None:
        if isinstance(request, Generate):
            body = openai_format.as_body(request, self._model)
            events = self._generate(request, body, cancellation, attempts)
        elif isinstance(request, Embed) and not request.truncate and request.query is None:
            events = self._embed(request, cancellation, attempts)
        else:
            fix = "Load the model here with `%llm_load`."
            raise error("unsupported", "OpenAI's API has no way to do that.", fix=fix)
        self.held = True
        threading.Thread(target=self._relay, args=(events, handler, cancellation), daemon=True).start()

    def open_batch(self) -> Submit:
        return self.submit  # unloading frees nothing, so it need not end anything

    def unload(self) -> None:
        self.held = False

    def _relay(self, events: _Events, handler: Handler, cancellation: Cancellation) -> None:
        try:
            with self._places:
                if cancellation.requested:
                    raise ConnectionAbortedError
                for event in events:
                    handler(event)
        except Exception as problem:
            if cancellation.requested:
                handler(Cancelled())
            elif isinstance(problem, MALFORMED):
                handler(Failed(self._endpoint.unreachable(problem).finding))
            else:
                handler(Failed(as_finding(problem)))

    def _generate(self, request: Generate, body: JsonObject, cancellation: Cancellation, attempts: int) -> _Events:
        route = "/chat/completions"
        if not isinstance(request.prompt, Chat):
            route = "/completions"
            if request.options.max_tokens is None:
                body = body | {"max_tokens": self._tokens_left(body, cancellation, attempts)}
        while True:
            sent = self._dialect.adapted(body)
            chunks = self._endpoint.stream(route, sent, cancellation, attempts)
            try:
                yield from openai_format.as_events(chunks, request, self._dialect.remarks(body))
                return
            except RefusedError as refusal:  # a field is refused before any text has come
                if not self._dialect.learn(refusal, sent):
                    raise

    def _tokens_left(self, body: JsonObject, cancellation: Cancellation, attempts: int) -> int | None:
        """What a completion's prompt leaves of the context, on a server that lists its context as vLLM does.

        vLLM may take a null `max_tokens` for its default of 16, and refuses one that does not fit. So a completion of
        one token counts the prompt first, which also puts it in the server's prefix cache.
        """
        served = self._endpoint.call("/models", None, cancellation, attempts)["data"] or []
        context = next((entry.get("max_model_len") for entry in served if entry["id"] == self._model), None)
        if not isinstance(context, int):
            return None
        chunks = self._endpoint.stream("/completions", body | {"max_tokens": 1}, cancellation, attempts)
        counts = [int(chunk["usage"]["prompt_tokens"]) for chunk in chunks if chunk.get("usage")]
        if not counts:
            return None
        return max(1, context - counts[-1])

    def _embed(self, request: Embed, cancellation: Cancellation, attempts: int) -> _Events:
        body = {"model": self._model, "input": request.texts}
        rows = self._endpoint.call("/embeddings", body, cancellation, attempts)["data"]
        if len(rows) != len(request.texts):
            raise ValueError(f"{len(rows)} vectors came for {len(request.texts)} texts")
        values: list[float] = []
        for number, row in enumerate(sorted(rows, key=lambda row: row["index"])):
            length = math.hypot(*row["embedding"])
            if not 0 < length < math.inf:
                text = request.number_of(number)
                raise error("not-a-number", f"The server's vector for text {text} is NaN, infinite or all zeros.")
            values += [value / length for value in row["embedding"]]
        yield Embedded(struct.pack(f"<{len(values)}f", *values))
