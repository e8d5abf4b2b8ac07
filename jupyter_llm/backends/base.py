"""All that is needed from whatever runs a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ..core.cancellation import Cancellation
from ..core.findings import Finding
from ..core.json_values import JsonObject
from ..core.options import CallOptions
from ..files.prefixes import NO_PREFIXES, Prefixes
from ..files.source import Source
from ..protocol.events import Outcome, Update
from ..protocol.messages import ChatMessage
from ..protocol.placement import Placement
from ..protocol.requests import ModelRequest
from ..views.blocks import Block, Note
from ..views.viewable import Viewable
from .origin import Origin

Handler = Callable[[Update | Outcome], None]
Submit = Callable[[ModelRequest, Handler, Cancellation], None]


class ModelId(NamedTuple):
    """All of a model that a stored result depends on."""

    weights: str  # a digest of its files, or of what is known of a server's model
    kv_type: str = ""
    projector: str = ""  # only answers about images depend on it,
    image_tokens: int | None = None  # and on this


@dataclass(frozen=True)
class ChatDefaults:
    """What every chat gets, from a Modelfile or from the load."""

    options: CallOptions = field(default_factory=CallOptions)
    messages: Sequence[ChatMessage] = ()
    template: str | None = None


@dataclass(frozen=True)
class Info:
    """What is known without a worker or a server."""

    name: str
    origin: Origin
    defaults: ChatDefaults = field(default_factory=ChatDefaults)
    source: Source | None = None  # its files, if they are here
    addresses: frozenset[str] = frozenset()  # of the servers that its prompts go to

    @property
    def is_remote(self) -> bool:
        """Such a model gives neither tokens nor the probabilities of labels."""
        return bool(self.addresses)


@dataclass(frozen=True)
class UnmeasuredPlacement(Viewable):
    where: str
    note: str = "Where the server runs it cannot be verified from here. Your prompts go to that server."
    gpu_layers: None = None
    total_layers: None = None
    devices: tuple[()] = ()
    ctx: int | None = None
    parallel: None = None

    def _blocks(self) -> Iterable[Block]:
        yield Note(self.note)


@dataclass(frozen=True)
class Status:
    """As of its latest load, even if that worker has gone."""

    placement: Placement | UnmeasuredPlacement | None = None  # None before the first
    findings: Sequence[Finding] = ()
    pids: tuple[int, ...] = ()
    started: bool = False  # a worker was started for it, rather than shared
    held: bool = False  # it has been loaded or used since it was last unloaded
    connected: bool = False  # a request would not wait for a load
    concurrency: int = 1  # how many requests keep it busy
    sees: bool = False  # only its server can rule that out for a remote model
    embeds: bool = False
    prefixes: Prefixes = NO_PREFIXES

    @property
    def context(self) -> int | None:
        return self.placement.ctx if self.placement else None


class Backend(Protocol):
    """It owns the state of one model in this process, and is safe to use from any thread."""

    @property
    def info(self) -> Info: ...

    def status(self) -> Status:
        """It never loads the model."""

    def model_id(self, *, portable: bool) -> ModelId:
        """Of the model that would answer now. A portable one holds on any machine, and may be slow to get."""

    def ensure_loaded(self) -> Status:
        """A model that was unpickled has had no load until now."""

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        """Never blocks. The handler gets the request's events, on any thread, and must not block either."""

    def open_batch(self) -> Submit:
        """Like `submit`, for the many requests of one job. It ends if the model is unloaded, or its file changes."""

    def unload(self) -> None: ...

    def occupies_memory(self) -> bool:
        """On this machine, for whomever."""

    def recipe(self) -> JsonObject:
        """Plain data from which another process can make its own. It holds no secret."""


class Handle:
    """A backend under a name. `Model` is one, and work that takes a model needs no more of it."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self._backend = backend


def backend_of(model: Handle) -> Backend:
    """As an attribute, it would be part of the public interface."""
    return model._backend  # noqa: SLF001
