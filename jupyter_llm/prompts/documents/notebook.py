"""A notebook's cells and their text outputs, without the metadata and pictures that make up most of the file."""

from __future__ import annotations

import json
from typing import Any

from ...core.excerpts import as_seen
from ...core.findings import invalid
from ...views.blocks import fenced
from .document import Document, Part


def read_notebook(document: Document) -> Document:
    try:
        notebook = json.loads(document.text)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        text = "\n\n".join(part for cell in notebook["cells"] for part in _cell(cell, language))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise invalid(f"{document.name} is not a notebook in format 4.", "Open it in Jupyter, and save it.") from None
    return Document(document.name, text, document.findings, [Part("", text)])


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
