"""`%%chat`: from a cell to a turn of a conversation."""

from __future__ import annotations

import argparse
import functools
from dataclasses import replace
from typing import Any

from ...backends.base import backend_of
from ...client.conversation.history import History
from ...client.model import Model
from ...client.reply import stream_of
from ...core.findings import invalid
from ...core.options import DEFAULT_CTX, CallOptions
from ...core.options.declaration import Keywords
from ...core.units import count
from ...microscope.tokens import ShownPrompt
from ...prompts.media.thumbnails import thumbnails
from ...prompts.messages import as_text
from ...prompts.turn import build_turn
from ...protocol.events import Answer
from ...protocol.messages import Content, ImagePart, TextPart, images_of, joined, text_of
from ...results.counts import count_tokens
from ...results.store import checkpoint_for
from ...views.findings import emitting_to
from ...views.viewable import View
from ..cells import Cells, Stopped
from ..display.answer import AnswerView
from ..display.output import show
from ..outline import Outlines
from ..python_code import code_blocks, is_python, python_in
from ..runs import Runs
from ..threads import Place, Thread
from . import context, fields
from .failing_values import values_named_in

_CUT = "# The answer was cut here, so this code may be incomplete."


class Chats:
    def __init__(self, shell: Any, cells: Cells, runs: Runs, outlines: Outlines) -> None:
        self._shell = shell
        self._cells = cells
        self._runs = runs
        self._outlines = outlines
        self.conversations: dict[str, Thread] = {}
        self._answered_in_run: dict[str, int] = {}

    @property
    def place(self) -> Place:
        """Of the running cell."""
        cell = self._cells.id
        return Place(cell, [each.id for each in self._outlines.around(cell)], self._outlines.ever_listed)

    def ask(self, model: Model, arguments: argparse.Namespace, defaults: Keywords, cell: str) -> None:
        own = fields.with_variables(arguments.options, self._shell.user_ns)
        keywords = defaults | own | {"system": None}  # which belongs to the conversation
        options = CallOptions.checked(keywords | {"images": self._images(keywords.get("images") or [])})
        if arguments.format == "json" and not options.constraints:
            options = replace(options, schema={"type": "object"})
        backend = backend_of(model)
        checkpoint = checkpoint_for(backend, options)
        status = backend.ensure_loaded()
        sees = status.sees
        room = (status.context or DEFAULT_CTX) // 2  # in characters, as a digit may be a whole token
        question, notes = self._question(arguments, cell, room, sees=sees, has_images=bool(options.images))
        with emitting_to(lambda found: notes.append(f"{found.summary} {found.fix}")):
            prompt = build_turn(options, question)
        if arguments.notebook:
            above = context.cells_above(
                self._runs, self._outlines.around(self._cells.id), self._cells.id or self._cells.source
            )
            measure = functools.partial(count_tokens, backend, checkpoint)
            notebook = context.notebook_text(above, text_of(prompt), status.context or DEFAULT_CTX, measure, notes)
            prompt = joined(
                [f"{notebook}\n\n" if notebook else "", *(p.text if isinstance(p, TextPart) else p for p in prompt)]
            )
        # The work is done on a copy, so a turn that fails leaves the conversation as it was.
        thread = Thread() if arguments.no_history else self.conversations.setdefault(arguments.conversation, Thread())
        place = self.place
        thread.note_run(place.cell)
        division = thread.divide(place)
        # One run of a cell may chat several times, in a loop; only a new run is a re-run.
        is_rerun = self._answered_in_run.get(arguments.conversation) != self._cells.run
        earlier = division.seen if is_rerun else division.seen + division.own
        draft = History() if arguments.new else thread.continuing(earlier)
        if not arguments.send_history:
            _refuse_new_reader(draft, backend.info.addresses)
        system = self._system(own, arguments, notes)
        if system is None and draft.system_after(draft.turns) is None:
            draft.default_system = self._system(defaults, arguments, notes)
        typed = bool(options.constraints)
        style = "json" if options.schema is not None and arguments.format == "markdown" else arguments.format
        reply = draft.ask(backend, prompt, options, checkpoint, system=system, echo=arguments.show_prompt)
        with stream_of(reply).cancel_on_error():  # a traceback would keep the reply, and so its answer, alive
            if sees and images_of(prompt):
                show(self._shell, View(thumbnails(images_of(prompt))))
            view = AnswerView(self._shell, model, reply, style)
            view.stream()
        stream = stream_of(reply)
        if not arguments.no_history:
            turns_before = len(draft.turns)
            draft.add(prompt, reply, self._cells.id, system=system, typed=typed)
            if len(draft.turns) > turns_before:
                draft.mark_as_sent(backend.info.addresses)
                thread.keep(place, division, earlier, draft, afresh=arguments.new)
                self._answered_in_run[arguments.conversation] = self._cells.run
                if is_rerun and division.own:
                    notes.append("This re-run replaced the cell's turn.")
            elif stream.text:
                notes.append("This answer is incomplete or invalid, so the conversation is unchanged.")
        value = stream.text
        if arguments.format == "code" and isinstance(stream.outcome, Answer) and not view.interrupted:
            value = self._add_code_cell(stream.text, notes, is_cut=stream.outcome.finish_reason == "length")
        answer = view.finish(notes)
        if answer.prompt:
            show(self._shell, ShownPrompt.of(answer, stream.last_usage, replayed=stream.replayed))
        if options.logprobs is not None and reply.logprobs:
            show(self._shell, reply.logprobs)
        if arguments.out and not (typed and view.interrupted):
            self._shell.user_ns[arguments.out] = reply.data if typed else value
        if view.interrupted:
            raise Stopped

    def _images(self, values: list[Any]) -> list[Any]:
        """Those of `--image`."""
        given: list[Any] = []
        for value in values:
            if isinstance(value, str):
                value = fields.image_named(value, self._shell.user_ns) if value else self._runs.last_plot
            given += value if isinstance(value, list | tuple) else [value]
        return given

    def _question(
        self, arguments: argparse.Namespace, cell: str, room: int, *, sees: bool, has_images: bool
    ) -> tuple[Content, list[str]]:
        text = cell.replace("\r\n", "\n").lstrip("\ufeff").strip("\n").rstrip()
        if not text and arguments.error:
            text = "What went wrong, and how do I fix it?"
        elif not text and has_images:
            text = "Describe the image."
        pieces: list[str | ImagePart] = [text]
        notes: list[str] = []
        if not arguments.raw:
            pieces, notes = fields.fill_with_images(text, self._shell.user_ns, self._sources, sees=sees, room=room)
        if not arguments.error and all(isinstance(piece, str) and not piece.strip() for piece in pieces):
            raise invalid("The prompt is empty.", "Write it on the lines below `%%chat`.")
        before = []
        if arguments.cell:
            before.append(context.earlier_cells(self._shell, self._runs, arguments.cell, room, notes))
        if arguments.error:
            before.append(self._cells.last_error(room, notes))
            before.append(values_named_in(*self._cells.failing_line(), room, notes))
        return joined([*(f"{text}\n\n" for text in before if text), *pieces]), notes

    def _system(self, options: Keywords, arguments: argparse.Namespace, notes: list[str]) -> str | None:
        if options.get("system") is None:
            return None
        text = as_text(options["system"])
        if arguments.raw:
            return text
        filled, remarks = fields.fill(text, self._shell.user_ns, self._sources, strict=False)
        notes += remarks
        return filled

    @property
    def _sources(self) -> list[str]:
        """Of the cells that have run, as Python."""
        return list(self._shell.history_manager.input_hist_parsed)

    def _add_code_cell(self, answer: str, notes: list[str], *, is_cut: bool) -> str:
        """Returns what `--out` gets."""
        code = python_in(answer)
        if not code:
            notes.append("The answer has no Python code, so no cell was added.")
            return "\n\n".join(block.code for block in code_blocks(answer)) or answer.strip()
        if is_cut:
            notes.append("The answer was cut short, so its code may be incomplete.")
        elif not is_python(code):
            notes.append("The code is cut short or has a syntax error.")
        if not self._cells.add_below(f"{code}\n{_CUT}" if is_cut else code):
            notes.append("An earlier run added a cell with this code, so no copy was added.")
        return code


def _refuse_new_reader(history: History, addresses: frozenset[str]) -> None:
    unseen = history.unseen_by(addresses)
    if unseen:
        servers = ", ".join(sorted(addresses))
        summary = f"Nothing was sent, as the conversation has {count(unseen, 'turn')} that {servers} has not seen."
        raise invalid(summary, "Add `--send-history` to let it read them. To go without, use `-c NAME` or `--new`.")
