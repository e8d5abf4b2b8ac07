"""Tokens and their probabilities: plain data that also shows itself as a picture."""

from __future__ import annotations

import builtins
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.findings import invalid
from ..core.units import count
from ..protocol.events import Answer, TokenInfo, Tokenized, Usage
from ..views.blocks import Block, Note, Title
from ..views.pictures import Chip, Chips
from ..views.viewable import Listing, Viewable

_HUES = ("#3b82c4", "#3aa58b", "#e09a1a", "#a078c8", "#e0524d")
_MAX_SHOWN = 3000


def data_frame(rows: Iterable[dict[str, Any]]) -> Any:
    try:
        import pandas
    except ImportError:
        raise invalid("`to_frame` needs pandas.", "Run `%pip install pandas`.") from None
    return pandas.DataFrame(rows)


@dataclass(frozen=True)
class Token:
    """`text` has U+FFFD where the token holds only part of a character; `bytes` is exact."""

    id: int
    text: str
    bytes: builtins.bytes
    control: bool = False
    logprob: float | None = None
    alternatives: tuple[Token, ...] = ()

    @property
    def probability(self) -> float | None:
        return None if self.logprob is None else math.exp(self.logprob)


def visible(token: Token) -> str:
    """With spaces, line ends and parts of characters made visible."""
    text = token.bytes.decode(errors="backslashreplace").translate({32: "·", 10: "↵", 9: "→", 13: "␍"})
    return text or "∅"


def as_row(token: Token) -> dict[str, Any]:
    row: dict[str, Any] = {"id": token.id, "text": token.text, "bytes": token.bytes}
    if token.logprob is not None:
        row |= {"logprob": token.logprob, "probability": token.probability}
    return row


def read_token(sent: TokenInfo) -> Token:
    alternatives = tuple(map(read_token, sent.alternatives))
    return Token(sent.id, sent.piece.decode(errors="replace"), sent.piece, sent.control, sent.logprob, alternatives)


def read_tokenized(sent: Tokenized) -> Tokens:
    by_id = {token.id: read_token(token) for token in sent.distinct}
    return Tokens(by_id[number] for number in sent.ids)


def _chips(tokens: Sequence[Token], chips: Iterable[Chip]) -> Iterable[Block]:
    yield Chips([chip for chip, _ in zip(chips, range(_MAX_SHOWN), strict=False)])
    if len(tokens) > _MAX_SHOWN:
        yield Note(f"The first {_MAX_SHOWN:,} of {len(tokens):,} are shown.")


class Tokens(Listing[Token]):
    def to_frame(self) -> Any:
        return data_frame(map(as_row, self))

    def _blocks(self) -> Iterable[Block]:
        yield Title(count(len(self), "token"), f"{count(sum(len(token.bytes) for token in self), 'byte')}")
        yield from _chips(
            self,
            (
                Chip(
                    visible(t),
                    f"{_HUES[n % len(_HUES)]}40",
                    f"id {t.id}\nbytes {t.bytes.hex(' ')}",
                    str(t.id),
                    t.control,
                )
                for n, t in enumerate(self)
            ),
        )


class Score(Tokens):
    """Each token with its `logprob`. The first of a text has none, as nothing comes before it."""

    @property
    def tokens(self) -> list[Token]:
        return list(self)

    @property
    def perplexity(self) -> float:
        rated = [token.logprob for token in self if token.logprob is not None]
        return math.exp(min(700, -sum(rated) / len(rated))) if rated else math.nan

    def _blocks(self) -> Iterable[Block]:
        def chip(token: Token) -> Chip:
            if token.logprob is None:
                return Chip(visible(token), "#8882", "nothing comes before it", marked=token.control)
            others = "".join(f"\n{visible(other)}  {other.probability:.1%}" for other in token.alternatives)
            heat = round(200 * min(1, -token.logprob / 10))
            hover = f"{token.probability:.2%} (log {token.logprob:.2f})" + (f"\n\nlikeliest:{others}" if others else "")
            return Chip(visible(token), f"#e0524d{max(heat, 8):02x}", hover, marked=token.control)

        yield Title(f"Perplexity {self.perplexity:.1f}", count(len(self), "token"))
        yield from _chips(self, map(chip, self))
        yield Note("The redder a token, the more it surprised the model. Hover to see what it expected.")


@dataclass
class ShownPrompt(Viewable):
    tokens: list[Token]
    cached: int
    answered: int
    ctx: int
    replayed: bool = False

    @classmethod
    def of(cls, answer: Answer, usage: Usage, *, replayed: bool = False) -> ShownPrompt:
        """For an answer that echoed its prompt."""
        assert answer.prompt
        assert answer.context
        tokens = list(map(read_token, answer.prompt))
        return cls(tokens, usage.cached_tokens, usage.completion_tokens, answer.context, replayed)

    def _blocks(self) -> Iterable[Block]:
        used = len(self.tokens) + self.answered
        detail = (
            f"{self.cached:,} from the cache · with the answer, {used:,} of {self.ctx:,} ({used / self.ctx:.1%}) "
            "of the context"
        )
        yield Title(f"Prompt of {count(len(self.tokens), 'token')}", detail)
        yield Chips(
            [
                Chip(
                    t.bytes.decode(errors="backslashreplace"),
                    "#3aa58b40" if n < self.cached else "#3b82c430",
                    f"id {t.id}",
                    marked=t.control,
                )
                for n, t in enumerate(self.tokens)
            ],
            flowing=True,
        )
        when = "when the stored answer was written" if self.replayed else "now"
        yield Note(f"Green came from the cache, and blue was computed {when}. Control tokens are outlined.")
