"""From what is passed as `schema` to what is enforced, and back to a value."""

import dataclasses
import datetime
import enum
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import Field

from jupyter_llm.core.options import CallOptions
from jupyter_llm.prompts.constraints import answer_type, closed
from jupyter_llm.prompts.schemas.description import describe_fields
from tests.support.helpers import fails

WILD = {"temperature": 3, "top_k": 0, "min_p": 0}
TEXT = {"type": "string"}
Topic = Literal["food", "staff", "price"]


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


def typed(schema):
    return answer_type(CallOptions(schema=schema))


def test_a_dict_of_type_names_is_read_as_fields(smol):
    data = smol.chat("Ann, 31, lives in Oslo.", schema={"name": "str", "age": "INT"}, temperature=0, max_tokens=40).data
    assert {name: type(value) for name, value in data.items()} == {"name": str, "age": int}


@pytest.mark.parametrize(
    "fields",
    [{"title": "str", "description": "str"}, {"name": "string", "type": "string"}, {"type": "str", "items": "str"}],
)
def test_fields_may_have_the_names_of_keywords(fields):
    schema = typed(fields).constraint
    assert (schema["properties"], schema["required"]) == (dict.fromkeys(fields, TEXT), list(fields))


@pytest.mark.parametrize(
    ("schema", "phrase"),
    [
        ({"name": "the person's name"}, "`name`"),
        ({"name": "str", "tags": ["str"]}, "`name`"),
        ({"name": "str", "type": "string", "born": "date"}, "`name`"),
        ({"name": TEXT}, "`name`"),
        ({"type": "object", "name": TEXT}, "`name`"),
        ({"title": "str", "description": "a summary"}, "only annotations"),
        ({"type": "string", "description": "string"}, "could be"),
        ({"type": "str"}, '"type": "string"'),
        ({"tpye": "string"}, "`type`?"),
        ({"type": "object", "propertys": {"a": TEXT}}, "`properties`?"),
        ({"properties": {"a": TEXT}, "requierd": ["a"]}, "`required`?"),
        ({"items": {"anyOf": [TEXT | {"max_length": 3}]}}, "`schema.items.anyOf[0]`"),
        ({"type": "integer", "min": 1}, "`minimum`?"),
        ({"properties": {"a": "int"}}, '{"type": "integer"}'),
        ({"properties": {"home": {"city": "str"}}}, "`city`"),
        ({"name": "person", "strict": True, "schema": TEXT}, 'under "schema"'),
        ({"type": "json_schema", "json_schema": {"schema": TEXT}}, 'under "json_schema"'),
    ],
)
def test_what_is_neither_fields_nor_a_schema_is_refused(schema, phrase):
    with fails("invalid-argument", phrase):
        typed(schema)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        TEXT,
        {"const": "string"},
        {"type": "integer", "title": "Integer"},
        {"description": "Anything at all"},
        TEXT | {"x-kind": "string"},
        TEXT | {"enum": ["a"], "enumNames": ["A"], "nullable": True, "note": "n"},
        {"properties": {"requierd": TEXT, "any": {"title": "Any", "unit": "m"}}, "name": "p", "propertyOrdering": []},
        {"type": ["object", "null"], "default": {"name": "str"}, "additionalProperties": True},
    ],
)
def test_a_valid_schema_is_kept_as_it_is(schema):
    assert str(typed(schema).constraint) == str(closed(schema))


def test_a_type_keeps_the_constraint_that_checkpoints_know():
    class Sale(pydantic.BaseModel):
        day: datetime.date
        count: int = Field(le=2**63 - 1)
        price: Decimal = Field(max_digits=5)

    released = closed(Sale.model_json_schema())
    if "(?!" in str(released):
        pytest.skip("this pydantic's Decimal never worked")
    assert str(typed(Sale).constraint) == str(released)


@dataclasses.dataclass
class Tagged:
    topics: set[Topic]
    moods: frozenset[Mood]


