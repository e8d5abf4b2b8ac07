"""How a user names a model on the hub.

Throughout this package, a `repo` is `owner/name` for its main branch, and `owner/name@revision` for any other.
"""

from __future__ import annotations

import os
import re
import urllib.parse

from .. import names

MAIN = "main"
_PREFIX = r"(?:https?://)?(?:hf\.co|huggingface\.co)/|hf://"
_WORD = r"\w[\w.-]*"
_IN_A_PATH = rf"refs/(?:pr|convert)/{_WORD}|{_WORD}(?:%2[Ff]{_WORD})*"  # a revision that a file's name may follow
_FORMS = (
    rf"(?:@(?P<revision>{_IN_A_PATH}))?/?",
    rf"(?:@(?P<revision>{_WORD}(?:/{_WORD})*))?:(?P<selector>[\w./-]+)",
    rf"/(?:blob|resolve|tree|commit)/(?P<revision>{_IN_A_PATH})(?:/(?P<selector>[^?#]*))?(?:[?#].*)?",
    rf"@(?P<revision>{_IN_A_PATH})/(?P<selector>.+\.gguf)",
    rf"@(?P<revision>{_WORD}(?:/{_WORD})+)",
)


def parse(source: str) -> tuple[str, str | None] | None:
    """The repository and the selector in `owner/repo[@REVISION][:QUANT]`, or in a hub address."""
    start = rf"(?P<prefix>{_PREFIX})?(?P<name>{_WORD}/{_WORD})"
    match = next(filter(None, (re.fullmatch(start + form, source, re.ASCII) for form in _FORMS)), None)
    if not match:
        return None
    selector = urllib.parse.unquote(match.groupdict().get("selector") or "").strip("/") or None
    # A mistyped path must not be sent to the hub.
    if not (match["prefix"] or selector) and (names.is_gguf_name(source) or os.path.isdir(source.split("/")[0])):
        return None
    return at_revision(match["name"], urllib.parse.unquote(match["revision"] or MAIN)), selector


def at_revision(name: str, revision: str) -> str:
    return name if revision == MAIN else f"{name}@{revision}"


def name_and_revision(repo: str) -> tuple[str, str]:
    name, _, revision = repo.partition("@")
    return name, revision or MAIN
