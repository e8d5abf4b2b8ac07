"""All that a `Model` needs from whatever runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..core.cancellation import Cancellation
from ..core.findings import Finding
from ..core.json_values import JsonObject
from ..files.source import Source
from ..protocol.events import Outcome, Update
from ..protocol.placement import Placement
from ..protocol.requests import ModelRequest
from ..views.blocks import Block, Note
from ..views.viewable import Viewable

Handler = Callable[[Update | Outcome], None]
Submit = Callable[[ModelRequest, Handler, Cancellation], None]


@dataclass(frozen=True)
class RemotePlacement(Viewable):
    """Nothing about it can be measured from here."""

    where: str
    gpu_layers: None = None
    total_layers: None = None
    devices: tuple[()] = ()
    ctx: None = None
    parallel: None = None

    def _blocks(self) -> Iterable[Block]:
        yield Note("Where the server runs it cannot be verified from here. Your prompts go to that server.")


class Backend(Protocol):
    """It owns the state of one model in this process, and is safe to use from any thread."""

    @property
    def source(self) -> Source:
        """Its Modelfile's settings apply to every chat."""

    @property
    def path(self) -> Path | None: ...

    @property
    def pid(self) -> int | None: ...

    @property
    def placement(self) -> Placement | RemotePlacement: ...

    @property
    def findings(self) -> list[Finding]: ...

    @property
    def headline(self) -> str:
        """How and where it is loaded, in a few words."""

    @property
    def context(self) -> int | None:
        """In tokens, if that is known without asking."""

    @property
    def identity(self) -> object:
        """A JSON value for the model that would answer now, wherever its files are. Checkpoints store its hash."""

    @property
    def image_identity(self) -> object:
        """What an answer about an image depends on besides."""

    @property
    def file_identity(self) -> object:
        """What the first release stored instead of `identity`, by which its checkpoints are still found."""

    @property
    def addresses(self) -> frozenset[str]:
        """Of the servers that its prompts are sent to. There are none for a model that was loaded here."""

    @property
    def concurrency(self) -> int:
        """How many requests keep it busy."""

    @property
    def held(self) -> bool:
        """Whether it has been loaded or used since it was last unloaded."""

    @property
    def occupies_memory(self) -> bool:
        """On this machine, for whomever."""

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        """Never blocks. The handler gets the request's events, on any thread, and must not block either."""

    def open_batch(self) -> Submit:
        """Like `submit`, for the many requests of one job. It ends if the model is unloaded, or its file changes."""

    def unload(self) -> None: ...

    def recipe(self) -> JsonObject:
        """Plain data from which another process can make its own. It holds no secret."""


def may_see(backend: Backend) -> bool:
    """Whether it takes images. Only its server can say that of a remote model."""
    return backend.path is None or bool(backend.image_identity)
