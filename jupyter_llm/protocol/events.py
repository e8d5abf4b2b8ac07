"""What a worker tells its clients. Each request gets any number of `Update`s, and then exactly one `Outcome`."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..core.findings import Finding, finding
from ..core.units import count, shorten
from .base import Tagged, Typed
from .messages import FunctionCall
from .placement import Placement
from .requests import Holder

FinishReason = Literal["stop", "length", "cancelled"]
WorkerState = Literal["loading", "ready", "draining"]


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0


class TokenInfo(Typed, frozen=True):
    id: int
    piece: bytes
    control: bool = False
    logprob: float | None = None
    alternatives: tuple[TokenInfo, ...] = ()


class Text(Tagged, frozen=True):
    """More of an answer."""

    text: str = ""
    thinking: str = ""


class Reloading(Tagged, frozen=True):
    """From a backend: the request is waiting for the model to be loaded."""


class Notice(Tagged, frozen=True):
    """From a backend: the request is on its way again, and this is what the user should know."""

    findings: tuple[Finding, ...]


class Answer(Tagged, frozen=True):
    """`text` and `thinking` are what no `Text` has brought."""

    finish_reason: FinishReason
    text: str = ""
    thinking: str = ""
    usage: Usage = Usage()
    seconds: float = 0  # since its first token
    stopped_at: str | None = None  # the stop string that ended it
    steps: int = 0  # of the engine, that gave it logits
    context: int | None = None
    skipped_turns: int = 0
    tool_calls: tuple[FunctionCall, ...] = ()
    probabilities: tuple[float, ...] | None = None  # in the order of the choices
    label_mass: float | None = None
    rough: bool = False  # the least likely choices were not measured
    logprobs: tuple[TokenInfo, ...] | None = None
    prompt: tuple[TokenInfo, ...] | None = None
    findings: tuple[Finding, ...] = ()

    @property
    def tokens_per_second(self) -> float:
        """After the first token; 0 if there were too few to tell."""
        if self.usage.completion_tokens < 2 or not self.seconds:
            return 0
        return (self.usage.completion_tokens - 1) / self.seconds


class Tokenized(Tagged, frozen=True):
    ids: list[int]
    distinct: list[TokenInfo]  # once each, as a text may have millions


class Counted(Tagged, frozen=True):
    counts: list[int]


class Scored(Tagged, frozen=True):
    tokens: list[TokenInfo]


class Predicted(Tagged, frozen=True):
    logprobs: bytes  # little-endian float32, a vocabulary's worth for each position
    ids: list[int]  # the prompt's
    vocabulary: str  # the `id` of the `Vocabulary` that these belong to


class Vocabulary(Tagged, frozen=True):
    id: str
    pieces: list[bytes]


class LongTexts(Typed, frozen=True):
    """Those that an embedding model cannot take whole."""

    limit: int
    sizes: dict[int, str]  # by each text's number: its count of tokens, which may be an estimate

    def as_finding(self, *, truncated: bool) -> Finding:
        summary = f"{count(len(self.sizes), 'text')} had more than the {self.limit:,} tokens that the model takes"
        evidence = shorten(", ".join(f"text {number} has {size}" for number, size in self.sizes.items()), 400)
        if truncated:
            return finding("context-overflow", f"{summary}, and lost the rest.", evidence, "Split them.", "warning")
        return finding("context-overflow", f"{summary}.", evidence, "Split them, or pass `truncate=True`.")


class Embedded(Tagged, frozen=True):
    vectors: bytes  # little-endian float32, one row for each text
    tokens: int = 0
    truncated: LongTexts | None = None
    findings: tuple[Finding, ...] = ()
    unreadable: tuple[int, ...] = ()  # the numbers of those texts


def unreadable_texts(texts: dict[int, str]) -> Finding:
    """`texts` are by their numbers."""
    summary = f"The model cannot read {count(len(texts), 'text')}: it does not know most of the characters."
    listed = [f"text {number}: {shorten(text, 40)}" for number, text in itertools.islice(texts.items(), 5)]
    return finding("text-unreadable", summary, "\n".join(listed))


class Ready(Tagged, frozen=True):
    """The model is loaded. It is sent again if its placement changes."""

    placement: Placement
    findings: tuple[Finding, ...]


class Released(Tagged, frozen=True):
    exiting: bool


class Drained(Tagged, frozen=True):
    accepted: bool


class Shrunk(Tagged, frozen=True):
    accepted: bool


class Speed(Typed, frozen=True):
    """Each is a number a second."""

    prompt_tokens: float = 0
    tokens: float = 0
    rows: float = 0


class Report(Tagged, frozen=True):
    state: WorkerState
    loaded: Ready | None
    holders: list[Holder]
    running: int
    waiting: int
    idle_seconds: float
    expires_in: float | None
    speed: Speed
    least_ctx: int  # that it could shrink to


class Failed(Tagged, frozen=True):
    finding: Finding


class Cancelled(Tagged, frozen=True):
    """It had nothing to show."""


class Accepted(Tagged, frozen=True):
    """From here on, the worker's death is this request's failure rather than a reason to send it elsewhere."""


class Refused(Tagged, frozen=True):
    """Nothing was done for the request, so it is safe to send to another worker."""


class Heartbeat(Tagged, frozen=True):
    pass


class Loading(Tagged, frozen=True):
    stage: str
    fraction: float | None = None


class Stopping(Tagged, frozen=True):
    """The user has stopped this worker for everyone."""


class Goodbye(Tagged, frozen=True):
    reason: str
    failure: Finding | None = None


Update: TypeAlias = Text | Reloading | Notice
Result: TypeAlias = (
    Answer | Tokenized | Counted | Scored | Predicted | Vocabulary | Embedded | Released | Drained | Shrunk | Report
)
Outcome: TypeAlias = Result | Failed | Cancelled
# About the worker, rather than one request.
News: TypeAlias = Heartbeat | Loading | Ready | Stopping | Goodbye
Event: TypeAlias = Update | Outcome | Accepted | Refused | News
