"""The gateway, through the real `openai` and `ollama` clients."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import ollama
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

import jupyter_llm as llm
from jupyter_llm.manager.registry import Registry
from jupyter_llm.server.gateway.route import MAX_BODY, MAX_REQUESTS
from tests.support.gateway import gateway
from tests.support.helpers import cli, eventually

HI = [{"role": "user", "content": "a"}]
EMBEDDER = "all-MiniLM-L6-v2-F16"
SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
TOOLS = [{"type": "function", "function": {"name": "lamp", "parameters": SCHEMA}}]


@pytest.fixture(scope="module")
def server(tiny_path, embedder_path):
    with gateway(tiny_path) as running:
        running.openai = openai.OpenAI(base_url=f"{running.url}/v1", api_key=running.token, max_retries=0)
        running.ollama = ollama.Client(running.url, headers={"Authorization": f"Bearer {running.token}"})
        yield running


def send(server, route, body=None, **headers):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(
        "GET" if body is None else "POST", route, data, {"Authorization": f"Bearer {server.token}", **headers}
    )
    return connection


def open_requests(server):
    families = text_string_to_metric_families(send(server, "/metrics").getresponse().read().decode())
    return next(family.samples[0].value for family in families if family.name == "jupyter_llm_open_requests")


def test_openai_chat(server):
    ask = {"model": "tiny", "messages": HI, "max_completion_tokens": 9, "temperature": 0}
    whole = server.openai.chat.completions.create(**ask, logprobs=True, top_logprobs=2)
    *chunks, last = server.openai.chat.completions.create(**ask, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == (
        "assistant",
        "length",
        9,
    )
    assert [len(token.top_logprobs) for token in whole.choices[0].logprobs.content] == [2] * 9


def test_openai_formats_and_tools(server):
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
    typed = server.openai.chat.completions.create(model="tiny", messages=HI, response_format=form)
    assert json.loads(typed.choices[0].message.content).keys() == {"on"}
    (choice,) = server.openai.chat.completions.create(
        model="tiny", messages=HI, tools=TOOLS, tool_choice="required"
    ).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name, list(json.loads(call.function.arguments))) == (
        "tool_calls",
        "lamp",
        ["on"],
    )
    history = [*HI, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "done"}]
    assert server.openai.chat.completions.create(
        model="tiny", messages=history, tools=TOOLS, max_tokens=1
    ).usage.prompt_tokens


def test_openai_completions_embeddings_and_models(server):
    (choice,) = server.openai.completions.create(model="tiny", prompt="a", logprobs=1).choices
    assert len(choice.logprobs.tokens) == 16
    vectors = [row.embedding for row in server.openai.embeddings.create(model=EMBEDDER, input=["a", "b"]).data]
    assert server.ollama.embed(EMBEDDER, ["a", "b"]).embeddings == vectors
    assert len(vectors[1]) == 384
    assert {"tiny", EMBEDDER} <= {model.id for model in server.openai.models.list()}
    assert server.openai.models.retrieve("tiny").id == "tiny"


def test_ollama(server):
    options = {"temperature": 0, "num_predict": 9}
    whole, parts = (
        server.ollama.chat("tiny:latest", HI, options=options),
        list(server.ollama.generate("tiny", "a", options=options, stream=True)),
    )
    assert "".join(part.response for part in parts) == whole.message.content
    assert (
        parts[-1].done_reason,
        parts[-1].eval_count,
    ) == ("length", 9)
    assert json.loads(server.ollama.chat("tiny", HI, format=SCHEMA).message.content).keys() == {"on"}
    assert server.ollama.show("tiny").details.family == "llama"
    assert "tiny" in [m.model for m in server.ollama.list().models]
    running = next(model for model in server.ollama.ps().models if model.name == "tiny")
    assert running.size > 0 == running.size_vram
    assert server.ollama.generate("tiny", keep_alive=0).done_reason == "unload"
    assert "tiny" not in [s.name for s in llm.ps()]
    with pytest.raises(ollama.ResponseError, match="downloads nothing"):
        server.ollama.pull("absent")


def test_the_founding_case(server, tiny_path, alone):
    notebook = llm.load(tiny_path)
    streams = [server.ollama.chat("tiny", HI, stream=True, options=options) for options in ({"use_mlock": True}, {})]
    streams.append(iter(reply := notebook.chat("a")))
    assert all(map(next, streams))
    assert [(status.pid, status.running) for status in llm.ps()] == [(notebook.pid, 3)]
    reply.cancel()
    for stream in streams:
        stream.close()  # a disconnect cancels its generation
    eventually(lambda: not llm.ps()[0].running)


def test_alternating_contexts_reload_once(tiny_path, alone):
    pids = []
    with gateway(tiny_path) as fresh:
        client = ollama.Client(fresh.url, headers={"Authorization": f"Bearer {fresh.token}"})
        for ctx in [512, 1024] * 3:
            client.chat("tiny", HI, options={"num_ctx": ctx, "num_predict": 1})
            pids.append(llm.ps()[-1].pid)
    assert len(set(pids)) == 2
    assert len(set(pids[1:])) == 1


def test_64_streams_are_not_mixed_up(server):
    def echo(number):
        form = {
            "type": "json_schema",
            "json_schema": {"name": "n", "schema": {"type": "string", "pattern": f"^[a-z]{{6}}{number}$"}},
        }
        chunks = server.openai.chat.completions.create(model="tiny", messages=HI, stream=True, response_format=form)
        return json.loads("".join(chunk.choices[0].delta.content for chunk in chunks))[6:]

    with ThreadPoolExecutor(64) as pool:
        assert list(pool.map(echo, range(64))) == list(map(str, range(64)))


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        ({}, {"Authorization": "Bearer wrong"}, 401),
        ({}, {"Host": "rebound.test"}, 403),
        ({}, {"Origin": "http://other.test"}, 403),
        ({}, {"Origin": "http://app.test"}, 200),
        ({"model": "owner/repo"}, {}, 404),
        ({"model": 5}, {}, 400),
        ({"messages": [{"role": "user", "content": "a" * 9000}], "stream": True}, {}, 400),
        ({"messages": "a"}, {}, 400),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, {}, 400),
        ({"messages": [{**HI[0], "images": ["aGk="]}]}, {}, 400),
        ({"messages": [{**HI[0], "contnet": "b"}]}, {}, 400),
        ({"messages": [{**HI[0], "name": "Ada", "refusal": None, "images": []}]}, {}, 200),
        ({"tools": [1]}, {}, 400),
        ({"padding": "x" * MAX_BODY}, {}, 413),
    ],
)
@pytest.mark.parametrize("route", ["/v1/chat/completions", "/api/chat"])
def test_guards(server, route, body, headers, status):
    ask = {"model": "tiny", "messages": HI, "max_tokens": 1, "options": {"num_predict": 1}, "stream": False}
    response = send(server, route, ask | body, **headers).getresponse()
    assert response.status == status
    assert ("error" in json.load(response)) == (status != 200)


def test_a_path_is_never_a_model_s_name(server, tiny_path):
    with pytest.raises(openai.NotFoundError):
        server.openai.chat.completions.create(model=str(tiny_path), messages=HI)


def test_a_full_queue_says_when_to_retry(server):
    waiting = [
        send(server, "/api/chat", {"model": "tiny", "messages": HI, "stream": False}) for _ in range(MAX_REQUESTS)
    ]
    eventually(lambda: open_requests(server) == MAX_REQUESTS)
    refused = send(server, "/api/chat", {"model": "tiny", "messages": HI}).getresponse()
    assert (refused.status, refused.getheader("Retry-After")) == (503, "1")
    for connection in waiting:
        connection.close()
    eventually(lambda: open_requests(server) == 0)


def test_no_token_is_for_loopback_only():
    result = cli("serve", "--no-token", "--host", "0.0.0.0", timeout=60)
    assert result.returncode == 2
    assert "anyone" in result.stderr


def test_clients_waiting_for_a_load_share_it_and_block_nothing_else(server, alone):
    ask = {"model": "tiny", "messages": HI, "max_tokens": 1}
    with Registry().lock():  # which no load can get past
        waiting = [send(server, "/v1/chat/completions", ask) for _ in range(40)]
        eventually(lambda: open_requests(server) == 40)
        assert [send(server, route).getresponse().status for route in ("/v1/models", "/api/ps")] == [200, 200]
    assert [connection.getresponse().status for connection in waiting] == [200] * 40
    assert [len(status.holders) for status in llm.ps()] == [1]


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/api/chat"])
def test_a_tool_schema_nested_too_deeply_is_the_client_s_mistake(server, route):
    schema = '{"type": "array", "items": ' * 600 + "{}" + "}" * 600
    tools = f'[{{"type": "function", "function": {{"name": "f", "parameters": {schema}}}}}]'
    body = f'{{"model": "tiny", "messages": {json.dumps(HI)}, "tools": {tools}}}'
    response = send(server, route, body.encode()).getresponse()
    assert response.status == 400
    assert b"levels deep" in response.read()
