"""The routes that editors and agents call: filling a gap, Anthropic's API, and what they ask as they start."""

import json
import urllib.request

import anthropic
import ollama
import openai
import pytest

import jupyter_llm as llm
from jupyter_llm.protocol.requests import Gap, Generate, GenerationOptions, RawText
from tests.support.gateway import gateway, post
from tests.support.helpers import prompt_of
from tests.support.scripted import write_scripted
from tests.support.tiny import CHATML, write_model

FIM = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
HI = [{"role": "user", "content": "Hi"}]
LAMP = {"name": "lamp", "input_schema": {"properties": {"on": {"type": "boolean"}}, "required": ["on"]}}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("editors")
    write_model(folder / "coder.gguf", controls=[*FIM, "<|repo_name|>", "<|file_sep|>"])
    write_model(folder / "plain-coder.gguf", controls=FIM)
    write_scripted(folder / "lines.gguf", CHATML + "".join(FIM), "<|im_end|>", "one\n    two\nthree<|im_end|>")
    write_scripted(
        folder / "thinker.gguf",
        CHATML + "{# <think></think> #}",
        "<|im_end|>",
        "<think>Hmm.</think>Yes, END it.<|im_end|>",
    )
    return folder


@pytest.fixture(scope="module")
def server(folder, tiny_path, embedder_path):
    with gateway(folder / "coder.gguf", tiny_path) as running:
        running.claude = anthropic.Anthropic(base_url=running.url, api_key=running.token, max_retries=0)
        running.ollama = ollama.Client(running.url, headers={"Authorization": f"Bearer {running.token}"})
        running.openai = openai.OpenAI(base_url=f"{running.url}/v1", api_key=running.token, max_retries=0)
        yield running


@pytest.mark.parametrize(
    ("name", "opening"),
    [("coder", "<|repo_name|>myproject\n<|file_sep|>a.py\nA<|file_sep|>filename\n"), ("plain-coder", "A\n\n")],
)
def test_a_gap_is_laid_out_with_the_model_s_own_tokens(folder, name, opening):
    model = llm.load(folder / f"{name}.gguf")
    request = Generate(RawText("B", Gap("C", (("a.py", "A"),), "D")), GenerationOptions())
    assert prompt_of(model, request).endswith(f"{opening}<|fim_prefix|>B<|fim_suffix|>C<|fim_middle|>D")


def test_a_suffix_reaches_the_model_as_text_or_is_refused(server):
    def tokens(suffix):
        by_openai = server.openai.completions.create(model="coder", prompt="A", suffix=suffix, max_tokens=1)
        by_ollama = server.ollama.generate("coder", "A", suffix=suffix, options={"num_predict": 1})
        assert by_openai.usage.prompt_tokens == by_ollama.prompt_eval_count
        return by_ollama.prompt_eval_count

    assert tokens("B" + FIM[2]) == tokens("B") + len(FIM[2])
    with pytest.raises(openai.BadRequestError, match="no fill-in-the-middle tokens"):
        server.openai.completions.create(model="tiny", prompt="A", suffix="B")


def test_infill_takes_what_llama_server_s_plug_ins_send(server):
    gap = {"model": "lines", "input_prefix": "A", "input_suffix": "", "input_extra": [{"text": "B"}]}
    whole = post(server, "/infill", gap).body
    assert (whole["content"], whole["stop_type"]) == ("one\n    two\nthree", "eos")
    limits = {"n_indent": 4, "samplers": ["top_k", "infill"], "t_max_predict_ms": 60_000, "cache_prompt": True}
    indented = post(server, "/infill", gap | limits)
    assert (indented.body["content"], indented.ignored) == ("one\n    two\n", ["samplers.infill"])
    assert post(server, "/infill", gap | {"n_predict": 0}).body["content"] == ""
    headers = {"Authorization": f"Bearer {server.token}"}
    request = urllib.request.Request(f"{server.url}/infill", json.dumps(gap | {"stream": True}).encode(), headers)
    events = [json.loads(line[5:]) for line in DIRECT.open(request) if line.strip()]
    assert "".join(event["content"] for event in events) == whole["content"]
    assert events[-1]["stop"]


