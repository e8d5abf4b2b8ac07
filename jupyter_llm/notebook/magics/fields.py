"""Puts the notebook's values into a prompt: `{{name}}`, `{{obj.attr}}`, `{{d["k"]}}` and `{{text[:3]}}`."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.findings import invalid, suggest
from ...core.frames import frame_library, is_dask
from ...core.options import IMAGES
from ...core.options.declaration import validate
from ...core.units import shorten
from ...prompts.media.kinds import is_array_of_pixels, is_image, names_image
from ...prompts.media.reading import read_image
from ...protocol.messages import ImagePart
from ...retrieval.hits import Hit, citations, numbered
from .table_text import MAX_TABLE, summarise
from .values import as_prompt_text

_NAME = r"[^\W\d]\w*"
_QUOTED = r"""(?:"[^"\n]*"|'[^'\n]*')"""
_BRACES = re.compile(rf"""\{{\{{ *(?P<code>(?P<root>{_NAME})(?:{_QUOTED}|[^{{}}\n"']){{0,200}})\}}\}}""")
# What may stand in a field. Nothing here calls, assigns or loops.
_HARMLESS = (
    ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Constant, ast.List, ast.Tuple, ast.Load, ast.UnaryOp,
    ast.USub, ast.Invert, ast.BinOp, ast.Add, ast.Sub, ast.FloorDiv, ast.BitAnd, ast.BitOr, ast.Compare, ast.cmpop,
)  # fmt: skip
_SINGLE = re.compile(rf"(?<![{{\w\\^_}}])\{{({_NAME})\}}(?!\}})")


@dataclass(frozen=True)
class _Field:
    text: str  # with its braces
    root: str
    code: str
    tree: ast.Expression

    @classmethod
    def of(cls, braces: re.Match[str] | None) -> _Field | None:
        """None unless it is a name, with any attributes and subscripts."""
        if not braces:
            return None
        try:
            tree = ast.parse(braces["code"], mode="eval")
        except (SyntaxError, ValueError):
            return None
        is_harmless = all(isinstance(node, _HARMLESS) for node in ast.walk(tree.body))
        if not is_harmless or not isinstance(tree.body, ast.Name | ast.Attribute | ast.Subscript):
            return None
        return cls(braces[0], braces["root"], braces["code"].strip(), tree)

    @classmethod
    def meant_by(cls, code: str, namespace: Mapping[str, Any]) -> _Field | None:
        """None unless it begins with a variable."""
        field = cls.of(_BRACES.fullmatch(f"{{{{{code.strip()}}}}}"))
        return field if field and field.root in namespace else None


def fill(
    template: str, namespace: Mapping[str, Any], cells: Sequence[str] = (), *, strict: bool = True
) -> tuple[str, list[str]]:
    """For a place that takes only text."""
    pieces, notes = fill_with_images(template, namespace, cells, strict=strict)
    texts = [piece for piece in pieces if isinstance(piece, str)]
    if len(texts) < len(pieces):
        raise invalid("A system message cannot hold an image.", "Put it in the cell, or give it with `--image`.")
    return "".join(texts), notes


