"""What holds for every call in this process: the default checkpoint, and whether anything may be computed."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .findings import LLMError, error

VARIABLE = "JUPYTER_LLM_REPLAY_ONLY"


class CellRun(NamedTuple):
    cell: str
    run: str


@dataclass
class ReplaySettings:
    """A notebook sets these."""

    checkpoint: object = None
    replay_only: bool = False
    running_cell: Callable[[], CellRun | None] = lambda: None


settings = ReplaySettings()


def is_replay_only() -> bool:
    return settings.replay_only or os.environ.get(VARIABLE, "").strip().lower() not in ("", "0", "false", "no", "off")


def never_stored(what: str) -> LLMError:
    summary = f"{what} needs the model itself, and only stored results may be used."
    return error("not-stored", summary, fix=f"Leave that out, or turn off `replay_only` (`{VARIABLE}`).")
