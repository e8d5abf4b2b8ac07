"""The stream of one answer, through all of its rounds of tool calls."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Iterable

from msgspec.structs import replace

from ..backends.base import Submit
from ..core.findings import Finding, as_finding, finding, invalid
from ..prompts.messages import check_size
from ..prompts.tools import CallRounds, Toolbox, ToolCall, distinct, result_text
from ..protocol.events import Answer, Cancelled, Failed, Notice, Outcome, Text, Update, Usage
from ..protocol.messages import ChatMessage, TextPart
from ..protocol.requests import Chat, Generate, GenerationOptions, RawText, ToolChoice
from ..results.stream import Stream
from ..views.findings import emit

# It ends the last result, as some templates refuse a user's message after one.
_ANSWER_NOW = "Make no more calls. Now answer the question, from the results above."


class AnswerStream(Stream):
    """All text comes as `Text` events, and all findings as `Notice`s. The outcome is `Failed`, or an `Answer`.

    With a toolbox, calls are run and answered; without one, they end the answer.
    """

    def __init__(self, submit: Submit, request: Generate, toolbox: Toolbox | None = None) -> None:
        super().__init__(submit, request)
        self._generate = request
        self._toolbox = toolbox
        self._due: deque[Answer] = deque()  # a round whose calls have yet to be run
        self._tool_thread: int | None = None
        self._rounds = CallRounds()
        self._round_start = 0  # in `events`
        self._usage = Usage()
        self._seconds = 0.0
        self.last_usage = Usage()  # of the latest round alone
        self.logs_warnings = True  # not if a front end shows them itself

    @classmethod
    def finished(cls, events: Iterable[Update | ToolCall], outcome: Answer | Failed) -> AnswerStream:
        """One that ran elsewhere, or earlier."""
        stream = cls(lambda *_: None, Generate(RawText(""), GenerationOptions()))
        stream.events += events
        stream.outcome = outcome
        stream.logs_warnings = False
        return stream

    @property
    def text(self) -> str:
        return "".join(event.text for event in self.events if isinstance(event, Text))

    @property
    def thinking(self) -> str:
        return "".join(event.thinking for event in self.events if isinstance(event, Text))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [event for event in self.events if isinstance(event, ToolCall)]

    @property
    def replayed(self) -> bool:
        return any(found.id == "answer-replayed" for found in self.notices)

    @property
    def choices(self) -> list[str]:
        return self._generate.options.choices or []

    def log_warnings(self) -> None:
        """Once, after it has ended. A missing template is left out, as the load has warned of that."""
        if self.logs_warnings:
            self.logs_warnings = False
            emit(found for found in self.notices if found.id != "chat-template-fallback")

    def _record(self, event: Update | Outcome | ToolCall) -> None:
        if isinstance(event, Cancelled):
            self._end_round(Answer("cancelled"))
        elif isinstance(event, Answer):
            self._end_round(event)
        else:
            super()._record(event)

    def _end_round(self, answer: Answer) -> None:
        if answer.text or answer.thinking:
            self.events.append(Text(answer.text, answer.thinking))
        said = {(found.id, found.summary) for found in self.notices}  # each round may repeat one
        new = tuple(found for found in answer.findings if (found.id, found.summary) not in said)
        if new:
            self.events.append(Notice(new))
        self.last_usage = answer.usage
        self._usage = Usage(
            self._usage.prompt_tokens + answer.usage.prompt_tokens,
            self._usage.cached_tokens + answer.usage.cached_tokens,
            self._usage.completion_tokens + answer.usage.completion_tokens,
        )
        self._seconds += answer.seconds
        if self._toolbox and answer.tool_calls:
            self._due.append(answer)
        else:
            self.outcome = replace(answer, text="", thinking="", findings=(), usage=self._usage, seconds=self._seconds)

    def wait(self, *, beyond: int | None = None, seconds: float = math.inf) -> Outcome | None:
        if self._tool_thread == threading.get_ident():
            raise invalid("A tool cannot wait for the answer that called it.", "Give the tool a chat of its own.")
        return super().wait(beyond=beyond, seconds=seconds)

    def _has_work(self) -> bool:
        return bool(self._due)

    def _work(self) -> None:
        """Tools run in the thread that waits, where Stop reaches them and their output lands in the cell."""
        try:
            answer = self._due.popleft()
        except IndexError:  # another thread took it
            return
        try:
            self._tool_thread = threading.get_ident()
            self._continue_with(*self._run_tools(answer))
        except Exception as problem:
            self._receive(Failed(as_finding(problem)))
        except BaseException:  # no request is left to end this answer
            self._receive(Cancelled())
            raise
        finally:
            self._tool_thread = None

    def _run_tools(self, answer: Answer) -> tuple[list[ChatMessage], Finding | None]:
        """Returns the messages of this round, and why it is the last if it is."""
        assert self._toolbox
        written = [event for event in self.events[self._round_start :] if isinstance(event, Text)]
        text = "".join(piece.text for piece in written)
        thinking = "".join(piece.thinking for piece in written)
        if self._rounds.repeats_the_last(answer.tool_calls):  # running it again might send a second e-mail
            return [], finding("tool-call-repeated")
        calls = answer.tool_calls if answer.finish_reason == "stop" else distinct(answer.tool_calls)
        messages = [ChatMessage("assistant", (TextPart(text.strip()),), calls, thinking=thinking.strip())]
        for call in calls:
            if self._cancellation.requested:
                return [], None
            ran = self._toolbox.run(call)
            self._receive(ran)
            messages.append(ChatMessage("tool", (TextPart(result_text(ran)),), tool_call_id=call.id))
        return messages, self._rounds.add(calls, [message.text for message in messages[1:]])

    def _continue_with(self, added: list[ChatMessage], reason_to_end: Finding | None) -> None:
        if self._cancellation.requested:
            self._receive(Cancelled())
            return
        chat = self._generate.prompt
        assert isinstance(chat, Chat)
        messages = [*chat.messages, *added]
        choice: ToolChoice = "auto"
        if reason_to_end:
            choice = "none"
            messages[-1] = replace(messages[-1], content=(TextPart(f"{messages[-1].text}\n\n{_ANSWER_NOW}"),))
            self._receive(Notice((reason_to_end,)))
        check_size(messages)
        self._generate = replace(
            self._generate,
            prompt=replace(chat, messages=tuple(messages), cuts_results=True),
            options=replace(self._generate.options, tool_choice=choice),
        )
        self._round_start = len(self.events)
        self._submit(self._generate, self._receive, self._cancellation)
