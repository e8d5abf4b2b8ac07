"""The turns of a conversation, apart from any one model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ...backends.base import Backend
from ...core.options import CallOptions
from ...prompts.generation import chat_for, settings_for, with_definitions
from ...prompts.media.thumbnails import thumbnails
from ...prompts.messages import check_size
from ...protocol.events import Answer
from ...protocol.messages import ChatMessage, Content, as_openai_content, text_message, text_of
from ...results.store import Checkpoint
from ...views.blocks import Block, Code, Note
from ...views.viewable import Viewable
from ..reply import Reply, start_reply, stream_of


@dataclass(frozen=True)
class Turn:
    question: Content
    answer: str
    cell: str | None = None  # the notebook cell that asked it
    system: str | None = None  # the system message that it set, for itself and the turns after it
    skipped_turns: int = 0  # so many of the oldest were left out of its prompt,
    context: int | None = None  # to fit this context
    sent_to: frozenset[str] = frozenset()  # the addresses of the servers that the user has let read it
    starts_afresh: bool = False  # the turns above it in its notebook are no part of its conversation


@dataclass(frozen=True, eq=False)
class _Asked:
    question: Content
    reply: Reply
    cell: str | None
    system: str | None
    typed: bool

    def turn(self) -> Turn | None:
        """It waits for the answer. One that failed, was cancelled before it began, or lacks its value is no turn."""
        stream = stream_of(self.reply)
        outcome = stream.wait()
        stream.log_warnings()
        if not isinstance(outcome, Answer) or (outcome.finish_reason == "cancelled" and not stream.text):
            return None
        if self.typed and not _has_data(self.reply):
            return None
        return Turn(self.question, stream.text, self.cell, self.system, outcome.skipped_turns, outcome.context)


def _has_data(reply: Reply) -> bool:
    try:
        _ = reply.data
    except Exception:  # a validator may raise anything, and raises it again for whoever reads `data`
        return False
    return True


class History(Viewable):
    def __init__(self, system: str | None = None, turns: Iterable[Turn] = ()) -> None:
        self.system = system  # until a turn sets another
        self.default_system: str | None = None  # if neither it nor a turn has one
        self._turns = list(turns)
        self._running: list[_Asked] = []

    def ask(
        self,
        backend: Backend,
        question: Content,
        named: CallOptions,
        checkpoint: Checkpoint | None,
        *,
        system: str | None = None,
        echo: bool = False,
    ) -> Reply:
        """Start the next answer, perhaps under a new system message. It is not remembered unless it is added."""
        defaults = backend.info.defaults
        settings = settings_for(defaults, named)
        turns = self.turns
        skipped = 0
        if turns and turns[-1].context == backend.status().context:  # what did not fit then will not fit now
            skipped = turns[-1].skipped_turns
        if system is None:
            system = self.system_after(turns)
        messages = [
            *_messages(system, turns[skipped:]),
            ChatMessage("user", with_definitions(question, settings.answer_type)),
        ]
        check_size(messages)
        return start_reply(
            backend, chat_for(defaults, messages, skipped_turns=skipped), settings, checkpoint, echo=echo
        )

    def add(
        self,
        question: Content,
        reply: Reply,
        cell: str | None = None,
        *,
        system: str | None = None,
        typed: bool = False,
    ) -> Reply:
        self._running.append(_Asked(question, reply, cell, system, typed))
        return reply

    @property
    def turns(self) -> list[Turn]:
        """It waits for a running answer."""
        for asked in list(self._running):
            turn = asked.turn()
            try:
                self._running.remove(asked)
            except ValueError:  # another thread has settled it
                continue
            if turn:
                self._turns.append(turn)
        return self._turns

    def unseen_by(self, addresses: frozenset[str]) -> int:
        """How many turns would reach one of these servers for the first time."""
        return sum(not addresses <= turn.sent_to for turn in self.turns)

    def mark_as_sent(self, addresses: frozenset[str]) -> None:
        self._turns = [replace(turn, sent_to=turn.sent_to | addresses) for turn in self.turns]

    def system_after(self, turns: list[Turn]) -> str | None:
        """The system message in force after these turns."""
        latest_first = [*(turn.system for turn in reversed(turns)), self.system, self.default_system]
        return next((system for system in latest_first if system is not None), None)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """In OpenAI's shape."""
        return [{"role": message.role, "content": as_openai_content(message.content)} for message in self._whole]

    @property
    def _whole(self) -> list[ChatMessage]:
        turns = self.turns
        return _messages(self.system_after(turns), turns)

    def undo(self) -> None:
        while self._running:
            asked = self._running.pop()
            if not stream_of(asked.reply).outcome:
                asked.reply.cancel()
                return
            if asked.turn():
                return
        del self._turns[-1:]

    def clear(self) -> None:
        while self._running:
            self._running.pop().reply.cancel()
        self._turns = []

    def _blocks(self) -> Iterable[Block]:
        messages = self._whole
        if not messages:
            yield Note("The conversation is empty.")
        for message in messages:
            yield Note(f"{message.role}:")
            if message.images:
                yield thumbnails(message.images)
            yield Code(text_of(message.content, lambda image: "[image]"))


def _messages(system: str | None, turns: list[Turn]) -> list[ChatMessage]:
    messages = []
    if system is not None:
        messages.append(text_message("system", system))
    for turn in turns:
        messages.append(ChatMessage("user", turn.question))
        messages.append(text_message("assistant", turn.answer))
    return messages
