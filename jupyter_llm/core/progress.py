"""How long work tells a front end where it is."""

from collections.abc import Callable

# What is happening, and the fraction done if that is known. It may raise to cancel the work.
Progress = Callable[[str, float | None], None]


def silent(stage: str, fraction: float | None) -> None:
    """For callers with nobody to tell."""
