"""An answer that is on its way."""

from __future__ import annotations

import contextlib
import queue
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..backends.local import Cancel
from ..core.findings import Finding, LLMError, error, finding, invalid
from ..protocol.framing import Message
from .constraints import AnswerType
from .microscope.tokens import Score, read_token
from .tools import MAX_ROUNDS, Toolbox, ToolCall

Submit = Callable[[Message, Callable[[Message], None]], Cancel]
# How long a cancelled reply waits for its worker's last word.
_CANCEL_SECONDS = 0.6


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0


class Pending:
    """A request in flight. It holds no lock, so an interrupt cannot leave one taken."""

    def __init__(self, submit: Submit, request: Message) -> None:
        self._findings: list[Finding] = []
        self._result: Message | None = None
        self._sleepers: list[tuple[queue.SimpleQueue[None], bool]] = []
        self._give_up_at: float | None = None
        self._reloading = False
        self._cancel = submit(request, self._receive)

    def _receive(self, event: Message) -> None:
        if self._result is None:
            self._take(event)
        for sleeper, eager in list(self._sleepers):
            if eager or event["event"] != "text":
                sleeper.put(None)

    def _take(self, event: Message) -> None:
        self._findings += [Finding(**found) for found in event.get("findings", [])]
        self._reloading = event["event"] == "reloading"
        if event["event"] in ("done", "error"):
            self._result = event

    def _work(self) -> None:
        """Whatever must happen in the waiting thread."""

    def cancel(self) -> None:
        """Stop generating. What has been written so far stays."""
        if self._result is None and self._give_up_at is None:
            self._give_up_at = time.monotonic() + _CANCEL_SECONDS
            self._cancel()

    def _wait(
        self, until: Callable[[], bool] = lambda: False, seconds: float = float("inf"), eager: bool = True
    ) -> bool:
        """Until it is finished, `until` holds, or time is up. Returns whether it is finished.

        Unless `eager`, text arriving does not wake this thread, which would take a core from the engine.
        """
        sleeper: queue.SimpleQueue[None] = queue.SimpleQueue()
        deadline = time.monotonic() + seconds
        try:
            self._sleepers.append((sleeper, eager))
            while self._result is None and not until() and (now := time.monotonic()) < deadline:
                self._work()
                if self._give_up_at is not None and now > self._give_up_at:
                    self._receive({"event": "done", "finish_reason": "cancelled"})
                with contextlib.suppress(queue.Empty):
                    sleeper.get(timeout=min(0.2, deadline - now))  # Windows delivers Stop only between waits
        except KeyboardInterrupt:
            self.cancel()
            raise
        finally:
            with contextlib.suppress(ValueError):
                self._sleepers.remove((sleeper, eager))
        return self._result is not None

    def _finished(self) -> Message:
        self._wait(eager=False)
        assert self._result
        if self._result["event"] == "error":
            raise LLMError(Finding(**self._result["finding"]))
        return self._result


