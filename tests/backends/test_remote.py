import json
import os
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

import jupyter_llm as llm
from jupyter_llm.backends import openai_format
from jupyter_llm.protocol.messages import Tool, text_message
from jupyter_llm.protocol.requests import Chat, Generate, GenerationOptions
from tests.support.gateway import gateway
from tests.support.helpers import eventually, fails, ids
from tests.support.kernel import Kernel
from tests.support.tiny import write_model

SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}


@pytest.fixture(scope="module")
def server(tiny_path, embedder_path):
    with gateway(tiny_path) as running:
        yield running


@pytest.fixture
def remote(server):
    return llm.connect(server.url, model="tiny", api_key=server.token)


def test_it_answers_as_the_local_model_does(remote, tiny):
    options = {"temperature": 0, "max_tokens": 9}
    assert "".join(reply := remote.chat("a", **options)) == tiny.chat("a", **options).text
    assert (reply.usage.completion_tokens, ids(reply.findings)) == (9, ["max-tokens-reached"])
    assert remote.complete("a", **options).text == tiny.complete("a", **options).text
    assert "remote, unverified" in str(remote)
    assert remote.placement.gpu_layers is None


def test_a_completion_is_not_cut_at_the_server_s_default(tmp_path):
    with gateway(write_model(tmp_path / "short.gguf", context=256)) as server:
        usage = llm.connect(server.url, "short", server.token).complete("a").usage
    assert usage.prompt_tokens + usage.completion_tokens == 256


def test_typed_answers_maps_tools_and_embeddings(remote, server):
    def lamp(on: bool):
        return "switched"

    assert remote.chat("a", choices=[1, 2]).data in (1, 2)
    assert remote.chat("a", regex="[0-9]{3}").data.isdigit()
    result = remote.map("{{x}}", pd.DataFrame({"x": ["a", "b" * 9000, None]}), schema=SCHEMA)
    assert result.on.notna().tolist() == [True, False, False]
    assert remote.chat("a", tools=[lamp], tool_choice="required", max_tokens=70).tool_calls[0].result == "switched"
    assert llm.connect(server.url, "all-MiniLM-L6-v2-F16", server.token).embed(["a", "b"]).shape == (2, 384)


def test_what_it_cannot_do_is_an_error(remote):
    for attempt in (
        lambda: remote.score("ab"),
        lambda: remote.chat("a", exact=True),
        lambda: remote.chat("a", choices="x,y").probabilities,
    ):
        with fails("unsupported"):
            attempt()


def test_cancelling_hangs_up(remote):
    reply = remote.chat("a")
    next(iter(reply))
    reply.cancel()
    assert reply.finish_reason == "cancelled"
    eventually(lambda: not any(status.running for status in llm.ps()))


def test_the_magic_takes_its_key_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("CLASS_KEY", server.token)
    kernel = Kernel()
    try:
        assert "wants a key" in kernel.run(f"%llm_connect {server.url}").traceback
        card = kernel.ok(f"%llm_connect {server.url} --model tiny --api-key-env CLASS_KEY")
        assert "unverified" in kernel.ok("%%chat --max-tokens 3\na").shown()
        assert server.token not in str(card.displays)
    finally:
        kernel.close()


