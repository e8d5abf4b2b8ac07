"""An answer's tokens, sorted into thinking, text and a tool call."""

from __future__ import annotations

from ...protocol.events import Text
from ..chat import tools
from ..chat.thinking import Phase, Splitter
from ..engine.vocab import Vocab
from .text import Until, utf8_decoder


class Transcript:
    def __init__(
        self, vocab: Vocab, splitter: Splitter, stops: list[str], *, may_call: bool, strip_space: bool
    ) -> None:
        self._vocab, self.splitter, self._strip_space = vocab, splitter, strip_space
        self._decoder = utf8_decoder()
        self._until_stop, self._until_call = Until(stops), Until([tools.OPENING] if may_call else [])
        self._text = self._thinking = ""  # not yet taken
        self.call = ""

    @property
    def stopped(self) -> bool:
        return self._until_stop.found is not None

    @property
    def calling(self) -> bool:
        return self._until_call.found is not None

    def add(self, token: int) -> None:
        piece = self._vocab.piece(token)
        if token in self._vocab.control:  # silent, unless it is part of a marker
            style = self.splitter.style
            markers = (
                tools.OPENING if self.splitter.phase is Phase.ANSWER else style.opening + style.closing + style.lead
            )
            piece = piece if piece in markers.encode() else b""
        self.write(self._decoder.decode(piece))

    def write(self, text: str) -> None:
        if self.calling:
            self.call += text
            return
        if self._strip_space and text:  # SentencePiece starts an answer with a space
            text, self._strip_space = text.removeprefix(" "), False
        self._sort(*self.splitter.feed(text))

    def _sort(self, thinking: str, text: str) -> None:
        self._thinking += thinking
        self._text += self._until_stop.feed(self._until_call.feed(text))

    def start_verbatim(self) -> None:
        """A constrained answer begins here: nothing may be added to it or taken from it."""
        self.splitter.skip_to_answer()
        self._text, self._strip_space, self._until_stop = "", False, Until([])

    def end(self, *, whole: bool) -> None:
        """Release what was held back. Unless the answer is `whole`, half a character is dropped."""
        if not self.stopped and not self.calling:
            self.write(self._decoder.decode(b"", final=whole))
            self._sort(*self.splitter.flush())
            self._text += self._until_stop.feed(self._until_call.flush())
        self._text += self._until_stop.flush()

    def take(self) -> Text:
        """What has not been taken before."""
        taken = Text(self._text, self._thinking)
        self._text = self._thinking = ""
        return taken
