"""Whether a running worker can serve a load."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import psutil

from ..core.findings import Finding, finding
from ..core.options import LoadOptions
from ..core.options.parse import split_endpoint
from ..files.resolve import draft_named_by
from ..files.source import Source
from ..hardware import nvidia
from ..protocol.record import Record, Target
from .devices.inventory import inventory, names_card, reachable, visibility

# Only these can force a reload, and only if the caller named them.
PLACEMENT_OPTIONS = ("gpu", "rpc", "gpu_layers", "tensor_split", "cpu_moe", "kv_type", "strict", "ctx", "image_tokens")


class Wanted:
    """A model's files, the engine build, and the options that a caller named."""

    def __init__(self, source: Source, engine: str, options: LoadOptions) -> None:
        self.files = source.stamps()
        self.projector = source.projector_stamp()
        draft = draft_named_by(options)
        self.draft = draft.stamps() if draft else []
        self.engine = engine
        self.options = options

    @functools.cached_property
    def driver(self) -> nvidia.Driver:
        return nvidia.read_driver()

    def cards_of(self, record: Record) -> list[Target]:
        """With the numbers that they have here, which need not be those of whoever started the worker."""
        cards = record.layout.cards
        if not any(card.uuid for card in cards):
            return cards
        numbers = {unit.uuid: card.index for card in self.driver.cards for unit in (card, *card.instances)}
        return [replace(card, index=numbers.get(card.uuid)) if card.uuid else card for card in cards]

    def is_on_cards(self, record: Record, words: list[str]) -> bool:
        cards = self.cards_of(record)
        if len(words) != len(cards):
            return False
        return all(any(names_card(word, card.index, card.uuid) for word in words) for card in cards)

    def _may_use_cards_of(self, record: Record) -> bool:
        cards = record.layout.cards
        if not cards:
            return True
        here = reachable(self.driver)
        if (visibility(), here) == (record.visibility, record.reachable):
            return True
        if not visibility() and set(record.reachable) <= set(here):
            return True
        granted = {device.uuid for device in inventory().gpus if device.usable and device.uuid}
        return all(card.uuid in granted for card in cards)

    def is_model_of(self, record: Record) -> bool:
        return [path for path, *_ in record.files] == [path for path, *_ in self.files]

    def is_served_by(self, record: Record) -> bool:
        return record.state != "draining" and self.is_model_of(record) and not self.conflicts(record)

    def conflicts(self, record: Record) -> dict[str, str]:
        """Each respect in which a worker of this model will not do, in words."""
        found = {}
        if record.files != self.files:
            found["files"] = "its file changed"
        if record.projector_file != self.projector or (self.options.projector and not record.layout.projector):
            found["projector"] = "its projector changed"
        if self.options.draft is not None and record.draft_files != self.draft:
            found["draft"] = "its draft changed"
        if record.engine != self.engine:
            found["engine"] = "the engine build changed"
        if _has_lost_a_server(record):
            found["servers"] = "one of its RPC servers has gone"
        if not self._may_use_cards_of(record):
            found["visibility"] = "its cards are not among those granted here"
        for name, value in self.options.named(PLACEMENT_OPTIONS).items():
            if not self._satisfied(record, name, value):
                found[name] = f"`{name}` changed from {_spelt(_setting(record, name))} to {_spelt(value)}"
        return found

    def _satisfied(self, record: Record, name: str, value: Any) -> bool:
        layout = record.layout
        if name == "ctx":
            return bool(layout.ctx >= value)
        is_numbered_alike = name != "gpu" or self.cards_of(record) == record.layout.cards
        if value == getattr(record.named, name) and is_numbered_alike:
            return True
        match name:
            case "gpu" if value == "cpu":
                return not layout.cards and (self.options.rpc is not None or not layout.endpoints)
            case "gpu":
                return self.is_on_cards(record, value)
            case "rpc":
                return _is_on_servers(record, value)
            case "gpu_layers":
                layers = record.total_layers if value < 0 else min(value, record.total_layers)
                return layout.gpu_layers == layers and not _has_spilt_experts(record)
            case "strict":
                whole = layout.gpu_layers == record.total_layers and not _has_spilt_experts(record)
                if layout.cards and layout.projector and not layout.projector.offloaded:
                    whole = False
                if layout.draft and not layout.draft.layers:
                    whole = False
                return not value or whole or self.options.gpu == "cpu"
            case "image_tokens":
                return not layout.projector or layout.projector.image_tokens == value
            case "cpu_moe":
                return not value and not layout.expert_layers_in_ram
        return bool(_setting(record, name) == value)

    def unapplied(self, record: Record) -> list[Finding]:
        """The load-time options that are not worth a reload, where the shared worker differs."""
        has = {"mlock": bool(record.named.mlock), "threads": record.threads, "parallel": record.layout.parallel}
        asked = self.options.named(has)
        differing = [f"{name}={value} (it has {has[name]})" for name, value in asked.items() if value != has[name]]
        if not differing:
            return []
        summary = f"The running worker is shared, so this was not applied: {', '.join(differing)}."
        return [finding("option-not-applied", summary, severity="warning")]


def _has_spilt_experts(record: Record) -> bool:
    """In RAM for lack of room, rather than by anyone's choice."""
    return bool(record.layout.expert_layers_in_ram) and not record.named.cpu_moe


def _has_lost_a_server(record: Record) -> bool:
    """An idle worker does not notice. A server takes one client, so the worker's own connections are the only sign."""
    if record.state != "ready" or not record.layout.endpoints:
        return False
    try:
        connections = psutil.Process(record.pid).net_connections("tcp")
    except psutil.Error:
        return False
    ports = [connection.raddr.port for connection in connections if connection.status == psutil.CONN_ESTABLISHED]
    needed = [int(endpoint.rpartition(":")[2]) for endpoint in record.layout.endpoints]
    return any(ports.count(port) < needed.count(port) for port in needed)


def _is_on_servers(record: Record, entries: list[str]) -> bool:
    budgets = dict(map(split_endpoint, entries))
    if budgets.keys() != record.layout.endpoints:
        return False
    for endpoint, budget in budgets.items():
        used = sum(record.planned[device.id] for device in record.layout.remote_devices if device.endpoint == endpoint)
        if budget is not None and used > budget:
            return False
    return True


def _setting(record: Record, name: str) -> object:
    """What a worker has for a placement option."""
    layout = record.layout
    return {
        "gpu": [card.index for card in layout.cards] or "cpu",
        "rpc": sorted(layout.endpoints) or "none",
        "gpu_layers": layout.gpu_layers,
        "tensor_split": record.named.tensor_split or "automatic",
        "cpu_moe": record.named.cpu_moe or "automatic",
        "kv_type": layout.kv_type,
        "strict": False,
        "ctx": layout.ctx,
        "image_tokens": record.named.image_tokens or "automatic",
    }[name]


def _spelt(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
