"""Holds back streamed text that may turn out to be a marker or a stop string."""

from __future__ import annotations

from collections.abc import Sequence


class Until:
    """Passes text through until one of some markers appears."""

    def __init__(self, markers: Sequence[str]) -> None:
        self.markers = markers
        self._held = ""
        self.found: str | None = None
        self.rest = ""  # what came after the marker

    def feed(self, text: str) -> str:
        if not self.markers:
            return text
        text = self._held + text
        self._held = ""
        # The marker that ends first wins, so the result does not depend on how the text was cut into tokens.
        hits = [(at + len(marker), at, marker) for marker in self.markers if (at := text.find(marker)) >= 0]
        if hits:
            end, start, self.found = min(hits)
            self.rest = text[end:]
            return text[:start]
        keep = max(_overlap(text, marker) for marker in self.markers)
        self._held = text[len(text) - keep :]
        return text[: len(text) - keep]

    def flush(self) -> str:
        held = self._held
        self._held = ""
        return held


def _overlap(text: str, marker: str) -> int:
    """The length of the longest end of `text` that starts `marker`."""
    at = text.find(marker[0], max(0, len(text) - len(marker) + 1))
    while at >= 0 and not marker.startswith(text[at:]):
        at = text.find(marker[0], at + 1)
    return len(text) - at if at >= 0 else 0
