"""`jupyter llm ...`"""

from __future__ import annotations

import argparse
import dataclasses
import importlib.metadata
import inspect
import io
import json
import secrets
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from .backends.keys import key_in_environment
from .client import disk
from .client import inspection as lookup
from .client.reply import stream_of
from .client.session import DEFAULT
from .core import options
from .core.findings import Finding, LLMError, error, invalid, suggest
from .core.flags import Parser
from .core.json_values import plain
from .core.options.declaration import validate
from .core.process import describe_exit
from .core.units import format_size
from .diagnosis.report import of_stream
from .engines.first_use import setting_up_engine
from .engines.flags import add_setup_flags
from .engines.install import install, plan_setup
from .manager import status
from .manager.devices.inventory import inventory
from .manager.devices.rpc_server import rpc_server
from .prompts.documents.document import Document
from .prompts.documents.reading import MAX_FILE, document_of
from .prompts.turn import attached, findings_of, read_documents, read_images
from .views.blocks import Callout, printable
from .views.progress import progress_bar

Command = Callable[[argparse.Namespace], int]
_SOURCE = "A GGUF file, a folder, a Modelfile, `owner/repo[:QUANT]`, or a name from `jupyter llm models`."
FAILED = 1
MISUSED = 2
INTERRUPTED = 130
_REMINDER_SECONDS = 3


def _say(text: object) -> None:
    print(printable(str(text)), file=sys.stderr, flush=True)


def _report(result: Any, arguments: argparse.Namespace) -> int:
    print(json.dumps(plain(result), indent=2) if arguments.json else result)
    return 0


def _chat(arguments: argparse.Namespace) -> int:
    """Chat with a model: one answer to PROMPT, to standard input or to both, or a conversation in a terminal."""
    chosen = {name: value for name, value in arguments.options.items() if name in options.CHAT}
    checked = options.CallOptions.checked(chosen)
    documents = read_documents(checked) if checked.files else []  # now, so that a bad file does not cost a load
    images = read_images(checked.images or [])
    question = " ".join(arguments.prompt)
    is_one_answer = bool(question) or not sys.stdin.isatty()
    piped = _piped(checked.encoding, beside_a_prompt=bool(question))
    if piped and question:
        documents.append(piped)
    elif piped:
        question = piped.text.strip()
    with progress_bar():
        model = DEFAULT.load(arguments.source, {k: v for k, v in arguments.options.items() if k not in chosen})
    for found in (*findings_of(documents), *model.findings):
        _say(Callout(found).text())
    conversation = model.conversation(checked.system)
    turn = dataclasses.replace(checked, system=None, files=None, encoding=None, images=None).named()

    def answer(prompt: str) -> None:
        if not prompt.strip():
            raise invalid("The prompt is empty.", "Give it after the model, or on standard input.")
        reply = conversation.chat(attached(documents, prompt), images=images, **turn)
        stream_of(reply).logs_warnings = False
        documents.clear()  # the conversation has them now
        images.clear()
        try:
            for piece in reply:
                print(printable(piece), end="", flush=True)
        finally:
            print()
        for found in reply.findings:
            _say(Callout(found).text())

    if is_one_answer:
        answer(question)
        return 0
    _say(f"{model.name} on {model.placement.where}. Ctrl-C stops an answer; Ctrl-D leaves.")
    while True:
        try:
            if prompt := input("> ").strip():
                answer(prompt)
        except EOFError:
            return 0
        except (KeyboardInterrupt, LLMError) as problem:
            _say(problem)


def _piped(encoding: str | None, *, beside_a_prompt: bool) -> Document | None:
    """A caller that never closes its end would keep this waiting, so after a moment it says what it waits for."""
    if not sys.stdin or sys.stdin.isatty():
        return None
    reminder = threading.Timer(_REMINDER_SECONDS, _say, ["Reading standard input. To skip it, add `< /dev/null`."])
    reminder.daemon = True
    if beside_a_prompt:
        reminder.start()
    data = sys.stdin.buffer.read(MAX_FILE + 1)
    reminder.cancel()
    if len(data) > MAX_FILE:
        raise invalid(f"Standard input has over {format_size(MAX_FILE)}.", "Send a part of it.")
    if not data.strip():
        return None
    return document_of("standard input", data, encoding)


