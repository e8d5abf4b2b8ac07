"""A long prompt is read once, even by a later worker."""

import stat

import psutil
import pytest

import jupyter_llm as llm
from tests.support.helpers import eventually, fails, gone, ids
from tests.support.tiny import write_model

DOCUMENT = "the quick brown fox jumps over the lazy dog " * 16  # a token for each letter
SETTINGS = {"ctx": 2048, "parallel": 2, "threads": 1, "kv_type": "f32", "prompt_cache": "100MiB"}


@pytest.fixture
def folder(tmp_path, monkeypatch, alone):
    monkeypatch.setenv("JUPYTER_LLM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "prompts" / "1"


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "model.gguf", layers=2)


def in_a_new_worker(path, *prompts, exact=None, **settings):
    """The last prompt's reply, once the worker has exited."""
    model = llm.load(path, **SETTINGS | settings)
    for prompt in prompts:
        reply = model.chat(prompt, temperature=0, max_tokens=8, logprobs=0, exact=exact)
        assert reply.finish_reason == "length"
    model.unload()
    eventually(lambda: gone(model.pid))
    return reply


def same(reply, other):
    logprobs = [[token.logprob for token in each.logprobs] for each in (reply, other)]
    return reply.text == other.text and logprobs[0] == pytest.approx(logprobs[1], abs=0.01)


@pytest.mark.parametrize("kind", ["plain", "window", "recurrent"])
def test_a_new_question_on_a_document_reads_only_the_question(folder, tmp_path, kind):
    path = write_model(tmp_path / "model.gguf", kind, layers=6)
    in_a_new_worker(path, f"{DOCUMENT} who")
    later = in_a_new_worker(path, f"{DOCUMENT} when")
    plain = in_a_new_worker(path, f"{DOCUMENT} when", exact=True)
    read = later.usage.prompt_tokens - later.usage.cached_tokens
    assert read < (20 if kind == "plain" else 130)
    assert not plain.usage.cached_tokens
    assert same(later, plain)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}


def test_a_card_gives_its_state_and_takes_it_back(folder, path, cards):
    first, later = (in_a_new_worker(path, DOCUMENT, gpu=cards[0].uuid, kv_type="f16") for _ in range(2))
    assert later.usage.cached_tokens > len(DOCUMENT)
    assert later.text == first.text


def test_only_the_prompts_of_those_who_asked_are_kept(folder, path):
    keeper = llm.SessionManager().load(path, **SETTINGS)
    other = llm.load(path)
    assert other.pid == keeper.pid
    assert other.chat(DOCUMENT, max_tokens=1).finish_reason == "length"
    assert keeper.chat("short", max_tokens=1).finish_reason == "length"
    other.unload(), keeper.unload()
    eventually(lambda: gone(keeper.pid))
    assert not list(folder.glob("*"))


def test_a_state_is_used_only_where_it_was_made(folder, path, tmp_path):
    in_a_new_worker(path, DOCUMENT)
    (own,) = folder.iterdir()
    assert not in_a_new_worker(path, DOCUMENT, kv_type="f16").usage.cached_tokens
    tuned = write_model(tmp_path / "tuned.gguf", layers=2, seed=1)
    before = set(folder.iterdir())
    expected = in_a_new_worker(tuned, DOCUMENT)
    (theirs,) = set(folder.iterdir()) - before
    theirs.write_bytes(own.read_bytes())
    again = in_a_new_worker(tuned, DOCUMENT)
    assert not expected.usage.cached_tokens
    assert not again.usage.cached_tokens
    assert same(again, expected)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + b"123456789", lambda data: b""])
def test_a_damaged_file_is_dropped_and_made_again(folder, path, damage):
    first = in_a_new_worker(path, DOCUMENT)
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    second = in_a_new_worker(path, DOCUMENT)
    assert not second.usage.cached_tokens
    assert same(first, second)
    assert in_a_new_worker(path, DOCUMENT).usage.cached_tokens > len(DOCUMENT)


def test_the_least_recently_used_goes_first(folder, path):
    a, b, c = (f"{letter} {DOCUMENT}" for letter in "abc")
    in_a_new_worker(path, a)
    limit = {"prompt_cache": int(2.5 * next(folder.iterdir()).stat().st_size)}
    for prompt in (b, a, c):
        in_a_new_worker(path, prompt, **limit)
    assert sum(file.stat().st_size for file in folder.iterdir()) <= limit["prompt_cache"]
    kept = [in_a_new_worker(path, prompt, **limit).usage.cached_tokens > len(DOCUMENT) for prompt in (a, c, b)]
    assert kept == [True, True, False]


def test_a_map_keeps_its_instruction_and_a_conversation_one_file(folder, path):
    model = llm.load(path, **SETTINGS)
    model.map([f"{DOCUMENT} row {number}" for number in range(20)], max_tokens=1)
    eventually(lambda: list(folder.glob("*.state")))
    chat = model.conversation()
    for question in (f"z {DOCUMENT}", "short", DOCUMENT[:400]):
        assert chat.chat(question, temperature=0, max_tokens=1).finish_reason == "length"
    model.unload()
    eventually(lambda: gone(model.pid))
    assert in_a_new_worker(path, f"{DOCUMENT} row x").usage.cached_tokens > len(DOCUMENT)
    assert 2 <= len(list(folder.iterdir())) <= 3  # the second turn's is there only if its answer retokenized otherwise


def test_what_cannot_be_kept_is_said_and_costs_no_answer(folder, path):
    assert "prompt-cache-unused" in ids(in_a_new_worker(path, DOCUMENT * 2, prompt_cache="1MiB").findings)
    folder.rmdir()
    folder.write_text("in the way")
    assert "prompt-cache-unused" in ids(in_a_new_worker(path, DOCUMENT).findings)
    with fails("invalid-argument", "2GiB"):
        llm.load(path, prompt_cache=2)


def test_a_full_disk_is_reported_and_leaves_no_draft(folder, path):
    model = llm.load(path, **SETTINGS)
    psutil.Process(model.pid).rlimit(psutil.RLIMIT_FSIZE, (200_000, 200_000))
    eventually(lambda: "prompt-cache-unused" in ids(model.chat(DOCUMENT, max_tokens=1).findings))
    model.unload()
    eventually(lambda: gone(model.pid))
    assert not list(folder.iterdir())
