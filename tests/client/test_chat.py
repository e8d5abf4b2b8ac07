import multiprocessing
import re

import numpy as np
import pytest

import jupyter_llm as llm
from jupyter_llm.worker.serving.admission import MAX_REQUESTS
from tests.support.helpers import eventually, fails, ids, interrupted_in, status_of, watch_requests
from tests.support.tiny import write_model


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return llm.load(write_model(tmp_path_factory.mktemp("m") / "small.gguf"), ctx=256)


def test_streamed_text_is_the_whole_text(smol):
    reply = smol.chat("Hello", regex="(🙂|🦜|日本|한글){8}", seed=1)
    assert "".join(reply) == reply.text == "".join(reply)
    assert re.fullmatch("(🙂|🦜|日本|한글){8}", reply.text)
    assert reply.usage.completion_tokens > len(reply.text)
    cut = smol.chat("Hello", regex="a🦜", max_tokens=2)
    assert cut.text == "a"


def test_stop_strings(smol):
    assert smol.complete("1, 2, 3, 4,", temperature=0, stop=[", 7", "zzz"]).text == " 5, 6"


def test_sampling_is_per_request(tiny):
    texts = [r.text for r in [tiny.chat("a", temperature=1.5, seed=seed, max_tokens=20) for seed in (1, 2, 1)]]
    assert texts[0] == texts[2] != texts[1]
    greedy = tiny.chat("a", temperature=0, max_tokens=20).text
    for narrow in ({"top_k": 1}, {"top_p": 0}, {"min_p": 1}):
        assert tiny.chat("a", temperature=2, max_tokens=20, **narrow).text == greedy
    assert (
        tiny.chat("a", temperature=0, repeat_penalty=5, max_tokens=200).text
        != tiny.chat("a", temperature=0, max_tokens=200).text
    )


def test_exact_is_the_same_cold_warm_and_under_load(smol):
    def answer():
        return smol.chat("Invent a word.", seed=3, temperature=1.2, max_tokens=12, exact=True)

    cold = answer().text
    others = [smol.chat(f"Invent {n} words.", max_tokens=6) for n in range(3)]
    assert answer().text == cold == answer().text
    assert all(other.text for other in others)


def test_a_conversation_reuses_its_prefix(smol):
    chat = smol.conversation(system="Be brief.")
    first, second = chat.chat("Name a colour.", temperature=0, max_tokens=8), chat.chat("Another.", max_tokens=4)
    assert second.usage.cached_tokens >= first.usage.prompt_tokens
    assert [m["role"] for m in chat.messages] == ["system", "user", "assistant", "user", "assistant"]
    chat.undo()
    assert chat.messages[-1] == {"role": "assistant", "content": first.text}
    chat.clear()
    assert chat.messages == [{"role": "system", "content": "Be brief."}]


def test_the_two_limits_are_told_apart(small):
    capped, full = small.chat("a", max_tokens=5), small.chat("a")
    assert (capped.finish_reason, ids(capped.findings)) == ("length", ["max-tokens-reached"])
    assert (full.finish_reason, ids(full.findings)) == ("length", ["context-overflow"])
    assert full.usage.prompt_tokens + full.usage.completion_tokens == 256


def test_long_prompts_are_refused_with_both_numbers(small):
    with fails("context-overflow", "301 tokens", "256"):
        list(small.complete("a" * 300))
    with fails("context-overflow", "about", "256"):
        list(small.chat("a" * 5_000_000))
    with fails("context-overflow", "100,000,000"):
        small.chat("a" * 100_000_000)


def test_old_turns_are_dropped_aloud_and_failed_ones_forgotten(small):
    chat = small.conversation()
    replies = [chat.chat("a" * 40, regex="b{5}") for _ in range(6)]
    assert "history-trimmed" not in ids(replies[0].findings)
    assert "history-trimmed" in ids(replies[-1].findings)
    with fails("context-overflow"):
        list(chat.chat("a" * 300))
    assert len(chat.messages) == 12


def test_cancelling_keeps_the_text(tiny):
    reply = tiny.chat("a")
    first = next(iter(reply))
    reply.cancel()
    assert reply.finish_reason == "cancelled"
    assert reply.text.startswith(first)


