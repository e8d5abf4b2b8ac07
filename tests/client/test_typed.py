import dataclasses
import enum
import itertools
import re
import sys
from typing import Literal

import pydantic
import pytest
from msgspec.structs import replace

import jupyter_llm as llm
from jupyter_llm.prompts.tools import MAX_ROUNDS, Toolbox
from jupyter_llm.protocol.messages import FunctionCall
from tests.support.helpers import fails, ids, prompt_of, watch_requests
from tests.support.tiny import CHATML, write_model


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Pet(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=6)
    size: Size
    legs: int = pydantic.Field(ge=0, le=8)


@dataclasses.dataclass
class Vote:
    agree: bool
    tone: Literal["warm", "cold"]


@pytest.mark.parametrize("seed", range(5))
def test_even_random_weights_give_valid_values(tiny, seed):
    wild = {"temperature": 3, "top_k": 0, "min_p": 0, "seed": seed}
    assert isinstance(tiny.chat("a", schema=Pet, **wild).data.size, Size)
    assert tiny.chat("a", schema=Vote, **wild).data.tone in ("warm", "cold")
    assert re.fullmatch(r" [0-9]{3}-[éa]+!", tiny.complete("a", regex=r" [0-9]{3}-[éa]{1,4}!", **wild).data)
    assert tiny.chat("a", choices=[1, 10, 100], **wild).data in (1, 10, 100)


def test_labels_have_probabilities(smol):
    reply = smol.chat("What is the capital of France? One word.", choices=["Tokyo", "Paris", "Paris, Texas"])
    assert reply.data == max(reply.probabilities, key=reply.probabilities.get) != "Tokyo"
    assert sum(reply.probabilities.values()) == pytest.approx(1)


def test_a_constraint_with_one_outcome(tiny):
    assert (tiny.chat("a", choices=["only"]).data, tiny.chat("a", schema={"const": 7}).data) == ("only", 7)


def test_a_cut_answer_has_no_data(tiny):
    reply = tiny.chat("a", schema=Pet, max_tokens=4)
    with fails("answer-incomplete"):
        _ = reply.data
    assert (reply.finish_reason, reply.usage.completion_tokens) == ("length", 4)


@pytest.mark.parametrize(
    "constraint",
    [
        {"schema": {"type": "array", "uniqueItems": True}},
        {"schema": {"type": "strnig"}},
        {"regex": r"(a)\1"},
        {"regex": "("},
        {"schema": {"$ref": "other.json"}},
    ],
)
def test_what_cannot_be_enforced_is_refused(tiny, constraint):
    with fails("constraint-unsupported"):
        list(tiny.chat("a", **constraint))


def test_constraints_do_not_mix(tiny):
    with fails("invalid-argument", "`stop`"):
        tiny.chat("a", schema=Pet, stop="}")


def test_thinking(tmp_path):
    template = CHATML + "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"
    model = llm.load(write_model(tmp_path / "thinker.gguf", template=template, ends=True))
    wild = {"temperature": 9, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 1}
    chat = model.conversation()
    reply = chat.chat("a", schema=Vote, **wild)
    assert reply.thinking
    assert isinstance(reply.data, Vote)
    assert chat.messages[-1]["content"] == reply.text
    assert model.chat("a", choices=["x", "y"], think=True, **wild).thinking
    direct = model.chat("a", think=False, max_tokens=9, **wild)
    assert direct.text
    assert not direct.thinking


def test_a_tool_is_called_and_its_result_fed_back(smol, monkeypatch):
    seen = []

    def add(a: int, b: int):
        """Add two numbers."""
        seen.append((a, b))
        return {"sum": a + b}

    requests = watch_requests(smol, monkeypatch)
    reply = smol.chat("What is 17 + 25?", tools=[add], tool_choice="required", temperature=0, max_tokens=40)
    first = reply.tool_calls[0]
    a, b = seen[0]
    assert (first.name, first.result) == ("add", {"sum": a + b})
    assert "<tool_call>" not in reply.text
    asked, _, answered = prompt_of(smol, requests[1]).rpartition("</tool_call>")
    assert asked.endswith(f'{{"name": "add", "arguments": {{"a": {a}, "b": {b}}}}}\n')
    assert f'<tool_response>\n{{"sum": {a + b}}}\n</tool_response>' in answered


def test_nested_parameters_are_constrained_and_errors_fed_back(tiny, monkeypatch):
    def adopt(pet: Pet, /, schema: bool):
        raise ValueError(f"no {type(pet).__name__}")

    requests = watch_requests(tiny, monkeypatch)
    reply = tiny.chat("a", tools=[adopt], tool_choice="required", max_tokens=170)
    assert [made.error for made in reply.tool_calls] == ["ValueError: no Pet"]
    assert "<tool_response>\nError: ValueError: no Pet\n</tool_response>" in prompt_of(tiny, requests[1])


