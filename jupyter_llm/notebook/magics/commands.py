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
from traitlets import Any as AnyValue
from traitlets import Bool, Dict, Unicode, observe

from ...core import options, replay
from ...core.findings import invalid, suggest
from ...core.options.declaration import Keywords
from ...core.paths import expand_home
from ...core.units import count
from ...views.blocks import Note
from ...views.viewable import View, Viewable, blocks_of
from ..cells import Cells, Stopped, add_completer
from ..outline import Outlines
from ..runs import Runs
from .arguments import PARSERS
from .line import split_line

if TYPE_CHECKING:
    from ...client.session import Session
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
    # Checked at its use, as `%config` only logs a value that it refuses.
    checkpoint = AnyValue(help="The checkpoint of each magic and Python call that names none.").tag(config=True)
    replay_only = Bool(help="Load no model and compute nothing: every result must be stored.").tag(config=True)
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._cells = Cells(shell)
        self._runs = Runs(shell, self._cells)
        self._outlines = Outlines(shell)
        for name, action in _ACTIONS.items():
            function = self._bind(name, action)
            self.magics["cell" if name.startswith("%%") else "line"][name.lstrip("%")] = function
        self.magics["cell"]["llm_doctor"] = self.magics["line"]["llm_doctor"]
        add_completer(shell, self._complete)

    @observe("checkpoint", "replay_only")
    def _share_with_python_calls(self, change: Any) -> None:
        setattr(replay.settings, change["name"], change["new"])

    def _complete(self, line: str, symbol: str) -> list[str]:
        from .completion import Completer

        shell = self.shell
        variables = {name: value for name, value in shell.user_ns.items() if name not in shell.user_ns_hidden}
        return Completer(self._session, self._chats.conversations, variables).matches(line, symbol)

    def _bind(self, name: str, action: Action) -> Callable[..., None]:
        parser = PARSERS[name]()

        def magic(line: str, cell: str = "") -> None:
            words = split_line(line)
            if name == "%llm_history" and words and words[0] in ("clear", "undo", "save", "load"):
                words[0] = f"--{words[0]}"
            if {"-h", "--help"} & set(words):
                return print(parser.format_help())
            try:
                with parser.suggesting_quotes(words):
                    return action(self, parser.read(words), cell)
            except KeyboardInterrupt:
                raise Stopped from None

        magic.__doc__ = parser.format_help()
        return no_var_expand(magic) if name in _LITERAL_LINES else magic

    @property
    def _session(self) -> Session:
        from ...client.session import DEFAULT

        return DEFAULT

    @functools.cached_property
    def _chats(self) -> Chats:
        from .chat import Chats

        return Chats(self.shell, self._cells, self._runs, self._outlines)

    def _show(self, result: Viewable, arguments: argparse.Namespace, output: Output | None = None) -> None:
        from ..display.output import show

        self._store(result, arguments)
        show(self.shell, result, output)

    def _store(self, result: object, arguments: argparse.Namespace) -> None:
        if getattr(arguments, "out", None):
            self.shell.user_ns[arguments.out] = result

    @_magic("%llm_load")
    def _load(self, arguments: argparse.Namespace, cell: str) -> None:
        from ..display.output import showing_findings, working

        with showing_findings(self.shell), working(self.shell) as output:
            model = self._session.load(*self._source_and_options(arguments))
        self._show(model, arguments, output)

    def _source_and_options(self, arguments: argparse.Namespace) -> tuple[str, Keywords]:
        source = self.default_model if arguments.source is None else arguments.source
        if source == options.DEFAULT_MODEL and arguments.source is None and "quant" in arguments.options:
            source = source.rpartition(":")[0]
        return source, self.load_options | arguments.options

    @_magic("%llm_connect")
    def _connect(self, arguments: argparse.Namespace, cell: str) -> None:
        variable = arguments.api_key_env
        if variable and variable not in os.environ and not replay.is_replay_only():
            # It is not echoed: it may be the key itself.
            raise invalid("The variable in `--api-key-env` is not set.", "Give its name, not its value.")
        key = os.environ.get(variable) if variable else None
        self._show(self._session.connect(arguments.url, key, arguments.options), arguments)

    @_magic("%%chat")
    def _chat(self, arguments: argparse.Namespace, cell: str) -> None:
        self._chats.ask(self._session.find_writer(arguments.model), arguments, self.chat_options, cell)

    @_magic("%%llm_map")
    def _map(self, arguments: argparse.Namespace, cell: str) -> None:
        from .rows import map_cell

        session = self._session
        helper = None
        if "helper" in arguments.options:
            name = arguments.options["helper"]
            helper = arguments.options["helper"] = self.shell.user_ns.get(name) or session.find(name)
        model = session.find(arguments.model)
        writers = [writer for writer in session.writers().values() if writer is not helper]
        if arguments.model is None and writers:
            model = writers[-1]
        map_cell(self.shell, model, arguments, cell)

    @_magic("%%llm_tokens")
    def _tokens(self, arguments: argparse.Namespace, cell: str) -> None:
        find = self._session.find_writer if arguments.score or arguments.explore else self._session.find
        model, text = find(arguments.model), cell.removesuffix("\n")  # IPython adds that one
        if not arguments.explore:
            return self._show(model.score(text) if arguments.score else model.tokenize(text), arguments)
        from ..widgets.common import present
        from ..widgets.explorer import Explorer

        self._store(explorer := Explorer(model, text), arguments)
        return present(explorer, str(explorer.next_tokens))

    @_magic("%llm_history")
    def _history(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.conversation import history_file
        from ..threads import Thread

        conversations = self._chats.conversations
        name = arguments.conversation
        if arguments.load:
            conversations[name] = Thread(history_file.load(expand_home(arguments.load)))
        if name not in conversations and name != "default":
            raise invalid(f"There is no conversation called {name}.", suggest(name, ["default", *conversations]))
        if arguments.clear:
            conversations[name] = Thread()
        thread = conversations.setdefault(name, Thread())
        place = self._chats.place
        if not place.order:
            place = thread.latest
        if arguments.undo:
            thread.undo(place)
        history = thread.up_to(place)
        view: Viewable = history
        below = len(thread.divide(place).below)
        if below:
            view = View(*blocks_of(history), Note(f"Cells further down have {count(below, 'more turn')}."))
        if arguments.save:
            copy = history_file.save(history, expand_home(arguments.save))
            note = f"Saved {count(len(history.turns), 'turn')} to {arguments.save}."
            if copy:
                note += f" What it held before was different, and is kept in {copy}."
            view = View(Note(note))
        self._show(view, arguments)
        self._store(history.messages, arguments)

    @_magic("%llm_unload")
    def _unload(self, arguments: argparse.Namespace, cell: str) -> None:
        names = list(self._session.held()) if arguments.all else [self._session.find(arguments.model).name]
        notes = []
        for name in names:
            if self._session.unload(name):
                notes.append(Note(f"Unloaded {name}."))
            else:
                why = "It stays loaded for its other holders, or until its answers finish"
                notes.append(Note(f"Let go of {name}. {why}; `jupyter llm stop` ends it for all."))
        self._show(View(*notes or [Note("No model is loaded in this kernel.")]), arguments)

    @_magic("%llm_picker")
    def _picker(self, arguments: argparse.Namespace, cell: str) -> None:
        from ..widgets.common import present
        from ..widgets.picker import Picker

        self._store(picker := Picker(self._session, lambda: self.load_options), arguments)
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
        from ...client.inspection import devices

        self._show(devices(), arguments)

    @_magic("%llm_plan")
    def _plan(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...engines.first_use import setting_up_engine
        from ..display.output import working

        with working(self.shell) as output:
            plan = setting_up_engine(self._session.plan)(*self._source_and_options(arguments))
        self._show(plan, arguments, output)

    @_magic("%llm_doctor")
    def _doctor(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.inspection import doctor

        model = self._session.held().get(arguments.source, arguments.source)
        report = doctor(model, cell or (Path(arguments.log) if arguments.log else None))
        if arguments.report:
            self._store(report, arguments)
            return print(report.markdown())
        return self._show(report, arguments)

    @_magic("%llm_setup")
    def _setup(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...engines.install import install, plan_setup
        from ...manager.devices.inventory import inventory
        from ..display.output import working

        plan = plan_setup(arguments.backend, source=arguments.source, rpc=arguments.rpc)
        self._show(plan, arguments)
        if not arguments.yes:
            self._show(View(Note("Add `--yes` to install it.")), arguments)
            return
        with working(self.shell) as output:
            installation = install(plan)
        self._show(installation, arguments, output)
        self._show(inventory(fresh=True), arguments)

    @_magic("%llm_models")
    def _models(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.inspection import models

        self._show(models(), arguments)

    @_magic("%llm_pull")
    def _pull(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.disk import pull_model
        from ..display.output import working

        with working(self.shell) as output:
            pulled = pull_model(arguments.source, arguments.options)
        self._show(pulled, arguments, output)

    @_magic("%llm_remove")
    def _remove(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.disk import remove_model
        from ..display.output import working

        with working(self.shell) as output:
            removal = remove_model(arguments.name)
        self._show(removal, arguments, output)

    @_magic("%llm_inspect")
    def _inspect(self, arguments: argparse.Namespace, cell: str) -> None:
        from ...client.inspection import inspect

        self._show(inspect(arguments.source or self._session.find()), arguments)
