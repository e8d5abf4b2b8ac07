"""What each magic accepts. The help and the reference page are made from these."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable
from dataclasses import replace

from ...core import options
from ...core.findings import invalid
from ...core.flags import Parser
from ...engines.flags import add_setup_flags

PARSERS: dict[str, Callable[[], Parser]] = {}
_SOURCE = "A GGUF file, a folder, a Modelfile, `owner/repo[:QUANT]`, or a name from `%%llm_models`."
_LOADED = "A loaded model's name. Default: the one loaded last."
_WRITER = "A loaded model's name. Default: the last one loaded that writes text."
_IMAGE = replace(
    options.IMAGES["images"],
    help="Show the model an image file or a variable. Alone, the last plot that was shown. May be repeated.",
    may_stand_alone=True,
)


def _variable(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise invalid(f"`{name}` cannot be a variable's name.", "Give `--out` a name such as `answer`.")
    return name


def _magic(name: str) -> Callable[[Callable[[Parser], object]], None]:
    def register(describe: Callable[[Parser], object]) -> None:
        def build() -> Parser:
            parser = Parser(name, description=inspect.getdoc(describe))
            describe(parser)
            return parser

        PARSERS[name] = build

    return register


def _out(parser: Parser, what: str) -> None:
    parser.add_argument("--out", metavar="NAME", type=_variable, help=f"Store {what} in this variable.")


def _conversation(parser: Parser) -> None:
    parser.add_argument(
        "-c", "--conversation", metavar="NAME", default="default", help="A separate, named conversation."
    )


@_magic("%llm_load")
def _load(parser: Parser) -> None:
    """Load a model, or share the worker that already has it, and show where it runs."""
    parser.add_argument("source", nargs="?", metavar="MODEL", help=f"{_SOURCE} Default: `LLMMagics.default_model`.")
    _out(parser.declare(options.LOAD), "the `Model`")


@_magic("%llm_connect")
def _connect(parser: Parser) -> None:
    """Use a model on an OpenAI-compatible server."""
    parser.add_argument("url", metavar="URL", help="Such as `http://host:8000/v1`, or several between commas.")
    parser.add_argument(
        "--api-key-env",
        metavar="NAME",
        help="The variable that holds the key. Default: `JUPYTER_LLM_API_KEY`, if the address is your own gateway's "
        "or is in `JUPYTER_LLM_API_URL`.",
    )
    _out(parser.declare(options.CONNECT), "the `Model`")


@_magic("%%chat")
def _chat(parser: Parser) -> None:
    """Send the cell to a model, and stream the answer."""
    parser.add_argument("model", nargs="?", metavar="MODEL", help=_WRITER)
    _out(parser.declare(options.CHAT | {"images": _IMAGE}), "the answer (its text, code or parsed value)")
    _conversation(parser)
    parser.add_argument("--new", action="store_true", help="Start the conversation afresh.")
    parser.add_argument("--no-history", action="store_true", help="Neither read nor add to the conversation.")
    parser.add_argument(
        "--send-history", action="store_true", help="Let this server read earlier turns that it has not seen."
    )
    parser.add_argument(
        "-f",
        "--format",
        type=str.lower,
        choices=["markdown", "text", "code", "json"],
        default="markdown",
        metavar="FORMAT",
        help="`markdown`, `text`, `code` (Python into a new cell, not run) or `json` (constrained to an object).",
    )
    parser.add_argument(
        "--cell",
        action="append",
        nargs="?",
        const="-1",
        metavar="CELLS",
        help="Attach earlier cells and their outputs, by their numbers, such as `3` or `2-5`. "
        "Alone, or as `-1`, the one that ran last.",
    )
    parser.add_argument(
        "--notebook",
        action="store_true",
        help="Attach the cells above with their outputs, as many of the nearest as fit.",
    )
    parser.add_argument(
        "--error",
        action="store_true",
        help="Add the last exception, its cell, your own frames, and the values of the names on the failing line.",
    )
    parser.add_argument(
        "--show-prompt",
        action="store_true",
        help="Show the exact prompt, what was cached, and how full the context is.",
    )
    parser.add_argument("--raw", action="store_true", help="Send `{{braces}}` as they are.")


@_magic("%%llm_map")
def _map(parser: Parser) -> None:
    """Answer the cell, a template with {{column}} fields, for each row of a table.

    Any other field is a variable of the notebook. It is greedy unless given a temperature.
    """
    parser.add_argument("table", metavar="TABLE", help="A variable holding a pandas or polars DataFrame.")
    parser.add_argument("model", nargs="?", metavar="MODEL", help=_WRITER)
    parser.add_argument(
        "--out", metavar="NAME", type=_variable, required=True, help="Store the results in this variable."
    )
    parser.declare(options.MAP)
    parser.add_argument(
        "--truth", metavar="COLUMN", help="Judge the answers by this column, and store what `evaluate` returns."
    )
    parser.add_argument("--show-prompt", action="store_true", help="Show the exact prompt of the first row.")


@_magic("%%llm_tokens")
def _tokens(parser: Parser) -> None:
    """Show the cell's text as tokens."""
    parser.add_argument("model", nargs="?", metavar="MODEL", help=_LOADED)
    views = parser.add_mutually_exclusive_group()
    views.add_argument("--score", action="store_true", help="Colour each token by how much it surprised the model.")
    views.add_argument(
        "--explore",
        action="store_true",
        help="Chart the next token, with sliders. Click or sample one to extend the text.",
    )
    _out(parser, "the result")


