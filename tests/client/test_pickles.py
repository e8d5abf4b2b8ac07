import copy
import dataclasses
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from operator import attrgetter, methodcaller

import pytest

import jupyter_llm as llm
from tests.released.cases import MODELFILE, Flag
from tests.support.gateway import gateway
from tests.support.helpers import REPO, fails

ATTRIBUTES = attrgetter("text", "thinking", "finish_reason", "usage", "findings", "tool_calls")


def again(value):
    return pickle.loads(pickle.dumps(value))


def test_a_model_shares_its_worker_from_other_processes(tiny):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(attrgetter("pid"), [tiny] * 4)) == [tiny.pid] * 4
        reply = pool.submit(methodcaller("chat", "a", regex="b{3}"), tiny).result()
    assert reply.data == "bbb"


def test_a_model_starts_a_worker_at_first_use_with_its_options_and_modelfile(tiny_path, tmp_path, alone):
    (tmp_path / "Modelfile").write_text(MODELFILE.format(path=tiny_path))
    model = llm.load(tmp_path / "Modelfile", ctx=512, name="tutor")
    prompt, data = model.tokenize([{"role": "user", "content": "a"}]), pickle.dumps(model)
    model.unload()
    landed = pickle.loads(data)
    assert repr(landed) == "<Model tutor, not in use>"
    assert not llm.ps()
    assert (landed.placement.ctx, landed.tokenize([{"role": "user", "content": "a"}])) == (512, prompt)
    del landed  # as a pool's process does between tasks
    assert [pickle.loads(data).pid] == [worker.pid for worker in llm.ps()]


def test_a_repository_is_found_again_where_the_path_differs(smol_path):
    data = pickle.dumps(llm.load(REPO, quant="Q8_0", ctx=256))
    moved = data.replace(smol_path.parent.name.encode() + b"/" + smol_path.name.encode(), b"/".join(
        [smol_path.parent.name.encode(), b"x" * len(smol_path.name)]
    ))  # fmt: skip
    landed = pickle.loads(moved)
    assert landed.path != smol_path
    assert landed.chat("a", regex="b").text == "b"
    assert landed.path == smol_path


def test_a_remote_model_leaves_its_key_behind(tiny_path, monkeypatch):
    with gateway(tiny_path) as server:
        remote = llm.connect(server.url, "tiny", server.token)
        data = pickle.dumps([remote, remote.conversation(), remote.chat("a", max_tokens=1)])
        assert server.token.encode() not in data
        assert copy.deepcopy(remote).chat("a", max_tokens=1).finish_reason == "length"
        monkeypatch.setenv("JUPYTER_LLM_API_KEY", server.token)
        assert pickle.loads(data)[0].chat("a", max_tokens=1).finish_reason == "length"


def test_a_reply_is_its_data(tiny):
    def lamp(on: bool):
        return {"on": on}

    plain = tiny.chat("a", max_tokens=4, logprobs=2)
    labelled, typed = tiny.chat("a", choices=[1, 2]), tiny.chat("a", schema=Flag)
    called = tiny.chat("a", tools=[lamp], tool_choice="required", max_tokens=70)
    for reply in (plain, labelled, typed, called):
        assert ATTRIBUTES(again(reply)) == ATTRIBUTES(reply)
        assert "".join(again(reply)) == reply.text
    assert again(plain).logprobs == plain.logprobs
    assert again(labelled).probabilities == labelled.probabilities
    assert dataclasses.is_dataclass(again(typed).data)
    assert again(typed).data == typed.data
    failed = again(tiny.chat("a" * 9000))
    with fails("context-overflow"):
        _ = failed.text


def test_a_conversation_carries_on(tiny):
    chat = tiny.conversation("s")
    chat.chat("a", regex="b")
    copied = again(chat)
    copied.chat("c", regex="d")
    assert [message["content"] for message in copied.messages] == list("sabcd")
    assert len(chat.messages) == 3


def test_a_later_version_is_refused():
    with pytest.raises(llm.LLMError, match="version 2"):
        llm.Reply.__new__(llm.Reply).__setstate__({"version": 2})


def test_the_classes_that_pickles_name_stay_where_they_are():
    assert [kind.__module__ for kind in (llm.Model, llm.Reply, llm.Conversation)] == [
        f"jupyter_llm.client.{name}" for name in ("model", "reply", "conversation")
    ]
