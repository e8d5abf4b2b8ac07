"""What to say about a cause in a log, in the terms of the tool that wrote it."""

from __future__ import annotations

from ...core.causes import CAUSES
from ..parse.conclusion import cause_of
from ..parse.facts import number_in
from .advice import FIXES, OWN_FIXES, VARIANTS
from .settings import OLLAMA_VARIABLES, settings_of
from .writer import OURS, Writer

__all__ = ["OURS", "Writer", "describe", "prescribe"]

_ANSWER_TOKENS = 512  # a context that only just holds the prompt leaves no room to answer
_USER_PORTS = range(1024, 65535)
_SPARE_PORT = 8081


def describe(kind: str, values: dict[str, str]) -> str:
    cause = cause_of(kind)
    summary = VARIANTS.get(kind) or CAUSES[cause].summary
    if "needed" in values and "limit" in values:
        unit = " tokens" if cause == "context-overflow" else ""
        return f"{summary} It needs {values['needed']}{unit}, and the limit is {values['limit']}."
    if cause == "port-in-use" and "port" in values:
        return f"{summary} It is port {values['port']}."
    return summary


def prescribe(kind: str, values: dict[str, str], writer: Writer) -> str:
    cause = cause_of(kind)
    if writer.tool == OURS:
        return CAUSES[cause].fix
    own = OWN_FIXES.get(writer.tool, {})
    advice = own.get(kind) or FIXES.get(kind) or own.get(cause) or FIXES.get(cause)
    if not advice:
        return CAUSES[cause].fix
    numbers = {"tokens": _enough_tokens(values), "free_port": _another_port(values), "options": values.get("options")}
    # Settings have numbers of their own to fill in.
    fix = advice.format_map(settings_of(writer) | {name: f"{{{name}}}" for name in numbers}).format_map(numbers)
    if cause == "context-overflow" and numbers["tokens"] == "N":
        fix += " N is a number of tokens above the input's length."
    if writer.tool == "Ollama" and any(prefix in fix for prefix in ("`OLLAMA_", "`HSA_", "`HTTPS_", "`GGML_")):
        return f"{fix} {OLLAMA_VARIABLES}"
    return fix


def _enough_tokens(values: dict[str, str]) -> str:
    needed = number_in(values.get("needed", ""))
    limit = number_in(values.get("limit", ""))
    if needed:
        return str(1 << (needed + _ANSWER_TOKENS - 1).bit_length())
    return str(2 * limit or "N")


def _another_port(values: dict[str, str]) -> int:
    port = number_in(values.get("port", ""))
    return port + 1 if port in _USER_PORTS else _SPARE_PORT
