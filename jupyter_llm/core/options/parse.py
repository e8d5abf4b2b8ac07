"""Checks one option's value, from a flag's text or from Python. A ValueError says what is wanted instead."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import numbers
import os
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from ..json_values import MAX_DEPTH, too_deep
from ..paths import expand_home
from ..units import MIB, parse_size

MAX_FILES = 100
MAX_IMAGES = 64
MAX_CONSTRAINT = 200_000
GENERIC_TEMPLATE = "generic"
Effort = Literal["low", "medium", "high"]
EFFORTS: tuple[str, ...] = typing.get_args(Effort)


def whole(low: int, high: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if isinstance(value, str) and re.fullmatch(r"\s*-?\d[\d_]{0,20}\s*", value):
            value = int(value.replace("_", ""))
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
            raise ValueError(f"a whole number from {low:,} to {high:,}")
        return int(value)

    return parse


def real(low: float, high: float) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not low <= number <= high:
            raise ValueError(f"a number from {low:g} to {high:g}")
        return number

    return parse


class OneOf:
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, value: Any) -> str:
        choice = str(value).strip().lower()
        if choice not in self.choices:
            raise ValueError(f"one of {', '.join(self.choices)}")
        return choice


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("True or False")
    return value


def think(value: Any) -> bool | str:
    if isinstance(value, bool):
        return value
    effort = str(value).strip().lower()
    if effort not in EFFORTS:
        raise ValueError(f"True, False, or one of {', '.join(EFFORTS)}")
    return effort


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return str.__str__(value)  # a subclass as a plain string


def word(value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= 200:
        raise ValueError("a name of 1 to 200 characters")
    return value.strip()


def native(value: Any) -> Any:
    """A NumPy scalar or array as Python's own."""
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    return value


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in re.sub(r"^\s*[\[(](.*)[\])]\s*$", r"\1", value).split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def gpu(value: Any) -> str | list[str] | None:
    items = [str(item).strip() for item in _items(value)]
    folded = [item.lower() for item in items]
    if folded in (["cpu"], ["auto"]):
        return "cpu" if folded == ["cpu"] else None
    card = re.compile(r"\d{1,3}|(gpu|mig)-[\w/-]+|[0-9a-f][0-9a-f-]{3,}")
    if not items or len(set(folded)) < len(items) or not all(map(card.fullmatch, folded)):
        raise ValueError("cpu, or different cards by nvidia-smi index or UUID, such as 0 or 0,2")
    return items


def tensor_split(value: Any) -> list[float]:
    shares = [real(0, 1e15)(item) for item in _items(value)]
    if not any(shares):
        raise ValueError("one share for each device, such as 3,1")
    return [round(share / sum(shares), 6) for share in shares]


def rpc(value: Any) -> list[str]:
    entries = [str(item).strip() for item in _items(value)]
    if not 0 < len({split_endpoint(entry)[0] for entry in entries}) == len(entries) <= 16:
        raise ValueError("1 to 16 different servers, as host:port")
    return entries


def split_endpoint(entry: str) -> tuple[str, int | None]:
    """`host:port=4GiB` as the endpoint and its budget in bytes."""
    endpoint, _, budget = entry.partition("=")
    match = re.fullmatch(r"([\w.-]+):(\d{1,5})", endpoint.strip().lower())
    if not match or not 0 < int(match[2]) < 65536:
        raise ValueError("host:port or host:port=4GiB")
    # One server must have one name, or it could be probed while in use.
    host = "127.0.0.1" if match[1] == "localhost" else match[1]
    return f"{host}:{int(match[2])}", parse_size(budget) if budget else None


def gpu_layers(value: Any) -> int:
    return -1 if str(value).strip().lower() == "all" else whole(-1, 100_000)(value)


def replicas(value: Any) -> int | str:
    if str(value).strip().lower() == "auto":
        return "auto"
    try:
        return whole(1, 64)(value)
    except ValueError:
        raise ValueError("a whole number from 1 to 64, or auto") from None


def prompt_cache(value: Any) -> int:
    """In bytes; 0 for none."""
    if value is False or str(value).strip().lower() in ("0", "off"):
        return 0
    with contextlib.suppress(ValueError):
        size = value if type(value) is int else parse_size(str(value))
        if MIB <= size < 1 << 60:
            return size
    raise ValueError("a size of at least 1MiB with its unit, such as 2GiB, or off")


