"""Which chat template a model is to use, where that is not simply its file's."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..core.findings import error, finding, invalid
from ..core.options.parse import GENERIC_TEMPLATE
from ..core.storage import read_text
from ..core.units import MIB
from .source import Source

_NAME_ONE = "name one in Jinja with `--chat-template FILE`"


def with_template(source: Source, named: str | None) -> Source:
    if named:
        return replace(source, chat_template=named if named == GENERIC_TEMPLATE else _read(Path(named)))
    if not source.has_go_template:
        return source
    info = source.describe()
    if info.embeds:
        return source
    if not info.template:
        summary = f"The only chat template of {source.name} is Ollama's TEMPLATE, which cannot be run here."
        fix = f"Load a newer GGUF of it, or {_NAME_ONE}. `--chat-template {GENERIC_TEMPLATE}` accepts a generic one."
        raise error("chat-template-failed", summary, fix=fix)
    summary = "Ollama's TEMPLATE cannot be run here, so the GGUF's own chat template is used."
    ignored = finding("modelfile-ignored", summary, fix=f"If the two differ, {_NAME_ONE}.")
    return replace(source, findings=[*source.findings, ignored])


def _read(path: Path) -> str:
    text = read_text(path, MIB)
    if "messages" not in text:
        raise invalid(f"{path} is not a chat template, as it never reads `messages`.", "Name a Jinja template.")
    return text
