"""A chat with memory."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from ...backends.base import Handle, backend_of
from ...core import options as declared
from ...core.findings import invalid
from ...core.options import CallOptions
from ...core.signatures import given, public_call
from ...prompts.messages import as_content, as_text
from ...prompts.turn import build_turn
from ...protocol.messages import TextPart, as_openai_content
from ...results.store import checkpoint_for
from ...views.blocks import Block
from ...views.viewable import Viewable, blocks_of
from .. import pickles
from ..reply import Reply
from .history import History, Turn


class Conversation(Viewable):
    """Each `chat` sees the turns before it. When they outgrow the context, the oldest are left out and it says so."""

    def __init__(self, model: Handle | None, system: str | None = None) -> None:
        self._model = model
        self._history = History()
        self.system = system

    @property
    def system(self) -> str | None:
        """The system message. It may be set."""
        return self._history.system

    @system.setter
    def system(self, text: str | None) -> None:
        self._history.system = None if text is None else as_text(text)

    @public_call(declared.TURN, fixes={"system": "A conversation has one system message. Set `conversation.system`."})
    def chat(
        self,
        text: str,
        *,
        think: bool | str | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        schema: Any = None,
        choices: Iterable[Any] | None = None,
        regex: str | re.Pattern[str] | None = None,
        logprobs: int | None = None,
        exact: bool | None = None,
        tools: Sequence[Callable[..., Any]] | None = None,
        tool_choice: str | None = None,
        checkpoint: str | os.PathLike[str] | Literal[False] | None = None,
        refresh: bool | None = None,
        files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
        encoding: str | None = None,
        images: Any = None,
    ) -> Reply:
        """Like `Model.chat`. A turn that fails is not remembered; a cancelled one is, as far as it got.

        A typed answer is remembered only if it has its `data`.

        Parameters
        ----------
        text
            The user's next message.

        Examples
        --------
        >>> conversation = model.conversation()
        >>> conversation.chat("What is the capital of France?", temperature=0, stop=".").text
        'The capital of France is Paris'
        >>> [message["role"] for message in conversation.messages]
        ['user', 'assistant']
        """
        options = CallOptions.checked(given(declared.TURN, locals()))
        if not self._model:
            raise invalid("This conversation has no model.", "Make it with `model.conversation()`.")
        question = build_turn(options, (TextPart(as_text(text)),))
        backend = backend_of(self._model)
        reply = self._history.ask(backend, question, options, checkpoint_for(backend, options))
        return self._history.add(question, reply, typed=bool(options.constraints))

    @property
    def messages(self) -> list[dict[str, Any]]:
        """A copy of the history, as dictionaries of `role` and `content`. It waits for a running answer.

        A content that has images is a list of parts, as in OpenAI's API.
        """
        return self._history.messages

    def undo(self) -> None:
        """Forget the last question and its answer."""
        self._history.undo()

    def clear(self) -> None:
        """Forget every turn. The system message stays."""
        self._history.clear()

    def _blocks(self) -> Iterable[Block]:
        return blocks_of(self._history)

    def __getstate__(self) -> pickles.State:
        turns = [(as_openai_content(turn.question), turn.answer) for turn in self._history.turns]
        return pickles.versioned(model=self._model, system=self.system, turns=turns)

    def __setstate__(self, state: pickles.State) -> None:
        pickles.check_version(state)
        self._model = state["model"]
        turns = [Turn(as_content(question), answer) for question, answer in state["turns"]]
        self._history = History(state["system"], turns)
