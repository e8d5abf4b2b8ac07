"""An answer so far: its tokens, within their limits, and their text, cut at a stop string."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from dataclasses import dataclass

from ...protocol.events import Text
from ..engine.vocab import Vocab
from .stream_parser import Phase, StreamParser
from .text import Until


@dataclass(eq=False)
class Output:
    vocab: Vocab
    parser: StreamParser
    tokens: list[int]  # the prompt, then the answer. The scheduler reads this same list
    max_tokens: int
    ctx: Callable[[], int]  # it can shrink while an answer is being written
    stops: list[str]
    constrained_stops: list[str]  # those that end even a constrained answer
    strip_space: bool
    generated: int = 0
    is_blank: bool = True

    def __post_init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._until_stop = Until(self.stops)
        self._text = ""  # not yet taken

    @property
    def stopped(self) -> bool:
        return self._until_stop.found is not None

    @property
    def stopped_at(self) -> str | None:
        return self._until_stop.found

    @property
    def tokens_left(self) -> int:
        return min(self.max_tokens - self.generated, self.ctx() - len(self.tokens))

    def ends_at(self, token: int) -> bool:
        """Whether this token ends the answer. During the thinking none does, as there would be no answer at all."""
        return token in self.vocab.endings and self.parser.phase is not Phase.THINKING

    def append(self, tokens: list[int]) -> bool:
        """Add as many as the limits allow. Returns whether that was all."""
        for token in tokens:
            if token in self.vocab.endings:
                continue
            if self.tokens_left <= 0:
                return False
            self.tokens.append(token)
            self.generated += 1
            if token not in self.vocab.silent or self.parser.expects(self.vocab.text(token)):
                self.write(self._utf8.decode(self.vocab.piece(token)))
        return True

    def force(self, text: str) -> None:
        if text:
            self.append(self.vocab.encode_continuation(text, controls=True))

    def write(self, text: str) -> None:
        if self.strip_space and text:  # SentencePiece starts an answer with a space
            text = text.removeprefix(" ")
            self.strip_space = False
        self.parser.feed(text)
        self._collect()

    def _collect(self) -> None:
        self.is_blank = self.is_blank and not self.parser.text.strip()
        if not self.stopped:
            self._text += self._until_stop.feed(self.parser.text)
        self.parser.text = ""

    def start_verbatim(self, phase: Phase) -> None:
        """Write what the model expects before a constrained answer, whose text is then taken to the letter."""
        parser = self.parser
        if parser.has_thought:
            self.force(parser.style.gap)
        if parser.phase is Phase.UNDECIDED:
            lead = parser.style.lead if phase is Phase.ANSWER else ""
            self.force(parser.message_start + lead)
        parser.start_verbatim(phase)
        self._text = ""
        self.strip_space = False
        self._until_stop = Until(self.constrained_stops)

    def end(self, *, whole: bool) -> None:
        """Release what was held back. Unless the answer is `whole`, half a character is dropped."""
        self.write(self._utf8.decode(b"", final=whole))
        self.parser.end()
        self._collect()
        self._text += self._until_stop.flush()

    def take(self) -> Text:
        """The text and thinking that are new since the last call."""
        taken = Text(self._text, self.parser.thinking)
        self._text = self.parser.thinking = ""
        return taken
