"""Each option, declared once. Flags, keywords, `%config` and the reference are made from these."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..units import parse_duration
from . import parse
from .declaration import Declared, Options, option
from .parse import EFFORTS, GENERIC_TEMPLATE, Effort

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"
DEFAULT_CTX = 8192
DEFAULT_PARALLEL = 16
DEFAULT_KEEP_ALIVE = 15 * 60.0
BATCH = 512  # tokens that the engine computes at once
CPU_IMAGE_TOKENS = 256
CARD_IMAGE_TOKENS = 2048
DEFAULT_HITS = 4
DEFAULT_AGREEMENT = 0.95
LEAST_LABEL_MASS = 0.01  # below this, a model was not about to answer with any of the labels
_ENCODING = "The encoding of text files, such as `cp1252`. Default: it is detected."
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
class LoadOptions(Options):
    gpu: str | list[str] | None = option(
        parse.gpu, "`cpu`, or cards by nvidia-smi index or UUID, such as `0,2`. Default: automatic.", "CARDS"
    )
    ctx: int | None = option(
        parse.whole(16, 1 << 24),
        "Context in tokens, shared by all answers. Default: 8,192, or more on a roomy card.",
        "N",
    )
    parallel: int | None = option(parse.whole(1, 128), "Answers generated at once. Default: 16.", "N")
    gpu_layers: int | None = option(parse.gpu_layers, "Layers to offload, or `all`. Default: as many as fit.", "N")
    tensor_split: list[float] | None = option(
        parse.tensor_split, "Each device's share of the layers, such as `3,1`.", "SHARES"
    )
    cpu_moe: bool | None = option(
        parse.switch, "Keep all the experts of a mixture of experts in RAM. Default: only those that do not fit."
    )
    kv_type: str | None = option(parse.OneOf(*KV_TYPES), "KV cache type, such as `q8_0`. Default: `f16`.", "TYPE")
    strict: bool | None = option(parse.switch, "Fail rather than run any layer on the CPU.")
    threads: int | None = option(
        parse.whole(1, 512),
        "A fixed number of CPU threads. Default: as many of your performance cores as are free, from moment to moment.",
        "N",
    )
    mlock: bool | None = option(parse.switch, "Keep the weights from being paged out.")
    keep_alive: float | None = option(
        lambda v: parse_duration(str(v)), "Idle time before unloading, or `forever`. Default: `15m`.", "TIME"
    )
    rpc: list[str] | None = option(parse.rpc, "llama.cpp RPC servers, as `host:port[=4GiB],...`.", "SERVERS")
    replicas: int | str | None = option(
        parse.replicas,
        "Whole copies to run, one on each card or equal group of the cards, or `auto` for as many as fit. Default: 1.",
        "N",
    )
    prompt_cache: int | None = option(
        parse.prompt_cache,
        "Keep long prompts on disk, up to this size, such as `2GiB`, so that none is read twice. Default: off.",
        "SIZE",
    )
    projector: str | bool | None = option(
        parse.companion,
        "The `mmproj` file that lets the model see images, a repository that has it, or `none`. "
        "Default: the one that came with the model.",
        "FILE",
    )
    image_tokens: int | None = option(
        parse.whole(16, 16384),
        "The most tokens for one image, which is scaled to fit. "
        f"Default: up to {CPU_IMAGE_TOKENS} on the CPU and {CARD_IMAGE_TOKENS:,} on a card.",
        "N",
    )
    adapter: str | bool | None = option(
        parse.companion, "A LoRA to apply: a GGUF file, a PEFT folder, a repository, or `none`.", "PATH"
    )
    draft: str | bool | None = option(
        parse.companion,
        "A smaller model with the same vocabulary, whose guesses make the same answers come sooner, or `none`.",
        "MODEL",
    )
    chat_template: str | None = option(
        parse.chat_template,
        f"A Jinja file to use in place of the model's own chat template, or `{GENERIC_TEMPLATE}`.",
        "FILE",
    )
    quant: str | None = option(
        lambda v: parse.word(v).upper(), "Quantisation to fetch or convert to, such as `Q8_0`.", "QUANT"
    )
    name: str | None = option(parse.word, "The name to call the model by. Default: from its file.", "NAME")


@dataclass(frozen=True)
class CallOptions(Options):
    """Of a chat. Other calls on a model take some of them."""

    system: str | None = option(parse.text, "The system message.", "TEXT")
    think: bool | Effort | None = option(
        parse.think,
        "Whether a reasoning model thinks first, or how hard: `--think low`, `medium` or `high`. "
        "Default: as its template does, but not in a map or with `choices`.",
        negatable=True,
        python_help='Whether a reasoning model thinks first, or how hard: `"low"`, `"medium"` or `"high"`. '
        "Default: as its template does, but not in a map or with `choices`.",
        levels=EFFORTS,
    )
    temperature: float | None = option(
        parse.real(0, 100), "Randomness; 0 always takes the likeliest token. Default: 0.7.", "T"
    )
    top_k: int | None = option(
        parse.whole(0, 1 << 24), "Sample among the K likeliest tokens; 0 for all. Default: 40.", "K"
    )
    top_p: float | None = option(
        parse.real(0, 1), "Sample among the likeliest tokens that add up to P. Default: 0.95.", "P"
    )
    min_p: float | None = option(
        parse.real(0, 1), "Drop tokens less than P times as likely as the best. Default: 0.05.", "P"
    )
    repeat_penalty: float | None = option(
        parse.real(0.1, 10), "Penalty on the last 64 tokens. Default: 1, which is none.", "R"
    )
    presence_penalty: float | None = option(
        parse.real(-2, 2), "Lowers each token that is among the last 64. Default: 0.", "X"
    )
    frequency_penalty: float | None = option(
        parse.real(-2, 2), "Lowers a token for each time that it is among the last 64. Default: 0.", "X"
    )
    seed: int | None = option(parse.whole(0, (1 << 63) - 1), "Seed for sampling. Default: random.", "N")
    max_tokens: int | None = option(parse.whole(1, 1 << 30), "Longest answer. Default: until the context is full.", "N")
    stop: list[str] | None = option(
        parse.stop,
        "End the answer before this text. May be repeated.",
        "TEXT",
        repeatable=True,
        python_help="End the answer before this text, or any of a list of texts.",
    )
    schema: Any = option(parse.schema, "Answer in JSON that fits a JSON Schema, pydantic model or dataclass.", "SCHEMA")
    choices: list[Any] | dict[Any, str] | None = option(
        parse.choices,
        "Answer with one of these labels, such as `yes,no`, or those of a variable: a list, or a dict of definitions.",
        "LABELS",
        python_help='Answer with one of these labels, such as `["yes", "no"]`. A dict gives each one\'s definition.',
    )
    regex: str | None = option(parse.regex, "Answer with text that matches this regular expression.", "PATTERN")
    logprobs: int | None = option(parse.whole(0, 20), "Keep each token's log-probability, with N alternatives.", "N")
    exact: bool | None = option(
        parse.switch, "With a seed, the same answer whatever else is running or cached. It runs alone."
    )
    tools: list[Callable[..., Any]] | None = option(
        parse.tools,
        "Python functions that the model may call, such as `f,g`.",
        "FUNCTIONS",
        python_help="A list of Python functions that the model may call.",
    )
    tool_choice: str | None = option(
        parse.OneOf("auto", "required"), "`required` makes it call a tool first. Default: `auto`.", "MODE"
    )
    checkpoint: Path | Literal[False] | None = option(
        parse.checkpoint, "A file that keeps answers, and replays them when the same is asked again.", "FILE"
    )
    refresh: bool | None = option(
        parse.switch, "Compute it again although the checkpoint has it, and store the new result."
    )
    files: list[Path] | None = option(
        parse.paths,
        "Attach text, a PDF, a notebook, a web page, an e-mail, or a file of an office suite. May be repeated.",
        "FILE",
        repeatable=True,
        singular="file",
        python_help="Paths of files that `llm.read` can read, to put before the question.",
    )
    encoding: str | None = option(parse.encoding, _ENCODING, "NAME")
    images: list[Any] | None = option(
        parse.images,
        "Show the model an image. May be repeated.",
        "FILE",
        repeatable=True,
        singular="image",
        python_help="Images to put before the question: matplotlib figures, PIL images, arrays, bytes or paths.",
        takes_arrays=True,
    )

    @property
    def constraints(self) -> list[str]:
        """The names of those that make the answer a typed one."""
        return list(self.named(("schema", "choices", "regex")))


@dataclass(frozen=True)
class MapOptions(CallOptions):
    examples: Any = option(
        parse.examples,
        "A variable holding solved rows to show the model first: a DataFrame, or (prompt, answer) pairs.",
        "NAME",
        python_help="Solved rows to show the model first: a DataFrame with the template's columns and `answer`, "
        "or (prompt, answer) pairs.",
    )
    describe: bool | None = option(
        parse.switch,
        "By default the model is told the labels, or the schema's fields. `--no-describe` sends your prompt alone, "
        "and `--describe` names the labels after each row instead, or shows a regex.",
        negatable=True,
        python_help="By default the model is told the labels, or the schema's fields. False sends your prompt alone, "
        "and True names the labels after each row instead, or shows a regex.",
    )
    calibrate: bool | None = option(
        parse.switch, "Remove the model's bias among the labels. This assumes they are about equally common."
    )
    details: bool | None = option(
        parse.switch, "Give a DataFrame with each row's finish reason and error, and each label's probability."
    )
    overflow: str | None = option(
        parse.OneOf("fail", "truncate"),
        "`truncate` cuts the longest field of a row that does not fit. Default: `fail`.",
        "MODE",
    )
    missing: str | None = option(
        parse.OneOf("skip", "blank"),
        "`blank` leaves a missing value empty, if the row has another. Default: `skip` the row.",
        "MODE",
    )
    as_text: bool | None = option(
        parse.switch, "Send the paths of pictures, and arrays of pixels, as text rather than as images."
    )
    helper: Any = option(
        parse.model,
        "An embedder or a small model, by its name or variable, which labels the rows that it is sure of.",
        "MODEL",
        python_help="An embedder or a small model, which labels the rows that it is sure of.",
    )
    agreement: float | None = option(
        parse.real(0.5, 1),
        f"With a helper, the share of rows that must get this model's own label. Default: {DEFAULT_AGREEMENT}.",
        "SHARE",
    )


@dataclass(frozen=True)
class IndexOptions(Options):
    path: Path | None = option(parse.path, "A file that keeps the index, so that only changes are embedded.", "FILE")
    tokens: int | None = option(parse.whole(8, 1 << 20), "The most tokens in a passage. Default: 200.", "N")
    overlap: int | None = option(
        parse.whole(0, 1 << 20), "The most tokens that a passage repeats of the one before. Default: 0.", "N"
    )
    refresh: bool | None = option(
        parse.switch, "Replace whatever index that file holds, and embed every passage again."
    )
    encoding: str | None = option(
        parse.encoding, "The encoding of text files. In a folder, it is for those that are not in Unicode.", "NAME"
    )


@dataclass(frozen=True)
class SearchOptions(Options):
    k: int | None = option(parse.whole(1, 1 << 30), f"How many passages. Default: {DEFAULT_HITS}.", "N")
    mode: str | None = option(
        parse.OneOf("hybrid", "keyword", "meaning"),
        "`keyword` or `meaning` alone. Default: `hybrid`, which is both.",
        "MODE",
    )


@dataclass(frozen=True)
class SummaryOptions(CallOptions):
    instruction: str | None = option(parse.text, "What the summary should be like, or about.", "TEXT")


@dataclass(frozen=True)
class ConnectOptions(Options):
    model: str | None = option(parse.word, "Which of the server's models. Default: its only one.", "NAME")
    version: str | None = option(
        parse.word,
        "Any name for the server's present model. A checkpoint then goes by that, not by what the server says.",
        "NAME",
    )
    parallel: int | None = option(parse.whole(1, 256), "Requests sent at once. Default: 8.", "N")
    name: str | None = option(parse.word, "The name to call it by here. Default: the server's.", "NAME")


def _some(declared: Declared, *names: str) -> Declared:
    return {name: declared[name] for name in names}


def _without(declared: Declared, *names: str) -> Declared:
    return {name: each for name, each in declared.items() if name not in names}


def _reworded(declared: Declared, **helps: str) -> Declared:
    return declared | {name: replace(declared[name], help=text) for name, text in helps.items()}


# What each call takes.
LOAD = LoadOptions.declared()
CONNECT = ConnectOptions.declared()
INDEX = IndexOptions.declared()
SPLIT = _some(INDEX, "tokens", "overlap")
CHAT = CallOptions.declared()
TURN = _without(CHAT, "system")  # a conversation has its own
REPLAY = _some(CHAT, "checkpoint", "refresh")
FILES = _some(CHAT, "files", "encoding")
READ = _some(CHAT, "encoding")
IMAGES = _some(CHAT, "images")
COMPARE = _without(CHAT, *REPLAY, *FILES, *IMAGES)
ROW = _without(COMPARE, "tools", "tool_choice")
COMPLETE = _without(ROW, "system", "think")
CONTINUE = COMPLETE | REPLAY
SAMPLING = _without(COMPLETE, "schema", "choices", "regex", "logprobs", "exact")
SHAPING = _reworded(
    _some(CHAT, "temperature", "top_k", "top_p", "min_p"),
    temperature="Flattens or sharpens the chances. Default: 1, which leaves them.",
    top_k="Keep the K likeliest tokens. Default: all.",
    top_p="Keep the likeliest tokens that add up to P. Default: all.",
    min_p="Drop tokens less than P times as likely as the best. Default: 0.",
)
MAP = _reworded(
    _without(MapOptions.declared(), "logprobs", "tools", "tool_choice", *FILES, *IMAGES),
    temperature="Randomness. Default: 0, which always takes the likeliest token.",
    checkpoint="A file that keeps finished rows, to continue from.",
)
EMBED = _reworded(REPLAY, checkpoint="A file that keeps each text's vector, so that only new texts are embedded.")
RERANK = _reworded(REPLAY, checkpoint="A file that keeps each score, so that only new pairs are scored.")
SEARCH = SearchOptions.declared()
MATCH = _reworded(REPLAY, checkpoint="A file that keeps the vectors and the judge's verdicts, to continue from.")
SUMMARIZE = _reworded(
    _some(SummaryOptions.declared(), "instruction", "system", "max_tokens", "encoding", *REPLAY),
    max_tokens="Longest summary. Default: up to 1,024.",
    checkpoint="A file that keeps each step's summaries, to continue from.",
)
