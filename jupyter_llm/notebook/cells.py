"""What the shell is running and what last went wrong in it. The quirks of each host are kept here."""

from __future__ import annotations

import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from IPython.core import completer
from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython

from ..core.findings import LLMError, invalid
from ..core.replay import CellRun
from ..core.storage import digest, read_memo, write_memo
from ..core.units import shorten
from ..views.blocks import fenced

_MEANT_AS_CHAT = re.compile(r"^[ \t]*(?:%[% ]*chat\b|(?:%|chat ).*--error\b)", re.IGNORECASE | re.MULTILINE)
_ADDED_MEMO = "code-cells-1"
_MAX_ADDED = 2000


class Stopped(KeyboardInterrupt):
    """Halts Run All like any interrupt, without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return ["Stopped."]


def running_cell() -> CellRun | None:
    """The cell that is running. Where a front end gives cells no ids, it is known by its code."""
    shell: Any = get_ipython()
    if not shell:
        return None
    if not has_front_end(shell):
        cells = shell.history_manager.input_hist_raw
        return CellRun(cells[-1], str(len(cells))) if cells[-1] else None
    message = shell.parent_header
    cell = _cell_id(message) or message.get("content", {}).get("code", "")
    return CellRun(cell, message.get("header", {}).get("msg_id", ""))


def _cell_id(message: Any) -> str | None:
    metadata = message.get("metadata", {})
    found: str | None = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    return found


def has_front_end(shell: Any) -> bool:
    """Whether the shell is a kernel, and not a terminal, which would print every update of a display again."""
    return getattr(shell, "kernel", None) is not None


def add_completer(shell: Any, complete: Callable[[str, str], list[str]]) -> None:
    """Complete magics' lines. `complete` gets the line up to the cursor, and the end of it that a match replaces."""
    if not hasattr(completer, "context_matcher"):  # before IPython 8.6, Python's own names are offered as well
        shell.set_hook("complete_command", lambda _, at: complete(at.text_until_cursor, at.symbol), re_key=r"\s*%")
        return

    def matcher(context: Any) -> Any:
        matches = []
        if context.text_until_cursor.lstrip().startswith("%"):
            matches = complete(context.text_until_cursor, context.token)
        completions = [completer.SimpleCompletion(match, type="param") for match in matches]
        return {"completions": completions, "suppress": bool(matches)}

    shell.Completer.custom_matchers.append(completer.context_matcher(identifier="jupyter_llm", priority=100)(matcher))


def _allow_empty_chat(lines: list[str]) -> list[str]:
    """The lines, with a blank body if `%%chat --error` has none, which IPython would refuse."""
    return [*lines, "\n"] if len(lines) == 1 and lines[0].startswith("%%chat") else lines


def _is_magic_mistake(problem: BaseException, source: str) -> bool:
    """Whether a magic was misspelt, misplaced or misused, so that none of the user's code is at fault."""
    if isinstance(problem, SyntaxError | NameError):  # the question was read as Python
        return bool(_MEANT_AS_CHAT.search(source))
    if isinstance(problem, LLMError):
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(problem.__traceback__))
        return any(module.startswith(f"{__package__}.magics") for module in modules)
    return isinstance(problem, UsageError)


def _user_frames(problem: BaseException) -> list[tuple[traceback.FrameSummary, FrameType]]:
    libraries = (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        os.path.dirname(os.path.dirname(__file__)),
    )
    frames = zip(traceback.extract_tb(problem.__traceback__), traceback.walk_tb(problem.__traceback__), strict=False)
    return [
        (summary, frame)
        for summary, (frame, _) in frames
        if summary.line and not summary.filename.startswith(libraries) and "site-packages" not in summary.filename
        if not summary.filename.endswith((".pyx", ".pxi"))  # Cython's, whose paths are relative
    ]


class Cells:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._announced_id: str | None = None
        self._failure: tuple[BaseException, str] | None = None
        self.source = ""
        self._added: set[str] = set()
        self.run = 0  # counts executions, silent ones too
        if earlier := getattr(sys, "last_value", None):
            self._remember_failure(earlier, "")
        shell.input_transformers_cleanup.append(_allow_empty_chat)
        shell.events.register("pre_run_cell", self._starting)
        shell.events.register("post_run_cell", self._finished)

    def _starting(self, info: Any = None) -> None:
        self._announced_id = getattr(info, "cell_id", None)
        self.source = getattr(info, "raw_cell", "")
        self.run += 1

    def _finished(self, result: Any = None) -> None:
        if problem := result and (result.error_before_exec or result.error_in_exec):
            self._remember_failure(problem, result.info.raw_cell)

    def _remember_failure(self, problem: BaseException, source: str) -> None:
        # A mistyped `%%chat --error` must not displace the error that the user wants to ask about.
        if not isinstance(problem, KeyboardInterrupt) and not _is_magic_mistake(problem, source):
            self._failure = problem, source

    @property
    def id(self) -> str | None:
        return self._announced_id or _cell_id(getattr(self._shell, "parent_header", {}))

    def add_below(self, code: str) -> bool:
        """Have the front end add a cell, unless the running one has already added this code."""
        if has_front_end(self._shell) and not self._is_first_time(code):
            return False
        self._shell.set_next_input(code, replace=False)
        return True

    def _is_first_time(self, code: str) -> bool:
        """Whether this cell has yet to add this code. A kernel cannot see its notebook, so it has to remember."""
        notebook = os.environ.get("JPY_SESSION_NAME")
        key = digest([notebook, self.id or self.source, code])
        if key in self._added:
            return False
        self._added.add(key)
        if notebook and self.id:  # which outlast a restart
            remembered = read_memo(_ADDED_MEMO) or []
            if key in remembered:
                return False
            write_memo(_ADDED_MEMO, [*remembered, key][-_MAX_ADDED:])
        return True

    def _last_failure(self) -> tuple[BaseException, str]:
        if not self._failure:
            raise invalid("`--error` has no exception to add.", "Run the failing cell first.")
        return self._failure

    def failing_line(self) -> tuple[str, Mapping[str, Any]]:
        """The user's own line that failed, and the variables that it could see."""
        own = _user_frames(self._last_failure()[0])
        if not own:
            return "", {}
        summary, frame = own[-1]
        last = getattr(summary, "end_lineno", None) or summary.lineno or 0  # known from Python 3.11
        lines = linecache.getlines(summary.filename)[(summary.lineno or 1) - 1 : last]
        return "".join(lines), {**frame.f_globals, **frame.f_locals}

    def last_error(self, room: int, notes: list[str]) -> str:
        """The exception, its cell, and the frames in the user's own code. A message may have `room` characters."""
        problem, source = self._last_failure()
        own = [frame for frame, _ in _user_frames(problem)]
        source = source or ("".join(linecache.getlines(own[0].filename)) if own else "")
        lines = (f"  line {frame.lineno}, in {frame.name}: {frame.line}\n" for frame in own)
        frames = "".join(dict.fromkeys(lines))  # a recursion repeats them
        message = "".join(traceback.format_exception_only(problem)).strip()
        if len(message) > room:
            notes.append(f"The error's message was cut from {len(message):,} characters to {room:,}, for the context.")
        failure = fenced(frames + shorten(message, room))
        return f"This cell:\n{fenced(source.strip(), 'python')}\nfailed with:\n{failure}"
