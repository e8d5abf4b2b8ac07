"""Every template in the engine's source: a call that it renders is in our grammar, and parses back to that call."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llguidance import LLMatcher, LLTokenizer

from jupyter_llm.core.findings import error
from jupyter_llm.protocol.messages import FunctionCall, Tool
from jupyter_llm.worker.chat.calls.format import Prober
from jupyter_llm.worker.chat.calls.grammar import calls_grammar
from jupyter_llm.worker.chat.calls.parse import parse_calls
from jupyter_llm.worker.chat.chat_format import ChatFormat
from jupyter_llm.worker.chat.template import compile_template, render
from jupyter_llm.worker.decoding.stream_parser import StreamParser
from tests.support.engine_source import template, templates

# What ends an answer, to the engine, in the vocabularies of these models.
ENDINGS = {
    "<EOS>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|call|>", "<|return|>", "<|calls|>", "<turn|>", "[e~[",
    "<|tool_response>", "<｜end▁of▁sentence｜>", "<|end_of_text|>", "<|ifm|im_end|>", "<|end_of_msg|>",
}  # fmt: skip
CHIEF = [
    "meta-llama-Llama-3.1-8B-Instruct", "Mistral-Small-3.2-24B-Instruct-2506", "google-gemma-4-31B-it",
    "openai-gpt-oss-120b", "Qwen3.5-4B", "Qwen-Qwen3-0.6B",
]  # fmt: skip
PLACE = {"type": "object", "properties": {"name": {"type": "string"}, "rank": {"type": "integer"}}}
PARAMETERS = {
    "city": {"type": "string"},
    "unit": {"type": "string", "enum": ["c", "f"]},
    "days": {"type": "integer"},
    "exact": {"type": "boolean"},
    "stops": {"type": "array", "items": PLACE},
}
TOOLS = [
    Tool("get", "", {"type": "object", "properties": {}, "additionalProperties": False}),
    Tool("get_weather", "", {"type": "object", "properties": PARAMETERS, "required": ["city"]}),
]
ARGUMENTS = {"days": 3, "city": "1984", "unit": "c", "exact": True, "stops": [{"name": "Bø", "rank": 1}]}


@functools.cache
def learnt(name):
    """The format, and a function that has the template write calls."""
    compiled = compile_template(template(name))

    def rendered(turns, variables):
        try:
            return render(compiled, turns, {"bos_token": "<BOS>", "eos_token": "<EOS>"} | variables)
        except Exception as problem:
            raise error("chat-template-failed", evidence=repr(problem)) from None

    def write(calls):
        def with_tools(turns, tools, opens):
            return rendered(turns, {"tools": tools, "add_generation_prompt": opens})

        return Prober(with_tools, chat.style, ENDINGS, chat.calls.arguments_as_text).write(calls)

    chat = ChatFormat(template(name), rendered, ENDINGS)
    return chat, write


def in_grammar(syntax, text):
    grammar = calls_grammar(syntax, TOOLS, lambda part: not LLMatcher.validate_grammar_with_warnings(part)[0])
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def plain(calls):
    return [(call.name, call.arguments) for call in calls]


def test_the_round_trip_holds_wherever_a_syntax_is_learnt():
    native = [name for name in templates() if learnt(name)[0].calls.native]
    assert set(CHIEF) <= set(native)
    assert len(native) >= 61
    faults = []
    for name in native:
        chat, write = learnt(name)
        syntax = chat.calls.syntaxes[0]
        calls = [FunctionCall("get_weather", ARGUMENTS, "abcdefgh1"), FunctionCall("get", {}, "abcdefgh2")]
        calls = calls if syntax.between is not None else calls[:1]
        text = write(calls)
        parser = StreamParser(chat.style, "", chat.calls.triggers(TOOLS, chat.style))
        for character in text:
            parser.feed(character)
        checks = {
            "parsed": plain(parse_calls(chat.calls.syntaxes, parser.call, TOOLS)) == plain(calls),
            "allowed": in_grammar(syntax, text),
            "constrained": not in_grammar(syntax, text.replace("get_weather", "got_weather")),
            "required": not in_grammar(syntax, write([FunctionCall("get_weather", {"days": 3}, "abcdefgh1")])),
        }
        faults += [(name, check, text) for check, passed in checks.items() if not passed]
    assert not faults


words = st.text("aé🙂\"'\\{}[]:,<>\n 1", max_size=12)
places = st.fixed_dictionaries({"name": words, "rank": st.integers(-99, 99)})
arguments = st.fixed_dictionaries({"city": words}, optional={"exact": st.booleans(), "stops": st.lists(places)})


@pytest.mark.parametrize("name", CHIEF)
@settings(max_examples=30)
@given(arguments=arguments, cut=st.integers(1, 40))
def test_any_arguments_come_back_and_half_a_call_is_none(name, arguments, cut):
    chat, write = learnt(name)
    calls = [FunctionCall("get_weather", arguments, "abcdefgh1")]
    text = write(calls)
    assert plain(parse_calls(chat.calls.syntaxes, text, TOOLS)) == plain(calls)
    assert not parse_calls(chat.calls.syntaxes, text[:-cut], TOOLS)
    assert not parse_calls(chat.calls.syntaxes, text[:-cut], TOOLS, cut_short=True)
    if chat.calls.syntaxes[0].between is not None:
        assert plain(parse_calls(chat.calls.syntaxes, write(calls * 2)[:-9], TOOLS, cut_short=True)) == plain(calls)


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("ByteDance-Seed-OSS", "<seed:think>Hmm</seed:think>Yes"),
        (
            "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
            "<|START_THINKING|>Hmm<|END_THINKING|><|START_RESPONSE|>Yes<|END_RESPONSE|>",
        ),
        ("Cohere2MoE", "<|START_THINKING|>Hmm<|END_THINKING|><|START_TEXT|>Yes<|END_TEXT|>"),
        ("Apertus-8B-Instruct", "<|inner_prefix|>Hmm<|inner_suffix|>Yes"),
        ("unsloth-Apriel-1.5", "Here are my reasoning steps:Hmm[BEGIN FINAL RESPONSE]\nYes[END FINAL RESPONSE]"),
        ("IFM-K2-Horizon", "<ifm|think>Hmm</ifm|think>Yes"),
        ("Kimi-K3", "<|open|>think<|sep|>Hmm<|close|>think<|sep|><|open|>response<|sep|>Yes<|close|>response<|sep|>"),
        ("MiniMax-M3", "<mm:think>Hmm</mm:think>Yes"),
        ("muse-spark", " to=self<|message|>Hmm<|eom|><|start|>assistant to=user<|message|>Yes"),
        ("tencent-Hy3", "<think:opensource>Hmm</think:opensource>Yes"),
        (
            "thinkingmachines-Inkling",
            "<|content_thinking|>Hmm<|end_message|><|message_model|><|content_text|>Yes<|end_message|>",
        ),
        ("upstage-Solar-Open-100B", "<|think|>Hmm<|end|><|begin|>assistant<|content|>Yes<|end|>"),
    ],
)
def test_each_familys_thinking_is_split_off(name, script):
    parser = StreamParser(learnt(name)[0].style, "")
    for character in script:
        parser.feed(character)
    parser.end()
    assert (parser.thinking, parser.text) == ("Hmm", "Yes")
