"""The fields that clients bring from other servers: each is honoured or refused, if it bears on the answer."""

import json
import re

import jsonschema
import pytest

from jupyter_llm.protocol.messages import text_message
from jupyter_llm.server.gateway import requests
from jupyter_llm.server.gateway.generation import Generation, can_be_continued
from jupyter_llm.server.gateway.openai import fields
from tests.support.gateway import gateway, post, write_ollama_store

HI = [{"role": "user", "content": "a"}]
STARTED = [*HI, {"role": "assistant", "content": "b"}]
EMBEDDER = "all-MiniLM-L6-v2-F16"
SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
TOOLS = [{"type": "function", "function": {"name": "lamp", "parameters": SCHEMA}}]
SWITCH = r'\{"on": (true|false)\}'
ROUTES = {
    "/v1/chat/completions": ({"messages": HI}, lambda body: body["choices"][0]["message"]["content"]),
    "/v1/completions": ({"prompt": "a"}, lambda body: body["choices"][0]["text"]),
    "/v1/responses": ({"input": "a"}, lambda body: body["output"][0]["content"][0]["text"]),
    "/api/chat": ({"messages": HI, "stream": False}, lambda body: body["message"]["content"]),
}


@pytest.fixture(scope="module")
def server(tiny_path, embedder_path, tmp_path_factory):
    store = write_ollama_store(tmp_path_factory.mktemp("store"), "capped", tiny_path, num_predict=3, seed=1)
    with gateway(tiny_path, ollama_store=store) as running:
        yield running


def ask(server, route="/v1/chat/completions", **body):
    prompt, text_of = ROUTES[route]
    response = post(server, route, {"model": "tiny", **prompt, **body})
    if response.status == 200:
        response.text = text_of(response.body)
    return response


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"guided_choice": ["yes, sir", "no"]}, "yes, sir|no"),
        ({"guided_regex": "[0-9]{3}"}, "[0-9]{3}"),
        ({"guided_json": json.dumps(SCHEMA)}, SWITCH),
        ({"json_schema": SCHEMA}, SWITCH),
        ({"structured_outputs": {"choice": ["yes", "no"], "regex": None}}, "yes|no"),
        ({"structured_outputs": {"regex": "[0-9]{3}"}}, "[0-9]{3}"),
        ({"structured_outputs": {"json": SCHEMA}}, SWITCH),
    ],
)
def test_constraints_are_honoured(server, route, constraint, pattern):
    response = ask(server, route, **constraint)
    assert re.fullmatch(pattern, response.text)
    assert response.ignored == []


def test_other_ways_to_constrain(server):
    rated = ask(server, guided_choice=["a b (c)", "x|y-z"], logprobs=True)
    assert rated.text in ("a b (c)", "x|y-z")
    assert rated.body["choices"][0]["logprobs"]["content"]
    assert ask(server, structured_outputs={"json_object": True}, max_tokens=2).text.startswith("{")
    form = {"type": "json_object", "schema": SCHEMA}
    assert re.fullmatch(SWITCH, ask(server, "/v1/completions", response_format=form).text)


GBNF = 'root ::= "(" digit digit ")"\ndigit ::= [0-9]'
CHANGING = {
    "min_tokens": 4,
    "bad_words": ["a"],
    "stop_token_ids": [7],
    "lora": [{"id": 0, "scale": 1}],
    "ignore_eos": True,
    "mirostat": 2,
    "typical_p": 0.5,
    "repeat_last_n": 0,
    "n": 2,
    "logit_bias": {"7": 5},
}
NEUTRAL = {"grammar": "", "min_tokens": 0, "bad_words": [], "lora": [], "ignore_eos": False, "mirostat": 0, "n": 1}
NEUTRAL |= {"typical_p": 1.0, "repeat_last_n": 64, "user": "ada"}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "body", [{"grammar": GBNF}, {"guided_grammar": GBNF}, {"structured_outputs": {"grammar": GBNF}}]
)
def test_a_grammar_is_enforced(server, route, body):
    assert re.fullmatch(r"\(\d\d\)", ask(server, route, **body).text)


@pytest.mark.parametrize("grammar", ["root ::= missing", "root ::= (", 'start ::= "a"', ["a"], "a" * 300_000], ids=len)
def test_a_broken_grammar_is_refused(server, grammar):
    assert ask(server, grammar=grammar).status == 400


