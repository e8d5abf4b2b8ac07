"""Gives one answer from a checkpoint, or has it computed and stored there."""

from __future__ import annotations

import contextlib
import threading

from msgspec.structs import replace

from ..backends.base import Backend, Handler
from ..core.cancellation import Cancellation
from ..core.findings import LLMError, finding
from ..core.units import brief
from ..prompts.constraints import AnswerType
from ..protocol.events import Answer, Failed, Notice, Outcome, Text, TokenInfo, Tokenized, Update
from ..protocol.requests import Chat, Generate, ModelRequest, Tokenize
from .keys import AnswerKey
from .records import StoredAnswer
from .store import Checkpoint, Store, unsaved
from .stream import call


class StoredChat:
    """Its `submit` stands in for the backend's. Each round of tool calls is stored on its own, so tools still run."""

    def __init__(self, backend: Backend, typed: AnswerType | None, checkpoint: Checkpoint | None) -> None:
        self._backend = backend
        self._typed = typed
        self._store = Store(backend, checkpoint)

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        """It reads the file, in the caller's thread."""
        assert isinstance(request, Generate)
        store = self._store
        key = store.digest_of(AnswerKey(request))
        if request.options.temperature != 0 and request.options.seed is None:
            (key,) = store.drawn([key])
        stored = store.find([key], StoredAnswer).get(key)
        if stored and self._still_holds(request, stored):
            self._replay(request, stored, handler)
        elif store.only_replays:
            prompt = request.prompt
            text = prompt.messages[-1].text if isinstance(prompt, Chat) else prompt.text
            handler(Failed(store.not_stored(f"the prompt {brief(text)}").finding))
        else:
            self._backend.submit(request, _Recorder(store, key, handler, cancellation).receive, cancellation)

    def _still_holds(self, request: Generate, stored: StoredAnswer) -> bool:
        if self._store.only_replays:
            return True
        if stored.rough and request.label_detail == "every":
            return False
        try:
            if self._typed and stored.finish_reason == "stop" and not stored.tool_calls:
                self._typed.parse(stored.text)  # a validator is no part of the key, and may have changed
        except Exception:  # whatever it raises belongs to `reply.data`, as without a checkpoint
            return False
        return stored.holds_in(self._backend.status().context)

    def _replay(self, request: Generate, stored: StoredAnswer, handler: Handler) -> None:
        assert self._store.lines
        with contextlib.suppress(LLMError):  # a file that was handed out is only read
            self._store.flush(patience=0)
        answer = stored.as_answer()
        if request.echo:
            answer = replace(answer, prompt=self._prompt_tokens(request, stored.skipped_turns))
        if not stored.tool_calls:
            summary = f"The answer was replayed from {self._store.lines.path.name}."
            handler(Notice((finding("answer-replayed", summary),)))
        handler(answer)

    def _prompt_tokens(self, request: Generate, skipped_turns: int) -> tuple[TokenInfo, ...]:
        """The file holds no prompts, so the model is asked to read this one again."""
        chat = request.prompt
        options = request.options
        assert isinstance(chat, Chat)
        if chat.trimming:
            pinned = chat.trimming.pinned
            dropped = skipped_turns - chat.trimming.skipped_turns
            kept = (*chat.messages[:pinned], *chat.messages[pinned + 2 * dropped :])
            chat = replace(chat, messages=kept, trimming=None)
        if options.think is None and not options.tools and not options.choices:
            tokenized = call(self._backend.submit, Tokenize(chat), Tokenized)
            by_id = {token.id: token for token in tokenized.distinct}
            return tuple(by_id[number] for number in tokenized.ids)
        # These options change the prompt, and only a request for an answer takes them.
        return (
            call(self._backend.submit, Generate(chat, replace(options, max_tokens=1), echo=True), Answer).prompt or ()
        )


class _Recorder:
    """Passes on a request's events, and stores its answer before that ends it."""

    def __init__(self, store: Store, key: str, handler: Handler, cancellation: Cancellation) -> None:
        self._store = store
        self._key = key
        self._handler = handler
        self._cancellation = cancellation
        self._written: list[Text] = []

    def receive(self, event: Update | Outcome) -> None:
        if isinstance(event, Answer) and event.finish_reason != "cancelled" and not self._cancellation.requested:
            self.receive(Text(event.text, event.thinking))
            self._store_in_background(replace(event, text="", thinking=""))
            return
        if isinstance(event, Text):
            self._written.append(event)
        elif not isinstance(event, Update):
            self._store.give_back_draw()
        self._handler(event)

    def _store_in_background(self, answer: Answer) -> None:
        """A slow disk must not hold up the connection. The reply ends only afterwards, so it can tell of a failure."""
        writer = threading.Thread(target=self._store_and_end, args=(answer,), name="jupyter-llm checkpoint")
        writer.daemon = False  # so that Python's exit waits for it
        try:
            writer.start()
        except RuntimeError:  # no more threads can be started
            self._store_and_end(answer)

    def _store_and_end(self, answer: Answer) -> None:
        text = "".join(piece.text for piece in self._written)
        thinking = "".join(piece.thinking for piece in self._written)
        try:
            if self._store.has_same_model:  # else its file was replaced, and a new worker answered
                self._store.add(self._key, StoredAnswer.of(replace(answer, text=text, thinking=thinking)))
                self._store.flush()
        except Exception as problem:
            self._handler(Notice((unsaved("The answer was", problem),)))
        finally:
            self._handler(answer)
