"""A model that is served elsewhere."""

from __future__ import annotations

import array
import base64
import http.client
import math
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..backends import openai_format
from ..backends.endpoint import Canceller, Endpoint
from ..backends.local import Cancel
from ..core import options as declared
from ..core.findings import Finding, as_finding, error, finding, suggest
from ..files.source import Source
from ..manager.connection import Handler
from ..protocol.framing import Message
from ..views.blocks import Block, Callout, Note, Title
from ..views.viewable import Viewable
from .model import Model
from .session import DEFAULT

_MALFORMED = (OSError, http.client.HTTPException, ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class RemotePlacement(Viewable):
    """Nothing about it can be measured from here."""

    where: str
    gpu_layers: None = None
    total_layers: None = None
    devices: tuple[()] = ()

    def _blocks(self) -> Iterable[Block]:
        yield Note("Where the server runs it cannot be verified from here. Your prompts go to that server.")


class RemoteLink:
    unloaded, gone = False, True

    def __init__(self, endpoint: Endpoint, model: str, parallel: int) -> None:
        self.endpoint, self._model, self.window = endpoint, model, parallel
        self.source, self.version = Source(Path(), model), [endpoint.url, model]
        self._places = threading.BoundedSemaphore(parallel)

    def submit(self, request: Message, handler: Handler) -> Cancel:
        if request["op"] not in ("generate", "embed") or request.get("truncate"):
            raise error(
                "unsupported", "OpenAI's API has no way to do that.", fix="Load the model here with `%llm_load`."
            )
        body = openai_format.as_body(request, self._model) if request["op"] == "generate" else None
        canceller = Canceller()
        threading.Thread(target=self._run, args=(request, body, handler, canceller), daemon=True).start()
        return canceller.cancel

    def _run(self, request: Message, body: Message | None, handler: Handler, canceller: Canceller) -> None:
        first_text = None
        try:
            with self._places:
                for event in self._events(request, body, canceller):
                    first_text = first_text or time.monotonic()
                    handler({**event, "seconds": time.monotonic() - first_text} if event["event"] == "done" else event)
        except Exception as problem:
            found = as_finding(self.endpoint.unreachable(problem) if isinstance(problem, _MALFORMED) else problem)
            handler(
                {"event": "done", "finish_reason": "cancelled"}
                if canceller.is_set()
                else {"event": "error", "finding": asdict(found)}
            )

    def _events(self, request: Message, body: Message | None, canceller: Canceller) -> Iterator[Message]:
        if canceller.is_set():
            raise ConnectionAbortedError
        if body:
            route = "/chat/completions" if "messages" in body else "/completions"
            yield from openai_format.as_events(self.endpoint.stream(route, body, canceller), request)
            return
        rows = self.endpoint.call("/embeddings", {"model": self._model, "input": request["texts"]}, canceller)["data"]
        values = array.array("f")
        for row, _ in zip(sorted(rows, key=lambda row: row["index"]), request["texts"], strict=True):
            length = math.hypot(*row["embedding"]) or 1
            values.extend(value / length for value in row["embedding"])
        if sys.byteorder == "big":
            values.byteswap()
        yield {"event": "done", "vectors": base64.b64encode(values).decode()}

    def unload(self) -> None:
        self.unloaded = True


class RemoteModel(Model):
    _link: Any

    @property
    def path(self) -> Any:
        return None

    @property
    def pid(self) -> Any:
        return None

    @property
    def placement(self) -> Any:
        return RemotePlacement(f"{self._link.endpoint.host} (remote, unverified)")

    @property
    def findings(self) -> list[Finding]:
        return [finding("remote-unencrypted")] if self._link.endpoint.exposes_key else []

    def _blocks(self) -> Iterable[Block]:
        yield Title(self.name, self.placement.where)
        yield from self.placement._blocks()
        yield from map(Callout, self.findings)


def connect(url: str, model: str | None = None, api_key: str | None = None, **options: Any) -> Model:
    """A model on an OpenAI-compatible server. The key defaults to `JUPYTER_LLM_API_KEY`."""
    named = declared.validate(declared.CONNECT, {"model": model, **options})
    endpoint = Endpoint(url, api_key if api_key is not None else os.environ.get("JUPYTER_LLM_API_KEY") or None)
    try:
        served = [str(entry["id"]) for entry in endpoint.call("/models", None, Canceller(), attempts=2)["data"] or []]
    except _MALFORMED as problem:
        raise endpoint.unreachable(problem) from None
    wanted = named.get("model")
    found = [name for name in served if name == wanted] or [
        name for name in served if wanted in (None, name.removesuffix(":latest"))
    ]
    if len(found) != 1:
        summary = (
            f"{endpoint.url} has no model called {wanted}."
            if wanted
            else f"{endpoint.url} serves {len(served)} models."
        )
        fix = suggest(wanted or "", served, "Name one with `--model`.")
        raise error("model-ambiguous" if found else "remote-refused", summary, f"It has: {', '.join(served[:50])}", fix)
    link: Any = RemoteLink(endpoint, found[0], named.get("parallel", 8))
    return DEFAULT._remember(RemoteModel(named.get("name", found[0]), link))
