"""Excel's workbooks, with every row, though a filter may hide it."""

from __future__ import annotations

import datetime
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...core.findings import invalid
from ..messages import check_length
from .document import Document, Part, of_parts, table

MAX_ROWS = 100_000
_LONGEST_DURATION = 366  # days. A date is stored as the days since 1900
_Row = Sequence[object]


def read_xlsx(name: str, data: bytes) -> Document:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state too few rows, and others a million
    sheets = ((sheet.title, ([*map(_xlsx_value, row)] for row in sheet.rows if row)) for sheet in book.worksheets)
    return of_parts(name, _parts(name, sheets))


def _xlsx_value(cell: Any) -> object:
    if type(cell.value) in (int, float) and cell.number_format.endswith("%"):
        return f"{_plain(100 * cell.value)}%"
    return _plain(cell.value)


def read_xls(name: str, data: bytes) -> Document:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, logfile=io.StringIO(), ragged_rows=True)

    def value(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            if cell.value < _LONGEST_DURATION:
                return datetime.timedelta(seconds=round(cell.value * 24 * 3600))
            return _plain(xlrd.xldate_as_datetime(cell.value, book.datemode))
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else _plain(cell.value)

    sheets = ((sheet.name, ([*map(value, row)] for row in sheet.get_rows())) for sheet in book.sheets())
    return of_parts(name, _parts(name, sheets))


def _plain(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.15g}"  # as many digits as Excel keeps
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date()
    return value


def _parts(name: str, sheets: Iterable[tuple[str, Iterable[_Row]]]) -> Iterator[Part]:
    rows = 0
    size = 0
    for title, sheet in sheets:
        filled = []
        for row in sheet:
            size += len(row) + sum(len(value) for value in row if isinstance(value, str))
            check_length(size)
            if any(value not in (None, "") for value in row):
                filled.append(row)
                rows += 1
            if rows > MAX_ROWS:
                raise invalid(
                    f"{name} has over {MAX_ROWS:,} rows, which is the limit.", "Read it with pandas, and use `map`."
                )
        yield Part(f"sheet {title}", table(filled))
