"""Embeds any number of texts, a request's worth at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import numpy.typing as npt

from ...backends.base import Backend
from ...core.findings import Finding
from ...protocol.events import Embedded, LongTexts
from ...protocol.requests import Embed
from ...views.progress import log_warnings
from ..requests.stream import call

_TEXTS_AT_ONCE = 256
_CHARACTERS_AT_ONCE = 1_000_000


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
