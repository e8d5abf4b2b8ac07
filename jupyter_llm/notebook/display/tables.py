"""Keeps the cells of a table's rows apart, and whole."""

from __future__ import annotations

import re
from collections.abc import Iterator

_DELIMITER_ROW = re.compile(r"[ >]*\|? *:?-+:? *(?:\| *:?-+:? *)*\|? *")
_PIPE = re.compile(r"((?<!\\)\|)")
_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`).{1,1000}?(?<!`)\1(?!`)")


def rows_in(lines: list[str]) -> Iterator[tuple[int, int]]:
    """Each row's place among the lines, with its table's number of columns."""
    for number, line in enumerate(lines):
        if number and "|" in line and "|" in lines[number - 1] and _DELIMITER_ROW.fullmatch(line.rstrip("\n")):
            columns = cells_in(line)
            yield number - 1, columns
            for below in range(number + 1, len(lines)):
                if "|" not in lines[below] or _DELIMITER_ROW.fullmatch(lines[below].rstrip("\n")):
                    break
                yield below, columns


def cells_in(row: str) -> int:
    return len(_PIPE.findall(row.strip(" >\n").removeprefix("|").removesuffix("|"))) + 1


def with_code_whole(row: str, columns: int) -> str:
    """A pipe in code parts two cells only if the row needs it to."""
    if cells_in(row) <= columns:
        return row
    return _CODE_SPAN.sub(lambda span: _PIPE.sub(r"\\|", span[0]), row)


def at_pipes(row: str) -> list[str]:
    """Its cells, and the pipes between them."""
    return _PIPE.split(row)


def with_no_cell_lost(row: str, columns: int) -> str:
    """Markdown drops the cells beyond the last column, so they join that one."""
    pieces = at_pipes(row)
    first = 1 if pieces[0].strip(" >") else 3  # where the first pipe between two cells is
    for between in range(columns - 1, cells_in(row) - 1):
        pieces[first + 2 * between] = r"\|"
    return "".join(pieces)
