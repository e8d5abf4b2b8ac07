"""Answers and embeddings that come from a checkpoint."""

import asyncio
import errno
import json
import os
import pickle
import shutil
import stat
import subprocess
import sys
import threading

import numpy as np
import pydantic
import pytest

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.client.conversation.history import History
from jupyter_llm.client.reply import stream_of
from jupyter_llm.core.options import CallOptions
from jupyter_llm.protocol.events import Answer, Embedded
from jupyter_llm.protocol.messages import joined, text_message
from jupyter_llm.protocol.requests import Chat, Generate, GenerationOptions, Trimming
from jupyter_llm.results import keys
from jupyter_llm.results.journal import Journal
from jupyter_llm.results.store import checkpoint_for
from tests.support.gateway import gateway
from tests.support.helpers import eventually, fails, gone, ids, interrupted_in, watch_requests
from tests.support.scripted import CUE, write_scripted

SAMPLED = {"regex": "[a-z]{12}"}  # a random model does not end by itself
SHORT = SAMPLED | {"seed": 1}
THINKS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "answers.jsonl"


@pytest.fixture(scope="module")
def embedder(embedder_path):
    return llm.load(embedder_path, gpu="cpu", ctx=32)


def replayed(reply):
    return "answer-replayed" in ids(reply.findings)


def lines(path):
    """Those that hold a result."""
    return [line for line in map(json.loads, path.read_text().splitlines()) if line.keys() & {"text", "vector"}]


def test_an_answer_is_replayed_whole_and_read_in_every_way(tiny, path, monkeypatch):
    def ask():
        return tiny.chat("A private question", system="A private system", logprobs=2, checkpoint=path, **SHORT)

    async def awaited():
        return (await ask()).text, "".join([piece async for piece in ask()])

    first = ask()
    assert not replayed(first)
    seen = watch_requests(tiny, monkeypatch)
    for again in (ask(), pickle.loads(pickle.dumps(ask()))):
        assert replayed(again)
        assert "".join(again) == again.data == first.text
        assert (again.usage, again.finish_reason) == (first.usage, "stop")
        assert list(again.logprobs) == list(first.logprobs)
        assert again.logprobs[0].alternatives
    assert asyncio.run(awaited()) == (first.text, first.text)
    assert not seen
    assert "private" not in path.read_text()
    assert os.name == "nt" or stat.S_IMODE(path.stat().st_mode) == 0o600


def test_labels_keep_their_probabilities_and_findings(tiny, path):
    first = tiny.chat("a", choices=[1000, 2000], checkpoint=path)
    assert "labels-unlikely" in ids(first.findings)
    again = tiny.chat("a", choices=[1000, 2000], checkpoint=path)
    assert (again.data, again.probabilities, again.label_mass) == (first.data, first.probabilities, first.label_mass)
    assert replayed(again)
    assert again.findings[1:] == first.findings


def test_whatever_shapes_an_answer_is_in_its_key(tiny, path):
    one, two = {"enum": [1]}, {"enum": [2]}
    schema = {"type": "object", "properties": {"a": one, "b": two}, "required": ["a", "b"]}
    reordered = schema | {"properties": {"b": two, "a": one}}
    changes = [{}, {"schema": reordered}, {"system": "s"}, {"seed": 1}, {"temperature": 0}, {"prompt": "b"}]
    for expected in (False, True):
        replies = [
            tiny.chat(**{"prompt": "a", "schema": schema, "seed": 0, "checkpoint": path} | change) for change in changes
        ]
        assert list(map(replayed, replies)) == [expected] * len(changes)
        assert [list(reply.data) for reply in replies[:2]] == [["a", "b"], ["b", "a"]]


def test_a_refreshed_answer_wins(tiny, path):
    first = "stale"
    assert tiny.chat("a", checkpoint=path, **SHORT).text
    path.write_text(path.read_text() + json.dumps(lines(path)[0] | {"text": first}) + "\n")
    assert tiny.chat("a", checkpoint=path, **SHORT).text == first
    fresh = tiny.chat("a", checkpoint=path, refresh=True, **SHORT)
    assert not replayed(fresh)
    assert first != fresh.text == tiny.chat("a", checkpoint=path, **SHORT).text
    for call in (tiny.chat, tiny.conversation().chat, tiny.embed):
        with fails("invalid-argument", "`refresh` needs a `checkpoint`"):
            call("a", refresh=True)


