"""`%%chat`: from a cell to a turn of a conversation."""

from __future__ import annotations

import argparse
from typing import Any

from ...client.constraints import CONSTRAINTS
from ...client.documents.attaching import attached, findings_of, take_documents
from ...client.history import History
from ...client.microscope.tokens import ShownPrompt
from ...client.model import Model, backend_of
from ...client.reply import Reply, stream_of
from ...client.requests.messages import as_text
from ...core.findings import invalid
from ...core.options import Options
from ...core.units import count
from ..cells import Cells, Stopped
from ..display.answer import AnswerView
from ..display.markdown import code_blocks
from ..display.output import show
from . import context, fields


class Chats:
    def __init__(self, shell: Any, cells: Cells) -> None:
        self._shell, self._cells = shell, cells
        self.conversations: dict[str, History] = {}
        self._answered_in_run: dict[str, int] = {}

    def ask(self, model: Model, arguments: argparse.Namespace, options: Options, cell: str) -> None:
        options = {name: value for name, value in options.items() if value is not None}
        prompt, notes = self._prompt(arguments, cell)
        documents = take_documents(options)
        prompt = attached(documents, prompt)
        notes += [f"{found.summary} {found.fix}" for found in findings_of(documents)]
        # The work is done on a copy, so a turn that fails leaves the history as it was.
        draft = self._draft(arguments, notes)
        if "system" in options:
            draft.system = self._system(as_text(options.pop("system")), arguments, notes)
        if arguments.format == "json" and not options.keys() & set(CONSTRAINTS):
            options["schema"] = {"type": "object"}
        style = "json" if "schema" in options and arguments.format == "markdown" else arguments.format
        reply = draft.ask(backend_of(model), prompt, options, echo=arguments.show_prompt)
        with stream_of(reply).cancel_on_error():  # a traceback would keep the reply, and so its answer, alive
            view = AnswerView(self._shell, model, reply, style, notes)
            view.stream()
        answer = view.finish()
        if answer.prompt:
            stream = stream_of(reply)
            show(self._shell, ShownPrompt.of(answer, stream.last_usage, replayed=stream.replayed))
        if "logprobs" in options and reply.logprobs:
            show(self._shell, reply.logprobs)
        if not arguments.no_history and (reply.text or not view.interrupted):
            draft.add(prompt, reply, self._cells.id)
            self.conversations[arguments.conversation] = draft
            self._answered_in_run[arguments.conversation] = self._cells.run
        self._deliver(reply, arguments, typed=bool(options.keys() & set(CONSTRAINTS)), interrupted=view.interrupted)
        if view.interrupted:
            raise Stopped

    def _prompt(self, arguments: argparse.Namespace, cell: str) -> tuple[str, list[str]]:
        text = cell.replace("\r\n", "\n").lstrip("\ufeff").strip("\n").rstrip()
        prompt, notes = (text, []) if arguments.raw else fields.fill(text, self._shell.user_ns, self._sources)
        if arguments.error:
            tables = context.tables_named_in(*self._cells.failing_line())
            question = prompt or "What went wrong, and how do I fix it?"
            prompt = "\n\n".join(filter(None, [self._cells.last_error(), tables, question]))
        if not prompt.strip():
            raise invalid("The prompt is empty.", "Write it on the lines below `%%chat`.")
        if arguments.cell:
            prompt = f"{context.earlier_cells(self._shell, arguments.cell)}\n\n{prompt}"
        return prompt, notes

    def _system(self, text: str, arguments: argparse.Namespace, notes: list[str]) -> str:
        if arguments.raw:
            return text
        filled, remarks = fields.fill(text, self._shell.user_ns, self._sources, strict=False)
        notes += remarks
        return filled

    @property
    def _sources(self) -> list[str]:
        """Of the cells that have run, as Python."""
        return list(self._shell.history_manager.input_hist_parsed)

    def _draft(self, arguments: argparse.Namespace, notes: list[str]) -> History:
        current = self.conversations.get(arguments.conversation)
        if not current or arguments.new or arguments.no_history:
            return History()
        turns, cell = current.turns, self._cells.id
        cells = [turn.cell for turn in turns]
        # One run of a cell may chat several times, in a loop; only a new run is a re-run.
        is_new_run = self._answered_in_run.get(arguments.conversation) != self._cells.run
        if not (cell and cell in cells and is_new_run):
            return History(current.system, turns)
        at = cells.index(cell)
        later = sum(other != cell for other in cells[at:])
        if later:
            notes.append(f"This re-run replaced the cell's turn and dropped {count(later, 'later turn')}.")
        else:
            notes.append("This re-run replaced the cell's turn.")
        return History(current.system, turns[:at])

    def _deliver(self, reply: Reply, arguments: argparse.Namespace, *, typed: bool, interrupted: bool) -> None:
        value = reply.text
        if arguments.format == "code" and not interrupted:
            value = "\n\n".join(code_blocks(reply.text)) or reply.text.strip()
            self._shell.set_next_input(value, replace=False)
        if not arguments.out or (typed and interrupted):
            return
        self._shell.user_ns[arguments.out] = reply.data if typed else value
