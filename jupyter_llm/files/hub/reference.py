"""How a user names a model on the hub."""

from __future__ import annotations

import os
import re

from .. import names

_PREFIX = r"(?:https?://)?(?:hf\.co|huggingface\.co)/|hf://"
_REFERENCE = re.compile(
    rf"(?P<prefix>{_PREFIX})?(?P<repo>\w[\w.-]*/\w[\w.-]*)"
    r"(?:/?|:(?P<selector>[\w./-]+)|/(?:blob|resolve)/main/(?P<file>[^?]+)(?:\?.*)?)",
    re.ASCII,
)


def parse(source: str) -> tuple[str, str | None] | None:
    """The repository and the selector in `owner/repo[:QUANT]`, or in a hub address."""
    match = _REFERENCE.fullmatch(source)
    if not match:
        return None
    selector = match["selector"] or match["file"]
    # A mistyped path must not be sent to the hub.
    if not (match["prefix"] or selector) and (names.is_gguf_name(source) or os.path.isdir(source.split("/")[0])):
        return None
    return match["repo"], selector
