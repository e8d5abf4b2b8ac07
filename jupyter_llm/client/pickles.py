"""A pickled `Reply`, and the version that every pickle carries.

Users keep pickles, so these hold plain data, and none of the classes of the wire, which change between releases.
"""

from __future__ import annotations

from dataclasses import astuple
from typing import Any

from ..core.findings import Finding, invalid
from ..core.options import CallOptions
from ..prompts.constraints import AnswerType, answer_type
from ..prompts.tools import ToolCall
from ..protocol.events import Answer, Failed, Notice, Text, TokenInfo, Update, Usage
from .answer_stream import AnswerStream

VERSION = 1
State = dict[str, Any]


def versioned(**fields: Any) -> State:
    return {"version": VERSION, **fields}


def check_version(state: State) -> None:
    if state.get("version") != VERSION:
        summary = f"This pickle has version {state.get('version')}; this release reads {VERSION}."
        raise invalid(summary, "Upgrade jupyter-llm.")


def reply_state(stream: AnswerStream, typed: AnswerType | None, has_logprobs: bool) -> State:
    """It waits for the answer to end."""
    outcome = stream.wait()
    state = versioned(
        text=stream.text,
        thinking=stream.thinking,
        findings=list(map(astuple, stream.notices)),
        tool_calls=[(call.name, call.arguments, call.result, call.error) for call in stream.tool_calls],
        constraint={typed.kind: typed.declared} if typed else {},
        logprobs=[] if has_logprobs else None,
    )
    if isinstance(outcome, Failed):
        return state | {"failure": astuple(outcome.finding)}
    answer = stream.result(Answer)
    if has_logprobs:
        state["logprobs"] = list(map(_token_state, answer.logprobs or ()))
    ending = {"finish_reason": answer.finish_reason, "usage": astuple(answer.usage)}
    return state | ending | {"probabilities": answer.probabilities, "label_mass": answer.label_mass}


def reply_parts(state: State) -> tuple[AnswerStream, AnswerType | None, bool]:
    check_version(state)
    events: list[Update | ToolCall] = [
        *(ToolCall(*call) for call in state["tool_calls"]),
        Text(state["text"], state["thinking"]),
        Notice(tuple(Finding(*found) for found in state["findings"])),
    ]
    outcome: Answer | Failed
    if "failure" in state:
        outcome = Failed(Finding(*state["failure"]))
    else:
        outcome = Answer(
            state["finish_reason"],
            usage=Usage(*state["usage"]),
            probabilities=state["probabilities"],
            label_mass=state["label_mass"],
            logprobs=tuple(map(_token, state["logprobs"] or ())),
        )
    typed = answer_type(CallOptions(**state["constraint"]))
    return AnswerStream.finished(events, outcome), typed, state["logprobs"] is not None


def _token_state(token: TokenInfo) -> tuple[Any, ...]:
    return token.id, token.piece, token.control, token.logprob, list(map(_token_state, token.alternatives))


def _token(state: tuple[Any, ...]) -> TokenInfo:
    number, piece, control, logprob, alternatives = state
    return TokenInfo(number, piece, control, logprob, tuple(map(_token, alternatives)))
