"""What chooses an answer's tokens: free text at first, and then perhaps a constraint."""

from __future__ import annotations

import abc
from typing import Any

from ...protocol.events import Answer
from ..engine.model import Logits
from ..engine.sampler import Sampler
from .output import Output
from .stream_parser import Phase, Triggers


class Decoder(abc.ABC):
    output: Output  # from `start` on
    triggers = Triggers()
    backtracks = False  # it replaces tokens that were already computed
    can_look_ahead = False
    _ended = False

    def start(self, output: Output) -> None:
        self.output = output

    @abc.abstractmethod
    def pick(self, sampler: Sampler, logits: Logits) -> int | None:
        """The next token, or None if these logits add none."""

    def forced(self) -> list[int]:
        """The tokens that must come next, which need no logits."""
        return []

    @property
    def complete(self) -> bool:
        """Whether the answer is over."""
        return self._ended

    def copy_of_matcher(self) -> Any:
        """Its place in its grammar, if it has one, for guesses to follow."""
        return None

    def look_ahead(self) -> None:  # noqa: B027
        """Prepare the next `pick`, while its logits are being computed."""

    @property
    def is_out_of_room(self) -> bool:
        return self.output.tokens_left <= 0

    def finish(self, answer: Answer) -> Answer:
        """The answer, with whatever only this decoder knows of it."""
        return answer


class FreeText(Decoder):
    def pick(self, sampler: Sampler, logits: Logits) -> int:
        token = sampler.sample(logits)
        self._ended = self.output.ends_at(token)
        return token


class Constraint(Decoder):
    """A decoder that takes over from free text, at the earliest once the thinking is over."""

    covers_answer = True  # if not, the model may answer in free text instead
    phase = Phase.ANSWER  # of what it writes
    reserved_tokens: int | None = None  # the most that it needs, if that is known

    def is_due(self, output: Output) -> bool:
        parser = output.parser
        is_answering = parser.phase in (Phase.UNDECIDED, Phase.ANSWER) and not parser.may_start_thinking
        return self.covers_answer and is_answering

    def start(self, output: Output) -> None:
        super().start(output)
        output.start_verbatim(self.phase)