class Reply(Pending):
    """Iterate over it to stream the text. Its attributes wait for the end, and raise `LLMError` if it failed."""

    def __init__(
        self, submit: Submit, request: Message, typed: AnswerType | None = None, toolbox: Toolbox | None = None
    ) -> None:
        self._pieces: list[str] = []
        self._thoughts: list[str] = []
        self._calls: list[ToolCall] = []
        self._submit, self._request, self._typed, self._toolbox = submit, request, typed, toolbox
        self._due: list[Message] = []  # a round that ended in calls which have yet to be run
        self._round_start = self._rounds = 0
        self._spent = Counter[str]()
        super().__init__(submit, request)

    def _take(self, event: Message) -> None:
        for kind, parts in (("text", self._pieces), ("thinking", self._thoughts)):
            if event.get(kind):
                parts.append(event[kind])
        self._spent.update({**event.get("usage", {}), "seconds": event.get("seconds", 0)})
        if self._toolbox and event.get("tool_calls"):
            self._due.append(event)
        else:
            super()._take(event)

    def _work(self) -> None:
        """Tools run in the thread that waits, where Stop reaches them and their output lands in the cell."""
        try:
            ended = self._due.pop()
        except IndexError:
            return None
        assert self._toolbox
        said = {
            "role": "assistant",
            "content": "".join(self._pieces[self._round_start :]),
            "tool_calls": ended["tool_calls"],
        }
        messages = [*self._request["messages"], said]
        for call in ended["tool_calls"] if self._give_up_at is None else []:
            self._calls.append(self._toolbox.run(call))
            messages.append({"role": "tool", "content": self._calls[-1]._report(), "tool_call_id": call.get("id")})
        self._round_start, self._rounds = len(self._pieces), self._rounds + 1
        if self._give_up_at is not None:
            return self._receive({"event": "done", "finish_reason": "cancelled"})
        if self._rounds == MAX_ROUNDS:
            self._findings.append(finding("tool-limit-reached", evidence=f"the limit is {MAX_ROUNDS} rounds"))
        options = {**self._request["options"], "tool_choice": "auto" if self._rounds < MAX_ROUNDS else "none"}
        self._request = {**self._request, "messages": messages, "options": options}
        self._cancel = self._submit(self._request, self._receive)
        return None

    def __iter__(self) -> Iterator[str]:
        given = 0
        while not self._wait(lambda: len(self._pieces) > given) or len(self._pieces) > given:  # noqa: B023
            given += 1
            yield self._pieces[given - 1]
        self._finished()

    @property
    def text(self) -> str:
        """The whole answer."""
        self._finished()
        return "".join(self._pieces)

    @property
    def finish_reason(self) -> str:
        """`stop`, `length` or `cancelled`. After `length`, a finding says which limit was met."""
        return str(self._finished()["finish_reason"])

    @property
    def usage(self) -> Usage:
        """`prompt_tokens`, `cached_tokens` (those of them not computed again) and `completion_tokens`."""
        self._finished()
        return Usage(self._spent["prompt_tokens"], self._spent["cached_tokens"], self._spent["completion_tokens"])

    @property
    def data(self) -> Any:
        """The value of an answer with `schema`, `choices` or `regex`. It raises if the answer was cut short."""
        if not self._typed:
            raise invalid("This answer has no `data`.", "Ask with `schema`, `choices` or `regex`, or use `text`.")
        return self._typed.value_of(self.text, self.finish_reason)

    @property
    def probabilities(self) -> dict[Any, float]:
        """With `choices`, each label's probability. They add up to 1."""
        if not self._typed or self._typed.kind != "choices":
            raise invalid("This answer has no `probabilities`.", "Ask with `choices`.")
        self._typed.value_of(self.text, self.finish_reason)
        if "probabilities" not in self._finished():
            raise error("unsupported", "A remote model does not give its labels' probabilities.", fix="Load it here.")
        return dict(zip(map(self._typed.parse, self._typed.constraint), self._finished()["probabilities"], strict=True))

    @property
    def logprobs(self) -> Score:
        """With `logprobs=N`, the answer's tokens, each with its `logprob` and N `alternatives`."""
        if "logprobs" not in self._request["options"]:
            raise invalid("This answer has no `logprobs`.", "Ask with `logprobs=N`.")
        return Score(map(read_token, self._finished().get("logprobs", [])))

    def _speed(self) -> float:
        """Tokens a second after the first; 0 if there were too few to tell."""
        tokens, seconds = self.usage.completion_tokens - 1, self._spent["seconds"]
        return tokens / seconds if tokens > 0 and seconds else 0

    @property
    def thinking(self) -> str:
        """What a reasoning model wrote before its answer."""
        self._finished()
        return "".join(self._thoughts).strip()

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that it made, each with `name`, `arguments`, `result` and `error`."""
        self._finished()
        return list(self._calls)

    @property
    def findings(self) -> list[Finding]:
        """What you should know about this answer; after a failure, its cause."""
        self._wait()
        assert self._result
        return [*self._findings, *([Finding(**self._result["finding"])] if "finding" in self._result else [])]

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        state = "running" if self._result is None else self._result.get("finish_reason", "failed")
        return f"<Reply {state}: {''.join(self._pieces)[:60]!r}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.text)