def stop(value: Any) -> list[str]:
    stops = list(value) if isinstance(value, list | tuple) else [value]
    if len(stops) > 64 or not all(isinstance(each, str) and 0 < len(each) <= 1000 for each in stops):
        raise ValueError("up to 64 strings of 1 to 1,000 characters")
    return list(map(text, stops))


def schema(value: Any) -> Any:
    """A JSON Schema, as a private copy; or a type, which the client describes."""
    if isinstance(value, type) or typing.get_origin(value):
        return value
    try:
        source = value if isinstance(value, str) else json.dumps(value, allow_nan=False)
        parsed = json.loads(source) if len(source) <= MAX_CONSTRAINT else None
    except (TypeError, ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict) or too_deep(parsed):
        limits = f"up to {MAX_CONSTRAINT:,} characters and {MAX_DEPTH} levels"
        raise ValueError(f"a JSON Schema of {limits}, a pydantic model or a dataclass")
    return parsed


def choices(value: Any) -> list[Any] | dict[Any, str]:
    """Labels, or labels and their definitions."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    given = sorted(value, key=str) if isinstance(value, set | frozenset) else _items(value)
    if not 0 < len(given) <= 1000:
        raise ValueError("1 to 1,000 labels")
    labels = list(map(native, given))
    if not isinstance(value, Mapping):
        return labels
    if not all(isinstance(definition, str | None) for definition in value.values()):
        raise ValueError("labels, or a dict of each label and its definition as text")
    return {label: (definition or "").strip() for label, definition in zip(labels, value.values(), strict=True)}


def model(value: Any) -> Any:
    """Only the client knows what a model is."""
    if isinstance(value, str | os.PathLike):
        raise ValueError("a loaded model, as `llm.load` returns")
    return value


def regex(value: Any) -> str:
    if isinstance(value, re.Pattern):
        flags = "".join(letter for letter, flag in (("i", re.I), ("s", re.S), ("x", re.X)) if value.flags & flag)
        value = f"(?{flags}){value.pattern}" if flags else value.pattern
    if not isinstance(value, str) or not 0 < len(value) <= MAX_CONSTRAINT:
        raise ValueError(f"a regular expression of up to {MAX_CONSTRAINT:,} characters")
    return text(value)


def tools(value: Any) -> list[Any] | None:
    functions = _items(value)
    if len(functions) > 128 or not all(map(callable, functions)):
        raise ValueError("up to 128 Python functions")
    return functions or None


def encoding(value: Any) -> str:
    try:
        b"text".decode(word(value), "ignore")
    except (LookupError, ValueError):
        raise ValueError("the name of an encoding, such as cp1252 or shift_jis") from None
    return word(value)


def path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
        raise ValueError("a file's path")
    return expand_home(value)


def paths(value: Any) -> list[Path]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    given = list(itertools.islice(value, MAX_FILES + 1)) if is_several else [value]
    if len(given) > MAX_FILES:
        raise ValueError(f"up to {MAX_FILES} files")
    return list(map(path, given))


def companion(value: Any) -> str | bool:
    """A path or a repository; False for none. It is text, as load options are kept in JSON."""
    if value is False or (isinstance(value, str) and value.strip().lower() in ("none", "off")):
        return False
    try:
        given = path(value)
    except ValueError:
        raise ValueError("a path, a hub repository, or none") from None
    if os.path.lexists(given):
        return os.path.abspath(given)
    return str(value).strip()


def checkpoint(value: Any) -> Path | bool:
    """False is for none, though the notebook has a default."""
    return False if value is False else path(value)


def chat_template(value: Any) -> str:
    if value == GENERIC_TEMPLATE:
        return GENERIC_TEMPLATE
    return os.path.abspath(path(value))


def images(value: Any) -> list[Any]:
    """Only the client knows what an image is. An array is one image, though it can be iterated."""
    is_several = isinstance(value, list | tuple | Iterator) or type(value).__name__ == "Series"
    given = list(itertools.islice(value, MAX_IMAGES + 1)) if is_several else [value]
    if len(given) > MAX_IMAGES:
        raise ValueError(f"up to {MAX_IMAGES} images")
    return given


def examples(value: Any) -> Any:
    """Only a map knows the template that they must fit."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ValueError("a DataFrame, or a list of (prompt, answer) pairs")
    return list(value) if isinstance(value, Iterator) else value
