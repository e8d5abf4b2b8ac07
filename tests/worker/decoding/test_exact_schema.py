"""Dates and numbers that llguidance, given the schema as it is, would get wrong."""

import datetime
import json

import pytest
from llguidance import LLTokenizer

from jupyter_llm.backends import openai_format
from jupyter_llm.protocol.messages import text_message
from jupyter_llm.protocol.requests import Chat, Generate, GenerationOptions
from jupyter_llm.worker.decoding import exact_schema
from jupyter_llm.worker.decoding.grammar import schema_matcher
from tests.support.gateway import gateway, post
from tests.support.helpers import fails

BYTES = LLTokenizer("byte")
INTEGER, NUMBER = {"type": "integer"}, {"type": "number"}
DATE = {"type": "string", "format": "date"}
LEAP_DAY = DATE | {"pattern": "^202[34]-02-29$"}
HUGE = INTEGER | {"minimum": 10**20, "maximum": 10**21}
WILD = {"temperature": 3, "top_k": 0, "min_p": 0}


def allowed_by(schema):
    start = schema_matcher(BYTES, exact_schema.for_answer(schema))

    def allows(value):
        matcher, tokens = start.deep_copy(), BYTES.tokenize_str(json.dumps(value))
        return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()

    return allows


def exists(day):
    try:
        return bool(datetime.date.fromisoformat(day))
    except ValueError:
        return False


def test_the_dates_allowed_are_those_that_exist():
    days = [f"{year:04}-02-{day}" for year in range(10_000) for day in (28, 29)]
    days += [f"{year}-{month:02}-{day:02}" for year in (2023, 2024) for month in range(14) for day in range(33)]
    date, moment = allowed_by(DATE), allowed_by(DATE | {"format": "date-time"})
    assert [day for day in days if date(day) != exists(day)] == []
    assert [day for day in days if moment(f"{day}T12:00:00Z") != exists(day)] == []


@pytest.mark.parametrize(("form", "day"), [("time", ""), ("date-time", "2016-12-31T")])
def test_the_times_allowed_are_those_that_python_reads(form, day):
    allows = allowed_by(DATE | {"format": form})
    assert allows(f"{day}23:59:59Z")
    assert allows(f"{day}00:00:00.125+05:30")
    assert allows(f"{day}12:00:00-08:00")
    assert not any(allows(day + clock) for clock in ("23:59:60Z", "23:59:59z", "24:00:00Z"))


def test_a_date_is_found_wherever_it_stands():
    schema = {
        "properties": {"default": {"$ref": "#/components/schemas/Day"}, "format": {"items": DATE}},
        "components": {"schemas": {"Day": DATE | {"type": ["string", "null"]}}},
    }
    allows = allowed_by(schema)
    assert allows({"default": "2024-02-29", "format": ["2024-02-29"]})
    assert allows({"default": None})
    assert not allows({"default": "2023-02-29"})
    assert not allows({"format": ["2023-02-29"]})
    assert allowed_by({"const": DATE})(DATE)


@pytest.mark.parametrize("seed", range(6))
def test_a_model_cannot_write_a_day_that_does_not_exist(tiny, seed):
    def ping():
        return "pong"

    assert tiny.chat("a", schema=LEAP_DAY, seed=seed, **WILD).data == "2024-02-29"
    assert tiny.chat("a", schema=LEAP_DAY, tools=[ping], max_tokens=400, seed=seed, **WILD).data == "2024-02-29"


def test_a_model_that_is_asked_for_such_a_day_gives_a_real_one(smol):
    reply = smol.chat('Repeat this date: "2023-02-29"', schema=datetime.date, temperature=0)
    assert isinstance(reply.data, datetime.date)


