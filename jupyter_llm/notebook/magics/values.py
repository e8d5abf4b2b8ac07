"""A notebook's value as text for a prompt."""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from collections.abc import Sequence

from ...core.units import shorten
from ...prompts.media.kinds import is_array_of_pixels
from ...prompts.whole_text import whole_text

_BARE_REPR = re.compile(r"<(?:[^<>\n]|<\w+>)* at 0x[0-9a-fA-F]+>|^<(?:class|module|built-in) .*>$")


def as_prompt_text(value: object, cells: Sequence[str] = ()) -> tuple[str, str]:
    """The text, and what is wrong with it if it tells the model nothing. `cells` are the sources that have run."""
    if isinstance(value, str):
        return value, ""
    source = _source(value, cells)
    if source:
        return source, ""
    text = whole_text(value, str)
    bare = _BARE_REPR.search(text)
    if bare:
        return text, f"went in with {shorten(bare[0], 80)}, which tells the model nothing"
    if type(value).__module__.startswith("matplotlib."):
        return text, f"went in as {shorten(text, 80)}; for a picture, name its figure"
    if is_array_of_pixels(value):
        return text, "went in as numbers, since the model cannot see images"
    return text, ""


def _source(value: object, cells: Sequence[str]) -> str:
    if not callable(value):
        return ""
    if inspect.isclass(value) and value.__module__ == "__main__":
        return _class_in_cells(value.__name__, cells)
    try:
        return textwrap.dedent(inspect.getsource(value)).strip("\n")
    except (OSError, TypeError):
        return ""


def _class_in_cells(name: str, cells: Sequence[str]) -> str:
    """`inspect` cannot find these, as a class does not record where it was defined."""
    for cell in reversed(cells):
        try:
            statements = ast.parse(cell).body if name in cell else []
        except (SyntaxError, ValueError):
            continue
        for node in reversed(statements):
            if isinstance(node, ast.ClassDef) and node.name == name:
                start = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
                return "\n".join(cell.split("\n")[start - 1 : node.end_lineno])
    return ""
