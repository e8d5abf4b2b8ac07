"""What to say about a cause in a log, in the terms of the tool that wrote it."""

from __future__ import annotations

import re

from ...core.causes import CAUSES
from ...core.units import format_size
from ..parse.conclusion import cause_of
from ..parse.facts import bytes_in, number_in
from .advice import FIXES, LAST_RESORT, OWN_FIXES, VARIANTS
from .settings import settings_of
from .tailoring import Phrases, tailored
from .writer import OURS, Writer

__all__ = ["OURS", "Writer", "describe", "prescribe"]

_ANSWER_TOKENS = 512  # a context that only just holds the prompt leaves no room to answer
_USER_PORTS = range(1024, 65535)
_SPARE_PORT = 8081
_SENTENCE_END = re.compile(r"(?<=\.) ")
_REMEDIES = re.compile(r"\[([^]]*\|[^]]*)\]")
_PHRASE = re.compile(r"\{(\w+)\}")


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
    phrases = tailored(settings_of(writer), writer)
    if writer.situation.number("OLLAMA_CONTEXT_LENGTH") >= number_in(_enough_tokens(values)) > 0:
        phrases["set_context"] = "set `num_ctx` to {tokens} in the request's options, which override the server's"
    # Phrases have numbers of their own to fill in.
    phrases |= {name: f"{{{name}}}" for name in numbers}
    fix = (_written_out(advice, phrases) or _written_out(LAST_RESORT, phrases)).format_map(numbers)
    if cause == "context-overflow" and numbers["tokens"] == "N":
        fix += " N is a number of tokens above the input's length."
    lacking = bytes_in(values.get("needed", "")) - bytes_in(values.get("limit", ""))
    if lacking > 0:
        fix = f"It lacks {format_size(lacking)}. {fix}"
    if writer.tool == "Ollama" and any(prefix in fix for prefix in ("`OLLAMA_", "`HSA_", "`HTTPS_", "`GGML_")):
        return f"{fix} Set variables where the server starts ({phrases['where_variables_go']}), and restart it."
    return fix


def _written_out(advice: str, phrases: Phrases) -> str:
    """The advice with its phrases filled in, without the remedies and sentences that have a pointless one."""

    def helps(text: str) -> bool:
        return all(phrases[name] is not None for name in _PHRASE.findall(text))

    def one_of(remedies: re.Match[str]) -> str:
        *others, last = [remedy for remedy in remedies[1].split("|") if helps(remedy)] or [remedies[1]]
        return f"{', '.join(others)}, or {last}" if others else last

    sentences = [_REMEDIES.sub(one_of, sentence) for sentence in _SENTENCE_END.split(advice)]
    filled = [sentence.format_map(phrases) for sentence in sentences if helps(sentence)]
    return " ".join(sentence[0].upper() + sentence[1:] for sentence in filled)


def _enough_tokens(values: dict[str, str]) -> str:
    needed = number_in(values.get("needed", ""))
    limit = number_in(values.get("limit", ""))
    if needed:
        return str(1 << (needed + _ANSWER_TOKENS - 1).bit_length())
    return str(2 * limit or "N")


def _another_port(values: dict[str, str]) -> int:
    port = number_in(values.get("port", ""))
    return port + 1 if port in _USER_PORTS else _SPARE_PORT
