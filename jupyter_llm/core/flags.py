"""Declared options as flags, for the magics and the command line."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from .findings import invalid, suggest
from .options import Option, Options


class Parser(argparse.ArgumentParser):
    """Refuses what it does not know, with the nearest thing that it does."""

    def __init__(self, prog: str, **settings: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **settings)
        self._declared: list[str] = []
        self._with_levels: dict[str, Option] = {}

    def declare(self, options: Mapping[str, Option]) -> Parser:
        for option in options.values():
            how: dict[str, Any] = {
                "action": "append" if option.repeatable else "store",
                "metavar": option.metavar,
            }
            if not option.metavar:
                how = {"action": argparse.BooleanOptionalAction if option.negatable else "store_true"}
            self.add_argument(option.flag, dest=option.name, default=None, help=option.help.replace("%", "%%"), **how)
            self._declared.append(option.name)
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
            flags = [flag for flag in self._option_string_actions if flag.startswith("--")]
            if word.startswith("-") or "=" in word:
                raise invalid(
                    f"{self.prog} has no option `{word.partition('=')[0]}`.",
                    suggest("--" + word.lstrip("-").partition("=")[0], flags),
                )
            raise invalid(f"{self.prog} did not expect `{word}`.", "Put quotes around a value that has spaces.")
        given: Options = {name: getattr(arguments, name) for name in self._declared} | levels
        arguments.options = {name: value for name, value in given.items() if value is not None}
        return arguments

    def _without_levels(self, words: list[str]) -> tuple[list[str], Options]:
        """Takes the level from `--think high` or `--think=high`. Any other word after the switch is not its value."""
        kept: list[str] = []
        levels: Options = {}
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
        known, out = self._option_string_actions, list[str]()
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
