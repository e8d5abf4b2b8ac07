"""Declared options as flags, for the magics and the command line."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from .findings import LLMError, invalid, suggest
from .options.declaration import Keywords, Option
from .units import shorten

_NO_SUCH_MODEL = ("no-model-loaded", "model-path-unopenable", "hub-not-found")


class Parser(argparse.ArgumentParser):
    """Refuses what it does not know, with the nearest thing that it does."""

    def __init__(self, prog: str, **settings: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **settings)
        self._declared: dict[str, Option] = {}
        self._with_levels: dict[str, Option] = {}

    def declare(self, options: Mapping[str, Option]) -> Parser:
        for option in options.values():
            how: dict[str, Any] = {
                "action": "append" if option.repeatable else "store",
                "metavar": option.metavar,
            }
            if option.may_stand_alone:
                how |= {"nargs": "?", "const": ""}
            if not option.metavar:
                how = {"action": argparse.BooleanOptionalAction if option.negatable else "store_true"}
            self.add_argument(option.flag, dest=option.name, default=None, help=option.help.replace("%", "%%"), **how)
            self._declared[option.name] = option
            if option.levels:
                self._with_levels[option.flag] = option
        return self

    def error(self, message: str) -> NoReturn:
        if choice := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            raise invalid(f"{self.prog} has no `{choice[1]}`.", suggest(choice[1], re.findall(r"[\w-]+", choice[2])))
        raise invalid(f"{self.prog}: {message}.", f"See `{self.prog} --help`.")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """The arguments; the declared options that were named are gathered in `options`."""
        words, levels = self._without_levels(self._normalised(words))
        arguments, unknown = self.parse_known_intermixed_args(words)
        if unknown:
            word = next((word for word in unknown if word.startswith("-")), unknown[0])
            flags = [flag for flag in self.flags if flag.startswith("--")]
            if word.startswith("-") or "=" in word:
                raise invalid(
                    f"{self.prog} has no option `{word.partition('=')[0]}`.",
                    suggest("--" + word.lstrip("-").partition("=")[0], flags),
                )
            fix = self._quoting(words) or "Put quotes around a value that has spaces."
            raise invalid(f"{self.prog} did not expect `{word}`.", fix)
        given: Keywords = {name: getattr(arguments, name) for name in self._declared} | levels
        arguments.options = {name: value for name, value in given.items() if value is not None}
        return arguments

    @property
    def flags(self) -> Mapping[str, argparse.Action]:
        return self._option_string_actions

    @property
    def positionals(self) -> list[argparse.Action]:
        return self._get_positional_actions()

    def option_of(self, action: argparse.Action) -> Option | None:
        return self._declared.get(action.dest)

    @contextlib.contextmanager
    def suggesting_quotes(self, words: Sequence[str]) -> Iterator[None]:
        """In `--system Be brief`, the second word passes for a model, and only looking for that one shows the slip."""
        try:
            yield
        except LLMError as problem:
            quoting = self._quoting(self._normalised(words))
            if not quoting or problem.finding.id not in _NO_SUCH_MODEL:
                raise
            raise LLMError(replace(problem.finding, fix=f"{quoting} Otherwise: {problem.finding.fix}")) from None

    def _quoting(self, words: list[str]) -> str:
        """Advice for the first flag that is followed by several words which could be one value."""
        for at, word in enumerate(words):
            flag, equals, attached = word.partition("=")
            action = self.flags.get(flag)
            parts = list(itertools.takewhile(lambda later: not later.startswith("-"), words[at + 1 :]))
            if equals:
                parts.insert(0, attached)
            if action and action.nargs != 0 and len(parts) > 1 and self._could_be_one_value(action, parts):
                return f'If that is part of a value, add quotes: `{flag} "{shorten(" ".join(parts), 200)}"`.'
        return ""

    def _could_be_one_value(self, action: argparse.Action, parts: list[str]) -> bool:
        if " " in parts[0]:  # it has its quotes
            return False
        if parts[0].endswith(",") or parts[1].startswith(","):
            return True
        option = self.option_of(action)
        if not option:
            return action.type is None
        try:
            option.parse(" ".join(parts))
        except ValueError:
            return False
        return True

    def _without_levels(self, words: list[str]) -> tuple[list[str], Keywords]:
        """Takes the level from `--think high` or `--think=high`. Any other word after the switch is not its value."""
        kept: list[str] = []
        levels: Keywords = {}
        for word in words:
            flag, equals, value = word.partition("=")
            before = self._with_levels.get(kept[-1]) if kept else None
            if equals and flag in self._with_levels:
                levels[self._with_levels[flag].name] = value
            elif before and word.lower() in before.levels:
                levels[before.name] = word
                kept.pop()
            else:
                kept.append(word)
        return kept, levels

    def _normalised(self, words: Sequence[str]) -> list[str]:
        """Accepts `--Max_Tokens`, and a value that starts with a dash, as in `--stop ---`."""
        known = self.flags
        out = list[str]()
        for word in words:
            flag, equals, value = word.partition("=")
            spelt = flag.lower().replace("_", "-") if flag.startswith("--") else flag
            if spelt in known:
                out.append(spelt + equals + value)
            elif word.startswith("-") and word != "--" and out and out[-1] in known and known[out[-1]].nargs is None:
                out[-1] += f"={word}"
            else:
                out.append(word)
        return out
