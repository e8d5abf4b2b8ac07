"""Cancelling work from any thread."""

from __future__ import annotations

from collections.abc import Callable


class Cancellation:
    """It exists before the work does, so an interrupt can never leave work that nothing is able to cancel.

    It takes no lock, which makes it safe in a finalizer. An action may therefore run twice.
    """

    def __init__(self) -> None:
        self.requested = False
        self._actions: list[Callable[[], object]] = []

    def cancel(self) -> None:
        self.requested = True
        for action in list(self._actions):
            action()

    def on_cancel(self, action: Callable[[], object]) -> None:
        self._actions.append(action)
        if self.requested:
            action()
