"""The last plot that the notebook showed."""

from __future__ import annotations

import sys
from typing import Any

from ..core.findings import invalid
from ..prompts.media.kinds import figure_of


class Plots:
    """A listener on the shell's formatter, through which cells' results and `display` pass in every host."""

    def __init__(self, shell: Any) -> None:
        self._last: Any = None
        self._format = shell.display_formatter.format
        shell.display_formatter.format = self._format_and_note

    def _format_and_note(self, value: Any, *arguments: Any, **keywords: Any) -> Any:
        bundle, metadata = self._format(value, *arguments, **keywords)
        pixels = bundle.get("image/png") or bundle.get("image/jpeg")
        if pixels:
            self._last = pixels
        elif "image/svg+xml" in bundle and figure_of(value) is not None:
            self._last = value
        return bundle, metadata

    @property
    def last(self) -> Any:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and pyplot.get_fignums():  # in a window or a widget, as inline figures are closed once shown
            is_inline = "inline" in pyplot.get_backend()
            if self._last is None or not is_inline:
                return pyplot.gcf()
        if self._last is None:
            fix = "Run the cell that draws it again, or name a file or a variable: `--image fig`."
            raise invalid("`--image` has no plot to send: none has been shown since the extension was loaded.", fix)
        return self._last
