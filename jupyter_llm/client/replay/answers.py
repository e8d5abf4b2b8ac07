"""Gives a chat's answer from a checkpoint, or has it computed and stored there."""

from __future__ import annotations

import json
import threading
from collections import deque

import msgspec
from msgspec.structs import replace

from ...backends.base import Backend, Handler
from ...core.cancellation import Cancellation
from ...core.findings import Finding, finding
from ...core.storage import digest
from ...protocol.events import Answer, Notice, Outcome, Text, TokenInfo, Tokenized, Update, Usage
from ...protocol.requests import Chat, Generate, ModelRequest, Tokenize
from ...views.progress import log_warnings
from ..constraints import AnswerType
from ..requests.stream import call
from .store import Store, not_stored

_ABOUT_ONE_RUN = ("prompt-slow", "prompt-cache-unused")
# The latest questions that were sampled without a seed, by key.
_latest_samples: deque[str] = deque(maxlen=2)


class _StoredToken(msgspec.Struct, frozen=True, array_like=True):
    """Apart from `TokenInfo`, as the types of the wire change between releases."""

    id: int
    piece: bytes
    control: bool
    logprob: float | None
    alternatives: tuple[_StoredToken, ...]


class _StoredAnswer(msgspec.Struct, frozen=True, omit_defaults=True):
    """Only a whole answer is stored, so it has no `finish_reason`."""

    text: str
    usage: Usage
    thinking: str = ""
    context: int | None = None
    skipped_turns: int = 0
    probabilities: tuple[float, ...] | None = None
    label_mass: float | None = None
    rough: bool = False
    logprobs: tuple[_StoredToken, ...] | None = None
    findings: tuple[Finding, ...] = ()


class CheckpointedChat:
    """One question. Its `submit` stands in for the backend's."""

    def __init__(self, backend: Backend, request: Generate, typed: AnswerType | None, store: Store) -> None:
        self._backend, self._request, self._typed, self._store = backend, request, typed, store
        self._model = self._identity()
        self._key = _key_of(self._model, request)
        self._written: list[Text] = []
        self._called_tools = False

    def _identity(self) -> object:
        if isinstance(self._request.prompt, Chat) and self._request.prompt.has_images:
            return [self._backend.identity, self._backend.image_identity]
        return self._backend.identity

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        """The first call reads the file, in the caller's thread. Any later one follows a round of tools."""
        if self._called_tools:
            self._backend.submit(request, handler, cancellation)
            return
        stored = self._store.find([self._key], _StoredAnswer).get(self._key)
        self._warn_of_a_repeated_sample()
        if stored and self._still_holds(stored):
            answer = self._as_answer(stored)
            handler(Notice((finding("answer-replayed", f"The answer was replayed from {self._store.path.name}."),)))
            handler(answer)
            return
        self._backend.submit(request, lambda event: self._receive(event, handler, cancellation), cancellation)

    def _warn_of_a_repeated_sample(self) -> None:
        """A loop that is after several samples would get one, several times. A loop is told once."""
        options, prompt = self._request.options, self._request.prompt
        in_conversation = isinstance(prompt, Chat) and prompt.trimming
        if options.temperature == 0 or options.seed is not None or self._store.refresh or in_conversation:
            return
        key = f"{self._store.path} {self._key}"
        if _latest_samples.count(key) == 1 and _latest_samples[-1] == key:
            summary = "The same question was sampled twice in a row, and a checkpoint keeps one answer to it."
            fix = "For several samples, give each its own `seed`."
            log_warnings([finding("answer-replayed", summary, fix=fix, severity="warning")])
        _latest_samples.append(key)

    def _still_holds(self, stored: _StoredAnswer) -> bool:
        if stored.skipped_turns and stored.context != self._backend.context:
            return False
        try:
            if self._typed:  # a validator is no part of the key, and may have changed
                self._typed.parse(stored.text)
        except Exception:  # whatever it raises belongs to `reply.data`, as without a checkpoint
            return False
        return True

    def _as_answer(self, stored: _StoredAnswer) -> Answer:
        fields = msgspec.structs.asdict(stored) | {"finish_reason": "stop"}
        answer = msgspec.convert(fields, Answer, from_attributes=True)
        if self._request.echo:
            return replace(answer, prompt=self._prompt_tokens(stored.skipped_turns))
        return answer

    def _prompt_tokens(self, skipped_turns: int) -> tuple[TokenInfo, ...]:
        """The file holds no prompts, so the model is asked to read this one again."""
        chat, options = self._request.prompt, self._request.options
        assert isinstance(chat, Chat)
        if chat.trimming:
            pinned, dropped = chat.trimming.pinned, skipped_turns - chat.trimming.skipped_turns
            kept = (*chat.messages[:pinned], *chat.messages[pinned + 2 * dropped :])
            chat = replace(chat, messages=kept, trimming=None)
        if options.think is None and not options.tools and not options.choices:
            tokenized = call(self._backend.submit, Tokenize(chat), Tokenized)
            by_id = {token.id: token for token in tokenized.distinct}
            return tuple(by_id[number] for number in tokenized.ids)
        # These options change the prompt, and only a request for an answer takes them.
        request = Generate(chat, replace(options, max_tokens=1), echo=True)
        return call(self._backend.submit, request, Answer).prompt or ()

    def _receive(self, event: Update | Outcome, handler: Handler, cancellation: Cancellation) -> None:
        if isinstance(event, Text):
            self._written.append(event)
        if isinstance(event, Answer) and event.tool_calls:
            self._called_tools = True
        elif isinstance(event, Answer) and event.finish_reason == "stop" and not cancellation.requested:
            self._receive(Text(event.text, event.thinking), handler, cancellation)
            self._store_in_background(replace(event, text="", thinking=""), handler)
            return
        handler(event)

    def _store_in_background(self, answer: Answer, handler: Handler) -> None:
        """A slow disk must not hold up the connection. The reply ends only afterwards, so it can tell of a failure."""
        writer = threading.Thread(target=self._store_and_end, args=(answer, handler), name="jupyter-llm checkpoint")
        writer.daemon = False  # so that Python's exit waits for it
        try:
            writer.start()
        except RuntimeError:  # no more threads can be started
            self._store_and_end(answer, handler)

    def _store_and_end(self, answer: Answer, handler: Handler) -> None:
        try:
            if self._identity() == self._model:  # else its file was replaced, and a new worker answered
                self._store.add({self._key: self._as_stored(answer)})
        except Exception as problem:
            handler(Notice((not_stored("The answer was", problem),)))
        finally:
            handler(answer)

    def _as_stored(self, answer: Answer) -> _StoredAnswer:
        whole = replace(
            answer,
            text="".join(piece.text for piece in self._written),
            thinking="".join(piece.thinking for piece in self._written),
            findings=tuple(found for found in answer.findings if found.id not in _ABOUT_ONE_RUN),
        )
        return msgspec.convert(whole, _StoredAnswer, from_attributes=True)


def _key_of(model: object, request: Generate) -> str:
    asked = msgspec.to_builtins([request.prompt, request.options])
    return "chat-" + digest([model, json.dumps(asked)], 32)  # as text, since the order of a schema's properties matters
