"""Puts documents before a question, where a later question about them finds them in the cache."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from ...core import options as declared
from ...core.findings import Finding, invalid
from ...core.options import Options
from ...protocol.messages import ChatMessage, TextPart
from ...views.blocks import fenced
from ..requests.messages import as_text, check_length
from .reading import Document, read_document


def take_documents(options: Options) -> list[Document]:
    """Reads the `files`, and removes that option."""
    paths: list[Path] = declared.validate(declared.FILES, {"files": options.pop("files", None)}).get("files", [])
    names = [path.name for path in paths]
    documents, characters = [], 0
    for path in paths:
        document = read_document(path)
        if names.count(path.name) > 1:
            document = Document(f"{path.parent.name}/{path.name}", document.text, document.findings)
        documents.append(document)
        characters += len(document.text)
        check_length(characters)
    return documents


def findings_of(documents: Iterable[Document]) -> list[Finding]:
    return [found for document in documents for found in document.findings]


def attached(documents: Iterable[Document], question: str) -> str:
    parts = [f"File {document.name}:\n{fenced(document.text)}" for document in documents]
    return as_text("\n\n".join([*parts, as_text(question)]))


def attached_to_last(documents: list[Document], messages: list[ChatMessage]) -> list[ChatMessage]:
    if not documents:
        return messages
    *earlier, last = messages
    if last.role != "user":
        raise invalid("`files` go with the last message, which must be the user's.", "End with a question.")
    return [*earlier, replace(last, content=(TextPart(attached(documents, last.text)),))]
