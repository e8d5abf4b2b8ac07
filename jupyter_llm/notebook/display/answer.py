"""Streams a reply into a cell."""

from __future__ import annotations

import contextlib
import json
import sys
from typing import Any

from ...client.constraints import label_of
from ...client.model import Model
from ...client.reply import Reply
from ...core.findings import LLMError
from ...core.units import count
from ...views.blocks import fenced, printable
from ..cells import has_front_end
from .markdown import literal, safe_markdown
from .output import Output

# Under the limit of ten a second with room to spare: on a small machine each update costs the engine a token.
UPDATE_SECONDS = 0.2


class AnswerView:
    def __init__(self, shell: Any, model: Model, reply: Reply, style: str, notes: list[str]) -> None:
        self._model, self._reply, self._style, self._notes = model, reply, style, notes
        self._output = Output() if has_front_end(shell) else None
        self._printed = self._printed_calls = 0
        self._shown: object = None
        self.interrupted = False

    def stream(self) -> None:
        """Until the reply ends, however it does. After Stop, `interrupted` is set."""
        reply = self._reply
        try:
            if not reply._wait(lambda: bool(reply._pieces or reply._thoughts), 0.5):
                self._update()
            while not reply._wait(seconds=UPDATE_SECONDS, eager=False):
                self._update()
        except KeyboardInterrupt:
            self.interrupted = True
            reply.cancel()
            reply._wait()

    def _update(self) -> None:
        reply = self._reply
        state = len(reply._pieces), len(reply._thoughts), len(reply._calls), reply._reloading
        if state != self._shown:
            self._shown = state
            waiting = (
                "loading the model again…"
                if reply._reloading
                else "thinking…"
                if reply._thoughts
                else "reading the prompt…"
            )
            self._render([], "" if reply._pieces else waiting)

    def finish(self) -> None:
        """Show the final state. Raises if the reply failed, leaving what had been written."""
        reply = self._reply
        notes = self._notes + [f"{found.summary} {found.fix}".replace("`", "").strip() for found in reply._findings]
        try:
            usage = reply.usage
        except LLMError:
            if reply._pieces:
                self._render(notes, f"{self._model.name} · incomplete", final=True)
            elif self._output:
                self._output.blank()
            raise
        if "probabilities" in reply._finished():
            likeliest = sorted(reply.probabilities.items(), key=lambda pair: -pair[1])[:8]
            notes.insert(0, " · ".join(f"{label_of(label)} {probability:.0%}" for label, probability in likeliest))
        footer = [self._model.name, self._model._where(), count(usage.completion_tokens, "token")]
        if speed := reply._speed():
            footer.append(f"{speed:.0f} tokens/s")
        if reply.finish_reason == "cancelled":
            footer.append("cancelled")
        self._render(notes, " · ".join(footer), final=True)

    def _render(self, notes: list[str], footer: str, final: bool = False) -> None:
        text = "".join(self._reply._pieces)
        small_print = [line for line in (*notes, footer) if line]
        calls = list(map(str, self._reply._calls))
        if not self._output:
            sys.stdout.write(printable("".join(f"[{call}]\n" for call in calls[self._printed_calls :])))
            self._printed_calls = len(calls)
            ending = "".join(f"\n[{line}]" for line in small_print) + "\n" if final else ""
            sys.stdout.write(printable(text[self._printed :] + ending))
            sys.stdout.flush()
            self._printed = len(text)
            return
        if self._style == "json":
            with contextlib.suppress(ValueError):
                text = json.dumps(json.loads(text), indent=2, ensure_ascii=False)
        bundle = {"text/plain": printable("\n\n".join([*calls, text, "\n".join(small_print)]).strip("\n"))}
        if self._style != "text":
            body = fenced(text, "json") if self._style == "json" and text else safe_markdown(text)
            quiet = (
                f'<small style="opacity:.65">{"<br>".join(map(literal, small_print))}</small>' if small_print else ""
            )
            thoughts = "<br>".join(map(literal, "".join(self._reply._thoughts).strip().splitlines()))
            folded = (
                f'<details><summary>Thinking</summary><div style="opacity:.75">{thoughts}</div></details>'
                if thoughts
                else ""
            )
            called = fenced("\n".join(calls)) if calls else ""
            bundle["text/markdown"] = "\n\n".join(filter(None, [folded, called, body, quiet]))
        self._output.show(bundle)
