"""The files by which a worker is found."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from ..core.findings import Finding
from ..core.options import LoadOptions
from ..core.storage import FileStamp, despite_sharing, is_locked, write_atomically
from . import framing
from .events import WorkerState

READY_MARK = "jupyter-llm: loaded\n"  # in a worker's log
EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
_LOG_TAIL = 32 * 1024
SOCKET_FOLDER_PREFIX = "jllm-"


@dataclass(frozen=True)
class Target:
    """A device that could take layers. `free` has had the margin taken off."""

    id: str
    label: str
    free: int
    index: int | None = None
    uuid: str = ""
    engine_name: str = ""
    endpoint: str = ""
    remote_index: int = 0
    shares_ram: bool = False


@dataclass(frozen=True)
class Offload:
    """The layers that one device takes."""

    target: Target
    layers: int
    engine_name: str = ""  # of a local card, in a worker that sees only its own

    @property
    def buffer(self) -> str:
        """What the engine's log calls its memory."""
        return self.engine_name or f"RPC{self.target.remote_index}[{self.target.endpoint}]"


@dataclass(frozen=True)
class ProjectorLayout:
    path: str
    offloaded: bool = False  # to the first card
    image_tokens: int | None = None  # the most for one image; None leaves the model's own limit


@dataclass(frozen=True)
class DraftLayout:
    path: str
    layers: int  # offloaded, to the first card: all of them, or none


@dataclass
class Layout:
    """What the engine is told."""

    ctx: int
    parallel: int
    kv_type: str = "f16"
    expert_layers_in_ram: tuple[int, ...] = ()  # offloaded layers, but for their experts
    offloads: list[Offload] = field(default_factory=list)
    embeds: bool = False
    ranks: bool = False
    prefixes: tuple[str, str] = ("", "")  # of a query and of a passage. Clients add them
    adapter: str | None = None
    projector: ProjectorLayout | None = None
    draft: DraftLayout | None = None

    def of_draft(self) -> Layout:
        """The draft's own layout. Its cache is always f16, as its heads may not divide into another type's blocks."""
        layers = self.draft.layers if self.draft else 0
        offloads = [replace(self.offloads[0], layers=layers)] if layers else []
        return Layout(self.ctx, self.parallel, offloads=offloads)

    @property
    def gpu_layers(self) -> int:
        return sum(offload.layers for offload in self.offloads)

    @property
    def cards(self) -> list[Target]:
        return [offload.target for offload in self.offloads if not offload.target.endpoint]

    @property
    def remote_devices(self) -> list[Target]:
        return [offload.target for offload in self.offloads if offload.target.endpoint]

    @property
    def endpoints(self) -> set[str]:
        return {device.endpoint for device in self.remote_devices}


@dataclass(frozen=True)
class Growth:
    """An automatic context has grown into free memory, and gives it back when another model needs it."""

    base_ctx: int
    bytes_per_token: dict[str, float]  # by device id


@dataclass
class Record:
    """A worker's registration: written by its launcher, then kept up by the worker."""

    name: str
    path: str
    files: list[FileStamp]  # of each part, and of its adapter
    engine: str
    layout: Layout
    total_layers: int
    named: LoadOptions  # the options that callers chose
    visibility: dict[str, str]  # the launcher's variables that hide cards
    reachable: list[str]  # the cards that the launcher could open
    threads: int
    planned: dict[str, int]  # bytes by device id, reserved until the worker is ready
    secret: str
    findings: list[Finding] = field(default_factory=list)
    replaces: list[str] = field(default_factory=list)  # workers that must exit before this one loads
    reload_reason: str = ""
    growth: Growth | None = None
    projector_file: FileStamp | None = None  # it is here even if it proved unusable
    draft_files: list[FileStamp] = field(default_factory=list)
    needlessly_split: bool = False  # each of its several cards had room for all of it
    pid: int = 0
    address: str | int = ""  # a socket's path, or a loopback port
    state: WorkerState = "loading"

    def freed_by(self, ctx: int) -> dict[str, int]:
        """Bytes by device id, if its context shrank to this."""
        if not self.growth:
            return {}
        tokens = max(0, self.layout.ctx - ctx)
        return {device: int(size * tokens) for device, size in self.growth.bytes_per_token.items()}

    def shrink_to(self, ctx: int) -> None:
        for device, size in self.freed_by(ctx).items():
            self.planned[device] -= size
        self.layout.ctx = ctx


@dataclass(frozen=True)
class WorkerFiles:
    folder: Path
    id: str

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.id}.{suffix}"

    def write(self, record: Record) -> None:
        # Every protocol version keeps these three at the top, so that any release can stop any worker.
        envelope = {"protocol": framing.VERSION, "name": record.name, "pid": record.pid}
        write_atomically(self.path("json"), json.dumps({**envelope, "record": asdict(record)}))

    def envelope(self) -> dict[str, Any]:
        try:
            return dict(json.loads(despite_sharing(self.path("json").read_bytes)))
        except (OSError, ValueError, TypeError):
            return {}

    def read(self) -> Record | None:
        """None if it is gone, or of another protocol version."""
        envelope = self.envelope()
        if envelope.get("protocol") != framing.VERSION:
            return None
        return msgspec.convert(envelope["record"], Record)

    def alive(self) -> bool:
        """A worker holds its lock for life; unlike a pid, that cannot be stale."""
        return is_locked(self.path("lock"))

    def open_log(self) -> int:
        return os.open(self.path("log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def log_tail(self) -> str:
        try:
            with self.path("log").open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
                return log.read().decode(errors="replace")
        except OSError:
            return ""

    def remove(self) -> None:
        record = self.read()
        if record and (elsewhere := Path(str(record.address))).parent.name.startswith(SOCKET_FOLDER_PREFIX):
            with contextlib.suppress(OSError):
                elsewhere.unlink(missing_ok=True)
                if elsewhere.parent != self.folder:
                    elsewhere.parent.rmdir()
        with contextlib.suppress(OSError):
            despite_sharing(self.path("json").unlink)
        for path in self.folder.glob(f"{self.id}.*"):
            with contextlib.suppress(OSError):
                path.unlink()
