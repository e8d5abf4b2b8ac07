"""A chat with memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..core.findings import invalid
from ..protocol.framing import Message
from ..views.blocks import Block, Note, Table
from ..views.viewable import Viewable
from .messages import as_text
from .reply import Reply

if TYPE_CHECKING:
    from .model import Model


@dataclass(eq=False)
class Turn:
    question: str
    answer: str | Reply
    cell: str | None = None  # the notebook cell that asked it


class Conversation(Viewable):
    """Each `chat` sees the turns before it. When they outgrow the context, the oldest are left out and it says so."""

    def __init__(self, model: Model | None, system: str | None = None) -> None:
        self._model = model
        self.system = None if system is None else as_text(system)
        self._turns: list[Turn] = []
        self._skipped = 0

    def chat(self, text: str, **options: Any) -> Reply:
        """Like `Model.chat`. A turn that fails is not remembered; a cancelled one is, as far as it got."""
        assert self._model
        if "system" in options:
            raise invalid("A conversation has one system message.", "Set `conversation.system`.")
        reply = self._ask(self._model, text, options)
        self._turns.append(Turn(text, reply))
        return reply

    def _ask(self, model: Model, text: str, options: dict[str, Any], echo: bool = False) -> Reply:
        messages = [*self.messages, {"role": "user", "content": as_text(text)}]
        return model._chat(messages, options, trim=self._skipped, echo=echo)

    def _settled(self) -> list[Turn]:
        """The turns, once the last has its answer."""
        if self._turns and isinstance(reply := self._turns[-1].answer, Reply):
            reply._wait()
            assert reply._result
            if reply._result["event"] == "error" or (reply.finish_reason == "cancelled" and not reply.text):
                self._turns.pop()
            else:
                self._turns[-1].answer, self._skipped = reply.text, reply._result.get("skipped_turns", 0)
        return self._turns

    @property
    def messages(self) -> list[Message]:
        """A copy of the history, as dictionaries of `role` and `content`. It waits for a running answer."""
        messages = [] if self.system is None else [{"role": "system", "content": self.system}]
        for turn in self._settled():
            messages += [
                {"role": "user", "content": turn.question},
                {"role": "assistant", "content": str(turn.answer)},
            ]
        return messages

    def undo(self) -> None:
        """Forget the last question and its answer."""
        self._cancel_running()
        del self._turns[-1:]

    def clear(self) -> None:
        """Forget every turn. The system message stays."""
        self._cancel_running()
        self._turns, self._skipped = [], 0

    def _cancel_running(self) -> None:
        if self._turns and isinstance(reply := self._turns[-1].answer, Reply):
            if reply._result and reply._result["event"] == "error":
                self._turns.pop()  # it never was a turn
            reply.cancel()

    def _blocks(self) -> Iterable[Block]:
        rows = [(message["role"], message["content"]) for message in self.messages]
        yield Table([], rows) if rows else Note("The conversation is empty.")