def test_the_nth_sampling_of_a_question_is_its_own_stored_answer(tiny, path, tmp_path):
    samples = [tiny.chat(prompt, checkpoint=path, **SAMPLED).text for prompt in "ababab"]
    assert len(set(samples)) == 6
    elsewhere = shutil.copy(path, tmp_path / "copy")
    assert [tiny.chat(prompt, checkpoint=elsewhere, **SAMPLED).text for prompt in "ababab"] == samples


def test_a_cut_answer_is_replayed_with_its_warning(tiny, path):
    first = tiny.chat("a", max_tokens=2, checkpoint=path, **SHORT).text
    again = tiny.chat("a", max_tokens=2, checkpoint=path, **SHORT)
    assert (again.text, again.finish_reason) == (first, "length")
    assert ids(again.findings) == ["answer-replayed", "max-tokens-reached"]


def test_cancelled_and_failed_answers_are_not_stored(tiny, path):
    running = tiny.chat("a", regex="[a-z]{5000}", checkpoint=path)
    next(iter(running))
    running.cancel()
    assert running.finish_reason == "cancelled"
    assert ids(tiny.chat("a " * 50_000, checkpoint=path).findings) == ["context-overflow"]
    assert not path.exists()


def test_an_answer_that_a_validator_refuses_is_computed_again(tiny, path):
    refusing = []

    class Flag(pydantic.BaseModel):
        on: bool

        @pydantic.model_validator(mode="after")
        def check(self):
            assert not refusing
            return self

    first = tiny.chat("a", schema=Flag, seed=1, checkpoint=path).data
    again = tiny.chat("a", schema=Flag, seed=1, checkpoint=path)
    assert replayed(again)
    assert again.data == first
    refusing.append(True)
    assert not replayed(tiny.chat("a", schema=Flag, seed=1, checkpoint=path))


def ask(history, model, question, options):
    backend = backend_of(model)
    named = CallOptions.checked(options)
    return history.ask(backend, joined([question]), named, checkpoint_for(backend, named), echo=True)


def test_thinking_is_replayed_and_tools_run_again(tmp_path, path):
    call = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call><|im_end|>'
    script = write_scripted(tmp_path / "m.gguf", THINKS, "<|im_end|>", call, "<think>Hmm.</think>Noon.<|im_end|>")
    model, calls = llm.load(script, gpu="cpu"), []

    def clock() -> str:
        """The time."""
        calls.append(True)
        return CUE

    for expected in (False, True):
        reply = model.chat(CUE, temperature=0, checkpoint=path)
        assert (reply.thinking, reply.text, replayed(reply)) == ("Hmm.", "Noon.", expected)
        assert model.chat("When?", temperature=0, tools=[clock], checkpoint=path).text == "Noon."
    assert len(calls) == 2
    assert len(lines(path)) == 3

    prompts = []
    for think in (None, False):
        options = {"think": think, "temperature": 0, "checkpoint": path, "refresh": True}
        first = ask(History(), model, CUE, options)
        prompts.append(stream_of(first).result(Answer).prompt)
        again = ask(History(), model, CUE, options | {"refresh": False})
        assert replayed(again)
        assert stream_of(again).result(Answer).prompt == prompts[-1]
    assert prompts[0] != prompts[1]


def test_a_trimmed_history_is_replayed_only_in_its_own_context(tiny_path, tmp_path, path):
    def run(model):
        history, answers = History(), []
        for number in range(6):
            question = f"{number} " + "x" * 40
            reply = history.add(joined([question]), ask(history, model, question, options))
            answers.append((replayed(reply), stream_of(reply).result(Answer).prompt, ids(reply.findings)[-1:]))
        return history.turns, *zip(*answers, strict=True)

    options = SHORT | {"checkpoint": path}
    copy = shutil.copy(tiny_path, tmp_path)
    small = llm.load(copy, gpu="cpu", ctx=256)
    turns, _, prompts, _ = run(small)
    trimmed = [bool(turn.skipped_turns) for turn in turns]
    assert trimmed[-1]
    assert not trimmed[0]
    turns_again, replays, prompts_again, findings = run(small)
    assert (turns_again, prompts_again) == (turns, prompts)
    assert all(replays)
    assert findings[-1] == ["history-trimmed"]
    turns, replays, _, _ = run(llm.load(copy, gpu="cpu", ctx=1024))
    assert list(replays) == [not was for was in trimmed]
    assert not turns[-1].skipped_turns


