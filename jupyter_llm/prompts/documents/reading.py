"""Tells a file's format, and has it read."""

from __future__ import annotations

import os
import re
import stat
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from ...core.findings import Finding, LLMError, error, finding, invalid, suggest
from ...core.storage import UNICODE, encoding_of
from ...core.units import MIB, format_size, shorten
from ..messages import check_length
from .document import Document, Part, of_markdown
from .notebook import read_notebook

if TYPE_CHECKING:
    from .mail import Mail

MAX_FILE = 64 * MIB
# What programs still save text in. With the code pages of DOS and of mainframes, a short file fits too many.
_WINDOWS = ("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "cp932", "cp949")
_ENCODINGS = (*_WINDOWS, *UNICODE, "euc-jp", "gb18030", "big5", "koi8-r")
_CONTAINERS = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_WEB_PAGES = (".html", ".htm", ".xhtml")
_MAIL = (".eml", ".mht", ".mhtml")
_EXPORTS = ("", ".doc", ".xls")  # many systems give a web page such a name
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|table)\b", re.IGNORECASE)
_MOST_NESTED = 5  # e-mails within each other


def read_document(path: Path, encoding: str | None = None) -> Document:
    return document_of(path.name, _contents(path), encoding)


def document_of(name: str, data: bytes, encoding: str | None = None, depth: int = 0) -> Document:
    """It goes by the content where it can, so it serves a pipe too."""
    try:
        document = _read(name, data, encoding, depth)
    except LLMError:
        raise
    except Exception as problem:  # a damaged file can make a library raise nearly anything
        evidence = shorten(f"{type(problem).__name__}: {problem}", 200)
        raise error(
            "invalid-argument", f"{name} cannot be read: it may be damaged.", evidence, "Save or export it again."
        ) from None
    if not document.text.strip():
        raise invalid(f"{name} is empty.", "Check that it is the right file.")
    return document


def _read(name: str, data: bytes, encoding: str | None, depth: int) -> Document:
    suffix = PurePath(name).suffix.lower()
    if data.lstrip().startswith(b"%PDF-"):
        from .pdf import read_pdf

        return read_pdf(name, data)
    if suffix in _MAIL or (suffix == ".msg" and data.startswith(_CONTAINERS)):
        from .mail import read_eml, read_msg

        return _with_attachments(name, read_eml(data) if suffix in _MAIL else read_msg(data), depth)
    if data.startswith(_CONTAINERS):
        from .office import read_office

        document = read_office(name, data)
        if not document:
            raise _not_text(name)
        return document
    if suffix in _WEB_PAGES or (suffix in _EXPORTS and _MARKUP.match(data)):
        from .web import html_as_markdown

        return of_markdown(name, html_as_markdown(data, encoding))
    document = _text(name, data, encoding)
    return read_notebook(document) if suffix == ".ipynb" else document


def _contents(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe or a device could wait for ever
            raise invalid(f"{path} is not a file.", "Name each file, as in `files=folder.glob('*.md')`.")
        if status.st_size > MAX_FILE:
            summary = f"{path} has {format_size(status.st_size)}; the limit is {format_size(MAX_FILE)}."
            raise invalid(summary, "Attach a part of it.")
        return path.read_bytes()
    except OSError as problem:
        raise invalid(f"Cannot read {path}: {problem.strerror}.", _nearest(path)) from None


def _nearest(path: Path) -> str:
    try:
        names = [name for name in os.listdir(path.parent) if name != path.name]
    except OSError:
        names = []
    return suggest(path.name, names, f"Check the path. A relative one starts from {Path.cwd()}.")


def _text(name: str, data: bytes, named: str | None) -> Document:
    encoding = named or encoding_of(data, _ENCODINGS)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as problem:
        if not named:
            raise _not_text(name) from None
        summary = f"{name} is not in {named}: byte {problem.start:,} does not fit."
        raise invalid(summary, "Name another `encoding`, or none.") from None
    if "\0" in text:
        raise _not_text(name)
    findings: tuple[Finding, ...] = ()
    if not (named or encoding in UNICODE or text.isascii()):
        sample = next(line.strip() for line in text.split("\n") if not line.isascii())
        summary = f"{name} is not UTF-8, and was read as {encoding}: {shorten(sample, 80)}"
        findings = (finding("encoding-guessed", summary),)
    return Document(name, text.replace("\r\n", "\n").replace("\r", "\n"), findings)


def _not_text(name: str) -> LLMError:
    fix = (
        "Attach text, a PDF, a notebook, a web page, an e-mail, an EPUB, or a file of an office suite. "
        "Send a picture with `--image`, or `images=`."
    )
    return error("unsupported", f"{name} is not text.", fix=fix)


def _with_attachments(name: str, mail: Mail, depth: int) -> Document:
    if depth > _MOST_NESTED:
        raise invalid(f"{name} lies within over {_MOST_NESTED} other e-mails.", "Save it as a file of its own.")
    document = Document(name, mail.text, (), [Part("message", mail.text)])
    for its_name, data in mail.attachments:
        place = f"attachment {its_name}"
        try:
            attached = document_of(its_name, data, depth=depth + 1)
        except LLMError as problem:
            left_out = finding("files-skipped", f"An attachment of {name} was left out.", problem.finding.summary)
            document = replace(document, findings=(*document.findings, left_out))
            continue
        parts = [Part(f"{place}, {part.place}".removesuffix(", "), part.text) for part in attached.parts]
        document = Document(
            name,
            f"{document.text}\n\n[Attachment {its_name}]\n{attached.text}",
            document.findings + attached.findings,
            [*document.parts, *(parts or [Part(place, attached.text)])],
        )
        check_length(len(document.text))
    return document
