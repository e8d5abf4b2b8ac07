"""Puts documents and images before a question, where a later question about them finds them in the cache."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ..core.findings import Finding, invalid
from ..core.options import CallOptions
from ..protocol.messages import ChatMessage, Content, ImagePart, TextPart, joined
from ..views.blocks import fenced
from ..views.findings import emit
from .documents.document import Document
from .documents.reading import read_document
from .media.reading import read_image
from .messages import check_length, check_size


def read_documents(options: CallOptions) -> list[Document]:
    paths = options.files or []
    if options.encoding and not paths:
        raise invalid("`encoding` needs `files`.", "Attach some, or leave it out.")
    names = [path.name for path in paths]
    documents = []
    characters = 0
    for path in paths:
        document = read_document(path, options.encoding)
        if names.count(path.name) > 1:
            document = Document(f"{path.parent.name}/{path.name}", document.text, document.findings)
        documents.append(document)
        characters += len(document.text)
        check_length(characters)
    return documents


def read_images(given: list[Any]) -> list[ImagePart]:
    if len(given) == 1:
        return [read_image(given[0])]
    return [read_image(image, f"Image {number}") for number, image in enumerate(given, 1)]


def build_turn(options: CallOptions, question: Content) -> Content:
    """The question after its `files` and `images`."""
    documents = read_documents(options)
    emit(findings_of(documents))
    return with_attachments(documents, read_images(options.images or []), question)


def findings_of(documents: Iterable[Document]) -> list[Finding]:
    return [found for document in documents for found in document.findings]


def attached(documents: Iterable[Document], question: str) -> str:
    return "\n\n".join([*(f"File {document.name}:\n{fenced(document.text)}" for document in documents), question])


def with_attachments(documents: list[Document], images: list[ImagePart], question: Content) -> Content:
    if not (documents or images):
        return question
    if question and isinstance(question[0], TextPart):
        return (*joined([*images, attached(documents, question[0].text)]), *question[1:])
    files = attached(documents, "")
    if files:
        return (*images, TextPart(files), *question)
    return (*images, *question)


def attached_to_last(options: CallOptions, messages: list[ChatMessage]) -> list[ChatMessage]:
    """As `build_turn`, for the last of these messages."""
    *earlier, last = messages
    content = build_turn(options, last.content)
    if content == last.content:
        return messages
    if last.role != "user":
        raise invalid(
            "`files` and `images` go with the last message, which must be the user's.", "End with a question."
        )
    messages = [*earlier, replace(last, content=content)]
    check_size(messages)
    return messages