@pytest.mark.parametrize(
    "schema",
    [
        HUGE,
        INTEGER | {"minimum": 10**20},
        INTEGER | {"maximum": 10**30},
        INTEGER | {"minimum": 2**53 + 1},
        INTEGER | {"maximum": -(2**53) - 1},
        INTEGER | {"exclusiveMinimum": 2**53},
        INTEGER | {"minimum": 10**400},
        INTEGER | {"const": 1e20},
        {"const": 2**53 + 1},
        {"enum": ["a", {"id": [10**20 + 1]}]},
        NUMBER | {"multipleOf": 10**9},
        NUMBER | {"multipleOf": 3e-9},
        {"type": "array", "items": HUGE},
    ],
)
def test_a_number_that_cannot_be_enforced_exactly_is_refused(tiny, schema):
    with fails("constraint-unsupported", "too many digits to be enforced exactly"):
        list(tiny.chat("a", schema=schema, max_tokens=30))


@pytest.mark.parametrize(
    ("schema", "inside", "outside"),
    [
        (INTEGER | {"minimum": -(2**63), "maximum": 2**63 - 1}, [0, 9 * 10**18, -9 * 10**18], [2**63, -(2**63) - 1]),
        (INTEGER | {"minimum": 0, "maximum": 2**64 - 1}, [0, 9 * 10**18], [-1, 2**64]),
        (INTEGER | {"maximum": 2**53 + 3}, [2**53], [2**53 + 4]),
        (INTEGER | {"exclusiveMaximum": 10**18}, [10**17], [10**18]),
        (INTEGER | {"minimum": 10**17, "maximum": 10**18}, [10**17, 10**18], [10**17 - 1, 10**18 + 1]),
        (INTEGER | {"const": 2**62}, [2**62], [2**62 + 1]),
        (NUMBER | {"multipleOf": 0.01}, [1.25], [1.255]),
        (NUMBER | {"exclusiveMinimum": 0, "maximum": 0.5}, [0.001, 0.1, 0.5], [0, 0.0]),
        (NUMBER | {"exclusiveMinimum": 1, "exclusiveMaximum": 1.5}, [1.01, 1.4], [1, 1.0, 1.5]),
        (NUMBER | {"minimum": -1.5, "exclusiveMaximum": -1}, [-1.5, -1.1], [-1, -1.0]),
    ],
)
def test_other_bounds_hold(schema, inside, outside):
    assert list(filter(allowed_by(schema), inside + outside)) == inside


def test_the_gateway_is_as_exact(tiny_path):
    def call(parameter, seed):
        function = {"name": "f", "parameters": {"properties": {"x": parameter}, "required": ["x"]}}
        tools = {"tools": [{"type": "function", "function": function}], "tool_choice": "required"}
        response = post(server, route, chat | tools | {"seed": seed, "max_tokens": 120})
        return response.body["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]

    route, chat = "/v1/chat/completions", {"model": "tiny", "messages": [{"role": "user", "content": "a"}], **WILD}
    with gateway(tiny_path) as server:
        refused = post(server, route, chat | {"guided_json": HUGE})
        assert refused.status == 400
        assert "too many digits" in refused.body["error"]["message"]
        assert {call(LEAP_DAY, seed) for seed in range(6)} == {'{"x": "2024-02-29"}'}


def test_a_call_is_free_to_give_a_number_that_cannot_be_enforced():
    allows = allowed_by(exact_schema.for_call({"properties": {"x": HUGE}}))
    assert allows({"x": 10**20})
    assert not allows({"x": "a"})


def test_a_remote_server_s_dates_are_checked():
    def answer(form, value):
        request = Generate(Chat((text_message("user", "a"),)), GenerationOptions(schema={"format": form}), stream=False)
        chunk = {"choices": [{"delta": {"content": json.dumps(value)}, "finish_reason": "stop"}]}
        return json.loads(next(openai_format.as_events([chunk], request)).text)

    assert answer("date-time", "2024-02-29T10:00:00") == "2024-02-29T10:00:00"
    for form, value in (("date", "2023-02-29"), ("date-time", "2016-12-31T23:59:60Z")):
        with fails("constraint-failed", "did not enforce"):
            answer(form, value)
