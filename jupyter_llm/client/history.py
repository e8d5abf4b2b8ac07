"""The turns of a conversation, apart from any one model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ..backends.base import Backend
from ..core import options as declared
from ..core.options import Options
from ..protocol.events import Answer, Failed
from ..views.blocks import Block, Note, Table
from ..views.viewable import Viewable
from .reply import Reply, start_reply, stream_of
from .requests.generation import chat_for, settings_for
from .requests.messages import as_messages, as_text


@dataclass(frozen=True)
class Turn:
    question: str
    answer: str
    cell: str | None = None  # the notebook cell that asked it
    skipped_turns: int = 0  # so many of the oldest were left out of its prompt,
    context: int | None = None  # to fit this context


@dataclass(frozen=True, eq=False)
class _Asked:
    question: str
    reply: Reply
    cell: str | None


class History(Viewable):
    def __init__(self, system: str | None = None, turns: Iterable[Turn] = ()) -> None:
        self.system = system
        self._turns = list(turns)
        self._running: list[_Asked] = []

    def ask(self, backend: Backend, question: str, options: Options, *, echo: bool = False) -> Reply:
        """Start the next answer. It is not remembered unless it is added."""
        settings = settings_for(backend.source, declared.validate(declared.TURN, options))
        turns = self.turns
        skipped = 0
        if turns and turns[-1].context == backend.context:  # what did not fit then will not fit now
            skipped = turns[-1].skipped_turns
        messages = as_messages([*self._messages(turns[skipped:]), {"role": "user", "content": as_text(question)}])
        return start_reply(backend, chat_for(backend.source, messages, skipped_turns=skipped), settings, echo=echo)

    def add(self, question: str, reply: Reply, cell: str | None = None) -> Reply:
        self._running.append(_Asked(question, reply, cell))
        return reply

    @property
    def turns(self) -> list[Turn]:
        """It waits for a running answer. One that failed, or was cancelled before it began, is no turn."""
        for asked in list(self._running):
            stream = stream_of(asked.reply)
            outcome = stream.wait()
            try:
                self._running.remove(asked)
            except ValueError:  # another thread has settled it
                continue
            if isinstance(outcome, Answer) and (stream.text or outcome.finish_reason != "cancelled"):
                self._turns.append(
                    Turn(asked.question, stream.text, asked.cell, outcome.skipped_turns, outcome.context)
                )
        return self._turns

    @property
    def messages(self) -> list[dict[str, str]]:
        return self._messages(self.turns)

    def _messages(self, turns: list[Turn]) -> list[dict[str, str]]:
        messages = []
        if self.system is not None:
            messages.append({"role": "system", "content": self.system})
        for turn in turns:
            messages.append({"role": "user", "content": turn.question})
            messages.append({"role": "assistant", "content": turn.answer})
        return messages

    def undo(self) -> None:
        while self._running:
            stream = stream_of(self._running.pop().reply)
            stream.cancel()
            if not isinstance(stream.outcome, Failed):  # which never was a turn
                return
        del self._turns[-1:]

    def clear(self) -> None:
        while self._running:
            self._running.pop().reply.cancel()
        self._turns = []

    def _blocks(self) -> Iterable[Block]:
        rows = [(message["role"], message["content"]) for message in self.messages]
        yield Table([], rows) if rows else Note("The conversation is empty.")
