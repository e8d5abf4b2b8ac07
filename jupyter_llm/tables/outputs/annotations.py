"""The Python types that an answer or one of its fields will have, read from the schema's annotations."""

from __future__ import annotations

import types
import typing
from typing import Annotated, Any, Literal, Union


def value_types(declared: Any, attribute: str | None = None) -> set[type]:
    """Empty if the annotations do not tell."""
    kinds = _alternatives(declared)
    if attribute is not None:
        kinds = [kind for owner in kinds for kind in _alternatives(_annotation(owner, attribute))]
    if not all(isinstance(kind, type) and kind is not Any for kind in kinds):
        return set()
    return set(kinds)


def _annotation(owner: Any, attribute: str) -> Any:
    if hasattr(owner, "model_fields"):
        return owner.model_fields[attribute].annotation
    try:
        return typing.get_type_hints(owner).get(attribute, Any)
    except (NameError, TypeError):  # it names a class that is local to a function
        return Any


def _alternatives(annotation: Any) -> list[Any]:
    """All but None."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is Annotated:
        return _alternatives(arguments[0])
    if origin in (Union, types.UnionType):
        return [kind for argument in arguments for kind in _alternatives(argument)]
    if origin is Literal:
        return [type(value) for value in arguments if value is not None]
    if annotation is types.NoneType:
        return []
    if getattr(annotation, "__pydantic_root_model__", False):
        return _alternatives(_annotation(annotation, "root"))
    for alias in ("__supertype__", "__value__"):  # of a NewType, and of a `type` statement
        if hasattr(annotation, alias):
            return _alternatives(getattr(annotation, alias))
    return [origin or annotation]
