"""A server that behaves as OpenAI's own client expects it to, and where keys go."""

import json
import pickle
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pydantic
import pytest
from openai.lib._pydantic import to_strict_json_schema

import jupyter_llm as llm
from jupyter_llm.backends import endpoint, keys
from tests.support.gateway import gateway
from tests.support.helpers import fails, ids


class LikeOpenAi(BaseHTTPRequestHandler):
    """The prompt says how to answer."""

    def do_GET(self):
        self.answer(200, json.dumps({"data": [{"id": "m"} | self.server.description()]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        if "input" in body:
            return self.answer(200, json.dumps({"data": [{"index": 0, "embedding": [float("nan"), 1]}]}))
        prompt = body["messages"][-1]["content"]
        for field in self.server.refused & body.keys():
            message = f"Unsupported parameter: '{field}' is not supported with this model."
            return self.fail(400, message, "unsupported_parameter", field)
        is_first = sum(earlier["messages"] == body["messages"] for earlier in self.server.bodies) == 1
        if prompt.startswith("broken") or (prompt == "hiccup" and is_first):
            return self.fail(500, "The server had an error.", "server_error")
        if prompt == "forbidden":
            return self.fail(400, "The response was filtered.", "content_filter", "prompt")
        delta = {"refusal": "I cannot help."} if prompt == "refused" else {"content": self.server.text}
        reason = {"filtered": "content_filter", "long": "length", "aborted": "abort"}.get(prompt, "stop")
        chunks = [{"choices": [{"delta": delta, "finish_reason": reason}], "error": None}]
        if prompt.startswith("word"):
            chunks.append({"choices": [], "usage": {"prompt_tokens": 2048, "completion_tokens": 1}})
        return self.answer(200, "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks))

    def fail(self, status, message, code, field=None):
        self.answer(status, json.dumps({"error": {"message": message, "param": field, "code": code}}))

    def answer(self, status, text):
        self.server.keys.add(self.headers["Authorization"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(endpoint._HangUp, "sleep", lambda self, seconds: False)
    with ThreadingHTTPServer(("127.0.0.1", 0), LikeOpenAi) as running:
        running.description = dict
        running.bodies, running.keys, running.refused, running.text = [], set(), set(), "ok"
        running.url = f"http://127.0.0.1:{running.server_port}/v1"
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield running
        running.shutdown()


def test_the_environment_s_key_goes_only_where_it_was_given_for(server, monkeypatch):
    monkeypatch.setenv("JUPYTER_LLM_API_KEY", "secret")
    monkeypatch.setenv("JUPYTER_LLM_API_URL", "https://elsewhere.test/v1")
    model = llm.connect(server.url)
    assert pickle.loads(pickle.dumps(model)).chat("a").text == "ok"
    assert llm.connect([server.url, server.url + "/other"]).chat("a").text == "ok"
    assert server.keys == {None}
    monkeypatch.setenv("JUPYTER_LLM_API_URL", f"https://elsewhere.test/v1, {server.url}")
    llm.connect(server.url)
    assert server.keys == {None, "Bearer secret"}


@pytest.mark.parametrize(
    ("url", "is_listed"),
    [
        ("https://HUB.test:443/user/ada/v1", True),
        ("http://hub.test/user/ada/v1", False),
        ("https://hub.test:8443/user/ada/v1", False),
        ("https://hub.test.other.test/user/ada/v1", False),
        ("https://hub.test/user/adam/v1", False),
        ("https://hub.test/user/ada/%2e%2e/bob/v1", False),
    ],
)
def test_an_address_is_its_scheme_host_port_and_path(monkeypatch, url, is_listed):
    monkeypatch.setenv("JUPYTER_LLM_API_URL", "https://hub.test/user/ada/")
    assert keys.is_listed(url) == is_listed


def test_our_gateway_s_token_goes_to_it_and_not_to_whoever_has_its_port_next(tiny_path, server, monkeypatch):
    with gateway(tiny_path) as ours:
        monkeypatch.setenv("JUPYTER_LLM_API_KEY", ours.token)
        model = llm.connect(ours.url.replace("127.0.0.1", "localhost"), "tiny")
        assert model.chat("a", regex="b").text == "b"
    with ThreadingHTTPServer(("127.0.0.1", int(ours.url.rpartition(":")[2])), LikeOpenAi) as successor:
        successor.description = dict
        successor.bodies, successor.keys, successor.refused, successor.text = [], set(), set(), "ok"
        threading.Thread(target=successor.handle_request, daemon=True).start()
        assert model.chat("a").text == "ok"
    assert successor.keys == {None}


@pytest.mark.parametrize(
    ("prompt", "cause", "phrase"),
    [
        ("filtered", "answer-declined", "content filter"),
        ("forbidden", "answer-declined", "content filter"),
        ("refused", "answer-declined", "I cannot help."),
        ("aborted", "remote-failed", "abort"),
        ("broken", "remote-failed", "500"),
        ("word " * 5000, "context-overflow", "2,048 tokens"),
    ],
    ids=lambda value: value[:9],
)
def test_an_answer_that_is_not_one_is_an_error_and_costs_a_map_one_row(server, prompt, cause, phrase):
    model = llm.connect(server.url)
    with fails(cause, phrase):
        _ = model.chat(prompt).text
    results = model.map(["a", prompt, "hiccup"])
    assert results == ["ok", None, "ok"]
    assert ids(results.findings) == [cause]


def test_a_server_that_fails_on_every_row_ends_the_map(server):
    with fails("remote-failed"):
        llm.connect(server.url).map([f"broken {number}" for number in range(1000)])
    assert len(server.bodies) < 300


def test_a_cut_at_max_tokens_is_not_blamed_on_the_context(server):
    assert ids(llm.connect(server.url).chat("long", max_tokens=1).findings) == ["max-tokens-reached"]


def test_a_reasoning_model_gets_only_what_it_takes(server, caplog):
    server.refused = {"temperature", "max_tokens"}
    model = llm.connect(server.url, parallel=1)
    assert model.map(["a", "b", "c"], max_tokens=5) == ["ok"] * 3
    assert [body.get("max_completion_tokens") for body in server.bodies[-3:]] == [5] * 3
    assert len(server.bodies) == 3 + len(server.refused)
    assert caplog.text.count("takes no `temperature`") == 1
    with fails("remote-refused", "temperature"):
        _ = model.chat("a", temperature=1.5).text


class Owner(pydantic.BaseModel):
    name: str | None = None


class Pet(pydantic.BaseModel):
    owner: Owner
    tags: list[Owner]


def test_a_schema_is_strict_as_openai_s_client_makes_it(server):
    model, server.text = llm.connect(server.url), '{"owner": {"name": null}, "tags": []}'
    assert model.chat("a", schema=Pet).data == Pet(owner=Owner(), tags=[])
    sent = server.bodies[-1]["response_format"]["json_schema"]
    assert (sent["strict"], sent["schema"]) == (True, to_strict_json_schema(Pet))
    assert model.chat("a", schema={"type": "object"}).data["tags"] == []
    assert "strict" not in server.bodies[-1]["response_format"]["json_schema"]


def test_a_vector_of_nan_is_an_error(server):
    with fails("not-a-number"):
        llm.connect(server.url).embed("a")


def test_a_checkpoint_follows_what_the_server_says_of_its_model(server, tmp_path):
    def is_computed(model, description):
        server.description = description
        server.bodies.clear()
        model.map(["a"], checkpoint=tmp_path / "rows")
        return bool(server.bodies)

    model = llm.connect(server.url)
    descriptions = [{"root": "one"}, {"root": "one", "permission": 2}, {"root": "two"}, {"root": "two", "created": 5}]
    assert [is_computed(model, each.copy) for each in descriptions] == [True, False, True, True]
    clock = iter(range(int(time.time()), 2**40))
    assert not is_computed(model, lambda: {"root": "two", "created": next(clock)})
    named = llm.connect(server.url, version="v1")
    assert [is_computed(named, each.copy) for each in descriptions] == [True, False, False, False]
    assert is_computed(llm.connect(server.url, version="v2"), dict)


def test_a_proxy_carries_requests_to_other_hosts_and_none_to_this_one(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    assert llm.connect("http://models.test/v1", api_key="secret").chat("a").text == "ok"
    assert server.keys == {"Bearer secret"}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert llm.connect(server.url).chat("a").text == "ok"
