"""What each cell has printed and shown, and the last plot."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..core.findings import invalid
from .cells import Cells

_KEPT_CHARACTERS = 200_000  # of each run's output, half from each end


@dataclass(eq=False)
class Run:
    source: str
    cell: str | None = None
    number: int | None = None  # beside the cell
    result: str = ""  # as the cell showed it
    _start: str = ""
    _end: list[str] = field(default_factory=list)
    _length: int = 0
    _length_of_end: int = 0

    def add(self, text: str) -> None:
        self._length += len(text)
        self._length_of_end += len(text)
        self._end.append(text)
        if self._length_of_end > _KEPT_CHARACTERS:
            joined = "".join(self._end)
            half = _KEPT_CHARACTERS // 2
            self._start = self._start or joined[:half]
            self._end = [joined[-half:]]
            self._length_of_end = half

    @property
    def printed(self) -> str:
        """With what it displayed and the error that ended it, but not its result."""
        lost = self._length - len(self._start) - self._length_of_end
        gap = f"\n[{lost:,} characters are left out]\n" if lost else ""
        return self._start + gap + "".join(self._end)

    @property
    def output(self) -> str:
        return self.printed + self.result


class Runs(list[Run]):
    """It listens to the streams and to the shell's formatter, through which `display` passes in every host."""

    def __init__(self, shell: Any, cells: Cells) -> None:
        super().__init__()
        self._shell = shell
        self._cells = cells
        self._running: Run | None = None
        self._shown: tuple[int, str] | None = None  # held back, as it may prove to be the cell's result
        self._listening = contextlib.ExitStack()
        self._plot: Any = None
        self._recall_earlier()
        if len(self) > 1:  # the cell that is loading the extension may go on to print
            self[-1].cell = cells.id
            self._listen(self[-1])
        self._format = shell.display_formatter.format
        shell.display_formatter.format = self._format_and_note
        shell.events.register("pre_run_cell", self._starting)
        shell.events.register("post_run_cell", self._finished)

    def _recall_earlier(self) -> None:
        """Those before the extension was loaded. IPython has kept their output since 9.1."""
        history = self._shell.history_manager
        for number, source in enumerate(history.input_hist_raw):
            run = Run(source, number=number)
            for output in getattr(history, "outputs", {}).get(number, []):
                run.add("".join(output.bundle.get("stream", "")))
                if output.output_type == "execute_result":
                    run.result = output.bundle.get("text/plain", "")
                self._plot = output.bundle.get("image/png", self._plot)
            self.append(run)

    def _starting(self, info: Any = None) -> None:
        if getattr(info, "store_history", False):
            self._listen(Run(info.raw_cell, self._cells.id))

    def _listen(self, run: Run) -> None:
        self._listening.close()
        self._running = run
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError):  # a stream that takes no attributes
                write = stream.write
                setattr(stream, "write", self._copying(write))  # noqa: B010
                self._listening.callback(setattr, stream, "write", write)

    def _copying(self, write: Callable[[str], int]) -> Callable[[str], int]:
        def copying(text: str) -> int:
            written = write(text)
            self._note(text)
            return written

        return copying

    def _note(self, text: str) -> None:
        run = self._running
        shown = self._shown
        self._shown = None
        if run:
            run.add(shown[1] + text if shown else text)

    def _finished(self, result: Any = None) -> None:
        run = self._running
        if not (run and result and result.info.store_history):
            return
        self._listening.close()
        if self._shown and self._shown[0] == id(result.result):
            run.result = self._shown[1]
            self._shown = None
        problem = result.error_before_exec or result.error_in_exec
        self._note("".join(traceback.format_exception_only(problem)) if problem else "")
        self._running = None
        run.number = len(self._shell.history_manager.input_hist_raw) - 1
        if run is not self[-1]:
            self.append(run)

    def _format_and_note(self, value: Any, *arguments: Any, **keywords: Any) -> Any:
        bundle, metadata = self._format(value, *arguments, **keywords)
        pixels = bundle.get("image/png") or bundle.get("image/jpeg")
        if pixels:
            self._plot = pixels
        elif "image/svg+xml" in bundle:
            from ..prompts.media.kinds import figure_of

            if figure_of(value) is not None:
                self._plot = value
        self._note("")
        if "text/plain" in bundle:
            self._shown = id(value), f"{bundle['text/plain']}\n"
        return bundle, metadata

    @property
    def last_plot(self) -> Any:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and pyplot.get_fignums():  # in a window or a widget, as inline figures are closed once shown
            is_inline = "inline" in pyplot.get_backend()
            if self._plot is None or not is_inline:
                return pyplot.gcf()
        if self._plot is None:
            fix = "Run the cell that draws it again, or name a file or a variable: `--image fig`."
            raise invalid("`--image` has no plot to send: none has been shown since the extension was loaded.", fix)
        return self._plot