@_magic("%llm_history")
def _history(parser: Parser) -> None:
    """Show a conversation, or change it."""
    _conversation(parser)
    actions = parser.add_mutually_exclusive_group()
    actions.add_argument("--clear", action="store_true", help="Forget it.")
    actions.add_argument("--undo", action="store_true", help="Forget its last turn.")
    actions.add_argument(
        "--save", metavar="FILE", help="Write it as JSON. Turns that the file would lose go to a copy."
    )
    actions.add_argument("--load", metavar="FILE", help="Replace it with a saved one, or a JSON list of messages.")
    _out(parser, "its messages")


@_magic("%llm_unload")
def _unload(parser: Parser) -> None:
    """Let go of a model. Its memory is freed unless another notebook holds it."""
    parser.add_argument("model", nargs="?", metavar="MODEL", help=_LOADED)
    parser.add_argument("--all", action="store_true", help="Every model that this kernel holds.")


@_magic("%llm_picker")
def _picker(parser: Parser) -> None:
    """Choose a model from a list, see whether it fits, and load it."""
    _out(parser, "the widget")


@_magic("%llm_monitor")
def _monitor(parser: Parser) -> None:
    """Watch memory, speed and queues live, and unload models."""
    _out(parser, "the widget")


@_magic("%llm_ps")
def _ps(parser: Parser) -> None:
    """Show your loaded models: where each runs, who holds it, and when it expires."""
    _out(parser, "the list")


@_magic("%llm_devices")
def _devices(parser: Parser) -> None:
    """Show the GPUs and the CPU, who uses them, and whether the engine can."""
    _out(parser, "the list")


@_magic("%llm_plan")
def _plan(parser: Parser) -> None:
    """Show where a model would go and what it would need, without loading it. Takes the options of %llm_load."""
    parser.add_argument("source", nargs="?", metavar="MODEL", help=_SOURCE)
    _out(parser.declare(options.LOAD), "the plan")


@_magic("%llm_doctor")
def _doctor(parser: Parser) -> None:
    """Check the machine, and a model if one is named. As a cell magic, judge the log in the cell."""
    parser.add_argument("source", nargs="?", metavar="MODEL", help="A model whose file and fit to check.")
    parser.add_argument("--log", metavar="FILE", help="Judge this log of Ollama, llama.cpp or llama-cpp-python.")
    parser.add_argument(
        "--report", action="store_true", help="Print Markdown for a bug tracker, without personal details."
    )
    _out(parser, "the report")


@_magic("%llm_setup")
def _setup(parser: Parser) -> None:
    """Show which engine builds suit this machine; with --yes, switch to the first that proves to work."""
    add_setup_flags(parser)


@_magic("%llm_models")
def _models(parser: Parser) -> None:
    """List the models already on this machine."""
    _out(parser, "the list")


@_magic("%llm_pull")
def _pull(parser: Parser) -> None:
    """Download a model, and convert it if need be, without loading it."""
    parser.add_argument("source", metavar="MODEL", help=_SOURCE)
    _out(parser.declare({"quant": options.LOAD["quant"]}), "its name, path and size")


@_magic("%llm_remove")
def _remove(parser: Parser) -> None:
    """Delete a model from jupyter-llm's cache or the hub's, and say what was freed."""
    parser.add_argument("name", metavar="MODEL", help="A name from `%%llm_models`, or `owner/repo[:QUANT]`.")
    _out(parser, "what was freed")


@_magic("%llm_inspect")
def _inspect(parser: Parser) -> None:
    """Show a model's architecture, size, quantisation, context, template, parts and tensors."""
    parser.add_argument("source", nargs="?", metavar="MODEL", help=f"{_SOURCE} Default: the one loaded last.")
    _out(parser, "the description")
