"""`compare`: models side by side."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..backends.base import backend_of
from ..core import options as declared
from ..core.findings import invalid
from ..core.options.declaration import Keywords
from ..core.signatures import given, public_call
from ..microscope.comparison import Compared, Comparison, divergences
from ..protocol.events import Answer
from .loading import SessionManager
from .model import Model
from .reply import stream_of
from .session import SourceName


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
    options: Keywords = {"temperature": 0, "max_tokens": 64} | given(declared.COMPARE, locals())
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
        kls = divergences(list(map(backend_of, loaded)), ids)
        return Comparison(_measure(model, text, options, kl) for model, kl in zip(loaded, kls, strict=True))


def _measure(model: Model, text: str, options: Keywords, kl: float | None) -> Compared:
    reply = model.chat(text, checkpoint=False, **options)
    speed = stream_of(reply).result(Answer).tokens_per_second
    source = backend_of(model).info.source
    size = sum(stamp.size for stamp in source.stamps()) if source else 0
    return Compared(model.name, reply.text, size, speed, model.score(text).perplexity, kl)