def test_only_the_functions_passed_can_run():
    def double(number: int):
        return 2 * number

    box = Toolbox([double])
    assert "no tool" in box.run(FunctionCall("eval", {})).error
    assert "ValidationError" in box.run(FunctionCall("double", {"number": "x"})).error


def insisting_on(tiny, monkeypatch, names):
    """Makes the model call these tools in turn, whenever it may. Returns its requests."""
    turns = itertools.cycle(names)

    def insisting(request):
        if request.options.tool_choice == "none":
            return request
        name = next(turns)
        tools = [tool for tool in request.options.tools if tool.name == name]
        return replace(request, options=replace(request.options, tools=tools, tool_choice="required"))

    return watch_requests(tiny, monkeypatch, insisting)


@pytest.mark.parametrize(
    ("names", "changes", "rounds", "reason"),
    [
        (["ping"], True, 1, "tool-call-repeated"),
        (["ping", "pong"], False, 3, "tool-call-repeated"),
        (["ping", "pong"], True, MAX_ROUNDS, "tool-limit-reached"),
    ],
)
def test_the_tool_loop_ends_when_it_gets_nowhere(tiny, monkeypatch, names, changes, rounds, reason):
    counter = itertools.count()

    def ping():
        return next(counter) if changes else 0

    def pong():
        return ping()

    requests = insisting_on(tiny, monkeypatch, names)
    reply = tiny.chat("a", tools=[ping, pong], temperature=0, max_tokens=80)
    assert len(reply.tool_calls) == rounds
    assert reason in ids(reply.findings)
    assert requests[-1].options.tool_choice == "none"


@pytest.mark.parametrize("size", [6000, 500_000])
def test_a_tool_s_result_is_whole_if_it_fits_and_else_a_warning(tiny, monkeypatch, caplog, size):
    def report():
        return "x" * size + "END"

    requests = watch_requests(tiny, monkeypatch)
    reply = tiny.chat("a", tools=[report], tool_choice="required", temperature=0, max_tokens=80)
    _ = reply.text
    seen = max(map(len, re.findall("x+", prompt_of(tiny, requests[1]))))
    assert seen >= 6000
    assert ("A tool's result was cut" in caplog.text) == (seen < size) == (size > tiny.placement.ctx)


class Note(pydantic.BaseModel):
    kind: Literal["note", "memo"] = "note"
    done: bool = False


class Task(pydantic.BaseModel):
    kind: Literal["task"] = "task"
    done: bool = False


class Card(pydantic.BaseModel):
    item: Note | Task = pydantic.Field(discriminator="kind")


def test_a_union_s_tag_is_written_though_it_has_a_default(tiny):
    def file(card: Card):
        return "filed"

    for seed in range(8):
        sampled = {"seed": seed, "temperature": 9, "max_tokens": 150}
        assert isinstance(tiny.chat("a", schema=Card, **sampled).data, Card)
        assert tiny.chat("a", tools=[file], tool_choice="required", **sampled).tool_calls[0].result == "filed"


def test_no_tool_can_hang_its_conversation(tiny):
    class Escape(BaseException):
        pass

    def exits():
        sys.exit(2)

    def looks_back():
        return chat.messages

    def escapes():
        raise Escape

    chat, options = tiny.conversation(), {"tool_choice": "required", "max_tokens": 80}
    assert chat.chat("a", tools=[exits], **options).tool_calls[0].error == "SystemExit: 2"
    assert "cannot wait" in chat.chat("b", tools=[looks_back], **options).tool_calls[0].error
    reply = chat.chat("c", tools=[escapes], **options)
    with pytest.raises(Escape):
        _ = reply.text
    assert reply.finish_reason == "cancelled"
    assert len(chat.messages) == 4


def test_a_schema_nested_too_deeply_is_refused(tiny):
    schema, kind = {"type": "integer"}, int
    for _ in range(600):
        schema, kind = {"type": "array", "items": schema}, list[kind]

    def deep(value: kind):
        pass

    with fails("invalid-argument", "levels"):
        tiny.chat("a", schema=schema)
    with fails("invalid-argument", "deep"):
        tiny.chat("a", tools=[deep])
    with fails("constraint-unsupported"):
        tiny.chat("a", schema=kind)


def test_a_schema_that_is_refused_alone_is_refused_beside_tools(tiny):
    def ping():
        return "pong"

    for tools in ({}, {"tools": [ping]}):
        with fails("constraint-unsupported", "This schema"):
            list(tiny.chat("a", schema={"anyOf": [{"$ref": "#"}]}, max_tokens=20, **tools))