class Flaky(BaseHTTPRequestHandler):
    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.answer(200, '{"data": [{"id": "m"}]}')

    def do_POST(self):
        server, prompt = (
            self.server,
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"],
        )
        server.times.append(time.monotonic())
        if prompt == "busy" and len(server.times) == 1:
            return self.answer(429, "", Retry_After="1")
        if prompt == "echo":
            return self.answer(401, f"bad header {self.headers['Authorization']}")
        server.open.append(self)
        server.peak = max(server.peak, len(server.open))
        if prompt.startswith("row"):
            server.full_house.wait(60)
        server.open.remove(self)
        choice = {"delta": {"content": "ok"}, "finish_reason": None if prompt == "torn" else "stop"}
        return self.answer(200, f"data: {json.dumps({'choices': [choice]})}\n\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def flaky():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Flaky)
    server.times, server.open, server.peak, server.full_house = [], [], 0, threading.Barrier(3)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server, llm.connect(f"127.0.0.1:{server.server_port}", api_key="top-secret", parallel=3)
    server.shutdown()


def test_retries_honour_retry_after_and_concurrency_is_bounded(flaky):
    server, model = flaky
    assert model.chat("busy").text == "ok"
    assert server.times[1] - server.times[0] >= 1
    assert model.map([f"row {n}" for n in range(12)]) == ["ok"] * 12
    assert server.peak == 3


def test_a_misbehaving_server(flaky):
    _, model = flaky
    with fails("remote-refused", "Bearer <key>"):
        list(model.chat("echo"))
    with fails("remote-unreachable", "broke off"):
        list(model.chat("torn"))
    with fails("constraint-failed", "did not enforce"):
        list(model.chat("a", schema=SCHEMA))
    with fails("invalid-argument") as caught:
        llm.connect("http://me:top-secret@127.0.0.1:1")
    assert "top-secret" not in str(caught.value)


class LikeVllm(Flaky):
    """Its rules for a completion's length are vLLM's. A token is a character, and it never stops by itself."""

    CONTEXT = 50

    def do_GET(self):
        self.answer(200, json.dumps({"data": [{"id": "m", **self.server.listed}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        prompt, written = len(body.get("prompt", "")), body.get("max_tokens") or 16
        if prompt + written > self.CONTEXT:
            return self.answer(400, f"This model's maximum context length is {self.CONTEXT} tokens.")
        chunks = [
            {"choices": [{"text": "x" * written, "finish_reason": "length"}]},
            {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": written}},
        ]
        return self.answer(200, "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks))


@pytest.fixture
def vllm():
    server = ThreadingHTTPServer(("127.0.0.1", 0), LikeVllm)
    server.bodies, server.listed = [], {"max_model_len": LikeVllm.CONTEXT}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server, llm.connect(f"127.0.0.1:{server.server_port}")
    server.shutdown()


def test_a_completion_on_vllm_may_fill_the_context(vllm):
    server, model = vllm
    assert len(model.complete("abc", max_tokens=5).text) == 5
    assert len(server.bodies) == 1
    assert len(model.complete("abc").text) == LikeVllm.CONTEXT - 3
    with fails("context-overflow"):
        list(model.complete("a" * LikeVllm.CONTEXT))


def test_a_server_that_lists_no_context_gets_a_null_limit(vllm):
    server, model = vllm
    server.listed = {}
    list(model.complete("abc"))
    assert [body["max_tokens"] for body in server.bodies] == [None]


def test_vllm_s_names_for_options(vllm):
    server, model = vllm
    list(model.chat("a", repeat_penalty=1.2, think="low"))
    (body,) = server.bodies
    assert (body["repetition_penalty"], body["repeat_penalty"], body["reasoning_effort"]) == (1.2, 1.2, "low")
    started = Chat((text_message("user", "a"), text_message("assistant", "b")), continues=True)
    body = openai_format.as_body(Generate(started, GenerationOptions()), "m")
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)


def test_with_tools_a_schema_is_for_the_final_answer():
    options = GenerationOptions(schema=SCHEMA, tools=[Tool("lamp", "", SCHEMA)])
    request = Generate(Chat((text_message("user", "a"),)), options, stream=False)

    def answer_to(delta):
        return next(openai_format.as_events([{"choices": [{"delta": delta, "finish_reason": "stop"}]}], request))

    calls = [{"index": index, "function": {"name": "lamp", "arguments": "{}"}} for index in range(2)]
    calling = answer_to({"content": "Both.", "tool_calls": calls})
    assert (calling.text, len(calling.tool_calls), calling.findings) == ("Both.", 2, ())
    assert ids(answer_to({"content": '{"on": true}'}).findings) == ["option-not-applied"]
    with fails("constraint-failed"):
        answer_to({"content": "Both."})


@pytest.mark.skipif(not shutil.which("ollama") and not os.environ.get("CI"), reason="needs Ollama on PATH")
def test_a_real_ollama(smol_path, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = {
        **os.environ,
        "HOME": str(tmp_path),
        "OLLAMA_MODELS": str(tmp_path),
        "OLLAMA_HOST": address,
        "OLLAMA_NO_CLOUD": "1",
    }
    template = "<|im_start|>user\n{{ .Prompt }}<|im_end|>\n<|im_start|>assistant\n"
    (tmp_path / "Modelfile").write_text(f'FROM {smol_path}\nPARAMETER num_thread 1\nTEMPLATE """{template}"""')
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(["ollama", "serve"], env=environment, stderr=log, stdout=log) as server,
    ):
        try:
            eventually(
                lambda: (
                    not subprocess.run(
                        ["ollama", "create", "smol"], cwd=tmp_path, env=environment, capture_output=True
                    ).returncode
                ),
                90,
            )
            model = llm.connect(address, "smol")
            assert "Paris" in model.chat("What is the capital of France?", temperature=0, max_tokens=10).text
            assert set(model.map(["Is ice cold?", "Is fire cold?"], choices=["yes", "no"])) <= {"yes", "no"}
            assert "Paris" in model.complete("The capital of France is", temperature=0, stop=".").text
            assert model.embed(["a", "b"]).shape == (2, 576)
        finally:
            server.terminate()
    assert [found for found in llm.doctor(log=tmp_path / "log").findings if found.severity != "info"] == []
