"""Embeds any number of texts, a request's worth at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from ...backends.base import Backend
from ...core.findings import Finding, invalid
from ...core.units import shorten
from ...protocol.events import Embedded, LongTexts
from ...protocol.requests import Embed
from ...views.progress import log_warnings
from ..requests.messages import as_text
from ..requests.stream import call
from ..tables.frames import column_at, column_names, is_frame, is_missing, row_label

_TEXTS_AT_ONCE = 256
_CHARACTERS_AT_ONCE = 1_000_000


def texts_of(given: Iterable[Any]) -> list[str]:
    """Iterating over a DataFrame or a dictionary would give its names, not its texts."""
    if isinstance(given, Mapping):
        raise invalid("`embed` takes texts, not a dictionary.", "Pass its `values()`.")
    if is_frame(given):
        names = column_names(given)
        if len(names) != 1:
            summary = f"`embed` takes one column of text, and this table has {len(names)}."
            raise invalid(summary, f"Choose one, as in `df[name]`: {shorten(', '.join(names), 300)}.")
        given = column_at(given, 0)
    texts = []
    for row, text in enumerate(given):
        if not isinstance(text, str):
            called = f"Row {row_label(given, row)}"
            if is_missing(text):
                raise invalid(f"{called} has no text to embed.", "Drop the missing values first, or fill them in.")
            raise invalid(f"{called} is {type(text).__name__}, not text.", "Convert the values with `str`.")
        texts.append(as_text(text))
    return texts


def embed(backend: Backend, texts: list[str], *, truncate: bool) -> npt.NDArray[np.float32]:
    if not texts:
        return np.empty((0, 0), np.float32)
    submit = backend.open_batch()
    results = [call(submit, request, Embedded) for request in _requests(texts, truncate)]
    log_warnings(_findings(results))
    vectors = np.concatenate([np.frombuffer(result.vectors, "<f4") for result in results])
    return vectors.reshape(len(texts), -1)


def _requests(texts: list[str], truncate: bool) -> Iterator[Embed]:
    first = characters = 0
    for number, text in enumerate(texts):
        full = number - first == _TEXTS_AT_ONCE or characters + len(text) > _CHARACTERS_AT_ONCE
        if full and number > first:
            yield Embed(texts[first:number], truncate, first)
            first, characters = number, 0
        characters += len(text)
    yield Embed(texts[first:], truncate, first)


def _findings(results: list[Embedded]) -> list[Finding]:
    """Each once, for the whole call."""
    findings = list(dict.fromkeys(found for result in results for found in result.findings))
    cuts = [result.truncated for result in results if result.truncated]
    if cuts:
        sizes = {number: size for cut in cuts for number, size in cut.sizes.items()}
        findings.append(LongTexts(cuts[0].limit, sizes).as_finding(truncated=True))
    return findings
