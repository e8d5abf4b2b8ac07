"""`/v1/responses`, through the real `openai` client, which here checks every body against the API's types."""

import asyncio
import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

import jupyter_llm as llm
from jupyter_llm.protocol.events import Answer, Text
from jupyter_llm.protocol.messages import FunctionCall
from jupyter_llm.server.gateway import requests
from jupyter_llm.server.gateway.openai.response_input import as_chat
from jupyter_llm.server.gateway.openai.response_output import ResponseWriter
from tests.support.gateway import gateway, post
from tests.support.helpers import kill
from tests.support.tiny import CHATML, write_model

SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
TOOLS = [{"type": "function", "name": name, "parameters": SCHEMA} for name in ("lamp", "fan")]
GREEDY = {"model": "tiny", "temperature": 0, "max_output_tokens": 9}


class Switch(BaseModel):
    on: bool


@pytest.fixture(scope="module")
def server(tiny_path, tmp_path_factory):
    template = CHATML + "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"
    thinker = write_model(tmp_path_factory.mktemp("thinker") / "thinker.gguf", template=template, ends=True)
    with gateway(tiny_path, thinker) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=server.token, max_retries=0, _strict_response_validation=True
    )


def test_it_answers_as_a_chat_does(client):
    response = client.responses.create(**GREEDY, instructions="be brief", input="a", metadata={"run": "1"})
    messages = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "a"}]
    chat = client.chat.completions.create(model="tiny", temperature=0, max_tokens=9, messages=messages)
    assert response.output_text == chat.choices[0].message.content
    assert (response.usage.input_tokens, response.usage.output_tokens) == (chat.usage.prompt_tokens, 9)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.output[0].status, response.metadata) == ("incomplete", {"run": "1"})


def test_a_stream_builds_the_same_response(client):
    with client.responses.stream(**GREEDY, input="a") as stream:
        events = list(stream)
    kinds = [event.type.removeprefix("response.") for event in events]
    assert kinds[:4] == ["created", "in_progress", "output_item.added", "content_part.added"]
    assert kinds[-4:] == ["output_text.done", "content_part.done", "output_item.done", "incomplete"]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    whole = client.responses.create(**GREEDY, input="a").output_text
    assert "".join(event.delta for event in events[4:-4]) == events[-1].response.output_text == whole


def test_json_formats_and_logprobs(client):
    parsed = client.responses.parse(model="tiny", input="a", text_format=Switch)
    assert isinstance(parsed.output_parsed, Switch)
    assert parsed.status == "completed"
    free = client.responses.create(**GREEDY, input="a", text={"format": {"type": "json_object"}})
    assert free.output_text.startswith("{")
    rated = client.responses.create(**GREEDY, input="a", top_logprobs=2).output[0].content[0].logprobs
    assert [len(token.top_logprobs) for token in rated] == [2] * 9


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "fan"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "fan"}]},
    ],
)
def test_a_call_and_its_output(client, choice):
    ask = {"model": "tiny", "tools": TOOLS, "parallel_tool_calls": False}
    with client.responses.stream(**ask, input="a", tool_choice=choice) as stream:
        deltas = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
        response = stream.get_final_response()
    (call,) = response.output
    assert (call.name, "".join(deltas), list(json.loads(call.arguments))) == ("fan", call.arguments, ["on"])

    def prompt_tokens(output):
        result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        history = [{"role": "user", "content": "a"}, call, result]
        return client.responses.create(**ask, input=history, max_output_tokens=1).usage.input_tokens

    assert prompt_tokens([{"type": "input_text", "text": "abcd"}]) == prompt_tokens("a") + 3


def test_tools_go_with_a_format(client):
    response = client.responses.parse(
        model="tiny", input="a", tools=TOOLS, tool_choice="required", parallel_tool_calls=False, text_format=Switch
    )
    assert [item.type for item in response.output] == ["function_call"]


def test_reasoning(client):
    ask = {"model": "thinker", "input": "a", "temperature": 9, "top_p": 1, "text_format": Switch}
    ask["extra_body"] = {"top_k": -1, "min_p": 0, "seed": 1}
    with client.responses.stream(**ask, reasoning={"effort": "high"}) as stream:
        thinking = "".join(event.delta for event in stream if event.type == "response.reasoning_text.delta")
        response = stream.get_final_response()
    reasoning, message = response.output
    assert reasoning.content[0].text == thinking
    assert isinstance(message.content[0].parsed, Switch)
    assert 0 < response.usage.output_tokens_details.reasoning_tokens <= response.usage.output_tokens
    direct = client.responses.parse(**ask, reasoning={"effort": "none"})
    assert [item.type for item in direct.output] == ["message"]
    assert direct.usage.output_tokens_details.reasoning_tokens == 0


