"""Each option, declared once. Flags, keywords, `%config` and the reference are made from these."""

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
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from .findings import invalid, suggest
from .json_values import MAX_DEPTH, too_deep
from .paths import expand_home
from .units import MIB, brief, parse_duration, parse_size

Options = dict[str, Any]

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"
DEFAULT_CTX = 8192
DEFAULT_PARALLEL = 16
DEFAULT_KEEP_ALIVE = 15 * 60.0
GENERIC_TEMPLATE = "generic"
BATCH = 512  # tokens that the engine computes at once
MAX_FILES = 100
MAX_IMAGES = 64
CPU_IMAGE_TOKENS = 256
CARD_IMAGE_TOKENS = 2048
MAX_CONSTRAINT = 200_000
LEAST_LABEL_MASS = 0.01  # below this, a model was not about to answer with any of the labels
Effort = Literal["low", "medium", "high"]
EFFORTS: tuple[str, ...] = typing.get_args(Effort)
KV_TYPES = ("f16", "bf16", "f32", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")


@dataclass(frozen=True)
class Sampling:
    """How tokens are chosen, with the default of each option."""

    temperature: float = 0.7
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int | None = None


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


def _think(value: Any) -> bool | str:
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


def _native(value: Any) -> Any:
    """A NumPy scalar or array as Python's own."""
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    return value


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in re.sub(r"^\s*[\[(](.*)[\])]\s*$", r"\1", value).split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def _gpu(value: Any) -> str | list[str] | None:
    items = [str(item).strip() for item in _items(value)]
    folded = [item.lower() for item in items]
    if folded in (["cpu"], ["auto"]):
        return "cpu" if folded == ["cpu"] else None
    card = re.compile(r"\d{1,3}|(gpu|mig)-[\w/-]+|[0-9a-f][0-9a-f-]{3,}")
    if not items or len(set(folded)) < len(items) or not all(map(card.fullmatch, folded)):
        raise ValueError("cpu, or different cards by nvidia-smi index or UUID, such as 0 or 0,2")
    return items


def _tensor_split(value: Any) -> list[float]:
    shares = [real(0, 1e15)(item) for item in _items(value)]
    if not any(shares):
        raise ValueError("one share for each device, such as 3,1")
    return [round(share / sum(shares), 6) for share in shares]


def _rpc(value: Any) -> list[str]:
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


def _gpu_layers(value: Any) -> int:
    return -1 if str(value).strip().lower() == "all" else whole(-1, 100_000)(value)


def _replicas(value: Any) -> int | str:
    if str(value).strip().lower() == "auto":
        return "auto"
    try:
        return whole(1, 64)(value)
    except ValueError:
        raise ValueError("a whole number from 1 to 64, or auto") from None


def _prompt_cache(value: Any) -> int:
    """In bytes; 0 for none."""
    if value is False or str(value).strip().lower() in ("0", "off"):
        return 0
    with contextlib.suppress(ValueError):
        size = value if type(value) is int else parse_size(str(value))
        if MIB <= size < 1 << 60:
            return size
    raise ValueError("a size of at least 1MiB with its unit, such as 2GiB, or off")


def _stop(value: Any) -> list[str]:
    stops = list(value) if isinstance(value, list | tuple) else [value]
    if len(stops) > 64 or not all(isinstance(stop, str) and 0 < len(stop) <= 1000 for stop in stops):
        raise ValueError("up to 64 strings of 1 to 1,000 characters")
    return list(map(text, stops))


def _schema(value: Any) -> Any:
    """A JSON Schema, as a private copy; or a type, which the client describes."""
    if isinstance(value, type) or typing.get_origin(value):
        return value
    try:
        source = value if isinstance(value, str) else json.dumps(value, allow_nan=False)
        schema = json.loads(source) if len(source) <= MAX_CONSTRAINT else None
    except (TypeError, ValueError, RecursionError):
        schema = None
    if not isinstance(schema, dict) or too_deep(schema):
        limits = f"up to {MAX_CONSTRAINT:,} characters and {MAX_DEPTH} levels"
        raise ValueError(f"a JSON Schema of {limits}, a pydantic model or a dataclass")
    return schema


def _choices(value: Any) -> list[Any]:
    if isinstance(value, str) and value.lstrip().startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    choices = sorted(value, key=str) if isinstance(value, set | frozenset) else _items(value)
    if not 0 < len(choices) <= 1000:
        raise ValueError("1 to 1,000 labels")
    return list(map(_native, choices))


def _regex(value: Any) -> str:
    if isinstance(value, re.Pattern):
        flags = "".join(letter for letter, flag in (("i", re.I), ("s", re.S), ("x", re.X)) if value.flags & flag)
        value = f"(?{flags}){value.pattern}" if flags else value.pattern
    if not isinstance(value, str) or not 0 < len(value) <= MAX_CONSTRAINT:
        raise ValueError(f"a regular expression of up to {MAX_CONSTRAINT:,} characters")
    return text(value)


def _tools(value: Any) -> list[Any] | None:
    tools = _items(value)
    if len(tools) > 128 or not all(map(callable, tools)):
        raise ValueError("up to 128 Python functions")
    return tools or None


def _path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
        raise ValueError("a file's path")
    return expand_home(value)


def _paths(value: Any) -> list[Path]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    given = list(itertools.islice(value, MAX_FILES + 1)) if is_several else [value]
    if len(given) > MAX_FILES:
        raise ValueError(f"up to {MAX_FILES} files")
    return list(map(_path, given))


def _companion(value: Any) -> str | bool:
    """A path or a repository; False for none. It is text, as load options are kept in JSON."""
    if value is False or (isinstance(value, str) and value.strip().lower() in ("none", "off")):
        return False
    try:
        path = _path(value)
    except ValueError:
        raise ValueError("a path, a hub repository, or none") from None
    if os.path.lexists(path):
        return os.path.abspath(path)
    return str(value).strip()


def _checkpoint(value: Any) -> Path | bool:
    """False is for none, though the notebook has a default."""
    return False if value is False else _path(value)


def _chat_template(value: Any) -> str:
    if value == GENERIC_TEMPLATE:
        return GENERIC_TEMPLATE
    return os.path.abspath(_path(value))


def _images(value: Any) -> list[Any]:
    """Only the client knows what an image is. An array is one image, though it can be iterated."""
    is_several = isinstance(value, list | tuple | Iterator) or type(value).__name__ == "Series"
    given = list(itertools.islice(value, MAX_IMAGES + 1)) if is_several else [value]
    if len(given) > MAX_IMAGES:
        raise ValueError(f"up to {MAX_IMAGES} images")
    return given


def _examples(value: Any) -> Any:
    """Only a map knows the template that they must fit."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ValueError("a DataFrame, or a list of (prompt, answer) pairs")
    return list(value) if isinstance(value, Iterator) else value


def declare(*options: Option) -> dict[str, Option]:
    return {option.name: option for option in options}


LOAD = declare(
    Option(
        "gpu",
        _gpu,
        "`cpu`, or cards by nvidia-smi index or UUID, such as `0,2`. Default: automatic.",
        "CARDS",
    ),
    Option(
        "ctx",
        whole(16, 1 << 24),
        "Context in tokens, shared by all answers. Default: 8,192, or more on a roomy card.",
        "N",
    ),
    Option("parallel", whole(1, 128), "Answers generated at once. Default: 16.", "N"),
    Option("gpu_layers", _gpu_layers, "Layers to offload, or `all`. Default: as many as fit.", "N"),
    Option("tensor_split", _tensor_split, "Each device's share of the layers, such as `3,1`.", "SHARES"),
    Option(
        "cpu_moe", switch, "Keep all the experts of a mixture of experts in RAM. Default: only those that do not fit."
    ),
    Option("kv_type", OneOf(*KV_TYPES), "KV cache type, such as `q8_0`. Default: `f16`.", "TYPE"),
    Option("strict", switch, "Fail rather than run any layer on the CPU."),
    Option(
        "threads",
        whole(1, 512),
        "A fixed number of CPU threads. Default: as many of your performance cores as are free, from moment to moment.",
        "N",
    ),
    Option("mlock", switch, "Keep the weights from being paged out."),
    Option(
        "keep_alive",
        lambda v: parse_duration(str(v)),
        "Idle time before unloading, or `forever`. Default: `15m`.",
        "TIME",
    ),
    Option("rpc", _rpc, "llama.cpp RPC servers, as `host:port[=4GiB],...`.", "SERVERS"),
    Option(
        "replicas",
        _replicas,
        "Whole copies to run, one on each card or equal group of the cards, or `auto` for as many as fit. Default: 1.",
        "N",
    ),
    Option(
        "prompt_cache",
        _prompt_cache,
        "Keep long prompts on disk, up to this size, such as `2GiB`, so that none is read twice. Default: off.",
        "SIZE",
    ),
    Option(
        "projector",
        _companion,
        "The `mmproj` file that lets the model see images, a repository that has it, or `none`. "
        "Default: the one that came with the model.",
        "FILE",
    ),
    Option(
        "image_tokens",
        whole(16, 16384),
        "The most tokens for one image, which is scaled to fit. "
        f"Default: up to {CPU_IMAGE_TOKENS} on the CPU and {CARD_IMAGE_TOKENS:,} on a card.",
        "N",
    ),
    Option("adapter", _companion, "A LoRA to apply: a GGUF file, a PEFT folder, a repository, or `none`.", "PATH"),
    Option(
        "chat_template",
        _chat_template,
        f"A Jinja file to use in place of the model's own chat template, or `{GENERIC_TEMPLATE}`.",
        "FILE",
    ),
    Option("quant", lambda v: word(v).upper(), "Quantisation to fetch or convert to, such as `Q8_0`.", "QUANT"),
    Option("name", word, "The name to call the model by. Default: from its file.", "NAME"),
)

SAMPLING = declare(
    Option("temperature", real(0, 100), "Randomness; 0 always takes the likeliest token. Default: 0.7.", "T"),
    Option("top_k", whole(0, 1 << 24), "Sample among the K likeliest tokens; 0 for all. Default: 40.", "K"),
    Option("top_p", real(0, 1), "Sample among the likeliest tokens that add up to P. Default: 0.95.", "P"),
    Option("min_p", real(0, 1), "Drop tokens less than P times as likely as the best. Default: 0.05.", "P"),
    Option("repeat_penalty", real(0.1, 10), "Penalty on the last 64 tokens. Default: 1, which is none.", "R"),
    Option("presence_penalty", real(-2, 2), "Lowers each token that is among the last 64. Default: 0.", "X"),
    Option(
        "frequency_penalty", real(-2, 2), "Lowers a token for each time that it is among the last 64. Default: 0.", "X"
    ),
    Option("seed", whole(0, (1 << 63) - 1), "Seed for sampling. Default: random.", "N"),
    Option("max_tokens", whole(1, 1 << 30), "Longest answer. Default: until the context is full.", "N"),
    Option(
        "stop",
        _stop,
        "End the answer before this text. May be repeated.",
        "TEXT",
        repeatable=True,
        python_help="End the answer before this text, or any of a list of texts.",
    ),
)
SHAPING = declare(
    replace(SAMPLING["temperature"], help="Flattens or sharpens the chances. Default: 1, which leaves them."),
    replace(SAMPLING["top_k"], help="Keep the K likeliest tokens. Default: all."),
    replace(SAMPLING["top_p"], help="Keep the likeliest tokens that add up to P. Default: all."),
    replace(SAMPLING["min_p"], help="Drop tokens less than P times as likely as the best. Default: 0."),
)

COMPLETE = SAMPLING | declare(
    Option("schema", _schema, "Answer in JSON that fits a JSON Schema, pydantic model or dataclass.", "SCHEMA"),
    Option(
        "choices",
        _choices,
        "Answer with one of these labels, such as `yes,no`.",
        "LABELS",
        python_help='Answer with one of these labels, such as `["yes", "no"]`.',
    ),
    Option("regex", _regex, "Answer with text that matches this regular expression.", "PATTERN"),
    Option("logprobs", whole(0, 20), "Keep each token's log-probability, with N alternatives.", "N"),
    Option("exact", switch, "With a seed, the same answer whatever else is running or cached. It runs alone."),
)
ROW = (
    declare(
        Option("system", text, "The system message.", "TEXT"),
        Option(
            "think",
            _think,
            "Whether a reasoning model thinks first, or how hard: `--think low`, `medium` or `high`. "
            "Default: as its template does, but not in a map or with `choices`.",
            negatable=True,
            python_help='Whether a reasoning model thinks first, or how hard: `"low"`, `"medium"` or `"high"`. '
            "Default: as its template does, but not in a map or with `choices`.",
            levels=EFFORTS,
        ),
    )
    | COMPLETE
)
REPLAY = declare(
    Option(
        "checkpoint", _checkpoint, "A file that keeps answers, and replays them when the same is asked again.", "FILE"
    ),
    Option("refresh", switch, "Compute it again although the checkpoint has it, and store the new result."),
)
MAP = {name: option for name, option in ROW.items() if name != "logprobs"} | declare(
    replace(SAMPLING["temperature"], python_help="Randomness. Default: 0, which always takes the likeliest token."),
    replace(REPLAY["checkpoint"], help="A file that keeps finished rows, to continue from."),
    REPLAY["refresh"],
    Option(
        "examples",
        _examples,
        "A variable holding solved rows to show the model first: a DataFrame, or (prompt, answer) pairs.",
        "NAME",
        python_help="Solved rows to show the model first: a DataFrame with the template's columns and `answer`, "
        "or (prompt, answer) pairs.",
    ),
    Option("describe", switch, "Tell the model the labels, or the schema's fields and their descriptions."),
    Option(
        "calibrate", switch, "Remove the model's bias among the labels. This assumes they are about equally common."
    ),
    Option(
        "details", switch, "Give a DataFrame with each row's finish reason and error, and each label's probability."
    ),
    Option(
        "overflow",
        OneOf("fail", "truncate"),
        "`truncate` cuts the longest field of a row that does not fit. Default: `fail`.",
        "MODE",
    ),
    Option(
        "missing",
        OneOf("skip", "blank"),
        "`blank` leaves a missing value empty, if the row has another. Default: `skip` the row.",
        "MODE",
    ),
    Option("as_text", switch, "Send the paths of pictures, and arrays of pixels, as text rather than as images."),
)
COMPARE = ROW | declare(
    Option(
        "tools",
        _tools,
        "Python functions that the model may call, such as `f,g`.",
        "FUNCTIONS",
        python_help="A list of Python functions that the model may call.",
    ),
    Option("tool_choice", OneOf("auto", "required"), "`required` makes it call a tool first. Default: `auto`.", "MODE"),
)
FILES = declare(
    Option(
        "files",
        _paths,
        "Attach text, code, Markdown, CSV, a notebook or a PDF. May be repeated.",
        "FILE",
        repeatable=True,
        singular="file",
        python_help="Paths of text, code, Markdown, CSV, notebooks or PDFs, to put before the question.",
    )
)
IMAGES = declare(
    Option(
        "images",
        _images,
        "Show the model an image. May be repeated.",
        "FILE",
        repeatable=True,
        singular="image",
        python_help="Images to put before the question: matplotlib figures, PIL images, arrays, bytes or paths.",
        takes_arrays=True,
    )
)
CHAT = COMPARE | REPLAY | FILES | IMAGES
EMBED = REPLAY | declare(
    replace(REPLAY["checkpoint"], help="A file that keeps each text's vector, so that only new texts are embedded.")
)
RERANK = REPLAY | declare(
    replace(REPLAY["checkpoint"], help="A file that keeps each score, so that only new pairs are scored.")
)
CONTINUE = COMPLETE | REPLAY
TURN = {name: option for name, option in CHAT.items() if name != "system"}  # a conversation has its own

SPLIT = declare(
    Option("tokens", whole(8, 1 << 20), "The most tokens in a passage. Default: 200.", "N"),
    Option("overlap", whole(0, 1 << 20), "The most tokens that a passage repeats of the one before. Default: 0.", "N"),
)
INDEX = declare(
    Option("path", _path, "A file that keeps the index, so that only changes are embedded.", "FILE"),
    *SPLIT.values(),
    Option("refresh", switch, "Replace whatever index that file holds, and embed every passage again."),
)
DEFAULT_HITS = 4
SEARCH = declare(Option("k", whole(1, 1 << 30), f"How many passages. Default: {DEFAULT_HITS}.", "N"))

CONNECT = declare(
    Option("model", word, "Which of the server's models. Default: its only one.", "NAME"),
    Option(
        "version",
        word,
        "Any name for the server's present model. A checkpoint then goes by that, not by what the server says.",
        "NAME",
    ),
    Option("parallel", whole(1, 256), "Requests sent at once. Default: 8.", "N"),
    Option("name", word, "The name to call it by here. Default: the server's.", "NAME"),
)


def validate(declared: Mapping[str, Option], given: Mapping[str, Any]) -> Options:
    """The options that were named, checked and normalised. `None` counts as not named."""
    named: Options = {}
    for name, value in given.items():
        if name not in declared:
            raise invalid(f"There is no option `{name}` here.", suggest(name, declared))
        if value is None:
            continue
        try:
            parsed = declared[name].parse(value if declared[name].takes_arrays else _native(value))
        except ValueError as wanted:
            raise invalid(f"`{name}` cannot be {brief(value)}.", f"Give {wanted}.") from None
        except (TypeError, RecursionError):
            raise invalid(f"`{name}` cannot be {brief(value)}.", declared[name].help) from None
        if parsed is not None:
            named[name] = parsed
    return named
