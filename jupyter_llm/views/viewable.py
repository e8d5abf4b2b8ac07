"""Objects that show themselves as blocks: HTML in a notebook, text in a terminal."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from .blocks import Block, printable

T = TypeVar("T")
_CARD = "font-family:var(--jp-ui-font-family,sans-serif);font-size:13px;line-height:1.5;max-width:62em"


class Viewable:
    """An object with a view. Subclasses write `_blocks`, whose underscore keeps it out of the public interface."""

    def __init_subclass__(cls) -> None:
        """IPython prefers a `__repr__` to an inherited printer, and a dataclass or a list is about to bring one."""
        super().__init_subclass__()
        if "__repr__" not in vars(cls):
            cls._repr_pretty_ = cls._repr_pretty_  # type: ignore[method-assign]

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __str__(self) -> str:
        return plain_text(self)

    def _repr_html_(self) -> str:
        return html_of(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(plain_text(self))


def blocks_of(view: Viewable) -> Iterable[Block]:
    return view._blocks()  # noqa: SLF001


def plain_text(view: Viewable) -> str:
    return printable("\n".join(block.text() for block in blocks_of(view)))


def html_of(view: Viewable) -> str:
    return f'<div style="{_CARD}">{"".join(block.html() for block in blocks_of(view))}</div>'


class View(Viewable):
    def __init__(self, *blocks: Block) -> None:
        self._content = blocks

    def _blocks(self) -> Iterable[Block]:
        return self._content


class Listing(Viewable, list[T], Generic[T]):
    """A plain list of results that also has a view."""
