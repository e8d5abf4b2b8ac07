"""Small views for the panels that poll: the monitor, the picker and the sidebar."""

from __future__ import annotations

import re

from ..core.options import Options
from ..core.units import format_duration, format_size
from ..files.catalog import FoundModel
from ..manager.devices.inventory import Devices
from ..manager.status import WorkerStatus
from ..views.blocks import Bar, Block, Callout, Note
from ..views.viewable import Card, blocks_of


def devices_card(devices: Devices) -> Card:
    blocks: list[Block] = []
    for device in devices:
        busy = "" if device.utilization is None else f" · {device.utilization}% busy"
        label = f"{device.name} · {device.description}{busy}" + ("" if device.usable else " · unusable")
        blocks.append(Bar(label, {"in use": (device.total or 0) - (device.free or 0)}, device.total, "used"))
        blocks += [Note(f"{p.user} (pid {p.pid}): {format_size(p.memory or 0)}") for p in device.processes]
    return Card(*blocks)


def worker_card(worker: WorkerStatus) -> Card:
    activity = f"{worker.running} running · {worker.waiting} waiting · {worker.tokens_per_second:.0f} tokens/s"
    expiry = "never expires" if worker.expires_in is None else f"expires in {format_duration(worker.expires_in)}"
    return Card(
        *(blocks_of(worker.placement) if worker.placement else []),
        Note(f"{activity} · {expiry}" if worker.state == "ready" else worker.state),
        Note(f"Held by {', '.join(worker.holders) or 'nobody'}"),
        *(Callout(found) for found in worker.findings if found.severity != "info"),
    )


def source_of(model: FoundModel) -> str:
    """What loads it from any working folder."""
    return str(model.path) if model.origin == "working folder" else model.name


def load_line(source: str, options: Options) -> str:
    """Code that loads a model. A file's name is untrusted, and IPython evaluates braces in a magic's line."""
    if not re.fullmatch(r"[\w/.~][\w ./:@+,=~()\\-]*", source):
        keywords = "".join(f", {name}={value!r}" for name, value in options.items())
        return f"import jupyter_llm as llm\nllm.load({source!a}{keywords})"
    flags = "".join(f" --{name.replace('_', '-')} {value}" for name, value in options.items())
    return f'%llm_load "{source}"{flags}' if " " in source else f"%llm_load {source}{flags}"