def _stop(arguments: argparse.Namespace) -> int:
    """Unload a model for everyone, once its running answers have finished."""
    if bool(arguments.model) == arguments.all:
        raise invalid("Say which model to stop.", "Give a name or pid from `jupyter llm ps`, or `--all`.")
    running = DEFAULT.ps()
    chosen = [worker for worker in running if arguments.all or worker.is_called(arguments.model)]
    if not chosen and not arguments.all:
        fix = suggest(arguments.model, [worker.name for worker in running], "See `jupyter llm ps`.")
        raise error("no-model-loaded", f"No model called {arguments.model} is loaded.", fix=fix)
    for worker in chosen:
        stopped = status.stop(worker.pid, force=arguments.force or worker.state == "unresponsive")
        print(printable(f"Stopped {worker.name}." if stopped else f"{worker.name} will stop when its answers finish."))
    return 0


def _ps(arguments: argparse.Namespace) -> int:
    """Show your loaded models."""
    return _report(DEFAULT.ps(), arguments)


def _models(arguments: argparse.Namespace) -> int:
    """List the models already on this machine."""
    return _report(lookup.models(), arguments)


def _pull(arguments: argparse.Namespace) -> int:
    """Download a model, and convert it if need be, without loading it."""
    with progress_bar():
        pulled = disk.pull_model(arguments.source, arguments.options)
    return _report(pulled, arguments)


def _rm(arguments: argparse.Namespace) -> int:
    """Delete a model from jupyter-llm's cache or the hub's, and say what was freed."""
    return _report(disk.remove(arguments.name), arguments)


def _devices(arguments: argparse.Namespace) -> int:
    """Show the GPUs and the CPU, and whether the engine can use them."""
    return _report(lookup.devices(), arguments)


def _inspect(arguments: argparse.Namespace) -> int:
    """Describe a model's file."""
    return _report(lookup.inspect(arguments.source), arguments)


def _plan(arguments: argparse.Namespace) -> int:
    """Show where a model would go, without loading it. The exit status is 1 if it would be refused."""
    with progress_bar():
        plan = setting_up_engine(DEFAULT.plan)(arguments.source, arguments.options)
    _report(plan, arguments)
    return _status(plan.findings)


def _doctor(arguments: argparse.Namespace) -> int:
    """Check the machine and a model, or judge a log. The exit status is 1 after an error, explained or not."""
    if arguments.log == "-":
        report = of_stream(sys.stdin.buffer)
    else:
        report = lookup.doctor(arguments.source, Path(arguments.log) if arguments.log else None)
    if arguments.report:
        print(report.markdown())
    else:
        _report(report, arguments)
    return _status(report.findings)


def _setup(arguments: argparse.Namespace) -> int:
    """Show which engine builds suit this machine; with --yes, switch to the first that proves to work."""
    plan = plan_setup(arguments.backend, source=arguments.source, rpc=arguments.rpc)
    print(plan, flush=True)
    if not arguments.yes:
        print("Add --yes to install it.")
        return 0
    with progress_bar():
        installation = install(plan)
    print(installation)
    print(inventory(fresh=True))
    return 0


@setting_up_engine
def _rpc_serve(arguments: argparse.Namespace) -> int:
    """Offer this machine's GPUs (or its CPU) to one worker at a time, over llama.cpp's RPC protocol."""
    named = options.LoadOptions.checked(arguments.options)
    with rpc_server(arguments.host, arguments.port, named.gpu, named.threads) as (endpoint, server):
        _say(
            "warning: the RPC protocol is unauthenticated and unencrypted. Anyone who can reach this port, other "
            "users of this machine included, can read prompts and may be able to run code as you."
        )
        print(f"Listening on {endpoint}", flush=True)
        raise error("rpc-unreachable", "The RPC server ended.", describe_exit(server.wait()), "Start it again.")


def _serve(arguments: argparse.Namespace) -> int:
    """Serve your models over OpenAI's and Ollama's APIs, from the workers that your notebooks use."""
    from .server.gateway.app import serve
    from .server.gateway.model_pool import ModelPool
    from .server.gateway.route import Gateway

    token = arguments.token if arguments.token is not None else key_in_environment()
    made = secrets.token_urlsafe(24) if token is None and not arguments.no_token else None
    pool = ModelPool(validate(options.LOAD, arguments.options))
    gateway = Gateway(
        None if arguments.no_token else made or token,
        arguments.host,
        arguments.allow_host,
        arguments.allow_origin,
        pool,
    )
    note = (
        f"Token: {made}"
        if made
        else "No token: every user of this machine can use it."
        if arguments.no_token
        else "The token is the one that you gave."
    )
    serve(gateway, arguments.port, lambda url: print(f"Listening on {url}\n{note}", flush=True))
    return 0


