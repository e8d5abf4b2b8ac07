"""`%%chat`: from a cell to a turn of a conversation."""

from __future__ import annotations

import argparse
from typing import Any

from ...client.constraints import CONSTRAINTS
from ...client.conversation import Conversation, Turn
from ...client.microscope.tokens import ShownPrompt, read_token
from ...client.model import Model
from ...client.reply import Reply, Usage
from ...core.findings import invalid
from ...core.options import Options
from ...core.units import count
from ..cells import Cells, Stopped
from ..display.answer import AnswerView
from ..display.markdown import code_blocks
from ..display.output import show
from . import fields


class Chats:
    def __init__(self, shell: Any, cells: Cells) -> None:
        self._shell, self._cells = shell, cells
        self.conversations: dict[str, Conversation] = {}
        self._answered_in_run: dict[str, int] = {}

    def ask(self, model: Model, arguments: argparse.Namespace, options: Options, cell: str) -> None:
        prompt, notes = self._prompt(arguments, cell)
        # The work is done on a copy, so a turn that fails leaves the history as it was.
        draft = self._draft(arguments, options, notes)
        if arguments.format == "json" and not options.keys() & set(CONSTRAINTS):
            options["schema"] = {"type": "object"}
        reply = draft._ask(model, prompt, options, arguments.show_prompt)
        style = "json" if "schema" in options and arguments.format == "markdown" else arguments.format
        view = AnswerView(self._shell, model, reply, style, notes)
        view.stream()
        view.finish()
        if tokens := reply._finished().get("prompt"):
            usage = Usage(**reply._finished()["usage"])
            show(
                self._shell,
                ShownPrompt(
                    list(map(read_token, tokens)), usage.cached_tokens, usage.completion_tokens, model.placement.ctx
                ),
            )
        if "logprobs" in options and reply.logprobs:
            show(self._shell, reply.logprobs)
        if not arguments.no_history and (reply.text or not view.interrupted):
            draft._turns.append(Turn(prompt, reply, self._cells.id))
            draft._settled()
            self.conversations[arguments.conversation] = draft
            self._answered_in_run[arguments.conversation] = self._cells.run
        self._deliver(reply, arguments, view.interrupted)
        if view.interrupted:
            raise Stopped

    def _prompt(self, arguments: argparse.Namespace, cell: str) -> tuple[str, list[str]]:
        text = cell.replace("\r\n", "\n").lstrip("\ufeff").strip("\n").rstrip()
        prompt, notes = (text, []) if arguments.raw else fields.fill(text, self._shell.user_ns)
        if arguments.error:
            prompt = f"{self._cells.last_error()}\n\n{prompt or 'What went wrong, and how do I fix it?'}"
        if not prompt.strip():
            raise invalid("The prompt is empty.", "Write it on the lines below `%%chat`.")
        return prompt, notes

    def _draft(self, arguments: argparse.Namespace, options: Options, notes: list[str]) -> Conversation:
        current = self.conversations.get(arguments.conversation)
        if not current or arguments.new or arguments.no_history:
            return Conversation(None, options.pop("system", None))
        draft = Conversation(None, options.pop("system", current.system))
        draft._turns, draft._skipped = list(current._turns), current._skipped
        cells = [turn.cell for turn in draft._turns]
        # One run of a cell may chat several times, in a loop; only a new run is a re-run.
        if (
            self._cells.id
            and self._cells.id in cells
            and self._answered_in_run.get(arguments.conversation) != self._cells.run
        ):
            at = cells.index(self._cells.id)
            later = sum(other != self._cells.id for other in cells[at:])
            notes.append(
                "This re-run replaced the cell's turn"
                + (f" and dropped {count(later, 'later turn')}." if later else ".")
            )
            del draft._turns[at:]
        return draft

    def _deliver(self, reply: Reply, arguments: argparse.Namespace, interrupted: bool) -> None:
        value: Any = reply.text
        if arguments.format == "code" and not interrupted:
            value = "\n\n".join(code_blocks(reply.text)) or reply.text.strip()
            self._shell.set_next_input(value, replace=False)
        if arguments.out and reply._typed:
            if not interrupted:
                self._shell.user_ns[arguments.out] = reply.data
        elif arguments.out:
            self._shell.user_ns[arguments.out] = value
