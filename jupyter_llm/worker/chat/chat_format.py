"""One model's way of chatting: its template, its thinking and its calls."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Collection

from ...core.findings import LLMError
from ...core.json_values import JsonObject
from ...protocol.requests import Think
from .calls.format import CallFormat, learn_format
from .thinking import style_of

RenderTemplate = Callable[[list[JsonObject], JsonObject], str]
_QUESTION: list[JsonObject] = [{"role": "user", "content": "qquestion"}]
_THOUGHTFUL = {"role": "assistant", "content": "a", "reasoning_content": "b", "thinking": "b"}
_EFFORT_VARIABLES = ("reasoning_effort", "thinking_effort", "reasoning_strength")


def thinking_variables(think: Think | None) -> JsonObject:
    """The template's variables for `think`, under all the names that templates have for them."""
    if think is None:
        return {}
    variables: JsonObject = {"enable_thinking": bool(think), "thinking": bool(think)}
    if think is False:
        variables["reasoning_effort"] = "low"
    elif think is not True:
        variables |= dict.fromkeys(_EFFORT_VARIABLES, think)
    return variables


class ChatFormat:
    def __init__(self, source: str, render: RenderTemplate, endings: Collection[str]) -> None:
        """`endings` are the texts of the tokens that end an answer."""
        self._render = render
        self._endings = endings
        self._lock = threading.Lock()
        self._calls: CallFormat | None = None
        sample = ""
        with contextlib.suppress(LLMError):
            sample = render([*_QUESTION, _THOUGHTFUL], thinking_variables(True)).rpartition("qquestion")[2]
        self.style = style_of(source, sample)

    @property
    def calls(self) -> CallFormat:
        """The format of its calls, which is learnt at first use, as that takes a dozen renderings."""
        with self._lock:
            if not self._calls:
                self._calls = learn_format(self._render_with_tools, self.style, self._endings)
            return self._calls

    @functools.cached_property
    def takes_effort(self) -> bool:
        def rendered(effort: Think) -> str:
            return self._render(_QUESTION, thinking_variables(effort) | {"add_generation_prompt": True})

        try:
            return rendered("low") != rendered("high")
        except LLMError:  # it has levels, under other names
            return True

    def _render_with_tools(self, messages: list[JsonObject], tools: list[JsonObject], opens_answer: bool) -> str:
        return self._render(messages, {"tools": tools, "add_generation_prompt": opens_answer})
