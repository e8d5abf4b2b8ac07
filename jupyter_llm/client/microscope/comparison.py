"""Models side by side, such as the quantisations of one."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ...backends.base import Backend
from ...core import options as declared
from ...core.findings import invalid
from ...core.options import Options
from ...core.signatures import given, public_call
from ...core.units import format_size
from ...protocol.events import Answer, Vocabulary
from ...protocol.requests import ListVocabulary, TokenIds
from ...views.blocks import Block, Note, Table
from ...views.viewable import Listing
from ..loading import SessionManager
from ..model import Model, backend_of
from ..reply import stream_of
from ..requests.stream import call
from ..session import SourceName
from .tokens import data_frame

_BLOCK = 16  # positions whose whole distributions are in memory at once


@dataclass(frozen=True)
class Compared:
    """`kl` is the mean divergence from the first model, in nats a token; None if their vocabularies differ."""

    name: str
    answer: str
    size: int
    tokens_per_second: float
    perplexity: float
    kl: float | None


class Comparison(Listing[Compared]):
    def to_frame(self) -> Any:
        return data_frame(map(asdict, self))

    def _blocks(self) -> Iterable[Block]:
        rows = [
            (
                c.name,
                format_size(c.size),
                f"{c.tokens_per_second:.0f}",
                f"{c.perplexity:.2f}",
                "other vocabulary" if c.kl is None else f"{c.kl:.4f}",
                c.answer,
            )
            for c in self
        ]
        yield Table(["Model", "Size", "Tokens/s", "Perplexity", "KL", "Answer"], rows)
        yield Note("Perplexity and KL divergence are measured on your text; KL is from the first model.")


def _divergences(backends: Sequence[Backend], ids: list[int]) -> list[float | None]:
    import numpy as np

    from .distribution import predict

    reference, *others = backends
    pieces = predict(reference, TokenIds(ids[:1])).pieces
    totals = {other: 0.0 for other in others if call(other.submit, ListVocabulary(), Vocabulary).pieces == pieces}
    for start in range(0, len(ids), _BLOCK):
        prompt, positions = TokenIds(ids[: start + _BLOCK]), min(_BLOCK, len(ids) - start)
        expected = predict(reference, prompt, positions).logprobs.astype(float)
        for other in totals:
            totals[other] += float((np.exp(expected) * (expected - predict(other, prompt, positions).logprobs)).sum())
    means = {backend: max(0.0, total / len(ids)) for backend, total in totals.items()}
    return [0.0, *map(means.get, others)]


@public_call(declared.COMPARE)
def compare(
    models: Iterable[Model | SourceName],
    text: str,
    *,
    system: str | None = None,
    think: bool | str | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    repeat_penalty: float | None = None,
    presence_penalty: float | None = None,
    frequency_penalty: float | None = None,
    seed: int | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | None = None,
    schema: Any = None,
    choices: Iterable[Any] | None = None,
    regex: str | re.Pattern[str] | None = None,
    logprobs: int | None = None,
    exact: bool | None = None,
    tools: Sequence[Callable[..., Any]] | None = None,
    tool_choice: str | None = None,
) -> Comparison:
    """Each model's answer to a text, its size and speed, and its perplexity and KL divergence on that text.

    Answers are greedy and up to 64 tokens, unless `temperature` and `max_tokens` say otherwise.

    Parameters
    ----------
    models
        Loaded models, or what `load` takes, which is loaded just for this. The first is the reference.
    text
        What each answers, and is measured on.

    Examples
    --------
    >>> repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    >>> full, small = llm.compare([repository, f"{repository}:Q8_0"], "The sea is wide.", max_tokens=8)
    >>> small.size < full.size, small.kl < 0.1
    (True, True)
    """
    options: Options = {"temperature": 0, "max_tokens": 64} | given(declared.COMPARE, locals())
    listed = [] if isinstance(models, str) or not isinstance(models, Iterable) else list(models)
    if not listed:
        raise invalid("`compare` takes a list of models.", "Pass loaded models, or what `load` takes.")
    manager = SessionManager()
    with contextlib.ExitStack() as own_loads:
        loaded = []
        for model in listed:
            if not isinstance(model, Model):
                model = manager.load(model)
                own_loads.callback(model.unload)
            loaded.append(model)
        ids = [token.id for token in loaded[0].tokenize(text)]
        divergences = _divergences(list(map(backend_of, loaded)), ids)
        return Comparison(_measure(model, text, options, kl) for model, kl in zip(loaded, divergences, strict=True))


def _measure(model: Model, text: str, options: Options, kl: float | None) -> Compared:
    reply = model.chat(text, **options)
    speed = stream_of(reply).result(Answer).tokens_per_second
    size = sum(size for _, size, _ in backend_of(model).source.identity())
    return Compared(model.name, reply.text, size, speed, model.score(text).perplexity, kl)
