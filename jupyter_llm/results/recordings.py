"""What a checkpoint records of each model, so that its results can be found where the model is not."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from ..backends.base import Backend, ChatDefaults, ModelId, Status
from ..backends.origin import Origin
from ..backends.recorded import NOWHERE, RecordedBackend
from ..core.findings import LLMError
from ..core.options import CallOptions
from ..core.paths import expand_home
from ..core.replay import settings
from ..files.prefixes import NO_PREFIXES, Prefixes
from ..protocol.messages import Role, text_message
from .journal import CHECKPOINT, INDEX, Format
from .keys import seal
from .lines import Line, Lines, lines_of

_MOST_FILES_SEARCHED = 5000


class Recording(msgspec.Struct, frozen=True):
    """Its prompts are sealed."""

    portable_origin: str
    name: str
    id: ModelId
    context: int | None
    sees: bool
    embeds: bool
    options: dict[str, Any]
    messages: list[tuple[Role, str]]
    template: str | None
    prefixes: Prefixes = NO_PREFIXES


def recording_line(backend: Backend, model: ModelId) -> Line:
    info = backend.info
    status = backend.status()
    options = info.defaults.options.named()
    template = info.defaults.template
    if "system" in options:
        options["system"] = seal(options["system"])
    recording = Recording(
        portable_origin=info.origin.portable,
        name=info.name,
        id=model,
        context=status.context,
        sees=status.sees,
        embeds=status.embeds,
        options=options,
        messages=[(message.role, seal(message.text)) for message in info.defaults.messages],
        template=template and seal(template),
        prefixes=status.prefixes,
    )
    fields: Line = msgspec.json.decode(msgspec.json.encode(recording))  # as it will be read back
    return {"key": f"model/{info.origin.exact}"} | fields


def recording_in(lines: Lines, origin: Origin) -> Recording | None:
    """A file that was loaded from another folder counts, unless two of that name were."""
    found = {}
    for _, line in lines.read(lines.keys_in("model")):
        with contextlib.suppress(msgspec.ValidationError):
            found[line["key"]] = msgspec.convert(line, Recording)
    if f"model/{origin.exact}" in found:
        return found[f"model/{origin.exact}"]
    alike = {each.id: each for each in found.values() if each.portable_origin == origin.portable}
    return next(iter(alike.values())) if len(alike) == 1 else None


def adopt(backend: RecordedBackend, recording: Recording) -> None:
    messages = [text_message(role, text) for role, text in recording.messages]
    defaults = ChatDefaults(CallOptions(**recording.options), messages, recording.template)
    status = Status(
        replace(NOWHERE, ctx=recording.context),
        held=True,
        sees=recording.sees,
        embeds=recording.embeds,
        prefixes=recording.prefixes,
    )
    backend.become(replace(backend.info, name=recording.name, defaults=defaults), recording.id, status)


def recording_nearby(origin: Origin) -> tuple[Path, Recording] | None:
    """A load names no checkpoint, so it looks at the notebook's, and at those in and just below the working folder."""
    for path, kind in _files_nearby():
        with contextlib.suppress(LLMError):
            recording = recording_in(lines_of(path.absolute(), kind), origin)
            if recording:
                return path, recording
    return None


def _files_nearby() -> Iterator[tuple[Path, Format]]:
    if isinstance(settings.checkpoint, str | os.PathLike):
        yield expand_home(settings.checkpoint), CHECKPOINT
    with contextlib.suppress(OSError):
        paths = itertools.chain(Path().iterdir(), Path().glob("*/*.jsonl"))
        for path in filter(os.path.isfile, itertools.islice(paths, _MOST_FILES_SEARCHED)):
            with contextlib.suppress(OSError), path.open("rb") as file:
                start = file.readline(100)
                yield from ((path, kind) for kind in (CHECKPOINT, INDEX) if kind.header in start)