def _status(findings: Iterable[Finding]) -> int:
    return FAILED if any(found.severity == "error" for found in findings) else 0


def _address(parser: Parser, port: int) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
    parser.add_argument("--port", type=_port, default=port, help=f"0 picks a free one. Default: {port}.")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise invalid(f"{text} is not a port.", "Give a number up to 65535.")
    return int(text)


def commands() -> dict[str, tuple[Parser, Command]]:
    table: dict[str, tuple[Parser, Command]] = {}

    def add(command: Command, *, reports: bool = False) -> Parser:
        name = command.__name__.strip("_").replace("_", "-")
        parser = Parser(f"jupyter llm {name}", description=inspect.getdoc(command))
        if reports:
            parser.add_argument("--json", action="store_true", help="Print JSON.")
        table[name] = parser, command
        return parser

    chat = add(_chat).declare(options.LOAD | options.ROW | options.FILES | options.IMAGES)
    chat.add_argument("source", nargs="?", default=options.DEFAULT_MODEL, metavar="MODEL", help=_SOURCE)
    chat.add_argument("prompt", nargs="*", metavar="PROMPT", help="The question.")
    add(_models, reports=True)
    add(_pull, reports=True).declare(disk.PULL).add_argument("source", metavar="MODEL", help=_SOURCE)
    add(_rm, reports=True).add_argument(
        "name", metavar="MODEL", help="A name from `jupyter llm models`, or `owner/repo[:QUANT]`."
    )
    add(_ps, reports=True)
    stop = add(_stop)
    stop.add_argument("model", nargs="?", metavar="MODEL", help="A name or pid from `jupyter llm ps`.")
    stop.add_argument("--all", action="store_true", help="Every loaded model.")
    stop.add_argument("--force", action="store_true", help="Kill it without waiting for its answers.")
    add(_inspect, reports=True).add_argument("source", metavar="MODEL", help=_SOURCE)
    add(_devices, reports=True)
    add(_plan, reports=True).declare(options.LOAD).add_argument("source", metavar="MODEL", help=_SOURCE)
    doctor = add(_doctor, reports=True)
    doctor.add_argument("source", nargs="?", metavar="MODEL", help="A model whose file and fit to check.")
    doctor.add_argument("--log", metavar="FILE", help="Judge this log instead; `-` reads standard input.")
    doctor.add_argument(
        "--report", action="store_true", help="Print Markdown for a bug tracker, without personal details."
    )
    add_setup_flags(add(_setup))
    _address(serve := add(_serve), 11435)
    serve.declare({"replicas": options.LOAD["replicas"]})
    tokens = serve.add_mutually_exclusive_group()
    tokens.add_argument(
        "--token", metavar="TOKEN", help="What clients must send. Default: `JUPYTER_LLM_API_KEY`, or a new one."
    )
    tokens.add_argument("--no-token", action="store_true", help="Ask for none. Only on loopback.")
    serve.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="Another name that clients may reach it by."
    )
    serve.add_argument(
        "--allow-origin", action="append", default=[], metavar="ORIGIN", help="A web page's origin that may call it."
    )
    _address(add(_rpc_serve).declare({name: options.LOAD[name] for name in ("gpu", "threads")}), 50052)
    return table


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    table = commands()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a file or a pipe a code page that lacks most scripts
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    if words[:1] == ["--version"]:
        print(importlib.metadata.version("jupyter-llm"))
        return 0
    if not words or words[0] in ("-h", "--help"):
        print("usage: jupyter llm COMMAND [--help], or jupyter llm --version\n")
        print(
            "\n".join(
                f"  {name:10} {(parser.description or '').splitlines()[0]}" for name, (parser, _) in table.items()
            )
        )
        return 0
    try:
        if words[0] not in table:
            raise invalid(f"jupyter llm has no command `{words[0]}`.", suggest(words[0], table))
        parser, command = table[words[0]]
        return command(parser.read(words[1:]))
    except LLMError as problem:
        if "--json" in words:
            print(json.dumps({"error": plain(problem.finding)}, indent=2))
        _say(f"error: {problem}")
        return MISUSED if problem.finding.id == "invalid-argument" else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return 0
