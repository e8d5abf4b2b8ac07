"""Small views for the panels that poll: the monitor, the picker and the sidebar."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..core.options.declaration import Keywords
from ..core.units import format_duration, format_size
from ..files.catalog import SERVER_ROOT, WORKING_FOLDER, FoundModel
from ..manager.devices.inventory import Devices
from ..manager.status import WorkerStatus
from ..views.blocks import Bar, Block, Callout, Note
from ..views.viewable import View, blocks_of

_PLAIN_WORD = re.compile(r"[\w/.~][\w ./:@+,=~()\\-]*")


def devices_card(devices: Devices) -> View:
    blocks: list[Block] = []
    for device in devices:
        busy = "" if device.utilization is None else f" · {device.utilization}% busy"
        label = f"{device.name} · {device.description}{busy}" + ("" if device.usable else " · unusable")
        blocks.append(Bar(label, {"in use": (device.total or 0) - (device.free or 0)}, device.total, "used"))
        blocks += [Note(f"{p.user} (pid {p.pid}): {format_size(p.memory or 0)}") for p in device.processes]
    return View(*blocks)


def worker_card(worker: WorkerStatus) -> View:
    return View(
        *(blocks_of(worker.placement) if worker.placement else []),
        *map(Note, _activity(worker)),
        Note(f"Held by {', '.join(dict.fromkeys(worker.holders)) or 'nobody'}"),
        *(Callout(found) for found in worker.findings if found.severity != "info"),
    )


def _activity(worker: WorkerStatus) -> Iterator[str]:
    if worker.state == "draining":
        yield "Unloading, once its answers finish"
    elif worker.state != "ready":
        yield worker.state.capitalize()
        return
    queue = f"{worker.running} running · {worker.waiting} waiting"
    if worker.running or worker.waiting:
        yield " · ".join([queue, *_speeds(worker)])
    elif worker.expires_in is None:
        yield f"{queue} · never expires"
    else:
        yield f"{queue} · expires in {format_duration(worker.expires_in)}"


def _speeds(worker: WorkerStatus) -> Iterator[str]:
    rows = worker.rows_per_second
    if rows >= 1:
        yield f"{_rate(rows)} rows/s"
    elif rows:
        yield f"{_rate(60 * rows)} rows/min"
    if worker.prompt_tokens_per_second:
        yield f"reads {_rate(worker.prompt_tokens_per_second)} prompt tokens/s"
    if worker.tokens_per_second:
        yield f"writes {_rate(worker.tokens_per_second)} tokens/s"


def _rate(number: float) -> str:
    return f"{number:.1f}" if number < 10 else f"{number:,.0f}"


def source_of(model: FoundModel) -> str:
    """What loads it from any working folder."""
    return str(model.path) if model.origin in (WORKING_FOLDER, SERVER_ROOT) else model.name


def load_line(source: str, options: Keywords) -> str:
    """Code that loads a model. A file's name is untrusted, and IPython evaluates braces in a magic's line."""
    words = {name: ",".join(map(str, v)) if isinstance(v, list | tuple) else str(v) for name, v in options.items()}
    has_flags = not any(value is False or value is None for value in options.values())
    if not (has_flags and all(map(_PLAIN_WORD.fullmatch, [source, *words.values()]))):
        keywords = "".join(f", {name}={value!a}" for name, value in options.items())
        return f"import jupyter_llm as llm\nllm.load({source!a}{keywords})"
    line = ["%llm_load", source]
    for name, word in words.items():
        flag = f"--{name.replace('_', '-')}"
        line += [flag] if options[name] is True else [flag, word]
    return " ".join(f'"{word}"' if " " in word else word for word in line)
