"""Streams a reply into a cell."""

from __future__ import annotations

import contextlib
import json
import sys
from typing import Any

from ...client.model import Model
from ...client.reply import Reply, stream_of
from ...core.findings import LLMError
from ...core.units import count
from ...protocol.events import Answer, Reloading
from ...views.blocks import printable
from ..cells import has_front_end
from ..python_code import is_unfenced_program, with_code_fenced
from .escaping import code_block, html_line
from .markdown import safe_markdown
from .output import Output

# Under the limit of ten a second with room to spare: on a small machine each update costs the engine a token.
UPDATE_SECONDS = 0.2
_FIRST_UPDATE_SECONDS = 0.5
_LABELS_SHOWN = 8


class AnswerView:
    def __init__(self, shell: Any, model: Model, reply: Reply, style: str) -> None:
        self._model = model
        self._reply = reply
        self._style = style
        self._stream = stream_of(reply)
        self._stream.logs_warnings = False  # they are in the footer
        self._output = Output() if has_front_end(shell) else None
        self._printed = self._printed_calls = 0
        self.interrupted = False

    def stream(self) -> None:
        """Show the reply as it comes, until it ends. After Stop, `interrupted` is set."""
        events_shown = None
        try:
            outcome = self._stream.wait(beyond=0, seconds=_FIRST_UPDATE_SECONDS)
            while outcome is None:
                if len(self._stream.events) != events_shown:
                    events_shown = len(self._stream.events)
                    self._render([], self._activity())
                outcome = self._stream.wait(seconds=UPDATE_SECONDS)
        except KeyboardInterrupt:
            self.interrupted = True
            self._stream.cancel()
            self._stream.wait()

    def _activity(self) -> str:
        stream = self._stream
        if stream.text:
            return ""
        if stream.events and isinstance(stream.events[-1], Reloading):
            return "loading the model again…"
        return "thinking…" if stream.thinking else "reading the prompt…"

    def finish(self, notes: list[str]) -> Answer:
        """Show the final state. Raises if the reply failed, leaving what had been written."""
        notes = notes + [f"{f.summary} {f.fix}".replace("`", "").strip() for f in self._stream.notices]
        try:
            answer = self._stream.result(Answer)
        except LLMError:
            if self._stream.text:
                self._render(notes, f"{self._model.name} · incomplete", final=True)
            elif self._output:
                self._output.blank()
            raise
        if answer.probabilities:
            measured = zip(self._stream.choices, answer.probabilities, strict=True)
            likeliest = sorted(measured, key=lambda pair: -pair[1])[:_LABELS_SHOWN]
            shares = " · ".join(f"{label} {probability:.0%}" for label, probability in likeliest if probability)
            notes.insert(0, f"{shares} (together, {self._reply.label_mass:.1%} of the model's probability)")
        origin = "replayed" if self._stream.replayed else self._model.placement.where
        footer = [self._model.name, origin, count(answer.usage.completion_tokens, "token")]
        if answer.tokens_per_second:
            footer.append(f"{answer.tokens_per_second:.0f} tokens/s")
        if answer.finish_reason == "cancelled":
            footer.append("cancelled")
        self._render(notes, " · ".join(footer), final=True)
        return answer

    def _render(self, notes: list[str], footer: str, final: bool = False) -> None:
        text = self._stream.text
        calls = list(map(str, self._stream.tool_calls))
        small_print = [line for line in (*notes, footer) if line]
        if not self._output:
            self._print(text, calls, small_print if final else None)
            return
        if self._style == "json":
            with contextlib.suppress(ValueError):
                text = json.dumps(json.loads(text), indent=2, ensure_ascii=False)
        bundle = {"text/plain": printable("\n\n".join([*calls, text, "\n".join(small_print)]).strip("\n"))}
        if self._style != "text":
            bundle["text/markdown"] = self._markdown(text, calls, small_print)
        self._output.show(bundle)

    def _print(self, text: str, calls: list[str], small_print: list[str] | None) -> None:
        """Write what is new to a terminal."""
        new = "".join(f"[{call}]\n" for call in calls[self._printed_calls :]) + text[self._printed :]
        if small_print is not None:
            new += "".join(f"\n[{line}]" for line in small_print) + "\n"
        self._printed = len(text)
        self._printed_calls = len(calls)
        sys.stdout.write(printable(new))
        sys.stdout.flush()

    def _markdown(self, text: str, calls: list[str], small_print: list[str]) -> str:
        parts = []
        thoughts = "<br>".join(map(html_line, self._stream.thinking.strip().splitlines()))
        if thoughts:
            parts.append(f'<details><summary>Thinking</summary><div style="opacity:.75">{thoughts}</div></details>')
        if calls:
            parts.append(code_block("\n".join(calls)))
        if text and self._style == "json":
            parts.append(code_block(text, "json"))
        elif is_unfenced_program(text):  # as Markdown, it would lose its lines and indentation
            parts.append(code_block(text, "python"))
        else:
            parts.append(safe_markdown(with_code_fenced(text)))
        if small_print:
            parts.append(f'<small style="opacity:.65">{"<br>".join(map(html_line, small_print))}</small>')
        return "\n\n".join(filter(None, parts))
