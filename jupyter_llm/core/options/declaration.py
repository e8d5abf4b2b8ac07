"""What an option is, and how given values become a checked struct of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from ..findings import invalid, suggest
from ..units import brief
from .parse import native

Keywords = dict[str, Any]  # as a caller gave them


@dataclass(frozen=True)
class Option:
    name: str
    parse: Callable[[Any], Any]  # takes a flag's text or a Python value; its ValueError says what it wants
    help: str
    metavar: str = ""  # none for a switch
    repeatable: bool = False
    negatable: bool = False  # it also has a --no- flag
    levels: tuple[str, ...] = ()  # words that may follow the flag of a switch
    singular: str = ""  # the flag's name, where each use of it gives one of a list
    python_help: str = ""  # where a keyword takes something else than its flag does
    may_stand_alone: bool = False  # its flag then gives an empty text
    takes_arrays: bool = False  # as they are, rather than as lists

    @property
    def flag(self) -> str:
        return "--" + (self.singular or self.name).replace("_", "-")


Declared = dict[str, Option]
Self = TypeVar("Self", bound="Options")


def option(parse: Callable[[Any], Any], help: str, metavar: str = "", **details: Any) -> Any:
    """Declares a field of an `Options`."""
    return field(default=None, metadata={"option": Option("", parse, help, metavar, **details)})


@dataclass(frozen=True)
class Options:
    """Options that have been checked. None stands for one that was not named."""

    @classmethod
    def declared(cls) -> Declared:
        return {each.name: replace(each.metadata["option"], name=each.name) for each in fields(cls)}

    @classmethod
    def checked(cls: type[Self], given: Mapping[str, Any], allowed: Declared | None = None) -> Self:
        return cls(**validate(allowed or cls.declared(), given))

    @classmethod
    def among(cls: type[Self], checked: Keywords) -> Self:
        """Those of its kind, from several kinds that were checked together."""
        return cls(**{name: checked[name] for name in cls.declared() if name in checked})

    def named(self, among: Iterable[str] | None = None) -> Keywords:
        values = vars(self)
        return {name: values[name] for name in among or values if values.get(name) is not None}

    def __or__(self: Self, other: Options) -> Self:
        """Those that `other` names take the place of these."""
        return replace(self, **other.named(vars(self)))


def validate(declared: Mapping[str, Option], given: Mapping[str, Any]) -> Keywords:
    """The options that were named, checked and normalised. `None` counts as not named."""
    named: Keywords = {}
    for name, value in given.items():
        if name not in declared:
            raise invalid(f"There is no option `{name}` here.", suggest(name, declared))
        if value is None:
            continue
        try:
            parsed = declared[name].parse(value if declared[name].takes_arrays else native(value))
        except ValueError as wanted:
            raise invalid(f"`{name}` cannot be {brief(value)}.", f"Give {wanted}.") from None
        except (TypeError, RecursionError):
            raise invalid(f"`{name}` cannot be {brief(value)}.", declared[name].help) from None
        if parsed is not None:
            named[name] = parsed
    return named