def test_a_replay_starts_no_worker_and_follows_the_content(tiny_path, tmp_path, path):
    copy = tmp_path / "copy.gguf"
    model = llm.load(shutil.copy(tiny_path, copy), gpu="cpu")
    text, pid = model.conversation().chat("a", checkpoint=path, **SHORT).text, model.pid
    model.unload()
    assert model.conversation().chat("a", checkpoint=path, **SHORT).text == text
    assert model.pid == pid
    assert gone(pid)
    content = bytearray(copy.read_bytes())
    content[-200] ^= 1
    copy.write_bytes(content)
    assert not replayed(model.conversation().chat("a", checkpoint=path, **SHORT))


def test_an_unread_answer_is_stored_and_a_slow_disk_holds_up_no_other(tiny, path, monkeypatch):
    began, may_end, append = threading.Event(), threading.Event(), Journal.append

    def slow(*arguments):
        began.set()
        may_end.wait(30)
        append(*arguments)

    monkeypatch.setattr(Journal, "append", slow)
    unread = tiny.chat("a", checkpoint=path, **SHORT)
    assert began.wait(30)
    assert tiny.chat("b", **SHORT).text
    assert not path.exists()
    may_end.set()
    eventually(lambda: path.exists() and path.read_text().count("\n") == 3)
    assert lines(path)[0]["text"] == unread.text


def test_a_failed_write_costs_no_answer(tiny, embedder, path, monkeypatch, caplog):
    nowhere = path / "missing" / "answers.jsonl"
    reply = tiny.chat("a", checkpoint=nowhere, **SHORT)
    assert len(reply.text) == 12
    assert "cannot-write" in ids(reply.findings)
    assert "answer was not stored" in caplog.text
    assert embedder.embed(["a"], checkpoint=nowhere).shape == (1, 384)
    assert "vectors were not stored" in caplog.text

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Journal, "_mend", full)
    reply = tiny.chat("a", checkpoint=path, **SHORT)
    assert len(reply.text) == 12
    assert "disk-full" in ids(reply.findings)


def test_another_file_is_left_alone(tiny, path):
    path.write_text("my notes\n")
    for call in (tiny.chat, tiny.embed):
        with fails("invalid-argument", "not a checkpoint"):
            call("a", checkpoint=path, refresh=True)
    assert path.read_text() == "my notes\n"


def test_the_file_may_change_between_chats(tiny, path, tmp_path):
    def ask(prompt, file=path):
        return tiny.chat(prompt, checkpoint=file, **SHORT)

    path.write_text('{"format": "jup')
    assert not replayed(ask("a"))
    assert replayed(ask("a"))
    with path.open("a") as file:
        file.write(json.dumps(lines(path)[0] | {"text": "torn"})[:-9])
    assert not replayed(ask("b"))
    assert replayed(ask("b"))
    assert replayed(ask("a"))

    other = tmp_path / "other.jsonl"
    texts = [ask(prompt, other).text for prompt in "cdef"]
    shutil.copyfile(other, path)
    assert all(replayed(ask(prompt)) for prompt in "cdef")
    assert not replayed(ask("a"))
    assert ask("c").text == texts[0]
    path.unlink()
    assert not replayed(ask("c"))
    assert replayed(ask("c"))


def test_another_process_shares_the_file(tiny, tiny_path, path):
    assert tiny.chat("a", checkpoint=path, **SHORT).text == tiny.chat("a", checkpoint=path, **SHORT).text
    script = (
        f"import jupyter_llm as llm; model = llm.load({str(tiny_path)!r}, gpu='cpu')\n"
        f"print(model.chat('a', checkpoint={str(path)!r}, refresh=True, **{SHORT}).text)"
    )
    theirs = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert tiny.chat("a", checkpoint=path, **SHORT).text == theirs.strip()
    assert len(lines(path)) == 2


def test_one_file_serves_all_and_a_chat_parses_only_its_own_line(tiny, embedder, path, monkeypatch):
    def run():
        chats = [tiny.chat(prompt, checkpoint=path, **SHORT).text for prompt in "abc"]
        return chats, tiny.map(["a", "b"], checkpoint=path, **SHORT), embedder.embed("a", checkpoint=path).tolist()

    first = run()
    seen = watch_requests(tiny, monkeypatch), watch_requests(embedder, monkeypatch)
    assert run() == first
    assert seen == ([], [])
    assert len(lines(path)) == 6
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda line: parsed.append(line) or loads(line))
    assert replayed(tiny.chat("b", checkpoint=path, **SHORT))
    assert len([line for line in parsed if '"text"' in str(line)]) == 1


