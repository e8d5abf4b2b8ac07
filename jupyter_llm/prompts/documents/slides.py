"""Presentations, a slide at a time, with their tables, charts and speaker's notes."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from .document import Document, Part, of_parts, table


def read_pptx(name: str, data: bytes) -> Document:
    from pptx.package import Package

    # `pptx.Presentation` would refuse a slide show or a template.
    presentation: Any = Package.open(io.BytesIO(data)).main_document_part
    slides = enumerate(presentation.presentation.slides, 1)
    return of_parts(name, (Part(f"slide {number}", _joined(_pptx_slide(slide))) for number, slide in slides))


def _joined(texts: Iterator[str]) -> str:
    return "\n\n".join(filter(None, map(str.strip, texts))).replace("\v", "\n")


def _pptx_slide(slide: Any) -> Iterator[str]:
    yield from _shapes(slide.shapes)
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes and notes.text.strip():
        yield f"Notes: {notes.text}"


def _shapes(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield table([cell.text for cell in row.cells] for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)
        else:
            yield from shape.element.xpath(".//p:cNvPr/@descr")  # a picture's description


def _chart(chart: Any) -> Iterator[str]:
    if chart.has_title:
        yield chart.chart_title.text_frame.text
    try:
        plots = list(chart.plots)
    except ValueError:  # python-pptx knows no three-dimensional chart
        yield "[A chart that cannot be read]"
        return
    for plot in plots:
        yield table([["", *plot.categories], *([series.name, *series.values] for series in plot.series)])


def read_odp(name: str, data: bytes) -> Document:
    import odfdo

    slides = enumerate(odfdo.Document(io.BytesIO(data)).body.get_draw_pages(), 1)
    return of_parts(name, (Part(f"slide {number}", _joined(_odp_texts(slide))) for number, slide in slides))


def _odp_texts(element: Any) -> Iterator[str]:
    for child in element.children:
        if child.tag in ("text:p", "text:h"):
            yield child.inner_text
        elif child.tag == "table:table":
            rows = child.get_elements(".//table:table-row")
            yield table([" ".join(_odp_texts(cell)) for cell in row.children] for row in rows)
        else:
            yield from _odp_texts(child)
