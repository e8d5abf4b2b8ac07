"""Gives a model the projector and the adapter that were named for it, or that came with it."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from ...core.findings import Finding, LLMError, error, invalid
from ...core.options import LoadOptions
from ...core.paths import expand_home
from .. import hub, names
from ..convert import cache, peft
from ..header import read_header
from ..source import Source
from .adapter import check_adapter
from .projector import beside, check_projector


def with_companions(source: Source, options: LoadOptions) -> Source:
    """Fetched, converted and checked."""
    return _with_adapter(_with_projector(source, options.projector), options.adapter)


def left_out(problem: Finding) -> Finding:
    """A projector that nobody named must not keep a model from answering text."""
    return replace(problem, severity="warning", summary=f"The model cannot see images. {problem.summary}")


def _with_projector(source: Source, named: str | bool | None) -> Source:
    if named is False:
        return replace(source, projector=None, remote=source.remote and replace(source.remote, projector=None))
    if named:
        path = _named_projector(str(named), source)
        check_projector(read_header(path))
        return replace(source, projector=path)
    found = source.projector or beside(source.path)
    try:
        if found:
            check_projector(read_header(found))
    except LLMError as problem:
        return replace(source, projector=None, findings=[*source.findings, left_out(problem.finding)])
    return replace(source, projector=found)


def _named_projector(text: str, source: Source) -> Path:
    path = expand_home(text)
    if path.is_dir():
        found = names.projectors_for(source.path.name, os.listdir(path), published_together=True)
        if not found:
            raise error("projector-unusable", f"{path} has no `mmproj` file for this model.", fix="Name the file.")
        return path / found[0]
    reference = hub.parse(text)
    if reference and not os.path.lexists(path):
        return hub.fetch_projector(*reference, source.path.name)
    return path


def _with_adapter(source: Source, named: str | bool | None) -> Source:
    if named is False or not (named or source.adapter):
        return replace(source, adapter=None)
    place = _adapter_place(str(named or source.adapter))
    model = replace(source, adapter=None).describe()
    path = place
    if place.is_dir():
        path = cache.convert_adapter(place, peft.head_size_of(model))
    findings = check_adapter(read_header(path), model)
    name = source.name
    if named:  # a Modelfile has named the two together
        name = f"{source.name}+{_adapter_name(str(named), place)}"
    return replace(source, adapter=path, name=name, findings=[*source.findings, *findings])


def _adapter_place(text: str) -> Path:
    """A GGUF file, or a PEFT folder."""
    path = expand_home(text)
    reference = hub.parse(text)
    if reference and not os.path.lexists(path):
        path = hub.fetch_adapter(*reference)
    if path.is_file() and path.name in (peft.CONFIG, peft.WEIGHTS, peft.PICKLED):
        return path.parent
    if not path.is_dir() or (path / peft.CONFIG).exists():
        return path
    files = sorted(filter(names.is_gguf_name, os.listdir(path)))
    if len(files) != 1:
        raise invalid(f"{path} holds no {peft.CONFIG}, and {len(files)} GGUF files.", "Name the adapter's file.")
    return path / files[0]


def _adapter_name(text: str, place: Path) -> str:
    reference = hub.parse(text)
    if reference and not os.path.lexists(text):
        return reference[0].split("/", 1)[1].replace("/", "-")
    return names.stem(place.name)
