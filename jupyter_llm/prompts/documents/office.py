"""Word, PowerPoint, Excel, OpenDocument, RTF and EPUB: the limits that they share, and which library reads each."""

from __future__ import annotations

import contextlib
import io
import re
import zipfile
from dataclasses import replace

import anydoc

from ...core.findings import invalid
from ...core.units import MIB, format_size
from .document import Document, Part, of_markdown, password_error
from .sheets import read_xls, read_xlsx
from .slides import read_odp, read_pptx

MAX_UNPACKED = 128 * MIB
_ANCHOR = re.compile(r'<a id="[^"]*"></a>')
_ESCAPED = re.compile(r"\\([_*\[\]<>`~$])")
_HEADING = re.compile(r"^## (.+)\n", re.MULTILINE)


def read_office(name: str, data: bytes) -> Document | None:
    """None if it is none of these."""
    members = _members(name, data) if data.startswith(b"PK") else []
    kind = anydoc.format_from_bytes(data)
    # anydoc numbers no slides, and leaves out hidden rows.
    if kind == "pptx":
        with contextlib.suppress(KeyError, AttributeError):  # python-pptx does not know the strict form
            return read_pptx(name, data)
    if kind == "odp":
        return read_odp(name, data)
    if kind == "xlsx" and "xl/workbook.bin" not in members:
        return read_xlsx(name, data) if members else read_xls(name, data)
    if kind is None:
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise password_error(name)
        return None
    document = of_markdown(name, _markdown(name, data))
    if kind in ("ods", "xlsx"):
        return replace(document, parts=[_as_sheet(part) for part in document.parts])
    return document


def _members(name: str, data: bytes) -> list[str]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED:
            summary = f"{name} unpacks to {format_size(size)}; the limit is {format_size(MAX_UNPACKED)}."
            raise invalid(summary, "Save a part of it, or a copy without its pictures.")
        damaged = archive.testzip()  # a reader would skip that part in silence
        if damaged:
            raise zipfile.BadZipFile(f"{damaged} is damaged")
        return archive.namelist()


def _markdown(name: str, data: bytes) -> str:
    try:
        text = anydoc.to_markdown_bytes(data)
    except anydoc.EncryptedError:
        raise password_error(name) from None
    except anydoc.ResourceLimitError as problem:
        raise invalid(f"{name} is past a limit: {problem}.", "Save a part of it.") from None
    return _ESCAPED.sub(r"\1", _ANCHOR.sub("", text))  # it is for a model and for searching, not for showing


def _as_sheet(part: Part) -> Part:
    """A workbook's only sheet comes without its name."""
    heading = _HEADING.match(part.text)
    return Part(f"sheet {heading[1] if heading else 1}", part.text)