@pytest.mark.parametrize("seed", range(4))
def test_several_labels_give_a_set(tiny, seed):
    topics = tiny.chat("a", schema=set[Topic], seed=seed, **WILD).data
    assert type(topics) is set
    assert topics <= {"food", "staff", "price"}
    tagged = tiny.chat("a", schema=Tagged, seed=seed, **WILD).data
    assert (type(tagged.topics), type(tagged.moods)) == (set, frozenset)
    assert tagged.moods <= set(Mood)


def test_a_set_of_labels_ends():
    kinds = set[Topic], set[Mood], frozenset[Mood | Topic], Annotated[set[Topic], Field(max_length=1)]
    assert [typed(kind).constraint["maxItems"] for kind in kinds] == [3, 2, 5, 1]
    assert typed(set[Topic]).parse('["food", "food", "price"]') == {"food", "price"}


def test_uniqueness_is_not_promised_where_repeats_would_break_it(tiny):
    for schema in (Annotated[set[Topic], Field(min_length=2)], {"items": {"enum": [1, 2]}, "uniqueItems": True}):
        with fails("constraint-unsupported"):
            list(tiny.chat("a", schema=schema))


@pytest.mark.parametrize(
    "limits",
    [
        {"max_digits": 5, "decimal_places": 2},
        {"max_digits": 3},
        {"max_digits": 2, "decimal_places": 0},
        {"max_digits": 4, "decimal_places": 1, "ge": 0},
        {"decimal_places": 2, "gt": 0, "le": Decimal("0.5")},
    ],
)
def test_a_decimal_keeps_to_its_limits(tiny, limits):
    answer = typed(list[Annotated[Decimal, Field(**limits)]])
    schema = answer.enforced | {"minItems": 4, "maxItems": 4}
    for seed in range(3):
        values = answer.parse(tiny.chat("a", schema=schema, seed=seed, **WILD).text)
        assert list(map(type, values)) == [Decimal] * 4


def test_a_decimal_keeps_its_digits(smol):
    class Bill(pydantic.BaseModel):
        total: Decimal

    class Bills(pydantic.BaseModel):
        bills: list[Bill | None]
        rate: float | str

    assert type(smol.chat("The total is 12.50", schema=Bill, temperature=0, max_tokens=30).data.total) is Decimal
    digits = ["0.1234567890123456789012345", "12.50", "123456789012345678901234567890"]
    bills = ", ".join(f'{{"total": {number}}}' for number in digits)
    value = typed(Bills).parse(f'{{"bills": [{bills}], "rate": 1.5}}')
    assert ([str(bill.total) for bill in value.bills], value.rate) == (digits, 1.5)


def test_fields_are_described():
    class Guest(pydantic.BaseModel):
        age: int = Field(ge=0, description="In years")
        host: "Guest | None" = None

    class Visit(pydantic.BaseModel):
        """A visit to a restaurant."""

        day: datetime.date
        mood: Mood = Field(description="On leaving")
        topics: set[Topic]
        guests: list[Guest]

    assert describe_fields(typed(Visit)).splitlines() == [
        "A visit to a restaurant.",
        "Answer in JSON, with these fields:",
        "- day (date, as YYYY-MM-DD)",
        '- mood (one of "glad", "sad"): On leaving',
        '- topics (list of those that apply, which may be several, out of "food", "staff", "price")',
        "- guests (list, each item object)",
        "  - age (integer, at least 0): In years",
        "  - host (object or null; optional)",
        "    (with the fields given above)",
    ]


def test_answers_without_fields_are_described():
    assert (
        describe_fields(answer_type(CallOptions(choices=[Mood.GLAD, Mood.SAD]))) == "Answer with one word: glad or sad."
    )
    assert (
        describe_fields(answer_type(CallOptions(choices=["very glad", "sad"]))) == "Answer with one of: very glad, sad."
    )
    assert describe_fields(typed(set[Mood])).endswith('may be several, out of "glad", "sad".')
    assert describe_fields(typed({})) == "Answer in JSON: any value."
    assert "list, each item list" in describe_fields(typed({"type": "array", "items": {"$ref": "#"}}))