def test_infill_without_a_model_takes_the_one_that_is_loaded(server, folder, alone):
    gap = {"input_prefix": "A", "input_suffix": "B", "n_predict": 1}
    assert post(server, "/infill", gap).status == 400
    _held = llm.load(folder / "coder.gguf")
    assert post(server, "/infill", gap).body["model"] == "coder"


def test_what_clients_ask_as_they_start(server):
    assert json.load(DIRECT.open(f"{server.url}/health")) == {"status": "ok"}
    assert DIRECT.open(urllib.request.Request(server.url, method="HEAD")).status == 200
    assert server.ollama.pull("tiny").status == "success"
    assert [part.status for part in server.ollama.pull("tiny:latest", stream=True)] == ["success"]
    old = server.ollama.embeddings("all-MiniLM-L6-v2-F16", "Pears ripen late.").embedding
    assert old == pytest.approx(server.ollama.embed("all-MiniLM-L6-v2-F16", "Pears ripen late.").embeddings[0])


def test_a_message_is_the_same_whole_and_streamed(server):
    asked = {"model": "thinker", "messages": HI, "max_tokens": 2000, "thinking": {"type": "adaptive"}}
    whole = server.claude.messages.create(**asked)
    with server.claude.messages.stream(**asked) as stream:
        assert "".join(stream.text_stream) == "Yes, END it."
        streamed = stream.get_final_message()
    for message in (whole, streamed):
        thinking, text = message.content
        assert (thinking.thinking, text.text, message.stop_reason) == ("Hmm.", "Yes, END it.", "end_turn")
        assert message.usage.input_tokens == whole.usage.input_tokens > 0
    stopped = server.claude.messages.create(**asked, stop_sequences=["END"])
    assert (stopped.content[-1].text, stopped.stop_reason, stopped.stop_sequence) == ("Yes, ", "stop_sequence", "END")
    assert server.claude.messages.create(model="tiny", messages=HI, max_tokens=2).stop_reason == "max_tokens"


def test_a_tool_is_called_and_its_result_counted(server):
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    asked = {"model": "tiny", "system": system, "tools": [LAMP]}
    forced = {"tool_choice": {"type": "tool", "name": "lamp", "disable_parallel_tool_use": True}, "max_tokens": 200}
    with server.claude.messages.stream(messages=HI, **asked, **forced) as stream:
        message = stream.get_final_message()
    (call,) = message.content
    assert (call.name, list(call.input)) == ("lamp", ["on"])
    assert server.claude.messages.count_tokens(messages=HI, **asked).input_tokens == message.usage.input_tokens

    def after(result):
        answer = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": result}]}
        turns = [*HI, {"role": "assistant", "content": message.content}, answer]
        return server.claude.messages.count_tokens(messages=turns, **asked).input_tokens

    assert after("AB") == after([{"type": "text", "text": "A"}]) + 1 > message.usage.input_tokens


def test_anthropic_s_client_understands_our_errors(server):
    asked = {"model": "tiny", "messages": HI, "max_tokens": 1}
    with pytest.raises(anthropic.AuthenticationError):
        server.claude.with_options(api_key="wrong").messages.create(**asked)
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        server.claude.messages.create(**asked | {"model": "absent"})
    picture = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1:1/a.png"}}
    with pytest.raises(anthropic.BadRequestError, match="image url"):
        server.claude.messages.create(**asked | {"messages": [{"role": "user", "content": [picture]}]})
    with pytest.raises(anthropic.BadRequestError, match="web_search"):
        server.claude.messages.create(**asked, tools=[{"type": "web_search_20250305", "name": "web_search"}])
