"""The type of a field that must be a passage of its row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from ...core.json_values import JsonSchema
from ...core.schemas import QUOTATION


class _Quoted:
    """It adds the format to whatever else pydantic knows of the string, such as its length."""

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: Callable[[Any], JsonSchema]) -> JsonSchema:
        return handler(schema) | {"format": QUOTATION}


Quotation: TypeAlias = Annotated[str, _Quoted()]