def test_a_remote_model_replays_without_its_server(tiny_path, embedder_path, path):
    with gateway(tiny_path, embedder_path) as server:
        model, embedder = (llm.connect(server.url, p.stem, server.token) for p in (tiny_path, embedder_path))
        text, vector = model.chat("a", checkpoint=path, **SHORT).text, embedder.embed("a", checkpoint=path)
    assert model.chat("a", checkpoint=path, **SHORT).text == text
    assert np.array_equal(embedder.embed("a", checkpoint=path), vector)


def test_only_new_texts_are_embedded(embedder, path, monkeypatch):
    first = embedder.embed(["a private cat", "a dog", "a private cat"], checkpoint=path)
    seen = watch_requests(embedder, monkeypatch)
    more = embedder.embed(["a bird", "a dog", "a fish", "a private cat"], checkpoint=path)
    assert [request.texts for request in seen] == [["a bird", "a fish"]]
    assert "private" not in path.read_text()
    assert more.dtype == np.float32
    assert more.flags.writeable
    assert np.array_equal(more[[3, 1, 3]], first)
    assert more[[0, 2]] == pytest.approx(embedder.embed(["a bird", "a fish"]), abs=1e-3)
    embedder.embed("a dog", checkpoint=path, refresh=True)
    assert seen[-1].texts == ["a dog"]
    assert len(lines(path)) == 5


def test_stored_vectors_keep_their_warnings(embedder, embedder_path, path, tmp_path, monkeypatch, caplog):
    long = "word " * 300
    embedder.embed([long, "a", "b"], truncate=True, checkpoint=path)
    seen = watch_requests(embedder, monkeypatch)
    caplog.clear()
    embedder.embed("a", checkpoint=path)
    assert not caplog.records
    embedder.embed(["b", "a", long], truncate=True, checkpoint=path)
    assert "text 2 has about" in caplog.text
    assert not seen
    with fails("context-overflow", "text 2 has about", "truncate=True"):
        embedder.embed(["new", "a", long], checkpoint=path)
    caplog.clear()
    roomy = llm.load(shutil.copy(embedder_path, tmp_path), gpu="cpu", ctx=512)
    roomy.embed(long, truncate=True, checkpoint=path)
    assert "lost the rest" not in caplog.text
    assert len(lines(path)) == 4


def test_embeddings_spread_over_a_backend_that_takes_more(embedder, monkeypatch):
    backend, sent = backend_of(embedder), []
    monkeypatch.setattr(type(backend), "concurrency", 96)
    texts = list("abcdefg")
    expected = np.array([embedder.embed(text) for text in texts])
    assert embedder.embed(texts) == pytest.approx(expected, abs=1e-3)

    def answer_last_first(request, handler, cancellation):
        sent.append((request, handler))
        if len(sent) == 3:
            for asked, reply in reversed(sent):
                reply(Embedded(np.array(list(map(ord, asked.texts)), "<f4").tobytes()))

    monkeypatch.setattr(backend, "open_batch", lambda: answer_last_first)
    assert embedder.embed(texts)[:, 0].tolist() == list(map(ord, texts))

    cancellations = []
    monkeypatch.setattr(backend, "open_batch", lambda: lambda *arguments: cancellations.append(arguments[-1]))
    with interrupted_in("_collect"):
        embedder.embed(map(str, range(2000)))
    assert [cancellation.requested for cancellation in cancellations] == [True] * 3


def test_keys_stay_as_they_are_and_cover_every_option():
    chat = Chat((text_message("system", "s"), text_message("user", "é")), trimming=Trimming(1, 0))
    request = Generate(chat, GenerationOptions(temperature=0.0, stop=["."], schema={"type": "object"}))
    row = keys.RowKey(keys.RowForm(request, None, keys.RowForm.digest_of(request, "")), "a", 0, True)
    digests = [keys.AnswerKey(request).digest, row.digest, keys.VectorKey("a").digest, keys.spans_digest("a", 8, 0)]
    assert digests == [
        "d8e9fce488dc4b18c95f3de6dbea2c2d",
        "i17a8fc7798d4600f046a6967f29b3970",
        "657b620747ee273610c74b114f0f8e0e",
        "3cac1e1bbd64618b6c60275d1139280d",
    ]
    assert {*keys.OPTIONS, "tools"} == set(GenerationOptions.__struct_fields__)
