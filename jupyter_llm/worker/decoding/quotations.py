"""The grammar of a schema in which some strings must be passages of the input.

llguidance can hold a terminal to the substrings of a text, but not from within a JSON Schema. So whatever contains a
quotation is spelt out here, and every other part is left to it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from ...core.findings import LLMError, error
from ...core.json_values import JsonSchema
from ...core.schemas import QUOTATION, has_quotation, properties, resolved
from ...protocol.requests import Chat, Generate

# From Thai on come the scripts that put no spaces between words, where a passage may begin at any character.
_PIECE = re.compile(r"[^\W\u0e00-\U0010ffff]+|.", re.S)
_CHARACTER = r"([^\\]|\\[^u]|\\u[0-9a-f]{4})"
_NOT_BLANK = r"/([^\s\\]|\\[\\\x22])(.|\n)*/"
_DEFINITIONS = ("$defs", "definitions")
_NOT_SPELT_OUT = (
    "allOf",
    "prefixItems",
    "patternProperties",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "pattern",
    "enum",
    "const",
)


def quotable_texts(request: Generate) -> tuple[str, ...]:
    if request.quotable is not None:
        return request.quotable
    if isinstance(request.prompt, Chat):
        return tuple(message.text for message in request.prompt.messages if message.role in ("user", "tool"))
    return (request.prompt.text,)


def quoting_grammar(schema: JsonSchema, texts: Sequence[str], json_rule: Callable[[JsonSchema], str]) -> str:
    """In Lark. `json_rule` gives the rule of a schema that has no quotation."""
    rules = _Rules(schema, json_rule)
    lines = [f"start: {rules.name_of(schema)}", *rules.lines]
    names = []
    for number, text in enumerate(filter(str.strip, texts)):
        pieces = [_as_in_json(piece) for piece in _PIECE.findall(text)]
        lines.append(f"TEXT_{number}: %regex {json.dumps({'substring_chunks': pieces})}")
        names.append(f"TEXT_{number}")
    lines.append(f"PASSAGE: ({' | '.join(names)}) & {_NOT_BLANK}" if names else 'PASSAGE: ""')
    return "\n".join(lines)


def _as_in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


class _Rules:
    def __init__(self, root: JsonSchema, json_rule: Callable[[JsonSchema], str]) -> None:
        self._root = root
        self._json_rule = json_rule
        self._names: dict[int, str] = {}
        self._named: list[JsonSchema] = []  # kept alive, as they are known by their ids
        self.lines: list[str] = []

    def name_of(self, given: Any) -> str:
        schema = resolved(given, self._root)
        if id(schema) not in self._names:
            self._named.append(schema)
            name = self._names[id(schema)] = f"part_{len(self._named)}"
            body = self._body(name, schema)
            self.lines.append(f"{name}: {body}")
        return self._names[id(schema)]

    def _quotes(self, schema: Any, seen: set[int]) -> bool:
        """Through references too."""
        if not isinstance(schema, dict | list) or id(schema) in seen:
            return False
        seen.add(id(schema))
        if isinstance(schema, list):
            return any(self._quotes(part, seen) for part in schema)
        parts = [part for key, part in schema.items() if key not in _DEFINITIONS]
        return schema.get("format") == QUOTATION or self._quotes([*parts, resolved(schema, self._root)], seen)

    def _body(self, name: str, schema: JsonSchema) -> str:
        if not self._quotes(schema, set()):
            return self._json_rule(schema | self._plain_definitions())
        refused = [key for key in _NOT_SPELT_OUT if key in schema]
        if refused:
            raise _unsupported(f"`{refused[0]}`")
        options = schema.get("anyOf") or schema.get("oneOf")
        kind = schema.get("type")
        if isinstance(kind, list):
            options = [schema | {"type": each} if each != "null" else {"type": each} for each in kind]
        if options and not properties(schema):
            return " | ".join(map(self.name_of, options))
        if schema.get("format") == QUOTATION:
            return self._quotation(name, schema)
        if kind == "array":
            return self._array(schema)
        if options or not properties(schema) or isinstance(schema.get("additionalProperties"), dict):
            raise _unsupported("an object whose fields are not fixed")
        return self._object(name, schema)

    def _plain_definitions(self) -> JsonSchema:
        """Those that a part without quotations may refer to."""
        return {
            key: {name: part for name, part in self._root[key].items() if not has_quotation(part)}
            for key in _DEFINITIONS
            if isinstance(self._root.get(key), dict)
        }

    def _quotation(self, name: str, schema: JsonSchema) -> str:
        passage = "PASSAGE"
        if "minLength" in schema or "maxLength" in schema:
            passage = f"(PASSAGE & /{_CHARACTER}{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}/)"
        self.lines.append(rf'{name.upper()}: "\"" {passage} "\""')
        return name.upper()

    def _array(self, schema: JsonSchema) -> str:
        item = self.name_of(schema.get("items"))
        least = schema.get("minItems", 0)
        most = schema.get("maxItems")
        if most == 0:
            return '"[]"'
        items = item
        if most != 1:
            items += f' (", " {item}){{{max(0, least - 1)},{"" if most is None else most - 1}}}'
        return f'"[" {items} "]"' if least else f'"[" ({items})? "]"'

    def _object(self, name: str, schema: JsonSchema) -> str:
        """Each field has two rules for the rest of the object: where it is the first, and where it needs a comma."""
        fields = properties(schema)
        for number, (key, part) in enumerate(fields.items()):
            label = json.dumps(f'"{_as_in_json(key)}": ')
            rest = f"{label} {self.name_of(part)} {name}_later_{number + 1}"
            for place, comma in (("first", ""), ("later", '", " ')):
                skipped = "" if key in schema.get("required", ()) else f" | {name}_{place}_{number + 1}"
                self.lines.append(f"{name}_{place}_{number}: {comma}{rest}{skipped}")
        self.lines += [f'{name}_{place}_{len(fields)}: "}}"' for place in ("first", "later")]
        return f'"{{" {name}_first_0'


def _unsupported(what: str) -> LLMError:
    fix = "Put the quotation in an object's field, a list or a union."
    return error("constraint-unsupported", f"A quotation cannot be enforced together with {what}.", fix=fix)