def test_an_interrupt_while_waiting_cancels(tiny):
    reply = tiny.chat("a")
    with interrupted_in("wait"):
        _ = reply.text
    assert reply.finish_reason == "cancelled"
    eventually(lambda: not status_of(tiny).running)


def test_the_queue_is_bounded(tiny):
    replies = [tiny.complete("a") for _ in range(MAX_REQUESTS + 1)]
    with fails("queue-full"):
        list(replies[-1])
    for reply in replies:
        reply.cancel()
    eventually(lambda: not status_of(tiny).waiting)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_gets_a_connection_of_its_own(tiny):
    child = multiprocessing.get_context("fork").Process(target=lambda: tiny.chat("a", max_tokens=2).text)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert tiny.chat("a", max_tokens=1).finish_reason == "length"


@pytest.mark.parametrize("prompt", [None, [], [{"role": "usr", "content": "a"}], [{"role": "user"}], ["a"]])
def test_bad_prompts(tiny, prompt):
    with fails("invalid-argument"):
        tiny.chat(prompt)


def test_odd_text_is_no_trouble(tiny):
    assert tiny.chat("\ud800\0{{ x }}", max_tokens=1).finish_reason == "length"
    with fails("invalid-argument", "`max_tokens`"):
        tiny.chat("a", max_token=1)
    with fails("invalid-argument", "`system`"):
        tiny.conversation(sytem="a")


def test_a_turn_does_not_send_the_turns_that_were_dropped(small, monkeypatch):
    chat, requests = small.conversation("s"), watch_requests(small, monkeypatch)
    replies = [chat.chat("a" * 20, regex="b{5}") for _ in range(60)]
    assert len(chat.messages) == 121
    assert max(len(request.prompt.messages) for request in requests) < 12
    first, second = (reply.usage.prompt_tokens for reply in replies[:2])
    kept = (replies[-1].usage.prompt_tokens - first) // (second - first)
    assert f"oldest {59 - kept} turns" in replies[-1].findings[0].summary


def test_dropped_turns_return_when_the_context_grows(tmp_path):
    model = llm.load(write_model(tmp_path / "m.gguf"), ctx=256)
    chat = model.conversation()
    assert "history-trimmed" in ids([chat.chat("a" * 40, regex="b") for _ in range(6)][-1].findings)
    larger = llm.SessionManager().load(model.path, ctx=1024)
    assert model.chat("a", regex="b").findings
    assert model.pid == larger.pid
    assert chat.chat("a", regex="b").usage.prompt_tokens > 6 * 40


def test_every_field_of_a_message_is_used_or_refused(tiny):
    def read(*messages):
        return "".join(token.text for token in tiny.tokenize([{"role": "user", "content": "a"}, *messages]))

    called = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": '{"x": 1}'}}]}
    assert '{"name": "f", "arguments": {"x": 1}}' in read(called, {"role": "tool", "content": "b", "tool_call_id": "1"})
    assert "b\nc" in read(
        {"role": "user", "content": [{"type": "text", "text": text} for text in "bc"], "images": None}
    )
    with fails("unsupported", "Message 2", "`audio`"):
        read({"role": "user", "content": "b", "audio": ["cat.wav"]})
    with fails("unsupported", "input_audio"):
        read({"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "x"}}]})
    with fails("invalid-argument", "`toolcalls`", "`tool_calls`"):
        read({"role": "assistant", "content": "b", "toolcalls": [1]})
    with fails("invalid-argument", "`tool_calls`"):
        read({"role": "assistant", "tool_calls": [{"function": {"arguments": "["}}]})


def test_numpy_values_are_taken_as_python_s(tiny):
    options = {"max_tokens": np.array(3), "temperature": np.array(0.0), "exact": np.True_, "stop": np.array(["zz"])}
    assert tiny.chat(np.str_("a"), system=np.str_("s"), **options).usage.completion_tokens == 3
    assert tiny.chat("a", choices=np.array([True, False])).data in (True, False)
    assert llm.load(tiny.path, gpu=np.str_("cpu"), strict=np.False_, ctx=np.array(512)).pid == tiny.pid
    with fails("invalid-argument", "`temperature`"):
        tiny.chat("a", temperature=np.array([0.1, 0.2]))