def fill_with_images(
    template: str,
    namespace: Mapping[str, Any],
    cells: Sequence[str] = (),
    *,
    strict: bool = True,
    sees: bool = False,
    room: int = MAX_TABLE,
) -> tuple[list[str | ImagePart], list[str]]:
    """The prompt, and notes for the user. Inserted text is not searched for more fields.

    Unless `strict`, a field that names no variable stays as it is. An array is an image only if the model `sees`.
    A table goes in whole if it takes no more characters than `room`.
    """
    notes: list[str] = []

    def insert(field: _Field) -> Sequence[str | ImagePart]:
        if not strict and field.root not in namespace:
            notes.append(f"{field.text} was sent as it is, since there is no variable {field.root}.")
            return [field.text]
        value = _look_up(field, namespace)
        several = value if isinstance(value, list | tuple) and value else [value]
        if all(is_image(item) or (sees and is_array_of_pixels(item)) for item in several):
            return [read_image(item, field.text) for item in validate(IMAGES, {"images": several})["images"]]
        return [as_text(field, value)]

    def as_text(field: _Field, value: Any) -> str:
        if isinstance(value, list | tuple) and value and all(isinstance(item, Hit) for item in value):
            notes.extend(citations(value))
            return numbered(value)
        if not frame_library(value):
            text, problem = as_prompt_text(value, cells)
            if problem:
                notes.append(f"{field.text} {problem}.")
            return text
        summary, cut = summarise(field.code, value, room)
        if cut:
            notes.append(f"{field.text} went in as a summary: {cut}.")
        return summary

    prompt: list[str | ImagePart] = []
    done = 0
    for braces in _BRACES.finditer(template):
        field = _Field.of(braces)
        if field:
            prompt += [template[done : braces.start()], *insert(field)]
            done = braces.end()
        elif "(" in braces[0]:
            notes.append(f"{braces[0]} was sent as it is, since calls are not evaluated; put its result in a variable.")
        elif braces["root"] in namespace:
            notes.append(f"{braces[0]} was sent as it is, since only names, attributes and subscripts are evaluated.")
    prompt.append(template[done:])
    if single := next((m for m in _SINGLE.finditer(template) if m[1] in namespace and not m[1].startswith("_")), None):
        notes.append(f"{single[0]} was sent as it is; write {{{single[0]}}} to insert the variable.")
    return prompt, notes


def _look_up(field: _Field, namespace: Mapping[str, Any]) -> Any:
    for name in (node.id for node in ast.walk(field.tree) if isinstance(node, ast.Name)):
        if name not in namespace:
            near = suggest(name, (known for known in namespace if not known.startswith("_")), "Define it first.")
            fix = f"{near} To send braces as they are, add `--raw`."
            raise invalid(f"{field.text}: there is no variable `{name}`.", fix)
    try:
        return eval(compile(field.tree, "<field>", "eval"), {"__builtins__": {}}, namespace)
    except Exception as problem:
        raise invalid(
            f"{field.text} failed with {type(problem).__name__}: {shorten(str(problem), 200)}.",
            "Correct it. In `%%chat`, `--raw` sends braces as they are.",
        ) from None


def variable(name: str, namespace: Mapping[str, Any]) -> Any:
    """What a flag means by `name` or `module.name`."""
    field = _Field.meant_by(name, namespace)
    if not field:
        known = (known for known in namespace if not known.startswith("_"))
        raise invalid(f"There is no variable `{shorten(name, 80)}`.", suggest(name, known, "Define it first."))
    return _look_up(field, namespace)


def text_for_every_row(expression: str, namespace: Mapping[str, Any]) -> str | None:
    """What a map's field means if it is not a column. None if it is no variable either."""
    field = _Field.meant_by(expression, namespace)
    if not field:
        return None
    value = _look_up(field, namespace)
    if frame_library(value) or is_dask(value):
        summary = f"{field.text} is a whole table or column, which would go into every row."
        raise invalid(summary, "For each row's own value, make it a column of the table.")
    if is_image(value):
        raise invalid(f"{field.text} is an image, which only a column can hold.", "Make it a column of the table.")
    text, problem = as_prompt_text(value)
    if problem:
        raise invalid(
            f"In every row, {field.text} would have {problem.replace('went', 'gone', 1)}.", "Give it as text."
        )
    return text


def image_named(text: str, namespace: Mapping[str, Any]) -> Any:
    """What `--image` means by a file's path or, if there is no such file, a variable's name."""
    field = _Field.meant_by(text, namespace)
    if field and not os.path.lexists(text) and not names_image(text):
        return _look_up(field, namespace)
    return text


def with_variables(options: Mapping[str, Any], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the names in `--tools`, `--schema`, `--choices` and `--examples` replaced by what they name."""
    found = dict(options)
    if isinstance(tools := found.get("tools"), str):
        found["tools"] = [variable(name, namespace) for name in tools.split(",") if name.strip()]
    if isinstance(schema := found.get("schema"), str) and not schema.lstrip().startswith("{"):
        found["schema"] = variable(schema, namespace)
    if isinstance(choices := found.get("choices"), str) and "," not in choices and not choices.startswith(("[", "{")):
        found["choices"] = variable(choices, namespace)
    if isinstance(found.get("examples"), str):
        found["examples"] = variable(found["examples"], namespace)
    return found
