"""A map's template: an instruction with `{{column}}` fields."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...core.findings import Finding, LLMError, finding, invalid, suggest
from ...core.frames import find_column
from ...core.units import shorten
from ...protocol.messages import Content, ImagePart, joined
from .images import ImageCell

# The text for what stands between the braces, or None if there is no such variable.
Variables = Callable[[str], str | None]

_FIELD = re.compile(r"\{\{\s*([^{}\n]+?)\s*\}\}")
_JSON = re.compile(r'"[^"]*"\s*:')
_SINGLE = re.compile(r"(?<!\{)\{([^{}\n]{1,100})\}(?!\})")
_STATEMENT = re.compile(r"\{%-?\s*(?:if|for|set)\b[^\n]*?%\}")
_KEY = re.compile(r"""(?:\w+\s*\[\s*)?["']([^"']+)["']\s*\]?|\w+\.(\w+)""")


class RefusedCell(str):
    """A value that cannot be put in a prompt. It fails only its own row, when that is asked."""

    finding: Finding

    @classmethod
    def of(cls, finding: Finding) -> RefusedCell:
        cell = cls(f"<{finding.summary}>")
        cell.finding = finding
        return cell


@dataclass
class Template:
    parts: list[str]  # the text around the fields
    columns: list[str] = field(default_factory=list)  # each field's; none, if the rows are whole prompts
    findings: list[Finding] = field(default_factory=list)

    def fill(self, cells: Sequence[str]) -> str:
        return "".join(part + cell for part, cell in zip(self.parts, [*cells, ""], strict=True))

    def filled_with(self, text: str) -> str:
        """With that in every field."""
        return text.join(self.parts)

    def without_instruction(self, prompt: str) -> str:
        """From its first field to its last."""
        return prompt.removeprefix(self.parts[0]).removesuffix(self.parts[-1])

    def content(self, cells: Sequence[str], ending: str = "") -> Content:
        """As `fill`, with each image in its place."""
        pieces: list[str | ImagePart] = []
        for part, cell in zip(self.parts, [*cells, ending], strict=True):
            if isinstance(cell, RefusedCell):
                raise LLMError(cell.finding)
            pieces += [part, cell.read() if isinstance(cell, ImageCell) else cell]
        return joined(pieces)

    def spans(self, cells: Sequence[str]) -> tuple[tuple[int, int], ...]:
        """Where each cell of text stands in the text of the content."""
        spans = []
        end = 0
        for part, cell in zip(self.parts, cells, strict=False):
            start = end + len(part)
            end = start
            if not isinstance(cell, ImageCell):
                end += len(cell)
                spans.append((start, end))
        return tuple(spans)


def parse_template(text: str, names: list[str], variables: Variables | None = None) -> Template:
    """A field is one of the columns `names`, or else a variable. Inserted text is not searched for more fields."""
    template = Template([""])
    done = 0
    inserted = []
    for match in _FIELD.finditer(text):
        template.parts[-1] += text[done : match.start()]
        done = match.end()
        position = find_column(names, match[1])
        if position is not None:
            template.columns.append(names[position])
            template.parts.append("")
        elif _JSON.match(match[1]):
            template.parts[-1] += match[0]
        else:
            template.parts[-1] += _variable(match[1], names, variables)
            inserted.append(match[0])
    template.parts[-1] += text[done:]
    if not template.columns:
        summary = "The template has no {{column}} field, so every row would be the same."
        raise invalid(summary, f"The columns are {', '.join(names[:30])}.")
    template.findings = _remarks(text, names, inserted)
    return template


def _variable(expression: str, names: list[str], variables: Variables | None) -> str:
    meant = _column_meant(expression, names)
    # A loop may have left a `row` behind, whose one value would go into every prompt.
    if meant is None and variables:
        value = variables(expression)
        if value is not None:
            return value
    raise _not_a_column(expression, meant, names)


def _column_meant(expression: str, names: list[str]) -> str | None:
    """In `row["name"]`, `row.name`, `"name"` or `name|filter`."""
    start = expression.partition("|")[0].strip()
    key = _KEY.fullmatch(start)
    position = find_column(names, key[1] or key[2] if key else start)
    return None if position is None else names[position]


def _not_a_column(expression: str, meant: str | None, names: list[str]) -> LLMError:
    summary = f"The table has no column called `{shorten(expression, 80)}`."
    if meant is None:
        return invalid(summary, suggest(expression, names))
    fix = f"A field holds only a column's name: write `{{{{{meant}}}}}`."
    if "|default" in expression.replace(" ", ""):
        fix += ' To leave missing values empty, pass `missing="blank"`.'
    return invalid(summary, fix)


def _remarks(text: str, names: list[str], inserted: list[str]) -> list[Finding]:
    remarks = []
    single = next((match for match in _SINGLE.finditer(text) if match[1] in names), None)
    if single:
        fix = f"To insert the column, write `{{{single[0]}}}`."
        remarks.append(finding("template-text", f"`{single[0]}` was sent as it is.", fix=fix))
    statement = _STATEMENT.search(text)
    if statement:
        summary = f"`{shorten(statement[0], 80)}` was sent as it is, since a template has no logic."
        remarks.append(finding("template-text", summary, fix="Compute that text as a column."))
    if inserted:
        summary = f"From the notebook, and so the same in every row: {', '.join(dict.fromkeys(inserted))}."
        remarks.append(Finding("template-text", "info", summary))
    return remarks
