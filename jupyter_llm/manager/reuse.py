"""Whether a running worker can serve a load. Pure."""

from __future__ import annotations

from ..core.findings import Finding, finding
from ..core.options import Options, split_endpoint
from ..protocol.record import Record
from .devices.inventory import names_card

# Only these can force a reload, and only if the caller named them.
PLACEMENT_OPTIONS = ("gpu", "rpc", "gpu_layers", "tensor_split", "cpu_moe", "kv_type", "strict", "ctx")


def conflicts(record: Record, options: Options) -> dict[str, str]:
    """Each named option that the worker does not satisfy, with what it has instead."""
    layout = record.layout
    cards = [device for device in layout.devices if not device["endpoint"]]
    endpoints = {device["endpoint"] for device in layout.devices if device["endpoint"]}
    offloaded = sum(device["layers"] for device in layout.devices)

    def on_these_cards(words: list[str]) -> bool:
        return len(words) == len(cards) and all(any(names_card(w, c["index"], c["uuid"]) for w in words) for c in cards)

    def satisfied(name: str, wanted: object) -> bool:
        if wanted == record.named.get(name) and name != "ctx":
            return True
        match name, wanted:
            case "gpu", list(words):
                return on_these_cards(words)
            case "gpu", _:
                return not cards and ("rpc" in options or not endpoints)
            case "rpc", list(entries):
                budgets = dict(map(split_endpoint, entries))
                used = {
                    e: sum(record.planned[d["id"]] for d in layout.devices if d["endpoint"] == e) for e in endpoints
                }
                return budgets.keys() == endpoints and all(b is None or used[e] <= b for e, b in budgets.items())
            case "gpu_layers", int(layers):
                return offloaded == (record.total_layers if layers < 0 else min(layers, record.total_layers))
            case "strict", _:
                return not wanted or offloaded == record.total_layers or options.get("gpu") == "cpu"
            case "ctx", int(tokens):
                return layout.ctx >= tokens
        return name in ("cpu_moe", "kv_type") and getattr(layout, name) == wanted

    has = {
        "gpu": ",".join(str(card["index"]) for card in cards) or "cpu",
        "rpc": ",".join(sorted(endpoints)) or "none",
        "gpu_layers": offloaded,
        "tensor_split": record.named.get("tensor_split", "automatic"),
        "cpu_moe": layout.cpu_moe,
        "kv_type": layout.kv_type,
        "strict": False,
        "ctx": layout.ctx,
    }
    return {
        name: f"`{name}` changed from {_spelt(has[name])} to {_spelt(options[name])}"
        for name in PLACEMENT_OPTIONS
        if name in options and not satisfied(name, options[name])
    }


def _spelt(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def unapplied(record: Record, options: Options) -> list[Finding]:
    """The load-time options that are not worth a reload, where the shared worker differs."""
    has = {
        "mlock": record.named.get("mlock", False),
        "threads": record.threads,
        "parallel": record.layout.parallel,
    }
    differing = [
        f"{name}={options[name]} (it has {value})" for name, value in has.items() if options.get(name, value) != value
    ]
    summary = f"The running worker is shared, so this was not applied: {', '.join(differing)}."
    return [finding("option-not-applied", summary)] if differing else []
