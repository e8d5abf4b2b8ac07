"""The magics: each parses its line, makes one call, and shows the result.

Most imports are inside the methods, so that `%load_ext` is quick.
"""

from __future__ import annotations

import argparse
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, magics_class, no_var_expand
from traitlets import Dict, Unicode

from ...core import options
from ...core.findings import invalid, suggest
from ...core.units import count
from ...views.blocks import Note
from ...views.viewable import Card, Viewable
from ..cells import Cells, Stopped
from .arguments import PARSERS
from .line import split_line

if TYPE_CHECKING:
    from ...client.session import SessionManager
    from ..display.output import Output
    from .chat import Chats

Action = Callable[["LLMMagics", argparse.Namespace, str], None]
_ACTIONS: dict[str, Action] = {}
# Their lines may hold JSON or a regular expression, which IPython would read as `{variable}` and `$variable`.
_LITERAL_LINES = ("%%chat", "%%llm_map")


def _magic(name: str) -> Callable[[Action], Action]:
    return lambda action: _ACTIONS.setdefault(name, action)


@magics_class
class LLMMagics(Magics):
    default_model = Unicode(options.DEFAULT_MODEL, help="What %llm_load loads when given no model.").tag(config=True)
    load_options = Dict(help="Defaults for %llm_load, by their Python names.").tag(config=True)
    chat_options = Dict(help="Defaults for %%chat, by their Python names.").tag(config=True)
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._cells = Cells(shell)
        for name, action in _ACTIONS.items():
            function = self._bind(name, action)
            self.magics["cell" if name.startswith("%%") else "line"][name.lstrip("%")] = function
        self.magics["cell"]["llm_doctor"] = self.magics["line"]["llm_doctor"]

    def _bind(self, name: str, action: Action) -> Callable[..., None]:
        parser = PARSERS[name]()

        def magic(line: str, cell: str = "") -> None:
            words = split_line(line)
            if name == "%llm_history" and words and words[0] in ("clear", "undo", "save", "load"):
                words[0] = f"--{words[0]}"
            if {"-h", "--help"} & set(words):
                return print(parser.format_help())
            try:
                return action(self, parser.read(words), cell)
            except KeyboardInterrupt:
                raise Stopped from None

        magic.__doc__ = parser.format_help()
        return no_var_expand(magic) if name in _LITERAL_LINES else magic

    @property
    def _session(self) -> SessionManager:
        from ...client.session import DEFAULT

        return DEFAULT

    @functools.cached_property
    def _chats(self) -> Chats:
        from .chat import Chats

        return Chats(self.shell, self._cells)

    def _show(self, result: Viewable, arguments: argparse.Namespace, output: Output | None = None) -> None:
        from ..display.output import show

        self._store(result, arguments)
        show(self.shell, result, output)

    def _store(self, result: object, arguments: argparse.Namespace) -> None:
        if getattr(arguments, "out", None):
            self.shell.user_ns[arguments.out] = result

    @_magic("%llm_load")
    def _load(self, arguments: argparse.Namespace, cell: str) -> None:
        from ..display.output import working

        with working(self.shell) as (progress, output):
            model = self._session._load(*self._source_and_options(arguments), progress)
        self._show(model, arguments, output)

    def _source_and_options(self, arguments: argparse.Namespace) -> tuple[str, options.Options]:
        source = self.default_model if arguments.source is None else arguments.source
        if source == options.DEFAULT_MODEL and arguments.source is None and "quant" in arguments.options:
            source = source.rpartition(":")[0]
        return source, self.load_options | arguments.options

    @_magic("%llm_connect")
    def _connect(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.remote import connect

        if (variable := arguments.api_key_env) and variable not in os.environ:  # not echoed: it may be the key itself
            raise invalid("The variable in `--api-key-env` is not set.", "Give its name, not its value.")
        self._show(
            connect(arguments.url, api_key=os.environ[variable] if variable else None, **arguments.options), arguments
        )

    @_magic("%%chat")
    def _chat(self, arguments: argparse.Namespace, cell: str) -> None:
        from .fields import with_variables

        model = self._session._find(arguments.model)
        self._chats.ask(
            model, arguments, self.chat_options | with_variables(arguments.options, self.shell.user_ns), cell
        )

    @_magic("%%llm_map")
    def _map(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.tables.frames import Rows
        from .fields import variable, with_variables
        from .rows import run_map

        model, namespace = self._session._find(arguments.model), self.shell.user_ns
        rows = Rows(cell.replace("\r\n", "\n").strip(), variable(arguments.table, namespace))
        if arguments.out == arguments.table:
            raise invalid(f"`--out {arguments.out}` would replace the table itself.", "Give it another name.")
        run_map(self.shell, model._map(rows, with_variables(arguments.options, namespace)), rows.count, arguments.out)

    @_magic("%%llm_tokens")
    def _tokens(self, arguments: argparse.Namespace, cell: str) -> None:
        model, text = self._session._find(arguments.model), cell.removesuffix("\n")  # IPython adds that one
        if not arguments.explore:
            return self._show(model.score(text) if arguments.score else model.tokenize(text), arguments)
        from ..widgets.common import present
        from ..widgets.explorer import Explorer

        self._store(explorer := Explorer(model, text), arguments)
        return present(explorer, str(explorer._next))

    @_magic("%llm_history")
    def _history(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.conversation import Conversation
        from ..display.output import show
        from . import history

        conversations, name = self._chats.conversations, arguments.conversation
        if arguments.load:
            conversations[name] = history.load(Path(arguments.load).expanduser())
        if name not in conversations and name != "default":
            raise invalid(f"There is no conversation called {name}.", suggest(name, ["default", *conversations]))
        if arguments.clear:
            conversations[name] = Conversation(None)
        conversation = conversations.setdefault(name, Conversation(None))
        if arguments.undo:
            conversation.undo()
        self._store(conversation.messages, arguments)
        if arguments.save:
            history.save(conversation, Path(arguments.save).expanduser())
            return show(
                self.shell,
                Card(Note(f"Saved {count(len(conversation._turns), 'turn')} to {arguments.save}.")),
            )
        return show(self.shell, conversation)

    @_magic("%llm_unload")
    def _unload(self, arguments: argparse.Namespace, cell: str) -> None:
        session, notes = self._session, []
        for name in list(session._latest) if arguments.all else [session._find(arguments.model).name]:
            freed = session._unload(name)
            notes.append(
                Note(
                    f"Unloaded {name}."
                    if freed
                    else f"Let go of {name}. It stays loaded for its other holders; `jupyter llm stop` ends it for all."
                )
            )
        self._show(Card(*notes or [Note("No model is loaded in this kernel.")]), arguments)

    @_magic("%llm_picker")
    def _picker(self, arguments: argparse.Namespace, cell: str) -> None:
        from ..widgets.common import present
        from ..widgets.picker import Picker

        self._store(picker := Picker(self._session), arguments)
        present(picker, "The model picker is a widget: run this cell to see it, or use %llm_models and %llm_load.")

    @_magic("%llm_monitor")
    def _monitor(self, arguments: argparse.Namespace, cell: str) -> None:
        from ..widgets.common import present
        from ..widgets.monitor import Monitor

        self._store(monitor := Monitor(), arguments)
        present(monitor, "The monitor is a widget: run this cell to see it, or use %llm_ps.")

    @_magic("%llm_ps")
    def _ps(self, arguments: argparse.Namespace, cell: str) -> None:
        self._show(self._session.ps(), arguments)

    @_magic("%llm_devices")
    def _devices(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.lookup import devices

        self._show(devices(), arguments)

    @_magic("%llm_plan")
    def _plan(self, arguments: argparse.Namespace, cell: str) -> None:
        from ..display.output import working

        with working(self.shell) as (progress, output):
            plan = self._session._plan(*self._source_and_options(arguments), progress)
        self._show(plan, arguments, output)

    @_magic("%llm_doctor")
    def _doctor(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.lookup import doctor

        model = self._session._latest.get(arguments.source, arguments.source)
        report = doctor(model, cell or (Path(arguments.log) if arguments.log else None))
        if arguments.report:
            self._store(report, arguments)
            return print(report.markdown())
        return self._show(report, arguments)

    @_magic("%llm_models")
    def _models(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.lookup import models

        self._show(models(), arguments)

    @_magic("%llm_inspect")
    def _inspect(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.lookup import inspect

        self._show(inspect(arguments.source or self._session._find().path), arguments)
