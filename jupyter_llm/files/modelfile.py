"""Ollama's Modelfile: FROM, ADAPTER, SYSTEM, PARAMETER and MESSAGE apply, and the rest is reported."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ..core import options
from ..core.findings import LLMError, finding, invalid, suggest
from ..core.options.declaration import Keywords, validate
from ..core.paths import expand_home
from ..core.storage import encoding_of, read_text
from ..core.units import MIB
from ..protocol.messages import Role, text_message
from .header import read_header
from .source import Source

_INSTRUCTIONS = (
    "FROM",
    "SYSTEM",
    "PARAMETER",
    "MESSAGE",
    "TEMPLATE",
    "ADAPTER",
    "LICENSE",
    "REQUIRES",
    "RENDERER",
    "PARSER",
)
_ROLES = ("system", "user", "assistant")
_NO_TEMPLATE = ("", "{{.Prompt}}")  # what Ollama writes for a model that has none
_OUR_NAMES = {
    "num_ctx": "ctx",
    "num_gpu": "gpu_layers",
    "num_thread": "threads",
    "use_mlock": "mlock",
    "num_predict": "max_tokens",
    "replicas": "replicas",
}
_MEANING_THE_DEFAULT = dict.fromkeys(("max_tokens", "seed", "gpu_layers"), ("-1", "-2")) | {"threads": ("0",)}
_BLANK = re.compile(r"[ \t\u00a0]*(#[^\n]*)?(\n|\Z)")
_WORD = re.compile(r"[ \t\u00a0]*(\S*)[ \t\u00a0]*")
_VALUE = re.compile(r'"""(.*?)"""[ \t]*(?=\n|\Z)|"(?!"")(.*?)"[ \t]*(?=\n|\Z)|(?!""")([^\n]*)', re.DOTALL)


def is_modelfile(path: Path) -> bool:
    try:
        if not path.is_file() or path.stat().st_size > MIB:
            return False
        data = path.read_bytes()
    except OSError:
        return False
    text = data.decode(encoding_of(data), "replace")
    named = "modelfile" in path.name.lower() or re.search(r"^[^\S\n]*FROM\s+\S", text, re.IGNORECASE | re.MULTILINE)
    return bool(named) and not data.startswith(b"GGUF") and path.suffix.lower() != ".gguf"


def parse(text: str) -> Iterator[tuple[str, str, str]]:
    """Each instruction, with its parameter name or role (if it has one) and its value."""
    position = 0
    while position < len(text):
        if blank := _BLANK.match(text, position):
            position = blank.end()
            continue
        start = position
        instruction, position = _word(text, position)
        instruction = instruction.upper()
        key = ""
        if instruction in ("PARAMETER", "MESSAGE"):
            key, position = _word(text, position)
        value = _VALUE.match(text, position)
        if instruction not in _INSTRUCTIONS or not value or (instruction == "MESSAGE" and key.lower() not in _ROLES):
            line = text.count("\n", 0, start) + 1
            if instruction not in _INSTRUCTIONS:
                raise invalid(
                    f"Line {line} of the Modelfile starts with {instruction[:40]}.",
                    suggest(instruction, _INSTRUCTIONS),
                )
            if not value:
                raise invalid(f'Line {line} of the Modelfile opens """ and never closes it.', 'Close it with """.')
            raise invalid(f"Line {line} of the Modelfile has the role {key[:40]}.", suggest(key, _ROLES))
        position = value.end()
        yield (
            instruction,
            key.lower(),
            value[3].strip() if value[3] is not None else value[1] or value[2] or "",
        )


def _word(text: str, position: int) -> tuple[str, int]:
    match = _WORD.match(text, position)
    assert match
    return match[1], match.end()


def read(path: Path, resolve_base: Callable[[str], Source]) -> Source:
    instructions = list(parse(read_text(path, MIB)))
    bases = [value for instruction, _, value in instructions if instruction == "FROM" and value]
    if not bases:
        raise invalid(f"{path} has no FROM line.", "Add `FROM ./model.gguf`.")
    name = re.sub(r"\.?modelfile\.?|\.txt$", "", path.name, flags=re.IGNORECASE) or path.parent.name
    projectors = [base for base in bases if _is_projector(_beside(path, base))]
    base = next((base for base in bases if base not in projectors), bases[0])
    source = replace(resolve_base(base), name=name)
    rest: list[tuple[str, str, Any]] = []
    for instruction, key, value in instructions:
        if instruction == "ADAPTER":
            rest.append((instruction, key, _beside(path, value)))
        elif instruction == "FROM" and value in projectors:
            source.projector = _beside(path, value)
        elif (instruction, value) != ("FROM", base):
            rest.append((instruction, key, value))
    return apply(source, rest)


def _beside(modelfile: Path, name: str) -> Path:
    return Path(os.path.abspath(modelfile.parent / expand_home(name)))


def _is_projector(path: Path) -> bool:
    """Ollama takes a projector as a second FROM."""
    try:
        return read_header(path).metadata.get("general.architecture") == "clip"
    except (LLMError, ValueError):
        return False


def translate(key: str, value: Any) -> Keywords | None:
    """An Ollama parameter as our option: empty if it asks for the default, None if we have none like it."""
    name = _OUR_NAMES.get(key, key)
    if key not in _OUR_NAMES and (key not in options.SAMPLING or key == "max_tokens"):
        return None
    spelt = str(value).strip().lower()
    if spelt in _MEANING_THE_DEFAULT.get(name, ()):
        return {}
    if name == "mlock":
        value = {"true": True, "1": True, "false": False, "0": False}.get(spelt, value)
    return validate(options.LOAD | options.SAMPLING, {name: value})


def apply(source: Source, instructions: Iterable[tuple[str, str, Any]]) -> Source:
    ignored = []
    named: Keywords = {}
    for instruction, key, value in instructions:
        if instruction == "SYSTEM" or (instruction, key) == ("MESSAGE", "system"):
            named["system"] = value
        elif instruction == "ADAPTER":
            if source.adapter:
                raise invalid("The model has two adapters, and only one can be applied.", "Merge them into one.")
            source.adapter = value
        elif instruction == "MESSAGE":
            source.messages.append(text_message(cast(Role, key), value))
        elif (instruction, key) == ("PARAMETER", "stop"):
            named.setdefault("stop", []).extend(validate(options.SAMPLING, {"stop": value})["stop"])
        elif instruction == "PARAMETER" and (translated := _parameter(key, value)) is not None:
            named |= translated
        elif instruction == "TEMPLATE":
            source.has_go_template = "".join(value.split()) not in _NO_TEMPLATE
        elif instruction != "LICENSE":
            ignored.append(f"{instruction} {key}".strip())
    source.load_options |= options.LoadOptions.among(named)
    source.chat_options |= options.CallOptions.among(named)
    if ignored:
        summary = f"Ignored in the Modelfile: {', '.join(dict.fromkeys(ignored))}."
        source.findings.append(finding("modelfile-ignored", summary))
    return source


def _parameter(key: str, value: Any) -> Keywords | None:
    try:
        return translate(key, value)
    except LLMError as problem:
        raise invalid(f"The Modelfile's PARAMETER {key} cannot be {value}.", problem.finding.fix) from None
