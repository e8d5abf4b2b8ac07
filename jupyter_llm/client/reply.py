"""An answer that is on its way."""

from __future__ import annotations

import functools
import weakref
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..backends.base import Backend, Submit
from ..core.findings import Finding, error, invalid
from ..microscope.tokens import Score, read_token
from ..prompts.constraints import AnswerType
from ..prompts.generation import Settings
from ..prompts.tools import ToolCall
from ..protocol.events import Answer, Failed, Text, Usage
from ..protocol.requests import Chat, Generate, RawText
from ..results.answers import StoredChat
from ..results.store import Checkpoint, only_replays
from . import pickles
from .answer_stream import AnswerStream

if TYPE_CHECKING:
    import asyncio


class Reply:
    """An answer, as `chat` and `complete` return it.

    Iterate over it to stream the text. Its attributes wait for the end, and raise `LLMError` if it failed. `await` and
    `async for` wait without blocking the event loop. Once nothing refers to it, it is cancelled.
    """

    def __init__(
        self,
        stream: AnswerStream,
        answer_type: AnswerType | None,
        has_logprobs: bool,
        measure_labels: Callable[[], Answer] | None = None,
    ) -> None:
        self._measure_labels = measure_labels
        self._stream = stream
        self._answer_type = answer_type
        self._has_logprobs = has_logprobs
        # The backend refers only to the stream, so a reply that the caller has dropped does become garbage.
        weakref.finalize(self, stream.cancel).atexit = False

    def cancel(self) -> None:
        """Stop generating. What has been written so far stays."""
        self._stream.cancel()

    def __iter__(self) -> Iterator[str]:
        stream = self._stream
        seen = 0
        ended = False
        while not ended:
            ended = stream.wait(beyond=seen) is not None
            for event in stream.events[seen:]:
                seen += 1
                if isinstance(event, Text) and event.text:
                    yield event.text
        self._answer()

    def __aiter__(self) -> AsyncIterator[str]:
        return _AsyncPieces(self, self._stream)

    def __await__(self) -> Generator[Any, None, Reply]:
        yield from self._stream.wait_async().__await__()
        self._answer()
        return self

    def _answer(self) -> Answer:
        self._stream.wait()
        self._stream.log_warnings()
        return self._stream.result(Answer)

    @property
    def text(self) -> str:
        """The whole answer."""
        self._answer()
        return self._stream.text

    @property
    def finish_reason(self) -> str:
        """`stop`, `length` or `cancelled`. After `length`, a finding says which limit was met."""
        return self._answer().finish_reason

    @property
    def usage(self) -> Usage:
        """`prompt_tokens`, `cached_tokens` (those of them not computed again) and `completion_tokens`."""
        return self._answer().usage

    @property
    def data(self) -> Any:
        """The value of an answer with `schema`, `choices` or `regex`. It raises if the answer was cut short."""
        if not self._answer_type:
            raise invalid("This answer has no `data`.", "Ask with `schema`, `choices` or `regex`, or use `text`.")
        return self._answer_type.value_of(self.text, self.finish_reason)

    @property
    def probabilities(self) -> dict[Any, float]:
        """With `choices`, each label's probability. They add up to 1.

        Of many long labels, the unlikely ones are measured only now, which takes a while. A pickled reply lacks those.
        """
        typed, answer = self._labelled("probabilities")
        if self._measure_labels and not all(answer.probabilities or ()):
            answer = self._measure_labels()
        shares = zip(map(typed.parse, typed.constraint), answer.probabilities or (), strict=True)
        return {label: share for label, share in shares if share}

    @property
    def label_mass(self) -> float:
        """With `choices`, the share of the model's probability that the labels had before the constraint."""
        mass = self._labelled("label_mass")[1].label_mass
        assert mass is not None
        return mass

    def _labelled(self, wanted: str) -> tuple[AnswerType, Answer]:
        typed = self._answer_type
        if not typed or typed.kind != "choices":
            raise invalid(f"This answer has no `{wanted}`.", "Ask with `choices`.")
        typed.value_of(self.text, self.finish_reason)
        if self._answer().probabilities is None:
            raise error("unsupported", "A remote model does not give its labels' probabilities.", fix="Load it here.")
        return typed, self._answer()

    @property
    def logprobs(self) -> Score:
        """With `logprobs=N`, the answer's tokens, each with its `logprob` and N `alternatives`."""
        if not self._has_logprobs:
            raise invalid("This answer has no `logprobs`.", "Ask with `logprobs=N`.")
        return Score(map(read_token, self._answer().logprobs or ()))

    @property
    def thinking(self) -> str:
        """What a reasoning model wrote before its answer."""
        self._answer()
        return self._stream.thinking.strip()

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that it made, each with `name`, `arguments`, `result` and `error`."""
        self._answer()
        return self._stream.tool_calls

    @property
    def findings(self) -> list[Finding]:
        """What you should know about this answer; after a failure, its cause."""
        outcome = self._stream.wait()
        if isinstance(outcome, Failed):
            return [*self._stream.notices, outcome.finding]
        return self._stream.notices

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        outcome = self._stream.outcome
        state = "running"
        if isinstance(outcome, Answer):
            state = outcome.finish_reason
        elif outcome:
            state = "failed"
        return f"<Reply {state}: {self._stream.text[:60]!r}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.text)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.reply_state(self._stream, self._answer_type, self._has_logprobs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._stream, self._answer_type, self._has_logprobs = pickles.reply_parts(state)
        self._measure_labels = None


class _AsyncPieces:
    """Not an async generator, which after a `break` would keep its reply until the event loop got round to it."""

    def __init__(self, reply: Reply, stream: AnswerStream) -> None:
        import asyncio

        self._reply = reply
        self._stream = stream
        self._seen = 0
        task = asyncio.current_task()
        if task:  # it may be cancelled while the loop's body awaits something else
            task.add_done_callback(functools.partial(_cancel_with_task, weakref.ref(stream)))

    def __aiter__(self) -> _AsyncPieces:
        return self

    async def __anext__(self) -> str:
        stream = self._stream
        while True:
            await stream.wait_async(beyond=self._seen)
            if self._seen == len(stream.events):
                stream.log_warnings()
                stream.result(Answer)
                raise StopAsyncIteration
            event = stream.events[self._seen]
            self._seen += 1
            if isinstance(event, Text) and event.text:
                return event.text


def _cancel_with_task(reference: weakref.ref[AnswerStream], task: asyncio.Future[Any]) -> None:
    stream = reference()
    if stream and task.cancelled():
        stream.cancel()


def start_reply(
    backend: Backend, prompt: RawText | Chat, settings: Settings, checkpoint: Checkpoint | None, *, echo: bool = False
) -> Reply:
    def submitter() -> Submit:
        if checkpoint or only_replays(backend):
            return StoredChat(backend, settings.answer_type, checkpoint).submit
        return backend.submit

    @functools.cache
    def measure_labels() -> Answer:
        measuring = AnswerStream(submitter(), every_label)
        with measuring.cancel_on_error():
            measuring.start()
            return measuring.result(Answer)

    request = Generate(prompt, settings.options, echo=echo)
    every_label = replace(request, label_detail="every")
    if settings.options.think:  # asked again, it would think otherwise
        request = every_label
    stream = AnswerStream(submitter(), request, settings.toolbox)
    with stream.cancel_on_error():
        stream.start()
        return Reply(stream, settings.answer_type, settings.options.logprobs is not None, measure_labels)


def stream_of(reply: Reply) -> AnswerStream:
    """For front ends, which show more of an answer than its text."""
    return reply._stream  # noqa: SLF001
