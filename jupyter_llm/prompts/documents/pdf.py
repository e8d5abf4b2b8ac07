"""A PDF's pages, with what was typed into its forms."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pypdf

from ...core.findings import error, finding, invalid
from ...core.units import count, shorten
from .document import Document, Part, of_parts, password_error

MAX_PAGES = 2000
_LEAST_TABLE_ROWS = 3
_TABLE_ROW = re.compile(r" *\S.{0,40}?\S? {3,}\S.{0,20}? {3,}\S")  # three cells, with a short one in the middle


def read_pdf(name: str, data: bytes) -> Document:
    try:
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        total = len(pages)
    except pypdf.errors.FileNotDecryptedError:
        raise password_error(name) from None
    if total > MAX_PAGES:
        raise invalid(f"{name} has {total:,} pages; the limit is {MAX_PAGES:,}.", "Attach some.")
    document = of_parts(name, (Part(f"page {number}", _text(page)) for number, page in enumerate(pages, 1)))
    if not document.parts:
        summary = f"{name} has no text: its pages are probably pictures, as from a scanner."
        raise error("unsupported", summary, fix="Run it through OCR first, such as `ocrmypdf`.")
    filled = {part.place for part in document.parts}
    blank = [str(number) for number in range(1, total + 1) if f"page {number}" not in filled]
    if not blank:
        return document
    summary = f"{name} has {count(len(blank), 'page')} with no text, which the model cannot see: "
    return replace(document, findings=(finding("pages-without-text", f"{summary}{shorten(', '.join(blank), 100)}."),))


def _text(page: pypdf.PageObject) -> str:
    return "\n".join([_printed(page).strip(), *dict.fromkeys(_typed_in(page))])


def _printed(page: pypdf.PageObject) -> str:
    """A page of tables keeps its layout, which alone says what column a cell is in. That would mix columns of prose."""
    text = page.extract_text()
    lines = text.splitlines()
    if len(lines) < _LEAST_TABLE_ROWS:
        return text
    laid_out = [
        line.rstrip()
        for line in page.extract_text(extraction_mode="layout", layout_mode_strip_rotated=False).splitlines()
        if line.strip()
    ]
    rows = sum(bool(_TABLE_ROW.match(line)) for line in laid_out)
    is_whole = sum(len("".join(line.split())) for line in laid_out) >= len("".join(text.split()))
    return "\n".join(laid_out) if is_whole and rows >= max(_LEAST_TABLE_ROWS, len(laid_out) / 5) else text


def _typed_in(page: pypdf.PageObject) -> Iterator[str]:
    """Fields and text boxes lie on top of a page, and are no part of its content."""
    for reference in page.annotations or ():
        annotation = reference.get_object()
        if not isinstance(annotation, pypdf.generic.DictionaryObject):
            continue
        if annotation.get("/Subtype") == "/FreeText" and "/Contents" in annotation:
            yield str(annotation["/Contents"])
        elif annotation.get("/Subtype") == "/Widget" and (value := _value(annotation)):
            yield f"{annotation.get_inherited('/TU') or annotation.get_inherited('/T', 'Field')}: {value}"


def _value(widget: Any) -> str:
    value = widget.get_inherited("/V")
    if isinstance(value, pypdf.generic.NameObject):  # the state of a box or a button
        return "not ticked" if value == "/Off" else f"ticked ({value[1:]})"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return value if isinstance(value, str) else ""
