"""An answer's tokens as text: whole characters, sorted by the splitter, and cut at a stop string."""

from __future__ import annotations

from ...protocol.events import Text
from ..engine.vocab import Vocab
from .splitter import Phase, Splitter
from .text import Until, utf8_decoder


class Transcript:
    def __init__(self, vocab: Vocab, splitter: Splitter, stops: list[str], *, strip_space: bool) -> None:
        self._vocab = vocab
        self._splitter = splitter
        self._strip_space = strip_space
        self._decoder = utf8_decoder()
        self._until_stop = Until(stops)
        self._text = ""  # not yet taken
        self.is_blank = True

    @property
    def stopped(self) -> bool:
        return self._until_stop.found is not None

    def add(self, token: int) -> None:
        if token in self._vocab.silent and not self._splitter.expects(self._vocab.text(token)):
            return
        self.write(self._decoder.decode(self._vocab.piece(token)))

    def write(self, text: str) -> None:
        if self._strip_space and text:  # SentencePiece starts an answer with a space
            text = text.removeprefix(" ")
            self._strip_space = False
        self._splitter.feed(text)
        self._collect()

    def _collect(self) -> None:
        self.is_blank = self.is_blank and not self._splitter.text.strip()
        if not self.stopped:
            self._text += self._until_stop.feed(self._splitter.text)
        self._splitter.text = ""

    def start_verbatim(self, phase: Phase, stops: list[str]) -> None:
        """A constrained answer begins here: nothing may be added to it, and only these `stops` take from it."""
        self._splitter.start_verbatim(phase)
        self._text = ""
        self._strip_space = False
        self._until_stop = Until(stops)

    def end(self, *, whole: bool) -> None:
        """Release what was held back. Unless the answer is `whole`, half a character is dropped."""
        self.write(self._decoder.decode(b"", final=whole))
        self._splitter.end()
        self._collect()
        self._text += self._until_stop.flush()

    def take(self) -> Text:
        """What has not been taken before."""
        taken = Text(self._text, self._splitter.thinking)
        self._text = self._splitter.thinking = ""
        return taken