@pytest.mark.parametrize("constraint", [{"guided_regex": "ab;cd"}, {"guided_choice": ["ab;cd"]}])
def test_stop_applies_beside_a_constraint(server, constraint):
    assert ask(server, stop=";", **constraint).text == "ab"
    assert ask(server, stop="z", **constraint).text == "ab;cd"


@pytest.mark.parametrize("route", ROUTES)
def test_a_field_that_would_change_the_answer_is_refused(server, route):
    for name, value in CHANGING.items():
        response = ask(server, route, **{name: value})
        assert response.status == 400, name
        assert f"`{name}`" in json.dumps(response.body)


@pytest.mark.parametrize(
    "body",
    [
        {"chat_template_kwargs": {"é\r\nX-Other: 1": 1}},
        {"add_generation_prompt": False},
        {"structured_outputs": {"whitespace_pattern": " "}},
        {"reasoning": {"max_tokens": 5}},
        {"route": "/api/chat", "options": {"mirostat": 1}},
    ],
)
def test_so_is_one_inside_another(server, body):
    assert ask(server, **body).status == 400


def test_neutral_values_are_fine_and_a_cut_is_in_the_body(server):
    response = ask(server, max_tokens=1, **NEUTRAL)
    assert (response.status, response.ignored) == (200, [])
    assert [warning["id"] for warning in response.body["warnings"]] == ["max-tokens-reached"]
    response = ask(server, "/api/chat", options={"num_predict": 1, "num_thread": 3, **NEUTRAL})
    assert response.status == 200
    assert "num_thread" in response.ignored


def closed_object(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


FORMS = [closed_object(mode={"const": "list"}), closed_object(mode={"const": "load"}, on={"type": "boolean"})]
PARTS = [{"properties": {name: {"type": "boolean"}}, "required": [name]} for name in "ab"]


def call_with(server, parameters, seed=0):
    tools = [{"type": "function", "function": {"name": "save", "parameters": parameters}}]
    asked = {"model": "tiny", "messages": HI, "tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    return post(server, "/v1/chat/completions", asked | {"seed": seed, "temperature": 9, "max_tokens": 120})


@pytest.mark.parametrize(
    "parameters",
    [
        {"type": "object", "oneOf": FORMS},
        {"anyOf": FORMS},
        {"$defs": {"Load": FORMS[1]}, "$ref": "#/$defs/Load"},
        {"$defs": {"Either": {"anyOf": FORMS}}, "$ref": "#/$defs/Either"},
        {"allOf": PARTS},
        {"properties": {"id": {"const": 1}}, "required": ["id"], "oneOf": PARTS},
    ],
)
def test_a_call_fits_parameters_that_are_a_union_or_made_of_parts(server, parameters):
    for seed in range(4):
        (call,) = call_with(server, parameters, seed).body["choices"][0]["message"]["tool_calls"]
        jsonschema.validate(json.loads(call["function"]["arguments"]), parameters)


def test_a_call_outside_its_parameters_is_never_returned(server):
    twice = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    response = call_with(server, closed_object(ones=twice))
    assert response.status == 400
    assert "uniqueItems" in response.body["error"]["message"]


def test_the_header_stays_short_json(server):
    options = {"num_predict": 1} | {f"{number}{'x' * 500}": 1 for number in range(500)}
    assert list(map(len, ask(server, "/api/chat", options=options).ignored)) == [60] * 20


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"guided_choice": ["a"], "guided_regex": "a"}, "cannot be combined"),
        ({"guided_choice": ["a"], "response_format": {"type": "json_object"}}, "JSON format"),
        ({"guided_json": SCHEMA, "response_format": {"type": "json_object", "schema": {"type": "null"}}}, "different"),
        ({"guided_choice": ["a"], "tools": TOOLS}, "`tools`"),
        ({"guided_choice": "a,b"}, "list of texts"),
        ({"guided_regex": "("}, "cannot be enforced"),
        ({"structured_outputs": "a"}, "not an object"),
        ({"max_tokens": -5}, "`max_tokens`"),
        ({"continue_final_message": True}, "assistant's text"),
        ({"messages": STARTED, "continue_final_message": True, "add_generation_prompt": True}, "both"),
    ],
)
def test_mistakes(server, body, words):
    response = ask(server, **body)
    assert response.status == 400
    assert words in response.body["error"]["message"]


