"""What Tab offers on a magic's line: flags, their values, and models."""

from __future__ import annotations

import argparse
import inspect
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...client.session import Session
from ...core.findings import LLMError
from ...core.flags import Parser
from ...core.frames import as_frame, frame_library, is_dask
from ...core.options.declaration import Option
from ...core.options.parse import OneOf
from ...files import catalog
from ...files.convert.checkpoint import QUANTS
from ...hardware.nvidia import read_driver
from .arguments import PARSERS
from .line import split_line

_SPACE = re.compile(r"(?<!\\)\s")
_WORDS_BESIDE_NUMBERS = {"gpu_layers": "all", "replicas": "auto", "keep_alive": "forever", "prompt_cache": "off"}
_LISTS = ("gpu", "tools")


class Completer:
    def __init__(self, session: Session, conversations: Iterable[str], variables: Mapping[str, Any]) -> None:
        self._session = session
        self._conversations = conversations
        self._variables = variables

    def matches(self, line: str, symbol: str) -> list[str]:
        """Replacements for `symbol`, the end of the line after punctuation. With none, IPython offers files."""
        word = _SPACE.split(line)[-1]
        try:
            words = split_line(line.removesuffix(word))
        except LLMError:  # the cursor is between quotes
            return []
        name = "".join(words[:1]).lstrip("%")
        build = PARSERS.get(f"%{name}") or PARSERS.get(f"%%{name}")
        if not build:
            return []
        candidates = [candidate.replace(" ", "\\ ") for candidate in self._candidates(build(), words[1:], word)]
        kept = len(word) - len(symbol)
        return [candidate[kept:] for candidate in candidates if candidate.casefold().startswith(word.casefold())]

    def _candidates(self, parser: Parser, words: list[str], word: str) -> list[str]:
        flags = [flag for flag in parser.flags if flag.startswith("--")]
        given, waiting = _read_so_far(parser, words)
        flag, equals, _ = word.partition("=")
        if equals and flag in parser.flags:
            return [f"{flag}={value}" for value in self._values(parser, parser.flags[flag], given)]
        if word.startswith("-"):
            return flags
        if waiting:
            earlier = word[: word.rfind(",") + 1] if waiting.dest in _LISTS else ""
            return [earlier + value for value in self._values(parser, waiting, given)]
        if len(given) < len(parser.positionals):
            return self._values(parser, parser.positionals[len(given)], given)
        return flags

    def _values(self, parser: Parser, action: argparse.Action, given: list[str]) -> list[str]:
        """`given` are the positional arguments so far."""
        if action.choices:
            return list(action.choices)
        if action.metavar == "MODEL":
            return self._models(parser.prog, action)
        variables = self._variables.items()
        match action.dest:
            case "conversation":
                return sorted({"default", *self._conversations})
            case "gpu":
                return ["cpu", *(str(card.index) for card in read_driver().cards)]
            case "quant":
                return list(QUANTS)
            case "api_key_env":
                return sorted(os.environ)
            case "table":
                return [name for name, value in variables if frame_library(value) or is_dask(value)]
            case "truth":
                return self._columns(given)
            case "schema":
                return [name for name, value in variables if isinstance(value, type | dict)]
            case "tools":
                return [name for name, value in variables if inspect.isfunction(value)]
            case "choices" | "examples":
                return [name for name, value in variables if isinstance(value, list | tuple) or frame_library(value)]
        return _fixed_words(parser.option_of(action))

    def _models(self, magic: str, action: argparse.Action) -> list[str]:
        if magic in ("%%chat", "%%llm_map"):
            return list(self._session.writers())
        if action.dest == "model":
            return list(self._session.held())
        return [entry.name for entry in catalog.entries()]

    def _columns(self, given: list[str]) -> list[str]:
        table = self._variables.get("".join(given[:1]))
        if not frame_library(table):
            return []
        return list(map(str, as_frame(table).columns))


def _read_so_far(parser: Parser, words: list[str]) -> tuple[list[str], argparse.Action | None]:
    """The positional arguments, and the flag whose value comes next."""
    given = []
    waiting = None
    for word in words:
        action = parser.flags.get(word)
        if action:
            option = parser.option_of(action)
            takes_value = action.nargs != 0 or (option and option.levels and word == option.flag)
            waiting = action if takes_value else None
        elif waiting:
            waiting = None
        elif not word.startswith("-"):
            given.append(word)
    return given, waiting


def _fixed_words(option: Option | None) -> list[str]:
    if not option:
        return []
    if option.name in _WORDS_BESIDE_NUMBERS:
        return [_WORDS_BESIDE_NUMBERS[option.name]]
    if isinstance(option.parse, OneOf):
        return list(option.parse.choices)
    return list(option.levels)