def test_a_turn_of_reasoning_text_and_several_calls_comes_back_as_one_message():
    writer = ResponseWriter({"model": "m", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True})
    writer.write(Text(thinking="hm"))
    writer.write(Text("Both."))
    answer = Answer("stop", tool_calls=(FunctionCall("lamp", {"on": True}), FunctionCall("fan", {"on": False})))
    response = writer.finish(answer, 1)
    events = TypeAdapter(list[ResponseStreamEvent]).validate_python(writer.take_events())
    done = [(event.output_index, event.item) for event in events if event.type == "response.output_item.done"]
    assert done == list(enumerate(Response.model_validate(response).output))

    ids = [item["call_id"] for item in response["output"][2:]]
    results = [{"type": "function_call_output", "call_id": call_id, "output": "done"} for call_id in ids]
    _, turn, *answered = as_chat(None, [{"role": "user", "content": "a"}, *response["output"], *results])
    assert (turn.text, [call.arguments for call in turn.tool_calls]) == ("Both.", [{"on": True}, {"on": False}])
    assert [(result.name, result.tool_call_id) for result in answered] == [("lamp", ids[0]), ("fan", ids[1])]
    offered = requests.offer([requests.Function("lamp", parameters={"required": ["on"]})], "auto", parallel=False)
    assert asyncio.run(offered.checked(answer)).tool_calls == answer.tool_calls[:1]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"previous_response_id": "resp_1"}, "whole conversation"),
        ({"conversation": {"id": "conv_1"}}, "whole conversation"),
        ({"background": True}, "`background`"),
        ({"prompt": {"id": "pmpt_1"}}, "`instructions`"),
        ({"tools": [{"type": "web_search"}]}, "only functions"),
        ({"tools": [{"type": "function"}]}, "Tool 1 is malformed"),
        ({"tool_choice": {"type": "file_search"}}, "only functions"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "door"}}, "door"),
        ({"tool_choice": "required"}, "no `tools`"),
        ({"input": None}, "`input` is required"),
        ({"input": [5]}, "malformed"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "stored item"),
        ({"input": [{"type": "web_search_call"}]}, "web_search_call"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "only text and images"),
        ({"input": [{"role": "user", "content": [{"type": "input_text"}]}]}, "no text"),
        ({"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]}, "no earlier item"),
        ({"input": [{"type": "function_call", "call_id": "c", "name": "f", "arguments": "{"}]}, "malformed"),
        ({"text": {"format": {"type": "json_schema"}}}, "no `schema`"),
        ({"reasoning": {"effort": "lots"}}, "minimal"),
        ({"input": "a" * 9000, "stream": True}, "maximum context length"),
    ],
)
def test_refusals(server, body, words):
    response = post(server, "/v1/responses", {**GREEDY, "input": "a", **body})
    assert response.status == 400
    assert words in response.body["error"]["message"]
    assert "Fix: " in response.body["error"]["message"]


def test_nothing_is_stored_and_it_says_so(server, client):
    asked = {"store": True, "truncation": "auto", "reasoning": {"summary": "auto"}, "text": {"verbosity": "medium"}}
    response = post(server, "/v1/responses", {**GREEDY, "input": "a", **asked})
    assert set(response.ignored) == {"store", "truncation", "reasoning.summary"}
    assert post(server, "/v1/responses", {**GREEDY, "input": "a", "text": {"verbosity": "low"}}).status == 400
    assert response.body["store"] is False
    with pytest.raises(openai.BadRequestError, match="stores no responses"):
        client.responses.retrieve(response.body["id"])


def test_a_stream_whose_worker_dies_ends_in_an_error(client, alone):
    with client.responses.with_streaming_response.create(model="tiny", input="a", stream=True) as raw:
        lines = raw.iter_lines()
        assert next(lines) == "event: response.created"
        (worker,) = llm.ps()
        kill(worker.pid)
        *_, problem, failed = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    assert problem["type"] == "error"
    assert problem["error"]["code"] == "worker-crashed"
    assert Response.model_validate(failed["response"]).status == "failed"


def test_many_reasoning_items_join_in_order():
    thoughts = [{"type": "reasoning", "summary": [{"type": "summary_text", "text": f"{n},"}]} for n in range(40_000)]
    (turn,) = as_chat(None, [*thoughts, {"type": "function_call", "call_id": "1", "name": "lamp"}])
    assert turn.thinking == "".join(f"{n}," for n in range(40_000))
