"""Reads a text file, a notebook or a PDF as the text that a model should see."""

from __future__ import annotations

import io
import json
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.excerpts import as_seen
from ..core.findings import Finding, LLMError, error, finding, invalid, suggest
from ..core.storage import UNICODE, encoding_of
from ..core.units import MIB, count, format_size, shorten
from ..views.blocks import fenced
from .messages import check_length

MAX_FILE = 64 * MIB
MAX_PAGES = 2000
# What programs still save text in. With the code pages of DOS and of mainframes, a short file fits too many.
_WINDOWS = ("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "cp932", "cp949")
_ENCODINGS = (*_WINDOWS, *UNICODE, "euc-jp", "gb18030", "big5", "koi8-r")


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    findings: tuple[Finding, ...] = ()
    pages: dict[int, str] | None = None  # of a PDF, those that have text


def read_document(path: Path) -> Document:
    data = _contents(path)
    if path.suffix.lower() == ".ipynb":
        return _notebook(document_of(path.name, data))
    return document_of(path.name, data)


def document_of(name: str, data: bytes) -> Document:
    """It goes by the content, so it serves a pipe too."""
    document = _pdf(name, data) if data.lstrip().startswith(b"%PDF-") else _text(name, data)
    if not document.text.strip():
        raise invalid(f"{name} is empty.", "Check that it is the right file.")
    return document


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


def _text(name: str, data: bytes) -> Document:
    encoding = encoding_of(data, _ENCODINGS)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise _not_text(name) from None
    if "\0" in text:
        raise _not_text(name)
    findings: tuple[Finding, ...] = ()
    if encoding not in UNICODE and not text.isascii():
        sample = next(line.strip() for line in text.split("\n") if not line.isascii())
        findings = (
            finding("encoding-guessed", f"{name} is not UTF-8, and was read as {encoding}: {shorten(sample, 80)}"),
        )
    return Document(name, text.replace("\r\n", "\n").replace("\r", "\n"), findings)


def _not_text(name: str) -> LLMError:
    fix = (
        "Attach text, code, Markdown, CSV, a notebook or a PDF. Export a Word or Excel file as one of those. "
        "Send a picture with `--image`, or `images=`."
    )
    return error("unsupported", f"{name} is not text.", fix=fix)


def _pdf(name: str, data: bytes) -> Document:
    pages = _pages(name, data)
    blank = [str(number) for number, text in enumerate(pages, 1) if not text]
    if len(blank) == len(pages):
        summary = f"{name} has no text: its pages are probably pictures, as from a scanner."
        raise error("unsupported", summary, fix="Run it through OCR first, such as `ocrmypdf`.")
    findings: tuple[Finding, ...] = ()
    if blank:
        summary = f"{name} has {count(len(blank), 'page')} with no text, which the model cannot see: "
        findings = (finding("pages-without-text", f"{summary}{shorten(', '.join(blank), 100)}."),)
    filled = {number: text for number, text in enumerate(pages, 1) if text}
    return Document(name, "\n\n".join(f"[Page {n}]\n{text}" for n, text in filled.items()), findings, filled)


def _pages(name: str, data: bytes) -> list[str]:
    import pypdf

    pages = []
    characters = 0
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        if len(reader.pages) > MAX_PAGES:
            raise invalid(f"{name} has {len(reader.pages):,} pages; the limit is {MAX_PAGES:,}.", "Attach some.")
        for page in reader.pages:
            pages.append(page.extract_text().strip())
            characters += len(pages[-1])
            check_length(characters)
    except LLMError:
        raise
    except pypdf.errors.FileNotDecryptedError:
        raise invalid(f"{name} is protected by a password.", "Save a copy without one.") from None
    except Exception as problem:  # a damaged file can make it raise nearly anything
        evidence = shorten(f"{type(problem).__name__}: {problem}", 200)
        raise error("invalid-argument", f"{name} cannot be read as a PDF.", evidence, "Export it again.") from None
    return pages


def _notebook(document: Document) -> Document:
    """Its cells and their text outputs, without the metadata and pictures that make up most of the file."""
    try:
        notebook = json.loads(document.text)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        parts = [part for cell in notebook["cells"] for part in _cell(cell, language)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise invalid(f"{document.name} is not a notebook in format 4.", "Open it in Jupyter, and save it.") from None
    return Document(document.name, "\n\n".join(parts), document.findings)


def _cell(cell: Any, language: str) -> list[str]:
    source = "".join(cell["source"]).strip("\n")
    if not source.strip():
        return []
    if cell["cell_type"] != "code":
        return [source]
    outputs = filter(None, map(_output, cell.get("outputs", [])))
    return [fenced(source, language), *(f"Output:\n{fenced(text)}" for text in outputs)]


def _output(output: Any) -> str:
    if output["output_type"] == "error":
        return f"{output['ename']}: {output['evalue']}"
    text = output.get("text") or output.get("data", {}).get("text/plain", "")
    return as_seen("".join(text))