@pytest.mark.parametrize("route", ROUTES)
def test_minus_one_lifts_a_limit_and_a_seed(server, route):
    def letters(**options):
        if route == "/api/chat":
            options = {"options": {name.replace("max_tokens", "num_predict"): value for name, value in options.items()}}
        return ask(server, route, model="capped", guided_regex="[a-z]{30}", keep_alive=-1, **options).text

    wild = {"max_tokens": -1, "top_k": -1, "temperature": 9}
    assert len(letters(**wild)) == 30 > len(letters())
    assert letters(**wild) == letters(**wild)
    assert letters(**wild, seed=-1) != letters(**wild, seed=-1)


def test_vllm_s_name_for_the_repeat_penalty(server):
    texts = [
        ask(server, temperature=0, max_tokens=60, **penalty).text
        for penalty in ({}, {"repeat_penalty": 0.1}, {"repetition_penalty": 0.1})
    ]
    assert texts[0] != texts[1] == texts[2]


@pytest.mark.parametrize(
    ("sent", "think"),
    [
        ({}, None),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "minimal"}, "low"),
        ({"reasoning": {"effort": "xhigh"}}, "high"),
        ({"chat_template_kwargs": {"reasoning_effort": "medium"}}, "medium"),
        ({"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": True}}, "low"),
        ({"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}}, False),
    ],
)
def test_efforts(sent, think):
    assert fields.think(sent) == think


def test_ollama_s_think_levels(server):
    statuses = [ask(server, "/api/chat", think=think, options={"num_predict": 1}).status for think in ("low", "lots")]
    assert statuses == [200, 400]


def test_only_an_assistant_s_text_is_continued():
    question, start = text_message("user", "a"), text_message("assistant", "b")
    assert can_be_continued([question, start])
    assert not can_be_continued([start, question])


def test_a_continued_answer_goes_on_from_its_own_text(server, tiny):
    raw = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\nb"
    expected = tiny.complete(raw, temperature=0, max_tokens=9).text
    greedy = {"temperature": 0, "max_tokens": 9}
    assert ask(server, messages=STARTED, continue_final_message=True, **greedy).text == expected
    assert ask(server, "/api/chat", messages=STARTED, options={"temperature": 0, "num_predict": 9}).text == expected
    assert ask(server, messages=STARTED, **greedy).text != expected


def test_the_worker_gets_tools_with_a_schema_a_level_and_a_message_to_continue(tiny):
    offered = requests.offer([requests.Function("lamp")], "auto", parallel=None)
    options = {"schema": SCHEMA, "think": "low"}
    generation = Generation.checked({}, requests.read_messages(STARTED), options, offered, continues=True)
    request = generation.request_for(tiny, stream=False)
    assert (request.options.tools[0].name, request.options.schema["required"]) == ("lamp", ["on"])
    assert (request.options.think, request.prompt.continues) == ("low", True)


def test_an_address_without_v1_says_so(server):
    response = post(server, "/chat/completions", {})
    assert response.status == 404
    assert "with /v1" in response.body["error"]["message"]


def test_ollama_cuts_long_texts_and_says_so(server):
    body = {"model": EMBEDDER, "input": ["short", "word " * 2000]}
    cut = post(server, "/api/embed", body)
    report = json.loads(cut.headers["X-Truncated-Inputs"])
    assert (len(cut.body["embeddings"]), report["count"], report["indices"]) == (2, 1, [1])
    assert "lost the rest" in cut.body["warnings"][0]["summary"]
    assert cut.body["prompt_eval_count"] == 3 + report["limit"]
    assert "X-Truncated-Inputs" not in post(server, "/api/embed", body | {"input": "short"}).headers
    assert post(server, "/api/embed", body | {"truncate": False}).status == 400


def test_openai_s_route_cuts_only_when_asked(server):
    body = {"model": EMBEDDER, "input": "word " * 2000}
    assert post(server, "/v1/embeddings", body).body["error"]["code"] == "context_length_exceeded"
    for asked in ({"truncate": True}, {"truncate_prompt_tokens": -1}):
        assert "X-Truncated-Inputs" in post(server, "/v1/embeddings", body | asked).headers


@pytest.mark.parametrize("ids", [[1, 2], [[1, 2], [3]]])
def test_token_ids_name_langchain_s_setting(server, ids):
    response = post(server, "/v1/embeddings", {"model": EMBEDDER, "input": ids})
    assert response.status == 400
    assert "check_embedding_ctx_length=False" in response.body["error"]["message"]
